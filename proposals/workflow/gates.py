"""Gates: an approval cannot be claimed until its human steps are done and its dependencies are applied."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from proposals.ledger import Transaction
from proposals.masking import sanitize_line
from proposals.model.enums import CauseCode
from proposals.model.proposal import FINISHED_STATUSES, NEED_SATISFIED_STATUSES, Proposal, StepState
from proposals.workflow.ideas import DependencyResolver, IdeaCache


@dataclass(frozen=True, slots=True)
class UnmetGate:
    """A human step or a dependency that is not satisfied."""

    reason: str
    failure: CauseCode | None = None  # the reason code, if waiting will not help


class UnmetGates:
    """Evaluates the gates of a batch of filed proposals, loading their steps and dependencies once."""

    def __init__(self, tx: Transaction, proposals: Sequence[Proposal]) -> None:
        self._steps = tx.steps.get_for_proposals(proposal.id for proposal in proposals if proposal.human_steps)
        self._needs = DependencyResolver(IdeaCache(tx))
        self._needs.load(proposals)

    def iter_for_proposal(self, proposal: Proposal) -> Iterator[UnmetGate]:
        """Yield each unsatisfied human step of `proposal`, then each unsatisfied dependency."""
        for text in proposal.human_steps:
            step = self._steps.get((proposal.id, text))
            if step is None or step.state == StepState.OPEN:
                yield UnmetGate(f"human_step: {sanitize_line(text, 200)}")
            elif step.state == StepState.CANCELED:
                yield UnmetGate(f"human_step: canceled: {sanitize_line(text, 200)}", CauseCode.STEP_CANCELED)
        for name, need in self._needs.resolve_needs(proposal).items():
            if need is None or need.status in FINISHED_STATUSES - NEED_SATISFIED_STATUSES or need.id == proposal.id:
                yield UnmetGate(f"needs: {name} is {need.status if need else 'unknown'}", CauseCode.NEED_FAILED)
            elif need.execution.is_reverting:
                yield UnmetGate(f"needs: {need.id} is to be reverted")
            elif need.status not in NEED_SATISFIED_STATUSES:
                yield UnmetGate(f"needs: {need.id} is {need.status}, and must be applied first")
