"""Authorize user actions. Each function is pure, and returns the reason for a refusal or None if there is none."""

from feedback.verdicts.actions import (
    ASSESSMENTS,
    ATTRIBUTION_ERRORS,
    OBJECTIONS,
    OPPOSING_VERDICTS,
    TIMESTAMP_TOLERANCE,
    ActionChannel,
    ActionType,
    ActorRole,
    UserAction,
    VerdictRules,
)
from feedback.verdicts.evaluation_state import Evaluation
from proposals.model.enums import ReplyCode, Verdict
from proposals.model.proposal import Status


def authorize_actor(action: UserAction, rules: VerdictRules) -> ReplyCode | None:
    """Check that `action` is attributed to an active owner, and has no authorization error."""
    role = rules.get_role(action.actor)
    if role is ActorRole.OWNER or action.authorization_error in ATTRIBUTION_ERRORS:
        return action.authorization_error
    return ReplyCode.NON_OWNER if role is ActorRole.NON_OWNER else ReplyCode.BOT


def authorize_verdict(verdict: Verdict, action: UserAction, evaluation: Evaluation) -> ReplyCode | None:
    """Check that a `verdict` that starts or completes work refers to the current content and is the latest decision.

    The approval code is checked last, so that only an otherwise valid action counts as a guess.
    """
    proposal = evaluation.proposal
    # The action may precede the notification that the proposal is blocked.
    predates_block = (
        evaluation.sync_state.is_review_request_pending(proposal) or action.start <= evaluation.sync_state.displayed_at
    )
    match verdict:
        case Verdict.APPROVE | Verdict.REVERT:
            error = _check_approval(action, evaluation)
        case Verdict.ANSWER:
            error = (
                _check_request(action, evaluation)
                or (ReplyCode.STALE if proposal.execution.failure and predates_block else None)
                or (ReplyCode.EDITED if _may_follow_edited_body(action, evaluation) else None)
            )
        case Verdict.DONE if evaluation.context.has_open_steps:
            error = ReplyCode.STEP_OPEN
        case Verdict.DONE:
            error = ReplyCode.BLOCKED if proposal.status is Status.BLOCKED and predates_block else None
        case _:
            return None
    return error or authorize_code(action, evaluation)


def authorize_code(action: UserAction, evaluation: Evaluation) -> ReplyCode | None:
    """Check the approval code in `action`, if the proposal requires one. The code is not consumed."""
    proposal, context = evaluation.proposal, evaluation.context
    if not context.rules.needs_code(proposal.content):
        return None
    return evaluation.sync_state.codes.check_code(action.code, proposal.revision, context.now)


def _check_approval(action: UserAction, evaluation: Evaluation) -> ReplyCode | None:
    if action.action_type is ActionType.RETRY and not evaluation.proposal.execution.failure:
        return ReplyCode.NOT_BLOCKED
    has_unexpected_code = action.code and not evaluation.context.rules.needs_code(evaluation.proposal.content)
    return (
        _check_request(action, evaluation)
        or _check_issue_body(action, evaluation)
        or _check_order(action, evaluation)
        or (ReplyCode.UNCLEAR if has_unexpected_code else None)
    )


def _check_request(action: UserAction, evaluation: Evaluation) -> ReplyCode | None:
    """Check that all content shown in comments was posted before `action`, and that the deadline was met."""
    proposal, context = evaluation.proposal, evaluation.context
    if proposal.has_agent_revision:
        return ReplyCode.CORRECTED
    posted_at = context.extracted.parts_posted_at
    if posted_at is None or action.start <= posted_at or (proposal.policy.is_shown_in_comments and not posted_at):
        return ReplyCode.NOT_SHOWN
    deadline = None if proposal.execution.failure else proposal.deadline
    # For a request, `quiet_until` is the local creation time of the issue, so it gives the clock offset.
    local_action_time = evaluation.sync_state.quiet_until + action.end - context.extracted.issue.created_at
    return ReplyCode.EXPIRED if deadline is not None and min(context.now, local_action_time) > deadline else None


def _check_issue_body(action: UserAction, evaluation: Evaluation) -> ReplyCode | None:
    """Check that the issue body is unmodified and was last written before `action`."""
    proposal, sync_state, issue = evaluation.proposal, evaluation.sync_state, evaluation.context.extracted.issue
    if sync_state.is_body_tampered:
        return ReplyCode.EDITED
    is_review_request_due = sync_state.is_review_request_pending(proposal)
    has_unlogged_change = action.start < issue.logged_from and issue.updated_at > action.end + TIMESTAMP_TOLERANCE
    precedes_first_review = not sync_state.review_request_count and (
        is_review_request_due or proposal.status is Status.STALE
    )
    if precedes_first_review and has_unlogged_change:
        return ReplyCode.TOO_EARLY  # the body may have been edited and restored before logging began
    is_stale = (
        sync_state.is_body_write_pending
        or action.start <= sync_state.displayed_at
        or (is_review_request_due and proposal.status is Status.BLOCKED)
    )
    return ReplyCode.STALE if is_stale else None


def _may_follow_edited_body(action: UserAction, evaluation: Evaluation) -> bool:
    """Return whether the issue body, which has a copy of the question, may have been in an edited state at `action`."""
    sync_state = evaluation.sync_state
    return sync_state.is_body_tampered or (sync_state.was_body_restored and action.start <= sync_state.displayed_at)


def _check_order(action: UserAction, evaluation: Evaluation) -> ReplyCode | None:
    """Check that `action` follows the verdicts and objections of earlier syncs, and overlaps no opposing action."""
    extracted, rules = evaluation.context.extracted, evaluation.context.rules
    processed_until = max(extracted.sync_state.last_verdict_at, extracted.sync_state.last_objection_at)
    opposing_types = {*OPPOSING_VERDICTS, *OBJECTIONS} | (set(ASSESSMENTS) - {action.action_type})
    # A strictly later verdict is evaluated afterwards. Overlapping actions cannot be ordered.
    overlaps_opposing_action = any(
        other.end >= action.start and other.start <= action.timestamp
        for other in extracted.actions
        if other.action_type in opposing_types and rules.is_owner(other.actor)
        if not (other.action_type is Verdict.REOPEN and other.channel is ActionChannel.LABEL)  # a label swap
    )
    is_outdated = not action.is_newest and action.start <= processed_until
    return ReplyCode.ORDER if is_outdated or overlaps_opposing_action else None
