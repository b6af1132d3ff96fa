"""The effect of preflight on a proposal. Each function is pure; `lifecycle` has the other transitions."""

import hashlib
from dataclasses import replace
from typing import Any

from proposals.model import lifecycle
from proposals.model.content import Content
from proposals.model.diff import get_payload_diff
from proposals.model.enums import CauseCode, EventType
from proposals.model.lifecycle import Transition
from proposals.model.payload_diff import merge_payload_diff
from proposals.model.preflight import Preflight, PreflightStatus
from proposals.model.proposal import FINISHED_STATUSES, UNDECIDED_STATUSES, UNFILED_STATUSES, Proposal, Status
from proposals.times import DAY, HOUR

MAX_WAIT = 6 * HOUR  # for a result, before filing or publishing without one
STALE_LIFETIME = 7 * DAY
# The first check of a deferred proposal waits until it returns, because a repair would end the deferral.
CHECKED_FILED_STATUSES = UNDECIDED_STATUSES - {Status.DEFERRED} | {Status.APPROVED, Status.BLOCKED}
# An approved proposal is not rechecked, because its job merges or blocks.
RECHECKED_STATUSES = UNDECIDED_STATUSES | {Status.COLLECTING}

_MAX_RECENT_COMMITS = 8
_RESULT_EVENTS = {
    PreflightStatus.PASSED: EventType.PREFLIGHT_PASSED,
    PreflightStatus.FAILED: EventType.PREFLIGHT_FAILED,
    PreflightStatus.PENDING: EventType.PREFLIGHT_INCOMPLETE,
}


def accepts_result(proposal: Proposal) -> bool:
    """Return whether the proposal is an idea that is neither running nor finished."""
    has_started = proposal.status is Status.RUNNING or proposal.was_applied
    return proposal.policy.is_idea and not has_started and proposal.status not in FINISHED_STATUSES


def needs_first_check(proposal: Proposal) -> bool:
    return accepts_result(proposal) and not proposal.is_checked and proposal.status is not Status.DEFERRED


def is_recheckable(proposal: Proposal) -> bool:
    return proposal.status in RECHECKED_STATUSES and proposal.checked_commit is not None


def needs_recheck(proposal: Proposal, base_commit: str) -> bool:
    """Return whether the proposal's result depends on a commit other than `base_commit`.

    A commit is checked at most twice in succession, so that workers whose clones differ do not alternate for ever.
    """
    if (preflight := proposal.preflight) is None or preflight.recent_commits.count(base_commit) >= 2:
        return False
    return is_recheckable(proposal) and base_commit not in (proposal.checked_commit, preflight.base_commit)


def request_check(proposal: Proposal) -> Transition:
    """Make a check of the latest content due. The last result stands until then."""
    return Transition(
        replace(proposal, is_preflight_requested=True), EventType.PREFLIGHT_REQUESTED, affects_issue=False
    )


def record_result(proposal: Proposal, result: Preflight, claimed_commit: str | None, now: float) -> Transition:
    """Store `result`, which is for the latest content, and move the proposal into or out of `stale`.

    `claimed_commit` is the base commit that the worker passed with its claim. It takes precedence in `checked_commit`,
    so that a handler that reports another commit, or none, is not asked again until the branch moves.
    """
    previous = proposal.get_preflight(proposal.latest_content)
    data = {"digest": result.digest, "base_commit": result.base_commit, "detail": result.reason}
    event, has_failed = _RESULT_EVENTS[result.status], result.status is PreflightStatus.FAILED
    # A pass that names no commit is independent of the branch, and only its agent restarts an unfiled failure.
    is_final = (
        proposal.status in UNFILED_STATUSES and has_failed
        if result.status is not PreflightStatus.PASSED
        else result.base_commit is None
    )
    if result.status is PreflightStatus.PENDING and previous and previous.status is not PreflightStatus.PENDING:
        result = previous  # an incomplete check is no evidence against a complete one
    is_same_result = previous is not None and _get_outcome(previous) == _get_outcome(result)
    history = previous or Preflight(result.digest)
    result = replace(
        result,
        first_commit=history.first_commit or (result.base_commit if result.status is PreflightStatus.PASSED else None),
        recent_commits=(*history.recent_commits, claimed_commit or result.base_commit or "")[-_MAX_RECENT_COMMITS:],
    )
    # The owner was never shown a withheld revision that failed, so it does not count towards the limit.
    is_refunded = has_failed and proposal.has_agent_revision and proposal.preflight_deadline is not None
    updated = replace(
        proposal,
        preflight=result,
        is_preflight_requested=False,
        preflight_deadline=None,
        checked_commit=None if is_final else claimed_commit or result.base_commit,
        agent_revision_count=max(0, proposal.agent_revision_count - is_refunded),
    )
    if has_failed and _is_under_review(proposal):
        updated = lifecycle.move_to_stale(updated, now)
    elif result.status is PreflightStatus.PASSED and proposal.status is Status.STALE and not proposal.pending_content:
        updated = lifecycle.restore_from_stale(updated, now)  # a pending revision does so when it is published
    affects_issue = not is_same_result or updated.status is not proposal.status or bool(proposal.pending_content)
    return Transition(updated, event, data, affects_issue=affects_issue)


def record_repair(
    proposal: Proposal, content: Content, result: Preflight, claimed_commit: str | None, now: float
) -> list[Transition]:
    """Replace the latest content with `content`, whose diff a worker repaired, and store `result` for it.

    On a filed proposal it is a revision, which cancels an unclaimed approval but does not count as the agent's.
    """
    submitted_hash = proposal.diff_repair[0] if has_repaired_diff(proposal) else _hash_diff(proposal.latest_content)
    proposal = replace(proposal, diff_repair=(submitted_hash, _hash_diff(content)))
    result = replace(result, digest=content.digest)
    if proposal.status in UNFILED_STATUSES:
        return [record_result(replace(proposal, content=content), result, claimed_commit, now)]
    data = {"digest": content.digest, "by": "preflight"}
    if proposal.pending_content or proposal.status is Status.DEEPENING:  # no approval exists; a deepen job continues
        has_agent_revision = proposal.has_agent_revision or not proposal.pending_content
        staged = replace(proposal, pending_content=content, has_agent_revision=has_agent_revision)
        revision = Transition(staged, EventType.REVISED, data)
    else:
        revision = lifecycle.stage_agent_revision(proposal, content, now)
        staged = replace(revision.proposal, agent_revision_count=proposal.agent_revision_count)
        revision = replace(revision, proposal=staged, data=data)
    return [revision, record_result(staged, result, claimed_commit, now)]


def lapse_if_stale(proposal: Proposal, now: float) -> Transition | None:
    """Lapse a `stale` proposal after `STALE_LIFETIME`, unless it has a newer revision that has not failed."""
    if now < proposal.changed_at + STALE_LIFETIME or (proposal.pending_content and not proposal.has_failed_preflight):
        return None
    return lifecycle.mark_lapsed(proposal, CauseCode.STALE, now)


def replace_diff(payload: Any, diff: str) -> Any:
    """Return `payload` with `diff` as its diff. Raise `InputError` if it is neither an object, a string nor null."""
    return diff if isinstance(payload, str) else merge_payload_diff(payload, diff, "the repaired diff")


def reapply_repair(proposal: Proposal, content: Content) -> Content:
    """Return `content` with the proposal's repaired diff, if it resubmits the diff that was repaired.

    Once the repaired diff has failed, the original is kept: a repair on the current commit may succeed.
    """
    if not has_repaired_diff(proposal) or _hash_diff(content) != proposal.diff_repair[0]:
        return content
    if proposal.has_failed_preflight:
        return content
    return replace(
        content, payload=replace_diff(content.payload, get_payload_diff(proposal.latest_content.payload) or "")
    )


def has_repaired_diff(proposal: Proposal) -> bool:
    """Return whether the diff in the latest content is a worker's repair."""
    return bool(proposal.diff_repair) and proposal.diff_repair[1] == _hash_diff(proposal.latest_content)


def _get_outcome(result: Preflight) -> Preflight:
    """Return `result` without its commit ids."""
    return replace(result, base_commit=None, first_commit=None, recent_commits=())


def _hash_diff(content: Content) -> str:
    return hashlib.sha256((get_payload_diff(content.payload) or "").encode()).hexdigest()[:32]


def _is_under_review(proposal: Proposal) -> bool:
    """Return whether the latest content is, or is about to be, in the owner's queue.

    A failure never overrides a verdict: an approval, a deferral and an outstanding `deepen` job all stand.
    """
    if proposal.status is Status.DEEPENING:
        return proposal.pending_content is not None and not proposal.has_agent_revision
    if proposal.status is Status.BLOCKED:
        return proposal.pending_content is not None
    return proposal.status in (Status.AWAITING, Status.STALE)
