"""The inputs of one evaluation, and its immutable state after each user action."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from feedback.verdicts.action_extraction import ExtractedActions
from feedback.verdicts.actions import Refusal, UserAction, VerdictRules
from feedback.verdicts.sync_state import SyncState
from proposals.model.enums import ReplyCode
from proposals.model.job import Job
from proposals.model.lifecycle import Transition
from proposals.model.proposal import Proposal


@dataclass(frozen=True, slots=True)
class OriginalIssue:
    """The issue that a duplicate refers to."""

    issue_id: str
    proposal_id: str | None
    is_circular: bool = False


@dataclass(frozen=True, slots=True)
class EvaluationContext:
    """The inputs that stay constant during an evaluation."""

    extracted: ExtractedActions
    rules: VerdictRules
    now: float
    originals: Mapping[str, OriginalIssue] = field(default_factory=dict)  # keyed by the issue identifier in an action
    is_replaced: bool = False  # the proposal is finished, and its idea has been filed again
    has_open_steps: bool = False
    auto_completes: bool = False  # the tracker completes the issue when its steps are closed
    job: Job | None = None  # the proposal's live job
    has_unsent_messages: bool = False  # the outbox still contains comments for the issue
    has_access_risks: bool = False  # non-owners could currently forge an approval in the tracker


@dataclass(frozen=True, slots=True)
class Evaluation:
    """The proposal and sync state after the actions evaluated so far, with their transitions and replies."""

    context: EvaluationContext
    proposal: Proposal
    sync_state: SyncState
    transitions: tuple[Transition, ...] = ()
    accepted: tuple[UserAction, ...] = ()
    acknowledged: tuple[UserAction, ...] = ()  # remarks that receive a reaction and no reply
    refusals: tuple[Refusal, ...] = ()
    replies: tuple[ReplyCode, ...] = ()
    unanswered_remark: UserAction | None = None  # an owner's last remark, if it had no effect

    @property
    def has_job(self) -> bool:
        """Whether the proposal has a live job after the transitions so far."""
        job_changes = [transition for transition in self.transitions if transition.job or transition.drop_job]
        return (job_changes[-1].job if job_changes else self.context.job) is not None

    def add_transition(self, transition: Transition | None) -> Self:
        """Return a copy that includes `transition` and its proposal, or this evaluation if `transition` is None."""
        if transition is None:
            return self
        return replace(self, proposal=transition.proposal, transitions=(*self.transitions, transition))
