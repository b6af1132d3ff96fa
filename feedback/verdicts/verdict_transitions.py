"""Map an owner's verdict to its receipt and its lifecycle transition. Authorization is checked elsewhere."""

from feedback.verdicts.actions import ActionType, UserAction
from feedback.verdicts.evaluation_state import Evaluation
from proposals.model import lifecycle
from proposals.model.enums import ReplyCode, Verdict
from proposals.model.job import JobState
from proposals.model.proposal import Receipt
from proposals.times import MINUTE, format_iso_time

# Multiplies the grace period after the issue body changed, because an offline client can deliver an approval of the
# earlier body.
REVISION_GRACE_FACTOR = 20
REASON_SECONDS_BEFORE = 10 * MINUTE  # a remark within this interval before a verdict is used as its reason
_EQUIVALENT_VERDICTS: dict[str, Verdict] = {
    ActionType.RETRY: Verdict.APPROVE,
    ActionType.COMPLETE: Verdict.DONE,
    ActionType.SKIP: Verdict.DONE,
}


def build_receipt(action: UserAction, evaluation: Evaluation) -> Receipt:
    """Return the receipt for the verdict in `action`. A `retry` of a blocked answer sends that answer again."""
    proposal, action_type = evaluation.proposal, action.action_type
    resends_answer = action_type is ActionType.RETRY and proposal.execution.failure and proposal.execution.answer
    return Receipt(
        verdict=Verdict.ANSWER if resends_answer else _EQUIVALENT_VERDICTS.get(action_type) or Verdict(action_type),
        by=action.actor.id or "",
        name=action.actor.name,
        at=format_iso_time(action.timestamp),
        means=action.channel,
        issue=evaluation.context.extracted.issue.to_link_dict(),
        revision=proposal.revision,
        digest=proposal.content.digest,
    )


def build_transition(action: UserAction, receipt: Receipt, evaluation: Evaluation) -> lifecycle.Transition | None:
    """Return the transition for `receipt.verdict`, or None if it changes nothing. Raise NotAllowedError if invalid."""
    proposal, now, policy = evaluation.proposal, evaluation.context.now, evaluation.context.rules.policy
    reason = _get_reason(action, evaluation)
    match receipt.verdict:
        case Verdict.APPROVE:
            return _build_approval(action, receipt, evaluation)
        case Verdict.ANSWER:
            text = (
                proposal.execution.answer
                if action.action_type is ActionType.RETRY and proposal.execution.answer
                else action.text
            )
            return lifecycle.record_answer(proposal, receipt, now, text, policy.hold_seconds)
        case Verdict.REJECT:
            return lifecycle.record_rejection(proposal, receipt, now, reason)
        case Verdict.HELPED | Verdict.HURT:
            return lifecycle.record_assessment(proposal, receipt, now, receipt.verdict is Verdict.HELPED, reason)
        case Verdict.REVERT:
            return lifecycle.record_revert_request(proposal, receipt, now, policy.hold_seconds)
        case Verdict.DEEPEN:
            return lifecycle.request_revision(proposal, receipt, now, policy.max_deepen, policy.hold_seconds)
        case Verdict.DEFER:
            return lifecycle.record_deferral(proposal, receipt, now, action.days or policy.defer_days, reason)
        case Verdict.DUPLICATE:
            original = evaluation.context.originals.get(action.identifier or "")
            if original is None or original.is_circular:
                raise lifecycle.NotAllowedError(ReplyCode.CIRCULAR if original else ReplyCode.UNKNOWN_ORIGINAL)
            return lifecycle.record_duplicate(proposal, receipt, now, original.issue_id, original.proposal_id)
        case Verdict.REOPEN:
            return lifecycle.reopen_proposal(proposal, receipt, now)
        case Verdict.DONE:
            return lifecycle.record_manual_completion(proposal, receipt, now)
    raise lifecycle.NotAllowedError(ReplyCode.UNCLEAR)


def build_implied_assessment(
    action: UserAction, receipt: Receipt, evaluation: Evaluation
) -> lifecycle.Transition | None:
    """Return the `hurt` assessment that a `revert` verdict implies, or None if there is nothing new to record."""
    proposal, reason = evaluation.proposal, _get_reason(action, evaluation)
    if (
        receipt.verdict is not Verdict.REVERT
        or proposal.execution.is_reverting
        or (proposal.helped is False and not reason)
    ):
        return None
    return lifecycle.record_assessment(proposal, receipt, evaluation.context.now, False, reason)


def get_recent_remark(action: UserAction, timestamp: float, evaluation: Evaluation) -> str:
    """Return the actor's last remark if it is at most `REASON_SECONDS_BEFORE` before `timestamp`, or else ""."""
    remarked_at, remark = evaluation.sync_state.last_remarks.get(action.actor.id or "", (0, ""))
    return remark if timestamp - remarked_at <= REASON_SECONDS_BEFORE else ""


def _get_reason(action: UserAction, evaluation: Evaluation) -> str:
    return action.text or get_recent_remark(action, action.start, evaluation)


def get_grace_seconds(evaluation: Evaluation) -> float:
    """Return the grace period of an approval of the displayed revision."""
    return evaluation.context.rules.policy.hold_seconds * (REVISION_GRACE_FACTOR if _was_rewritten(evaluation) else 1)


def _was_rewritten(evaluation: Evaluation) -> bool:
    return evaluation.proposal.revision > 1 or evaluation.sync_state.was_body_restored


def _build_approval(action: UserAction, receipt: Receipt, evaluation: Evaluation) -> lifecycle.Transition | None:
    """Return the approval transition. A repeated approval creates the job again if a note has canceled it."""
    proposal, job, rules = evaluation.proposal, evaluation.context.job, evaluation.context.rules
    grace_seconds, replaces_pending = get_grace_seconds(evaluation), not evaluation.has_job
    if action.skips_grace_period and not _was_rewritten(evaluation):
        grace_seconds, is_in_grace_period = 0, job is None or job.state == JobState.HOLDING
        replaces_pending |= is_in_grace_period and not rules.needs_code(proposal.content)
    return lifecycle.record_approval(proposal, receipt, evaluation.context.now, grace_seconds, replaces_pending)
