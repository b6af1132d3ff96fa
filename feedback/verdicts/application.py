"""The effects that a user action can resolve to, and the function that applies them to an evaluation."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from feedback.verdicts.actions import ActionType, Refusal, UserAction
from feedback.verdicts.evaluation_state import Evaluation
from proposals.model.enums import CauseCode, ReplyCode
from proposals.model.lifecycle import Transition, withdraw_verdict


@dataclass(frozen=True, slots=True)
class Acceptance:
    """Accept an owner's verdict or new human step. `transition` is None if the proposal does not change."""

    action: UserAction
    transition: Transition | None


@dataclass(frozen=True, slots=True)
class Withdrawal:
    """Withdraw the unclaimed approval, answer or revert, if any. The resulting review request serves as the reply."""

    cause: CauseCode
    clears_label: bool = False
    author: str = ""  # the name of the owner whose note caused it


@dataclass(frozen=True, slots=True)
class Remark:
    """Record an owner's comment that is not a verdict."""

    action: UserAction
    reason_text: str  # the reason for a following verdict that states none
    is_acknowledged: bool = False
    needs_hint: bool = False


@dataclass(frozen=True, slots=True)
class Reply:
    """Post the reply `code` on the issue."""

    code: ReplyCode
    hint_key: str | None = None  # recorded so that the hint is not repeated
    is_rate_limited: bool = False  # counts towards the daily limit of replies to non-owners


type Effect = Acceptance | Withdrawal | Remark | Refusal | Reply | Transition | None


def apply_effects[EvaluationT: Evaluation](evaluation: EvaluationT, effects: Iterable[Effect]) -> EvaluationT:
    """Return `evaluation` with each of `effects` applied in order. None has no effect."""
    for effect in effects:
        sync_state, now = evaluation.sync_state, evaluation.context.now
        match effect:
            case Transition():
                evaluation = evaluation.add_transition(effect)
            case Acceptance(action, transition):
                evaluation = replace(
                    evaluation.add_transition(transition),
                    sync_state=sync_state.record_verdict(action, transition.proposal if transition else None),
                    accepted=(*evaluation.accepted, action),
                    unanswered_remark=evaluation.unanswered_remark if action.action_type is ActionType.HUMAN else None,
                )
            case Withdrawal(cause, clears_label, author):
                evaluation = replace(
                    evaluation.add_transition(withdraw_verdict(evaluation.proposal, cause, now, author)),
                    sync_state=sync_state.clear_active_label() if clears_label else sync_state,
                    unanswered_remark=None if cause is CauseCode.OBJECTION else evaluation.unanswered_remark,
                )
            case Remark(action, reason_text, is_acknowledged, needs_hint):
                evaluation = replace(
                    evaluation,
                    sync_state=sync_state.record_remark(action, reason_text),
                    acknowledged=(*evaluation.acknowledged, action) if is_acknowledged else evaluation.acknowledged,
                    unanswered_remark=action if needs_hint else evaluation.unanswered_remark,
                )
            case Refusal():
                evaluation = replace(
                    evaluation,
                    sync_state=sync_state.record_refusal(effect, now),
                    refusals=(*evaluation.refusals, effect),
                )
            case Reply(code, hint_key, is_rate_limited):
                sync_state = sync_state.record_hint(hint_key) if hint_key else sync_state
                evaluation = replace(
                    evaluation,
                    sync_state=sync_state.record_non_owner_reply(now) if is_rate_limited else sync_state,
                    replies=(*evaluation.replies, code),
                )
    return evaluation


def consume_code[EvaluationT: Evaluation](evaluation: EvaluationT, action: UserAction) -> EvaluationT:
    """Invalidate the approval code if `action` contains it, even if refused, because a later comment may copy it."""
    return replace(evaluation, sync_state=evaluation.sync_state.invalidate_code({(action.code or "").upper()}))
