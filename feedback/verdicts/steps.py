"""Evaluate the user actions on a human step's issue. Only an owner can complete or skip a step."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from feedback.verdicts.actions import (
    ASSESSMENTS,
    ATTRIBUTION_ERRORS,
    OBJECTIONS,
    ActionType,
    ActorRole,
    Refusal,
    UserAction,
)
from feedback.verdicts.application import Effect, Reply, apply_effects, consume_code
from feedback.verdicts.authorization import authorize_actor, authorize_code
from feedback.verdicts.evaluation_state import Evaluation, EvaluationContext
from proposals.model.enums import ReplyCode, Verdict
from proposals.model.proposal import (
    FINISHED_STATUSES,
    SATISFIED_STEP_STATES,
    WAITING_STATUSES,
    Proposal,
    Status,
    StepState,
)

_STEP_STATES: dict[str, StepState] = {
    Verdict.DONE: StepState.DONE,
    ActionType.COMPLETE: StepState.DONE,
    ActionType.SKIP: StepState.SKIPPED,
    Verdict.REJECT: StepState.CANCELED,
    Verdict.REOPEN: StepState.OPEN,
    ActionType.MOVED: StepState.OPEN,
}

# In addition to the shared effects: a new step state, and an action to accept.
type StepEffect = Effect | StepState | UserAction


@dataclass(frozen=True, slots=True)
class StepEvaluation(Evaluation):
    """An evaluation of a step's issue. `proposal` is the step's parent, and only the last of `replies` is posted."""

    step_state: str = StepState.OPEN


def evaluate_step(step_state: str, parent: Proposal, context: EvaluationContext) -> StepEvaluation:
    """Evaluate the actions in chronological order, then cancel an open step if its issue was archived."""
    extracted, rules = context.extracted, context.rules
    # "No, not yet" and "no, I could not log in" report on the step. Only "no" alone cancels it.
    actions = [
        action.to_note() if action.is_inexact and (action.text or action.action_type is not Verdict.REJECT) else action
        for action in extracted.actions
    ]
    sync_state = extracted.sync_state.record_objections(
        [
            action
            for action in actions
            if action.action_type in (*OBJECTIONS, *ASSESSMENTS) and rules.is_owner(action.actor)
        ]
    )
    evaluation = StepEvaluation(context, parent, sync_state, step_state=step_state)
    for action in sorted(actions, key=lambda action: action.timestamp):
        is_completion = action.action_type is ActionType.COMPLETE and step_state not in SATISFIED_STEP_STATES
        if is_completion and not action.authorization_error and action.start <= sync_state.last_objection_at:
            # The completion precedes an objection, or the two cannot be ordered.
            action = replace(action, authorization_error=ReplyCode.STEP_OBJECTION)
        for effect in _resolve_action(action, evaluation):
            evaluation = _apply_step_effect(evaluation, effect)
        evaluation = consume_code(evaluation, action) if rules.is_owner(action.actor) else evaluation
    is_canceled = extracted.newly_archived and evaluation.step_state == StepState.OPEN
    return replace(
        evaluation,
        step_state=StepState.CANCELED if is_canceled else evaluation.step_state,
        sync_state=evaluation.sync_state.invalidate_code(extracted.disclosed_codes),
    )


def _apply_step_effect(evaluation: StepEvaluation, effect: StepEffect) -> StepEvaluation:
    match effect:
        case StepState():
            return replace(evaluation, step_state=effect)
        case UserAction(action_type=ActionType.ASIDE):
            return replace(evaluation, accepted=(*evaluation.accepted, effect))
        case UserAction():  # a verdict makes the earlier replies and hints obsolete
            sync_state = evaluation.sync_state.record_hint("")
            return replace(evaluation, accepted=(*evaluation.accepted, effect), replies=(), sync_state=sync_state)
    return apply_effects(evaluation, [effect])


def _resolve_action(action: UserAction, evaluation: StepEvaluation) -> Iterator[StepEffect]:
    """Yield the effects of `action` on the step."""
    action_type, rules = action.action_type, evaluation.context.rules
    # The actor of an unattributed action may be an owner, so it can still stop work.
    if (
        action.authorization_error in ATTRIBUTION_ERRORS
        and action_type in (ActionType.MOVED, Verdict.REJECT)
        and evaluation.proposal.status is Status.APPROVED
        and evaluation.step_state in SATISFIED_STEP_STATES
    ):
        yield StepState.OPEN
    match action_type:
        case ActionType.LAPSE:
            yield StepState.CANCELED if evaluation.step_state == StepState.OPEN else None
        case ActionType.MOVED:
            yield from () if authorize_actor(action, rules) else _resolve_verdict(action, evaluation)
        case Verdict.DONE | Verdict.REJECT | Verdict.REOPEN | ActionType.COMPLETE | ActionType.SKIP:
            yield from _resolve_verdict(action, evaluation)
        case _:
            is_by_owner = rules.is_owner(action.actor) and action.authorization_error not in ATTRIBUTION_ERRORS
            yield from _resolve_remark(action, evaluation) if is_by_owner else ()


def _resolve_verdict(action: UserAction, evaluation: StepEvaluation) -> Iterator[StepEffect]:
    """Accept or refuse an action that sets the step's state. Replies to non-owners are rate-limited."""
    role, error = evaluation.context.rules.get_role(action.actor), action.authorization_error
    is_satisfying = (target_state := _STEP_STATES[action.action_type]) in SATISFIED_STEP_STATES
    needs_code = is_satisfying and evaluation.step_state not in SATISFIED_STEP_STATES
    if error in ATTRIBUTION_ERRORS or role is ActorRole.NON_OWNER:
        yield Refusal(action, error or ReplyCode.NON_OWNER)
        is_rate_limited = role is ActorRole.NON_OWNER and bool(action.actor.id)
        if not is_rate_limited or evaluation.sync_state.can_reply_to_non_owner(evaluation.context.now):
            yield Reply(
                error if error is ReplyCode.CLOSING else ReplyCode.STEP_REFUSED, is_rate_limited=is_rate_limited
            )
    elif role is not ActorRole.OWNER:
        return
    elif error := error or (authorize_code(action, evaluation) if needs_code else None):
        yield from (Refusal(action, error), Reply(error))
    else:
        is_idle = is_satisfying and evaluation.proposal.status in WAITING_STATUSES
        yield from (target_state, action, Reply(ReplyCode.STEP_IDLE) if is_idle else None)


def _resolve_remark(action: UserAction, evaluation: StepEvaluation) -> Iterator[StepEffect]:
    """Resolve an owner's action that does not set the step's state. An objection reopens a satisfied step."""
    status, step_state, last_hint_key = (
        evaluation.proposal.status,
        evaluation.step_state,
        evaluation.sync_state.last_hint_key,
    )
    is_objection = action.action_type not in (ActionType.AGREE, Verdict.APPROVE)
    if action.action_type is ActionType.ASIDE:
        yield action
    elif step_state not in SATISFIED_STEP_STATES:
        if status not in FINISHED_STATUSES and last_hint_key != step_state:
            yield Reply(ReplyCode.STEP_HINT, hint_key=step_state)
    elif is_objection and status is Status.APPROVED:
        yield from (StepState.OPEN, Reply(ReplyCode.STEP_OBJECTION))
    elif is_objection and status in (Status.RUNNING, Status.APPLIED) and last_hint_key != status:
        yield Reply(ReplyCode(status), hint_key=status)
