"""Pure functions that decide which candidates are eligible for promotion, and in which order."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from proposals.model.content import normalise_label
from proposals.model.policy import PromotionPolicy
from proposals.model.proposal import Proposal
from proposals.times import DAY, format_iso_time

SIGHTINGS_WINDOW = 30 * DAY
TRACK_RECORD_WINDOW = 90 * DAY


@dataclass(frozen=True, slots=True)
class Candidate:
    proposal: Proposal
    sightings: int  # within SIGHTINGS_WINDOW, including those borrowed from `lenders`
    lenders: tuple[Proposal, ...] = ()
    sibling: Proposal | None = None  # a similar proposal that is filed and unfinished
    rejection: Proposal | None = None  # a similar proposal that was rejected


@dataclass(frozen=True, slots=True)
class Usage:
    """The current issue counts that `max_open` and `max_per_day` limit."""

    open: int
    filed_today: int


def list_unmet_criteria(candidate: Candidate, policy: PromotionPolicy, now: float) -> list[str]:
    """Return one message for each promotion criterion that `candidate` does not meet."""
    proposal, reasons = candidate.proposal, []
    if not proposal.promote and candidate.sightings < policy.min_sightings:
        reasons.append(f"min_sightings: seen {candidate.sightings} of {policy.min_sightings} times in 30 days")
    eligible_at = proposal.created_at + policy.min_age_days * DAY
    if not proposal.promote and policy.min_age_days and now < eligible_at:
        reasons.append(f"min_age_days: old enough at {format_iso_time(eligible_at)}")
    if normalise_label(proposal.content.category) in map(normalise_label, policy.excluded_categories):
        reasons.append("excluded_categories: its category is never filed")
    if sibling := candidate.sibling:
        reasons.append(f"sibling: its lookalike {sibling.id} is {sibling.status}")
    return reasons


def list_exceeded_limits(usage: Usage, policy: PromotionPolicy) -> list[str]:
    """Return one message for each limit, `max_open` or `max_per_day`, that `usage` has reached."""
    reasons = []
    if usage.open >= policy.max_open:
        reasons.append(f"max_open: the budget is full, with {usage.open} of {policy.max_open} issues undecided")
    if usage.filed_today >= policy.max_per_day:
        reasons.append(
            f"max_per_day: the budget is spent, with {usage.filed_today} of {policy.max_per_day} "
            "issues filed in the last day"
        )
    return reasons


def count_available_slots(usage: Usage, policy: PromotionPolicy) -> int:
    """Return how many issues can be filed within `max_open` and `max_per_day`."""
    return max(0, min(policy.max_open - usage.open, policy.max_per_day - usage.filed_today))


def rank_candidates(
    candidates: Iterable[Candidate], verdict_counts: Mapping[str, tuple[int, int]], policy: PromotionPolicy, now: float
) -> list[Candidate]:
    """Return the eligible candidates, sorted by descending weighted sightings and then oldest first.

    `verdict_counts` maps a category to its (approved, rejected) counts, which adjust the weight by up to 50%.
    """

    def get_sort_key(candidate: Candidate) -> tuple[float, float]:
        approved, rejected = verdict_counts.get(normalise_label(candidate.proposal.content.category), (0, 0))
        adjustment = max(-0.5, min(0.5, (approved - rejected) / (approved + rejected + 2)))
        return -candidate.sightings * (1 + adjustment), candidate.proposal.created_at

    return sorted((c for c in candidates if not list_unmet_criteria(c, policy, now)), key=get_sort_key)
