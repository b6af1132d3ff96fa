"""Resolve one user action on a proposal issue to its effects. An action without effects is ignored."""

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from feedback.tracker.snapshot import StateType
from feedback.verdicts.actions import (
    ASSESSMENTS,
    ATTRIBUTION_ERRORS,
    OBJECTIONS,
    OPPOSING_VERDICTS,
    ActionChannel,
    ActionType,
    ActorRole,
    Refusal,
    UserAction,
)
from feedback.verdicts.application import Acceptance, Effect, Remark, Reply, Withdrawal
from feedback.verdicts.authorization import authorize_actor, authorize_verdict
from feedback.verdicts.comments import is_retraction, is_verdict_attempt
from feedback.verdicts.evaluation_state import Evaluation
from feedback.verdicts.phrases import Phrase, contains_phrase, match_phrase
from feedback.verdicts.verdict_transitions import (
    build_implied_assessment,
    build_receipt,
    build_transition,
    get_grace_seconds,
    get_recent_remark,
)
from proposals.model import lifecycle
from proposals.model.enums import CauseCode, ReplyCode, Verdict
from proposals.model.job import JobState
from proposals.model.proposal import (
    FINISHED_STATUSES,
    REJECTED_STATUSES,
    UNDECIDED_STATUSES,
    WAITING_STATUSES,
    Proposal,
    Status,
)
from proposals.times import DAY, MINUTE

REASON_SECONDS_AFTER = DAY  # a remark within this interval after a rejection extends its reason
WITHDRAWAL_SECONDS = 10 * MINUTE  # a note withdraws an approval until this long after the grace period
_MAX_DISPUTING_NOTES = 3
_APPROVALS = (Verdict.APPROVE, ActionType.RETRY)
_POSSIBLE_RETRACTIONS = (*OPPOSING_VERDICTS, ActionType.HUMAN, Verdict.ANSWER, Verdict.HELPED, Verdict.HURT)


def resolve_action(action: UserAction, evaluation: Evaluation) -> Iterator[Effect]:
    """Yield the effects of `action`. The cases are disjoint: the action type alone selects one."""
    proposal, rules = evaluation.proposal, evaluation.context.rules
    is_recorded_duplicate = action.original and action.original.id == proposal.original_issue_id
    if rules.get_role(action.actor) is ActorRole.DAEMON or is_recorded_duplicate:
        return
    match action.action_type:
        case ActionType.WITHDRAW:
            yield Withdrawal(action.cause or CauseCode.CONTRADICTED, clears_label=action.channel is ActionChannel.LABEL)
        case ActionType.LAPSE:
            if proposal.status is not Status.APPROVED:  # an approved issue's state is restored instead
                yield lifecycle.mark_lapsed(proposal, action.cause or CauseCode.COMPLETED, evaluation.context.now)
        case ActionType.COMPLETE:
            yield from _resolve_completion(action, evaluation)
        case ActionType.MOVED:
            yield from _resolve_state_change(action, evaluation)
        case ActionType.NOTE | ActionType.UNCLEAR | ActionType.AGREE | ActionType.ASIDE:
            yield from _resolve_remark(action, evaluation) if rules.is_owner(action.actor) else ()
        case Verdict() | ActionType.RETRY | ActionType.SKIP | ActionType.HUMAN:
            yield from _resolve_verdict(action, evaluation)


def _resolve_completion(action: UserAction, evaluation: Evaluation) -> Iterator[Effect]:
    """Resolve a change to a completed state, which means `done` after an approval and otherwise lapses the proposal."""
    proposal, context = evaluation.proposal, evaluation.context
    if context.auto_completes and not context.has_open_steps and not _was_claimable(action, evaluation):
        return  # the tracker completed the issue when its last step was closed
    if action.authorization_error is ReplyCode.CLOSING and proposal.status is not Status.BLOCKED:
        action = replace(action, authorization_error=None)  # closing blocked work may also mean `abandon`
    actor_error = authorize_actor(action, context.rules)
    is_disputed = _is_disputed(evaluation)
    was_done_manually = proposal.has_interrupted_approval and not (actor_error or is_disputed)
    is_withdrawable = _is_recent_approval(action.start, evaluation) or (is_disputed and not evaluation.has_job)
    if _accompanies_verdict_comment(action, evaluation):
        is_by_owner = actor_error in (None, *ATTRIBUTION_ERRORS)
        yield from [Reply(ReplyCode.CLOSE_IGNORED)] if is_by_owner else _resolve_verdict(action, evaluation)
    elif proposal.status in UNDECIDED_STATUSES and not was_done_manually:
        yield lifecycle.mark_lapsed(proposal, CauseCode.COMPLETED, context.now)
    elif proposal.status is Status.APPROVED and not actor_error and is_withdrawable:
        yield Withdrawal(CauseCode.COMPLETED)
    elif proposal.status not in FINISHED_STATUSES:
        yield from _resolve_verdict(action, evaluation)


def _is_disputed(evaluation: Evaluation) -> bool:
    """Return whether the owner's notes after an approval suggest that a close does not mean that they did the work.

    A report of manual work settles it. Otherwise a note that withdrew the approval disputes it, as does an objection.
    """
    proposal = evaluation.proposal
    for note in reversed(proposal.notes[-_MAX_DISPUTING_NOTES:]):
        if contains_phrase(note, Phrase.MANUAL_WORK) and not match_phrase(note, Phrase.OBJECTION):
            return False
        if contains_phrase(note, Phrase.OBJECTION):
            return True
    return proposal.review_cause is not None and proposal.review_cause.code is CauseCode.OBJECTION


def _accompanies_verdict_comment(action: UserAction, evaluation: Evaluation) -> bool:
    """Return whether the completion `action` follows a comment that deferred, requested a revision or just approved."""
    proposal = evaluation.proposal
    if proposal.receipt is None or proposal.receipt.means != ActionChannel.COMMENT:
        return False
    return proposal.status in (Status.DEFERRED, Status.DEEPENING) or (
        proposal.status is Status.APPROVED and _is_recent_approval(action.end, evaluation)
    )


def _resolve_state_change(action: UserAction, evaluation: Evaluation) -> Iterator[Effect]:
    """Resolve a state change that is not a verdict: refuse it, or withdraw an unclaimed approval."""
    status, is_started = evaluation.proposal.status, action.text == StateType.STARTED
    if action.authorization_error:
        yield Withdrawal(CauseCode.CONTRADICTED)  # the actor may be an owner
    elif not evaluation.context.rules.is_owner(action.actor):
        return
    elif status in REJECTED_STATUSES | {Status.DUPLICATE} or (status is Status.LAPSED and evaluation.proposal.notice):
        yield from _refuse_action(action, ReplyCode.MOVED_CLOSED, evaluation)
    elif status is Status.STALE or (is_started and status in UNDECIDED_STATUSES):
        yield from _refuse_action(action, ReplyCode.MOVED, evaluation)
    elif not is_started and not _is_superseded(action, evaluation):
        yield Withdrawal(CauseCode.CONTRADICTED)


def _resolve_remark(action: UserAction, evaluation: Evaluation) -> Iterator[Effect]:
    """Resolve an owner's remark to a note for the agent. An objection also withdraws an unclaimed approval."""
    proposal, context, action_type = evaluation.proposal, evaluation.context, action.action_type
    is_informative = (
        action_type in (ActionType.NOTE, ActionType.ASIDE)
        and not action.authorization_error
        and not is_verdict_attempt(action.text)
    )
    withdraws_verdict = action_type in OBJECTIONS and proposal.execution.is_pending
    extends_reason = (
        is_informative
        and _follows_negative_verdict(action, proposal)
        and not (withdraws_verdict or is_retraction(action.text))
        and not (proposal.was_applied and contains_phrase(action.text, Phrase.MENTIONS_REVERT))
    )
    reason_text = action.text if is_informative and not extends_reason and not proposal.execution.is_reverting else ""
    # An action between this remark and the previous one is not attributed yet.
    if context.extracted.unattributed_actions:
        reason_text = f"{get_recent_remark(action, action.timestamp, evaluation)}\n{reason_text}".strip()
    remark = Remark(action, reason_text)
    yield (note := _build_note(action, proposal, extends_reason))
    is_guidance = (
        action_type is ActionType.NOTE
        and proposal.status is Status.DEEPENING
        and not (proposal.pending_content or (context.job and context.job.attempt))
    )
    is_intact_comment = action.source_id and not action.authorization_error
    # No person makes a call in the agent's place, and its caller needs a verdict, so its approval is never kept.
    keeps_approval = (
        proposal.status is Status.APPROVED
        and proposal.policy.is_idea
        and not _is_recent_approval(action.timestamp, evaluation)
    )
    if withdraws_verdict and not keeps_approval:
        yield from (remark, Withdrawal(CauseCode.OBJECTION, author=action.actor.name))
    elif withdraws_verdict and evaluation.has_job:
        yield from (remark, lifecycle.cancel_job(note.proposal if note else proposal, action.actor.id or ""))
    elif action_type is ActionType.UNCLEAR and proposal.status is not Status.RUNNING and not proposal.was_applied:
        yield from (remark, *_refuse_action(action, ReplyCode.UNCLEAR, evaluation))
    elif is_intact_comment and (action_type is ActionType.ASIDE or extends_reason or is_guidance):
        yield replace(remark, is_acknowledged=True)
    elif withdraws_verdict:  # the reply to an earlier note has explained that the job is canceled
        yield remark
    else:
        is_undecided = proposal.status in WAITING_STATUSES | {Status.DEFERRED, Status.STALE}
        yield replace(remark, needs_hint=is_undecided or action_type is not ActionType.AGREE)


def _resolve_verdict(action: UserAction, evaluation: Evaluation) -> Iterator[Effect]:
    """Resolve a verdict or a new human step: authorize its actor, then accept or refuse it."""
    action_type, context = action.action_type, evaluation.context
    is_too_late = context.is_replaced and action_type not in (Verdict.REJECT, ActionType.HUMAN, *ASSESSMENTS)
    if error := authorize_actor(action, context.rules) or (ReplyCode.REPLACED if is_too_late else None):
        yield from _refuse_action(action, error, evaluation)
    elif not _is_superseded(action, evaluation):
        try:
            yield from _resolve_owner_verdict(action, evaluation)
        except lifecycle.NotAllowedError as status_error:
            yield from _refuse_action(action, status_error.code, evaluation)


def _resolve_owner_verdict(action: UserAction, evaluation: Evaluation) -> Iterator[Effect]:
    """Yield the acceptance of `action` with its note and replies, or its refusal if it is not authorized.

    Raise NotAllowedError if the proposal's status does not allow it.
    """
    action_type, was_lapsed = action.action_type, evaluation.proposal.status is Status.LAPSED
    if action_type is ActionType.HUMAN:
        yield Acceptance(action, lifecycle.add_step(evaluation.proposal, action.text, action.actor.id or ""))
        return
    receipt = build_receipt(action, evaluation)
    yield (assessment := build_implied_assessment(action, receipt, evaluation))  # even if the revert is refused
    transition = build_transition(action, receipt, evaluation := evaluation.add_transition(assessment))
    if transition and (error := authorize_verdict(receipt.verdict, action, evaluation)):
        yield from _refuse_action(action, error, evaluation)
        return
    yield Acceptance(action, transition)
    proposal, is_rejection = transition.proposal if transition else evaluation.proposal, action_type is Verdict.REJECT
    if action_type not in (Verdict.ANSWER, Verdict.HURT, Verdict.REVERT) and not (transition and is_rejection):
        yield _build_note(action, proposal, extends_reason=is_rejection)  # no transition has recorded the text
    if action_type is Verdict.DEFER and action.is_inexact:
        yield Remark(action, action.body)  # the reason, if the owner then cancels the issue
    if transition and action_type in _APPROVALS and proposal.revision > 1 and not proposal.execution.is_reverting:
        yield Reply(ReplyCode.APPROVED_REVISION)
    is_rejected = proposal.status in REJECTED_STATUSES
    if is_rejected and transition and (action.channel is ActionChannel.STATE or action.is_inexact):
        yield Reply(ReplyCode.INEXACT_REJECTION if action.is_inexact else ReplyCode.CANCELED)
    elif is_rejected and was_lapsed and evaluation.sync_state.last_notice_at:
        yield Reply(ReplyCode.LATE_NO)  # the lapse notice said that the idea may be filed again


def _refuse_action(action: UserAction, code: ReplyCode, evaluation: Evaluation) -> Iterator[Effect]:
    """Yield the refusal of `action` and the reply `code`. Replies to non-owners are rate-limited."""
    action_type, context = action.action_type, evaluation.context
    may_be_owner = code in ATTRIBUTION_ERRORS or context.rules.is_owner(action.actor)
    yield Refusal(action, code, may_be_owner)
    if may_be_owner and (
        action_type in _POSSIBLE_RETRACTIONS
        or (action_type in _APPROVALS and evaluation.proposal.execution.is_reverting)
        or (action_type in (Verdict.DONE, ActionType.COMPLETE) and action.authorization_error)
    ):
        yield Withdrawal(CauseCode.CONTRADICTED)  # the refused action may be an owner's retraction
    can_reply = may_be_owner or evaluation.sync_state.can_reply_to_non_owner(context.now)
    if can_reply and code not in (ReplyCode.BOT, *evaluation.replies):
        yield Reply(code, is_rate_limited=not may_be_owner)


def _build_note(action: UserAction, proposal: Proposal, extends_reason: bool) -> lifecycle.Transition | None:
    if not action.text or action.authorization_error:
        return None
    return lifecycle.add_owner_note(proposal, action.text, action.actor.id or "", extends_reason)


def _follows_negative_verdict(action: UserAction, proposal: Proposal) -> bool:
    """Return whether `action` follows a rejection or a `hurt` verdict within `REASON_SECONDS_AFTER`."""
    is_negative = proposal.status in REJECTED_STATUSES or proposal.helped is False
    return is_negative and _get_verdict_age(proposal, action.timestamp) <= REASON_SECONDS_AFTER


def _is_recent_approval(timestamp: float, evaluation: Evaluation) -> bool:
    """Return whether the approval has a job, and `timestamp` is at most `WITHDRAWAL_SECONDS` after its grace period."""
    max_age = get_grace_seconds(evaluation) + WITHDRAWAL_SECONDS
    return evaluation.has_job and _get_verdict_age(evaluation.proposal, timestamp) <= max_age


def _get_verdict_age(proposal: Proposal, timestamp: float) -> float:
    """Return the seconds from the latest verdict to `timestamp`, on the tracker's clock."""
    return timestamp - datetime.fromisoformat(proposal.receipt.at).timestamp() if proposal.receipt else math.inf


def _was_claimable(action: UserAction, evaluation: Evaluation) -> bool:
    """Return whether the approval's job had been claimable for `WITHDRAWAL_SECONDS` at the time of `action`."""
    if (job := evaluation.context.job) is None or job.state != JobState.READY or evaluation.accepted:
        return False
    claimable_tracker_seconds = action.start - evaluation.sync_state.last_verdict_at - (job.ready_at - job.created_at)
    return min(evaluation.context.now - job.ready_at, claimable_tracker_seconds) >= WITHDRAWAL_SECONDS


def _is_superseded(action: UserAction, evaluation: Evaluation) -> bool:
    """Return whether an earlier sync processed a strictly later verdict before the history showed `action`."""
    if action.channel is ActionChannel.COMMENT or action.end >= evaluation.context.extracted.sync_state.last_verdict_at:
        return False
    # A later verdict by a different owner does not override a rejection.
    receipt = evaluation.proposal.receipt
    return action.action_type is not Verdict.REJECT or (receipt is not None and receipt.by == action.actor.id)
