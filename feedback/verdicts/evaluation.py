"""Evaluate the user actions on a proposal issue: sort them, then interpret, resolve and apply each one."""

from collections.abc import Iterator
from dataclasses import replace

from feedback.verdicts.actions import ActionType
from feedback.verdicts.application import Effect, Reply, Withdrawal, apply_effects, consume_code
from feedback.verdicts.evaluation_state import Evaluation, EvaluationContext
from feedback.verdicts.interpretation import interpret_action
from feedback.verdicts.phrases import Phrase, contains_phrase
from feedback.verdicts.resolution import resolve_action
from proposals.model import lifecycle
from proposals.model.enums import CauseCode, EventType, ReplyCode, Verdict
from proposals.model.proposal import FINISHED_STATUSES, WAITING_STATUSES, Cause, Proposal, Status


def evaluate_actions(proposal: Proposal, context: EvaluationContext) -> Evaluation:
    """Evaluate the actions in chronological order, then handle archiving, missing comments and tampering."""
    evaluation = Evaluation(context, proposal, context.extracted.sync_state)
    had_revert_request = proposal.execution.has_pending_revert
    # Withdrawals sort first. At equal timestamps, a label's removal precedes the label that replaced it, and a label
    # precedes the state change to Done.
    for action in sorted(
        context.extracted.actions,
        key=lambda action: (
            action.action_type is not ActionType.WITHDRAW,
            action.timestamp,
            action.action_type is not Verdict.REOPEN,
            action.action_type is ActionType.COMPLETE,
        ),
    ):
        action = interpret_action(action, evaluation)
        evaluation = consume_code(apply_effects(evaluation, resolve_action(action, evaluation)), action)
        had_revert_request |= evaluation.proposal.execution.has_pending_revert
    if context.has_access_risks:
        evaluation = apply_effects(evaluation, [Withdrawal(CauseCode.EXPOSED)])
    if proposal.is_open:
        evaluation = apply_effects(evaluation, _resolve_archiving(evaluation))
    evaluation = evaluation.add_transition(lifecycle.end_deferral(evaluation.proposal, context.now))
    evaluation = _handle_tampering(_handle_missing_parts(evaluation))
    evaluation = apply_effects(evaluation, _resolve_outcome_replies(evaluation, had_revert_request))
    evaluation = apply_effects(evaluation, _resolve_hint(evaluation))
    sync_state = evaluation.sync_state.invalidate_code(context.extracted.disclosed_codes)
    return replace(
        evaluation,
        sync_state=sync_state if evaluation.proposal.execution.is_pending else sync_state.set_approval_comment(None),
    )


def _resolve_archiving(evaluation: Evaluation) -> Iterator[Effect]:
    """Lapse the proposal if its issue was deleted, or was archived without an unclaimed approval."""
    proposal, extracted = evaluation.proposal, evaluation.context.extracted
    was_reopened = any(action.action_type is Verdict.REOPEN for action in evaluation.accepted)
    if extracted.newly_archived and not was_reopened and (extracted.issue.trashed or not proposal.execution.is_pending):
        cause = CauseCode.DELETED if extracted.issue.trashed else CauseCode.ARCHIVED
        yield lifecycle.mark_lapsed(proposal, cause, evaluation.context.now)


def _handle_missing_parts(evaluation: Evaluation) -> Evaluation:
    """Withdraw the approval and schedule a repost if a continuation comment is missing or edited."""
    proposal, sync_state, context = evaluation.proposal, evaluation.sync_state, evaluation.context
    # A read can omit a new comment, so a part counts as lost only if it was read before, or if its absence caused a
    # refusal.
    were_all_read = all(sync_state.comment_checksums[part_id] for part_id in sync_state.part_ids)
    was_reported_missing = ReplyCode.NOT_SHOWN in evaluation.replies and not context.has_unsent_messages
    if context.extracted.parts_posted_at is None and (were_all_read or was_reported_missing):
        evaluation = replace(evaluation, sync_state=sync_state.invalidate_parts())
    if evaluation.sync_state.parts_checksum is not None:
        return evaluation
    if proposal.status is Status.STALE:  # it gets no review request, but a write of the body also reposts the parts
        return replace(evaluation, sync_state=evaluation.sync_state.schedule_body_write())
    transition = lifecycle.withdraw_verdict(proposal, CauseCode.REPOSTED, context.now)
    if not transition and proposal.status in WAITING_STATUSES and not sync_state.is_review_request_pending(proposal):
        transition = lifecycle.repeat_review_request(proposal, Cause(CauseCode.REPOSTED), context.now)
    return evaluation.add_transition(transition)


def _handle_tampering(evaluation: Evaluation) -> Evaluation:
    """Request another review if someone edited the issue body of a proposal that awaits a verdict."""
    proposal, sync_state, now = evaluation.proposal, evaluation.sync_state, evaluation.context.now
    was_refused = ReplyCode.EDITED in evaluation.replies
    if was_refused and proposal.status in FINISHED_STATUSES:
        # Otherwise a closed issue's body is never restored, and it could never be approved.
        return replace(evaluation, sync_state=sync_state.schedule_body_write())
    awaits_verdict = proposal.status in WAITING_STATUSES and not sync_state.is_review_request_pending(proposal)
    if not (sync_state.is_body_tampered and awaits_verdict and (was_refused or sync_state.can_reply_to_non_owner(now))):
        return evaluation
    return replace(
        evaluation.add_transition(lifecycle.repeat_review_request(proposal, Cause(CauseCode.EDITED), now)),
        sync_state=sync_state if was_refused else sync_state.record_non_owner_reply(now),
        replies=tuple(code for code in evaluation.replies if code is not ReplyCode.EDITED),  # the request replaces it
    )


def _resolve_outcome_replies(evaluation: Evaluation, had_revert_request: bool) -> Iterator[Reply]:
    """Yield one reply for all the assessments of an applied change, a canceled job, or a question's chosen option.

    `had_revert_request` is true if a revert was pending at any point in this evaluation.
    """
    proposal, events = evaluation.proposal, {transition.event for transition in evaluation.transitions}
    is_applied = proposal.status is Status.APPLIED and not proposal.execution.is_reverting
    was_hurt = EventType.HURT in events and proposal.suppresses_resubmission
    if proposal.execution.has_pending_revert and EventType.REVERT_ASKED in events:
        yield Reply(ReplyCode.REVERT_ASKED)
    elif is_applied and had_revert_request:
        yield Reply(ReplyCode.REVERT_WITHDRAWN)
    elif is_applied and was_hurt and proposal.policy.is_reversible and not evaluation.replies:
        yield Reply(ReplyCode.HURT)
    if EventType.JOB_CANCELED in events and proposal.status is Status.APPROVED and not evaluation.has_job:
        yield Reply(ReplyCode.JOB_CANCELED)
    was_answered = any(action.action_type is Verdict.ANSWER for action in evaluation.accepted)
    if was_answered and proposal.execution.has_pending_answer and proposal.execution.answer in proposal.content.options:
        yield Reply(ReplyCode.OPTION_TAKEN)


def _resolve_hint(evaluation: Evaluation) -> Iterator[Reply]:
    """Yield a hint if an owner's remark had no effect, at most once per review request and status."""
    proposal, sync_state, remark = evaluation.proposal, evaluation.sync_state, evaluation.unanswered_remark
    if remark is None or evaluation.replies or evaluation.context.extracted.unattributed_actions:
        return
    # A new review request or a lapse notice already includes instructions.
    has_instructions = (proposal.review_request_count > 1 and sync_state.is_review_request_pending(proposal)) or (
        proposal.notice and any(transition.event is EventType.LAPSED for transition in evaluation.transitions)
    )
    # Always reply to a malformed revert, or the owner would assume that it was accepted.
    is_revert_attempt = proposal.status is Status.APPLIED and contains_phrase(remark.body, Phrase.MENTIONS_REVERT)
    hint_key = f"{proposal.review_request_count} {proposal.status}"
    if not has_instructions and (hint_key != sync_state.last_hint_key or is_revert_attempt):
        yield Reply(ReplyCode.HINT, hint_key)
