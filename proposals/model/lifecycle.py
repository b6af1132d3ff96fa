"""The proposal state machine. Each function is pure and returns a `Transition` for the workflow layer to apply.

A function returns None if the event changes nothing, such as a repeated verdict, and raises `NotAllowedError` if the
proposal's status does not allow it. Approvals, reverts and answers share one `Execution` record, and
`EXECUTION_TRANSITIONS` gives the status and the event for each of its states.
"""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from proposals.model.content import Content
from proposals.model.diff import get_payload_diff
from proposals.model.enums import CauseCode, EventType, ReplyCode, Verdict
from proposals.model.preflight import Preflight
from proposals.model.proposal import (
    FINISHED_STATUSES,
    REJECTED_STATUSES,
    UNDECIDED_STATUSES,
    Cause,
    Execution,
    ExecutionState,
    JobKind,
    Proposal,
    Receipt,
    Status,
)
from proposals.times import DAY, format_iso_time

_DECIDABLE_STATUSES = UNDECIDED_STATUSES | {Status.APPROVED, Status.BLOCKED} | REJECTED_STATUSES
_VERDICT_RESET: dict[str, Any] = {"accepted": None, "decided_at": None, "reason": ""}
_STATUS_SPECIFIC_FIELDS = ("deferred_until", "original_id", "original_issue_id", "review_cause", "notice")
MAX_AGENT_REVISIONS = 3  # between two owner actions
MAX_STEP_LENGTH, MAX_OWNER_STEPS = 500, 20  # so that the issue body stays within its size limit


class NotAllowedError(Exception):
    """The proposal's status does not allow this verdict. `code` identifies the reply that explains why."""

    def __init__(self, code: ReplyCode) -> None:
        super().__init__(code)
        self.code = code


@dataclass(frozen=True, slots=True)
class Transition:
    """A proposal's next state, the event that records it, and the job to drop or create."""

    proposal: Proposal
    event: EventType
    data: dict[str, Any] = field(default_factory=dict)
    drop_job: bool = False
    job: JobKind | None = None
    hold_seconds: float = 0
    affects_issue: bool = True  # if false, no sync of the issue is scheduled


def mark_filed(proposal: Proposal, now: float, sightings: int) -> Transition:
    """Move the proposal to `awaiting` with its first review request."""
    filed = _request_review(_change_state(proposal, Status.AWAITING, now, filed_at=now), Cause(CauseCode.NEW))
    return Transition(
        _label_unchecked_diff(filed), EventType.FILED, {"sightings": sightings, "digest": proposal.content.digest}
    )


def record_approval(
    proposal: Proposal, receipt: Receipt, now: float, hold_seconds: float, replaces_pending: bool = False
) -> Transition | None:
    """Approve the proposal and create a job with a grace period of `hold_seconds`, or retry its failed revert.

    With `replaces_pending`, an unclaimed approval is replaced, so that the new grace period applies.
    """
    if proposal.execution.has_pending_revert:
        raise NotAllowedError(ReplyCode.REVERTING)  # ambiguous: the owner may mean "keep the change"
    if proposal.execution.is_reverting:
        return record_revert_request(proposal, receipt, now, hold_seconds)
    if proposal.status in (Status.RUNNING, Status.APPLIED) or (
        proposal.status is Status.APPROVED and not replaces_pending
    ):
        return None
    _check_verdict_allowed(proposal, receipt, _DECIDABLE_STATUSES)
    if proposal.policy.takes_answer:
        raise NotAllowedError(ReplyCode.QUESTION)
    execution = _advance_execution(proposal, JobKind.APPROVE, ExecutionState.PENDING)
    approved = _change_state(proposal, execution, now, accepted=True, decided_at=now, reason="")
    return _start_execution(approved, receipt, hold_seconds)


def record_rejection(proposal: Proposal, receipt: Receipt, now: float, reason: str = "") -> Transition | None:
    """Reject the proposal, or abandon it if it is blocked. For an applied change, record `hurt` instead."""
    if proposal.status in REJECTED_STATUSES:
        return None
    if _is_final_lapse(proposal):  # the lapse has already created a `suppress` job for the agent
        return replace(force_rejection(proposal, receipt, now, reason), job=None, drop_job=False)
    if not _is_in_effect(proposal):
        # A rejection is always safe to accept, so a lapsed or duplicate issue need not be reopened first.
        _check_verdict_allowed(proposal, receipt, _DECIDABLE_STATUSES | {Status.LAPSED, Status.DUPLICATE})
    return force_rejection(proposal, receipt, now, reason)


def force_rejection(proposal: Proposal, receipt: Receipt, now: float, reason: str = "") -> Transition:
    """Record a rejection without checking the status, as recovery must for one that a restored backup lacks."""
    if _is_in_effect(proposal):
        return record_assessment(proposal, receipt, now, False, reason)
    status = Status.ABANDONED if proposal.execution.failure else Status.REJECTED
    # The job's notes contain only the reason, so that an earlier "Nice idea" is not mistaken for it.
    notes = (reason,) if reason else ()
    rejected = _change_state(proposal, status, now, accepted=False, decided_at=now, reason=reason, notes=notes)
    return _build_verdict_transition(rejected, EventType(status), receipt, JobKind.SUPPRESS)


def request_revision(
    proposal: Proposal, receipt: Receipt, now: float, max_deepen: int, hold_seconds: float = 0
) -> Transition:
    """Request a revision with a `deepen` job. Unless the proposal is blocked, allow at most `max_deepen` rounds."""
    _check_verdict_allowed(proposal, receipt, _DECIDABLE_STATUSES)
    # A redirect is the only way to fix blocked work, so `max_deepen` does not apply to it.
    if proposal.deepen_count >= max_deepen and not proposal.execution.failure:
        raise NotAllowedError(ReplyCode.NO_MORE_ROUNDS)
    deepening = _suspend_review(proposal, Status.DEEPENING, now)
    return _build_verdict_transition(deepening, EventType.DEEPENED, receipt, JobKind.DEEPEN, hold_seconds)


def record_deferral(proposal: Proposal, receipt: Receipt, now: float, days: int, reason: str = "") -> Transition:
    """Defer the proposal for `days`. A call has a waiting caller, so it lapses instead, with `reason`."""
    _check_verdict_allowed(proposal, receipt, _DECIDABLE_STATUSES)
    notice = Cause(CauseCode.DEFERRED)
    if proposal.policy.has_caller:
        lapsed = _change_state(proposal, Status.LAPSED, now, notice=notice, **_VERDICT_RESET | {"reason": reason})
        return _build_verdict_transition(lapsed, EventType.DEFERRED, receipt, JobKind.SUPPRESS)
    deferred = _suspend_review(proposal, Status.DEFERRED, now, deferred_until=now + days * DAY, notice=notice)
    return _build_verdict_transition(deferred, EventType.DEFERRED, receipt)


def record_duplicate(
    proposal: Proposal, receipt: Receipt, now: float, issue_id: str, original_id: str | None
) -> Transition | None:
    """Mark the proposal as a duplicate of the issue `issue_id`, whose proposal is `original_id` if it has one."""
    if proposal.status is Status.DUPLICATE and proposal.original_issue_id == issue_id:
        return None
    if not proposal.policy.is_idea:
        raise NotAllowedError(ReplyCode.REQUEST)
    _check_verdict_allowed(proposal, receipt, _DECIDABLE_STATUSES | {Status.LAPSED, Status.DUPLICATE})
    duplicate = _change_state(
        proposal, Status.DUPLICATE, now, original_id=original_id, original_issue_id=issue_id, **_VERDICT_RESET
    )
    return _build_verdict_transition(duplicate, EventType.DUPLICATE, receipt)


def reopen_proposal(proposal: Proposal, receipt: Receipt, now: float) -> Transition | None:
    """Return the proposal to the owner for review, or withdraw its unclaimed revert."""
    if proposal.status is Status.AWAITING:
        return None
    if proposal.execution.has_pending_revert:
        return withdraw_verdict(proposal, CauseCode.REOPENED, now)
    is_undoable = proposal.execution.is_pending or (proposal.is_manually_applied and proposal.policy.is_reversible)
    if proposal.execution.state is not ExecutionState.IDLE and not is_undoable:
        raise NotAllowedError(_get_refusal_code(proposal))
    if _is_final_lapse(proposal):
        raise NotAllowedError(ReplyCode.EXPIRED)
    reopened = _return_to_owner(proposal, Cause(CauseCode.REOPENED), now)
    return _build_verdict_transition(reopened, EventType.REOPENED, receipt)


def withdraw_verdict(proposal: Proposal, code: CauseCode, now: float, author: str = "") -> Transition | None:
    """Withdraw an unclaimed approval, answer or revert for the reason `code`, and drop its job.

    `author` is the name of the owner whose note caused the withdrawal, if any.
    """
    if not proposal.execution.is_pending:
        return None
    updated = (
        _cancel_revert(proposal, now)
        if proposal.execution.is_reverting and not proposal.execution.failure
        else _return_to_owner(proposal, Cause(code, author), now)
    )
    return Transition(updated, EventType.WITHDRAWN, {"code": code}, drop_job=True)


def cancel_job(proposal: Proposal, by: str) -> Transition:
    """Drop the unclaimed job after a note by the owner `by`. The approval is kept, since a person may do the work."""
    return Transition(proposal, EventType.JOB_CANCELED, {"by": by}, drop_job=True)


def record_assessment(proposal: Proposal, receipt: Receipt, now: float, helped: bool, reason: str = "") -> Transition:
    """Record `helped` or `hurt` for an applied change. As the latest verdict, it cancels a revert unless claimed."""
    is_claimed = proposal.execution.is_claimed
    if is_claimed and helped:
        raise NotAllowedError(ReplyCode.RUNNING)
    reason = "" if helped else reason or proposal.reason
    assessed = replace(proposal if is_claimed else _cancel_revert(proposal, now), helped=helped, reason=reason)
    verdict = Verdict.HELPED if helped else Verdict.HURT
    transition = _build_verdict_transition(assessed, EventType(verdict), replace(receipt, verdict=verdict))
    return replace(transition, drop_job=_has_cancelable_revert(proposal))


def record_revert_request(proposal: Proposal, receipt: Receipt, now: float, hold_seconds: float) -> Transition | None:
    """Record `hurt` for an applied change, and create a `revert` job with a grace period of `hold_seconds`."""
    if not proposal.policy.is_reversible:
        raise NotAllowedError(ReplyCode.IRREVERSIBLE)
    if proposal.execution.kind is JobKind.REVERT and proposal.execution.state is not ExecutionState.FAILED:
        return None
    # The failure is kept until the claim, so that withdrawing a retry blocks the proposal again.
    execution = replace(proposal.execution, kind=JobKind.REVERT, state=ExecutionState.PENDING)
    updated = _change_state(proposal, execution, now, helped=False, notes=(proposal.reason,) if proposal.reason else ())
    return _start_execution(updated, replace(receipt, verdict=Verdict.REVERT), hold_seconds)


def record_manual_completion(proposal: Proposal, receipt: Receipt, now: float) -> Transition | None:
    """Record that the owner manually applied the change or, if a revert is pending or failed, reverted it."""
    if _has_cancelable_revert(proposal):
        kind = JobKind.REVERT
    elif proposal.was_applied:
        return None
    elif proposal.status in (Status.APPROVED, Status.BLOCKED):
        kind = JobKind.APPROVE
    elif proposal.has_interrupted_approval:
        kind, proposal = JobKind.APPROVE, replace(proposal, accepted=True, decided_at=now)
    else:
        raise NotAllowedError(ReplyCode.RUNNING if proposal.status is Status.RUNNING else ReplyCode.NOT_APPROVED)
    execution = _advance_execution(proposal, kind, ExecutionState.SUCCEEDED)
    completed = _change_state(proposal, execution, now, notice=Cause(CauseCode.BY_HAND))
    job = JobKind.SUPPRESS if proposal.policy.blocks_agent else None  # the waiting agent must not run it too
    return _build_verdict_transition(completed, execution.transition.event, replace(receipt, verdict=Verdict.DONE), job)


def record_answer(proposal: Proposal, receipt: Receipt, now: float, text: str, hold_seconds: float = 0) -> Transition:
    """Record `text` as the answer to a question, and create a job with a grace period of `hold_seconds`."""
    _check_verdict_allowed(proposal, receipt, UNDECIDED_STATUSES | {Status.BLOCKED})
    execution = replace(_advance_execution(proposal, JobKind.ANSWER, ExecutionState.PENDING), answer=text)
    return _start_execution(_change_state(proposal, execution, now), receipt, hold_seconds)


def add_step(proposal: Proposal, text: str, by: str) -> Transition | None:
    """Add the human step `text` on behalf of the owner `by`."""
    # A lapsed proposal accepts the step for its successor, so that the agent cannot remove a gate by withdrawing.
    statuses = UNDECIDED_STATUSES | {Status.APPROVED, Status.BLOCKED, Status.LAPSED}
    if proposal.status not in statuses or proposal.was_applied:
        raise NotAllowedError(_get_refusal_code(proposal))
    if len(text) > MAX_STEP_LENGTH or len(proposal.owner_steps) >= MAX_OWNER_STEPS:
        raise NotAllowedError(ReplyCode.STEP_TOO_LONG)
    if text in proposal.human_steps:
        return None
    return Transition(
        replace(proposal, owner_steps=(*proposal.owner_steps, text)), EventType.STEP_ADDED, {"by": by, "text": text}
    )


def mark_lapsed(proposal: Proposal, code: CauseCode, now: float, detail: str = "") -> Transition | None:
    """Close the proposal without a verdict for the reason `code`, or cancel its pending or failed revert."""
    if _has_cancelable_revert(proposal):  # the change itself stays applied
        withdrawal = Transition(_cancel_revert(proposal, now), EventType.WITHDRAWN, {"code": code}, drop_job=True)
        return None if code is CauseCode.REFUSED else withdrawal
    if not proposal.is_open or proposal.execution.is_claimed:
        return None
    lapsed = _change_state(proposal, Status.LAPSED, now, notice=Cause(code, detail), **_VERDICT_RESET)
    if not proposal.policy.blocks_agent or code is CauseCode.WITHDRAWN:
        return Transition(
            lapsed, EventType.LAPSED, {"code": code} | ({"text": detail} if detail else {}), drop_job=True
        )
    # The agent resumes only when it gets a job.
    verdict = Verdict.EXPIRED if code is CauseCode.EXPIRED else Verdict.LAPSED
    receipt = Receipt(verdict, "", "", format_iso_time(now), code, None, proposal.revision, proposal.content.digest)
    return Transition(
        replace(lapsed, receipt=receipt), EventType.LAPSED, {"code": code}, drop_job=True, job=JobKind.SUPPRESS
    )


def add_owner_note(proposal: Proposal, text: str, by: str, is_reason: bool = False) -> Transition:
    """Store an owner's comment for the next job. If `is_reason`, also append it to the rejection reason."""
    reason = f"{proposal.reason}\n{text}".strip() if is_reason else proposal.reason
    noted = replace(proposal, notes=(*proposal.notes, text), reason=reason, agent_revision_count=0)
    return Transition(noted, EventType.NOTED, {"by": by, "text": text})


def repeat_review_request(proposal: Proposal, cause: Cause, now: float) -> Transition:
    """Create another review request for `cause` on an awaiting or blocked proposal, without changing its status."""
    updated = _request_review(replace(proposal, changed_at=now, notice=None), cause)
    return Transition(updated, EventType.ASKED, asdict(cause))


def end_deferral(proposal: Proposal, now: float) -> Transition | None:
    """Return a deferred proposal to the owner if `now` has reached its `deferred_until`, unless it is stale."""
    if proposal.deferred_until is None or now < proposal.deferred_until:
        return None
    if proposal.has_failed_preflight and not proposal.execution.failure:
        return Transition(move_to_stale(proposal, now), EventType.WOKE)
    return Transition(_return_to_owner(proposal, Cause(CauseCode.WOKE), now), EventType.WOKE)


def move_to_stale(proposal: Proposal, now: float) -> Proposal:
    """Return a proposal whose preflight failed as `stale`. It keeps its pending revision, which a recheck may pass."""
    assert proposal.preflight is not None
    notice = Cause(CauseCode.PREFLIGHT_FAILED, proposal.preflight.reason)
    if proposal.status is Status.STALE:
        return replace(proposal, notice=notice)  # `changed_at` is kept: it times the lapse and the one comment
    stale = _change_state(proposal, Status.STALE, now, notice=notice, **_VERDICT_RESET)
    return replace(stale, pending_content=proposal.pending_content, has_agent_revision=proposal.has_agent_revision)


def restore_from_stale(proposal: Proposal, now: float) -> Proposal:
    """Return a stale proposal whose recheck passed as `awaiting`, with a new review request."""
    return _return_to_owner(proposal, Cause(CauseCode.PREFLIGHT_PASSED), now)


def stage_requested_revision(proposal: Proposal, content: Content) -> Transition:
    """Store `content`, the revision that the owner requested, as pending."""
    staged = replace(proposal, pending_content=content, has_agent_revision=False)
    return Transition(staged, EventType.REVISED, {"digest": content.digest})


def stage_agent_revision(proposal: Proposal, content: Content, now: float) -> Transition:
    """Store an agent-initiated revision as pending, and cancel any approval immediately.

    The review request follows when the revision is published. A stale proposal stays stale until then.
    """
    staged = replace(
        proposal if proposal.status is Status.STALE else _resume_review(proposal, now),
        pending_content=content,
        has_agent_revision=True,
        agent_revision_count=proposal.agent_revision_count + 1,
    )
    return Transition(staged, EventType.REVISED, {"digest": content.digest, "by": "agent"}, drop_job=True)


def publish_revision(proposal: Proposal, now: float, change_summary: str) -> Transition:
    """Make the pending revision current once the issue shows it, and request a review with `change_summary`."""
    content = proposal.pending_content
    assert content is not None
    published = replace(
        _change_state(proposal, Status.AWAITING, now, **_VERDICT_RESET),
        content=content,
        fingerprint=content.fingerprint,
        revision=proposal.revision + 1,
        deepen_count=proposal.deepen_count + (not proposal.execution.failure and not proposal.has_agent_revision),
        pending_content=None,
        has_agent_revision=False,
    )
    data = {"revision": published.revision, "digest": content.digest, "replaces": proposal.content.to_json()}
    published = _request_review(_label_unchecked_diff(published), Cause(CauseCode.REVISED, change_summary))
    return Transition(published, EventType.PUBLISHED, data)


def record_job_start(proposal: Proposal, now: float) -> Transition:
    """Record that a worker has claimed the proposal's pending approval, answer or revert."""
    execution = _advance_execution(proposal, proposal.execution.kind, ExecutionState.CLAIMED)
    execution = replace(execution, claim_count=execution.claim_count + 1)
    status, event = execution.transition
    return Transition(
        replace(proposal, execution=execution)
        if status is proposal.status
        else _change_state(proposal, execution, now),
        event,
    )


def pause_call(proposal: Proposal, now: float) -> Transition:
    """Return a running call to `approved`: its tool was interrupted, and will resume under the same approval."""
    execution = _advance_execution(proposal, JobKind.APPROVE, ExecutionState.PENDING)
    return Transition(_change_state(proposal, execution, now), EventType.JOB_RELEASED)


def complete_answer(proposal: Proposal, now: float) -> Transition:
    """Unblock a question whose answer reached the agent after the last lease had expired."""
    execution = _advance_execution(proposal, JobKind.ANSWER, ExecutionState.CLAIMED)
    return Transition(_change_state(proposal, execution, now), execution.transition.event)


def record_job_success(proposal: Proposal, kind: JobKind, now: float, summary: str = "") -> Transition:
    """Record that an `approve` or `revert` job succeeded. `summary` is the handler's output for the owner."""
    execution = _advance_execution(proposal, kind, ExecutionState.SUCCEEDED)
    has_notice = summary or kind is JobKind.REVERT or proposal.policy.has_caller
    notice = Cause(CauseCode.RESULT, summary) if has_notice else None
    updated = _change_state(
        proposal, execution, now, notice=notice, accepted=True, decided_at=proposal.decided_at or now
    )
    return Transition(updated, execution.transition.event, drop_job=True)


def record_job_failure(proposal: Proposal, kind: JobKind, cause: Cause, now: float) -> Transition:
    """Report to the owner that a job of `kind` failed for `cause`, and will not be attempted again."""
    match kind:
        case JobKind.DEEPEN:
            if cause.code is not CauseCode.DEEPEN_UNCLAIMED:
                cause = replace(cause, code=CauseCode.DEEPEN_FAILED)
            unchanged = _return_to_owner(proposal, cause, now)
            return Transition(unchanged, EventType.DEEPEN_FAILED, asdict(cause), drop_job=True)
        case JobKind.SUPPRESS:
            changed_at = now if proposal.notice else proposal.changed_at  # a notice is posted once per `changed_at`
            reported = replace(proposal, notice=Cause(CauseCode.UNDELIVERED, cause.detail), changed_at=changed_at)
            return Transition(reported, EventType.UNDELIVERED)
    return mark_blocked(proposal, cause, now)


def mark_blocked(proposal: Proposal, cause: Cause, now: float) -> Transition:
    """Move the proposal to `blocked` for `cause`, drop its job and request a review."""
    blocked = _request_review(_fail_execution(proposal, cause, now), Cause(CauseCode.BLOCKED))
    return Transition(blocked, blocked.execution.transition.event, asdict(cause), drop_job=True)


def _label_unchecked_diff(proposal: Proposal) -> Proposal:
    """Return the proposal with a `pending` preflight record if its content has a diff that no worker has checked."""
    content = proposal.content
    if not proposal.policy.is_idea or get_payload_diff(content.payload) is None or proposal.get_preflight(content):
        return proposal
    return replace(proposal, preflight=Preflight(content.digest), is_preflight_requested=True, checked_commit=None)


def _is_final_lapse(proposal: Proposal) -> bool:
    """Return whether the proposal is a lapsed request, for which the agent no longer waits."""
    return proposal.policy.blocks_agent and proposal.status is Status.LAPSED


def _is_in_effect(proposal: Proposal) -> bool:
    """Return whether the proposal is a lasting change that was applied, so that rejecting it means `hurt`."""
    return proposal.was_applied and proposal.policy.is_reversible


def _has_cancelable_revert(proposal: Proposal) -> bool:
    return proposal.execution.is_reverting and not proposal.execution.is_claimed


def _get_refusal_code(proposal: Proposal) -> ReplyCode:
    """Return the reply code that explains why the proposal's current state refuses an action."""
    if proposal.execution.is_reverting:
        return ReplyCode.REVERTING
    return ReplyCode.CLOSED if proposal.status in REJECTED_STATUSES else ReplyCode(proposal.status)


def _check_verdict_allowed(proposal: Proposal, receipt: Receipt, statuses: Collection[Status]) -> None:
    """Raise `NotAllowedError` unless the proposal accepts a verdict that is valid in `statuses`.

    Only the owner who rejected a proposal may override the rejection without reopening it.
    """
    if _is_final_lapse(proposal):
        raise NotAllowedError(ReplyCode.EXPIRED)
    if proposal.was_applied or (proposal.status not in statuses and not proposal.execution.has_pending_answer):
        raise NotAllowedError(_get_refusal_code(proposal))
    if proposal.status in REJECTED_STATUSES and proposal.receipt and proposal.receipt.by != receipt.by:
        raise NotAllowedError(ReplyCode.ANOTHER_OWNER)


def _build_verdict_transition(
    proposal: Proposal, event: EventType, receipt: Receipt, job: JobKind | None = None, hold_seconds: float = 0
) -> Transition:
    """Build the transition that stores `receipt`, drops the current job and optionally creates a `job`."""
    deferral_text = proposal.deferred_until and f"until {format_iso_time(proposal.deferred_until)}"
    duplicate_text = proposal.original_issue_id and f"of {proposal.original_id or proposal.original_issue_id}"
    # The details of the verdict, for the audit report.
    text = proposal.reason or proposal.execution.answer or deferral_text or duplicate_text
    data = asdict(receipt) | ({"text": text} if text else {})
    updated = replace(proposal, receipt=receipt, agent_revision_count=0)
    return Transition(updated, event, data, drop_job=True, job=job, hold_seconds=hold_seconds)


def _start_execution(proposal: Proposal, receipt: Receipt, hold_seconds: float) -> Transition:
    """Build the transition that creates the job for the proposal's pending execution."""
    execution = proposal.execution
    return _build_verdict_transition(proposal, execution.transition.event, receipt, execution.kind, hold_seconds)


def _advance_execution(proposal: Proposal, kind: JobKind, state: ExecutionState) -> Execution:
    """Return the proposal's execution record with `kind` and `state`, and without its failure."""
    answer = proposal.execution.answer if kind is JobKind.ANSWER else None
    return Execution(kind, state, proposal.execution.claim_count, answer=answer)


def _fail_execution(proposal: Proposal, cause: Cause, now: float) -> Proposal:
    """Return the proposal with its revert, or else its approval or answer, in state FAILED for `cause`."""
    default_kind = JobKind.ANSWER if proposal.policy.takes_answer else JobKind.APPROVE
    kind = JobKind.REVERT if proposal.execution.is_reverting else default_kind
    return _change_state(
        proposal, replace(_advance_execution(proposal, kind, ExecutionState.FAILED), failure=cause), now
    )


def _cancel_revert(proposal: Proposal, now: float) -> Proposal:
    """Return an applied or reverted proposal with any outstanding revert cancelled."""
    kind = JobKind.APPROVE if proposal.execution.is_reverting else proposal.execution.kind
    return _change_state(proposal, _advance_execution(proposal, kind, ExecutionState.SUCCEEDED), now)


def _change_state(proposal: Proposal, target: Status | Execution, now: float, **changes: Any) -> Proposal:
    """Return the proposal in the state `target`, with its status-specific fields reset and then `changes` applied.

    A status ends any execution. An execution record determines the status.
    """
    resets: dict[str, Any] = dict.fromkeys(_STATUS_SPECIFIC_FIELDS)
    if isinstance(target, Execution):
        status = target.transition.status
        resets |= {"review_status": None, "execution": target}
    else:
        status = target
        resets |= {"review_status": target, "execution": Execution(claim_count=proposal.execution.claim_count)}
    # An agent-initiated revision survives a lapse, and every verdict that leaves the proposal open.
    if not proposal.has_agent_revision or status in FINISHED_STATUSES - {Status.LAPSED}:
        resets |= {"pending_content": None, "has_agent_revision": False}
    if proposal.status in REJECTED_STATUSES:
        resets["notes"] = ()  # the notes were the reason for the rejection, which no longer applies
    return replace(proposal, changed_at=now, **resets | changes)


def _suspend_review(proposal: Proposal, status: Status, now: float, **changes: Any) -> Proposal:
    """Return the proposal as `deepening` or `deferred`. If it is blocked, it keeps its failure and its verdict."""
    if failure := proposal.execution.failure:
        execution = Execution(claim_count=proposal.execution.claim_count, failure=failure)
        return _change_state(proposal, status, now, execution=execution, **changes)
    return _change_state(proposal, status, now, **_VERDICT_RESET, **changes)


def _resume_review(proposal: Proposal, now: float) -> Proposal:
    """Return the proposal as `blocked` if it has an unresolved failure, and otherwise as `awaiting`."""
    if failure := proposal.execution.failure:
        return _fail_execution(proposal, failure, now)
    return _change_state(proposal, Status.AWAITING, now, **_VERDICT_RESET)


def _request_review(proposal: Proposal, cause: Cause) -> Proposal:
    """Return the proposal with a new review request for `cause`."""
    return replace(proposal, review_request_count=proposal.review_request_count + 1, review_cause=cause)


def _return_to_owner(proposal: Proposal, cause: Cause, now: float) -> Proposal:
    """Return the proposal as `blocked` or `awaiting`, with a new review request for `cause`."""
    return _request_review(_resume_review(proposal, now), cause)
