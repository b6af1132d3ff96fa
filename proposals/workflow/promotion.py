"""Filing of proposals that qualify for promotion, and of calls and questions, which do not need to qualify."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from proposals.errors import InputError
from proposals.ledger import Transaction
from proposals.ledger.metadata import MetadataKey
from proposals.model import lifecycle, promotion
from proposals.model.enums import CauseCode
from proposals.model.job import Job, JobState
from proposals.model.policy import PromotionPolicy, RequestPolicy
from proposals.model.promotion import TRACK_RECORD_WINDOW, Candidate
from proposals.model.proposal import (
    FINISHED_STATUSES,
    NEED_SATISFIED_STATUSES,
    RESUBMITTABLE_STATUSES,
    Proposal,
    Status,
)
from proposals.model.submission import check_secrets
from proposals.times import DAY, MINUTE
from proposals.workflow.ideas import DependencyResolver, IdeaCache
from proposals.workflow.intake import find_active_refusal
from proposals.workflow.matcher import Matcher, build_wording, open_similarity_search
from proposals.workflow.preflight_gate import PreflightGate, queue_checks
from proposals.workflow.similarity import SimilarityGraph
from proposals.workflow.transitions import apply_transitions

MAX_MENTIONS_PER_DAY = 23  # 30 in total with five proposals, a reminder and a held-proposal summary
CLAIM_GRACE_PERIOD = 10 * MINUTE
MAX_QUEUED_CHECKS = 200  # preflight jobs per pass, for the highest ranks; a long queue slows every claim


def list_qualified_candidates(
    tx: Transaction,
    lookalikes: SimilarityGraph,
    status: Status,
    policy: PromotionPolicy,
    now: float,
    only_unchecked: bool = False,
) -> list[Candidate]:
    """Return the candidates in `status` that qualify for promotion, highest rank first."""
    if not (proposals := tx.proposals.list_promotable(status, policy.min_sightings, only_unchecked=only_unchecked)):
        return []
    lookalikes.load(proposals)
    candidates = [
        lookalikes.build_candidate(proposal) for proposal in proposals if not find_superseding_proposal(tx, proposal)
    ]
    return promotion.rank_candidates(
        candidates, tx.proposals.count_verdicts_by_category(now - TRACK_RECORD_WINDOW), policy, now
    )


def promote_proposals(
    tx: Transaction, matcher: Matcher | None, policy: PromotionPolicy, now: float
) -> Iterator[tuple[Proposal, int]]:
    """File candidates within the budget, and yield each filed proposal with its sighting count.

    A proposal's dependencies are filed before it, whether or not they qualify. One that waits for its preflight, or
    has failed it, is skipped.
    """
    if not (available_slots := promotion.count_available_slots(tx.proposals.get_budget_usage(now), policy)):
        return
    snapshot = SimilarityGraph(tx, now, enabled=matcher is not None)
    ranked, needs = (
        list_qualified_candidates(tx, snapshot, Status.COLLECTING, policy, now),
        DependencyResolver(snapshot.ideas),
    )
    gate = PreflightGate(tx, now)
    # The age of its job limits how long a proposal waits.
    queue_checks(tx, islice(filter(gate.expects_result, (each.proposal for each in ranked)), MAX_QUEUED_CHECKS), now)
    ranked = [candidate for candidate in ranked if not gate.blocks_filing(candidate.proposal)]
    needs.load(candidate.proposal for candidate in ranked)
    visited_ids: set[str] = set()
    for candidate in ranked:
        try:
            filing_order = list(
                needs.iter_topologically(candidate.proposal, lambda need: need.status is Status.COLLECTING, visited_ids)
            )
        except InputError:
            continue  # a dependency cycle that the owner created by marking duplicates
        if any(map(needs.list_filing_blockers, filing_order)):
            # Proposals without dependencies may still be filed separately.
            visited_ids -= {proposal.id for proposal in filing_order if not proposal.content.needs}
            continue
        for proposal in filing_order:
            if gate.blocks_filing(proposal):  # a dependency
                queue_checks(tx, filter(gate.expects_result, [proposal]), now)
            elif filed := _file_if_eligible(tx, matcher, policy, proposal.id, proposal is not filing_order[-1], now):
                yield filed
                if not (available_slots := available_slots - 1):
                    return


def _file_if_eligible(
    tx: Transaction, matcher: Matcher | None, policy: PromotionPolicy, proposal_id: str, is_dependency: bool, now: float
) -> tuple[Proposal, int] | None:
    """File the proposal if it is still eligible, and return it with its sighting count, or else None.

    Eligibility is evaluated again because filing a similar proposal may just have reset its sightings.
    """
    lookalikes = SimilarityGraph(tx, now, enabled=matcher is not None)
    proposal = lookalikes.ideas.get(proposal_id)
    assert proposal is not None

    def get_eligible_candidate(proposal: Proposal) -> Candidate | None:
        lookalikes.load([proposal])
        candidate = lookalikes.build_candidate(proposal)
        evaluated = (
            replace(candidate, proposal=replace(proposal, promote=True), sibling=None) if is_dependency else candidate
        )
        return (
            candidate
            if proposal.status is Status.COLLECTING and not promotion.list_unmet_criteria(evaluated, policy, now)
            else None
        )

    if (
        not proposal.policy.is_idea
        or DependencyResolver(lookalikes.ideas).list_unfiled_needs(proposal)
        or not get_eligible_candidate(proposal)
    ):
        return None
    if matcher:
        # Compare with the proposals that were filed or rejected since its last sighting.
        with open_similarity_search(tx, matcher, write=True) as search:
            search.find_matches(lookalikes, [(proposal.idea_id, build_wording(proposal.content))])
            search.flush()
    candidate = get_eligible_candidate(lookalikes.update_held_status(proposal))
    for lender in candidate.lenders if candidate else ():
        lookalikes.reset_sightings(lender)
    lookalikes.ideas.flush()
    lookalikes.flush()
    filed = candidate and file_proposal(tx, proposal, now, candidate.sightings)
    return (filed, candidate.sightings) if candidate and filed else None


def file_proposal(tx: Transaction, proposal: Proposal, now: float, sightings: int) -> Proposal | None:
    """File `proposal` and return it, marking its unfiled dependencies for promotion.

    Return None if a dependency is unknown, or if the content contains a secret, which makes the proposal lapse.
    """
    try:
        check_secrets(proposal.content, "not filed")  # an earlier release may have accepted it
    except InputError as error:
        if lapse := lifecycle.mark_lapsed(proposal, CauseCode.WITHDRAWN, now, str(error)):
            apply_transitions(tx, now, lapse)
        return None
    needs = DependencyResolver(IdeaCache(tx))
    if (content := needs.pin_needs_to_ids(proposal)) is None:
        return None
    tx.proposals.save([replace(need, promote=True) for need in needs.list_unfiled_needs(proposal)])
    if preflight := proposal.get_preflight(proposal.content):  # pinning the needs changes only the digest
        proposal = replace(proposal, preflight=replace(preflight, digest=content.digest))
    # Steps added by the owner carry over from the idea's other proposals.
    steps = tuple(
        dict.fromkeys(step for related in tx.proposals.list_related(proposal) for step in related.owner_steps)
    )
    return apply_transitions(
        tx, now, lifecycle.mark_filed(replace(proposal, content=content, owner_steps=steps), now, sightings)
    )


def find_superseding_proposal(tx: Transaction, proposal: Proposal) -> Proposal | None:
    """Return the other proposal that now represents the idea of `proposal`, or None.

    This happens when the owner rejects or reopens the lapsed proposal that `proposal` repeats.
    """
    if proposal.predecessor_id is None:
        return None
    current = IdeaCache(tx).get_current_proposal(proposal.predecessor_id)
    return None if current.id == proposal.id or current.status in RESUBMITTABLE_STATUSES else current


def count_unanswered_mentions(tx: Transaction, now: float) -> int:
    """Count the mentions for requests and agent revisions in the last day and since the owner's last action."""
    since = max(now - DAY, tx.metadata.get(MetadataKey.LAST_OWNER_ACT) or 0)
    return tx.proposals.count_filed_requests(since) + sum(
        at > since for at in tx.metadata.get(MetadataKey.REVISION_MENTIONS) or ()
    )


def count_available_mentions(tx: Transaction, policy: RequestPolicy, now: float) -> int:
    """Return how many more times the owner may be mentioned for requests and agent revisions."""
    return max(MAX_MENTIONS_PER_DAY, policy.max_open) - count_unanswered_mentions(tx, now)


def list_request_budget_reasons(tx: Transaction, policy: RequestPolicy, now: float) -> list[str]:
    """Return the reasons why no further call or question can be filed, or an empty list."""
    reasons = []
    if (open_count := tx.proposals.count_open_requests()) >= policy.max_open:
        reasons.append(f"requests.max_open: {open_count} of {policy.max_open} calls and questions are undecided")
    if count_available_mentions(tx, policy, now) <= 0:
        reasons.append("unanswered: the owner has been asked as often as a day allows; any act of theirs ends this")
    return reasons


def file_requests(tx: Transaction, policy: RequestPolicy, now: float) -> Iterator[Proposal]:
    """File and yield calls and questions within the budget, oldest first.

    A request that can never be filed lapses, so that its agent resumes.
    """
    available_slots = min(
        policy.max_open - tx.proposals.count_open_requests(), count_available_mentions(tx, policy, now)
    )
    for request in tx.proposals.list_unfiled_requests():
        needs = DependencyResolver(IdeaCache(tx))
        has_failed_need = any(
            need and need.status in FINISHED_STATUSES - NEED_SATISFIED_STATUSES
            for need in needs.resolve_needs(request).values()
        )
        if has_failed_need or find_active_refusal(tx.proposals.list_duplicate_requests(request.content), now):
            if lapse := lifecycle.mark_lapsed(
                request, CauseCode.NEED_FAILED if has_failed_need else CauseCode.REFUSED, now
            ):
                apply_transitions(tx, now, lapse)
        elif (
            available_slots > 0
            and now < (request.deadline or 0)
            and not needs.list_filing_blockers(request)
            and (filed := file_proposal(tx, request, now, 1))
        ):
            yield filed
            available_slots -= 1


def expire_requests(tx: Transaction, now: float) -> None:
    """Lapse the calls and questions whose deadline has passed."""
    for request in tx.proposals.list_expired(now):
        if request.status is Status.APPROVED:
            expire_approval(tx, request, tx.jobs.get_live_jobs([request.id])[request.id], now)
        elif lapse := lifecycle.mark_lapsed(request, CauseCode.EXPIRED, now):
            apply_transitions(tx, now, lapse)


def expire_approval(tx: Transaction, request: Proposal, job: Job, now: float) -> bool:
    """Lapse an approved request that was not claimed in time, and return whether it has expired.

    It expires once both the agent's explicit deadline and `CLAIM_GRACE_PERIOD` after `job.ready_at` have passed.
    """
    if request.content.expires_in_seconds is None or job.state != JobState.READY:
        return False
    is_expired = now > max(request.deadline or 0, job.ready_at + CLAIM_GRACE_PERIOD)
    if is_expired and (lapse := lifecycle.mark_lapsed(request, CauseCode.EXPIRED, now)):
        apply_transitions(tx, now, lapse)
    return is_expired
