"""Storage of the human steps of approved proposals, and of the dependencies between proposals."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

from sqlalchemy import select

from proposals.ledger.tables import KEYS_PARAMETER, TableAccessor, needs, proposals, steps
from proposals.model.proposal import SATISFIED_STEP_STATES, Status, StepState


@dataclass(slots=True)
class HumanStep:
    issue_id: str
    proposal_id: str
    text: str
    state: str = StepState.OPEN


_SELECT_BY_PROPOSAL = select(steps).where(steps.c.proposal_id.in_(KEYS_PARAMETER))


class Steps(TableAccessor):
    def get_for_proposals(self, proposal_ids: Iterable[str]) -> dict[tuple[str, str], HumanStep]:
        """Return the steps of the proposals, keyed by (proposal id, step text)."""
        return {
            (row.proposal_id, row.text): HumanStep(*row)
            for row in self.select_by_keys(_SELECT_BY_PROPOSAL, proposal_ids)
        }

    def list_open(self) -> list[HumanStep]:
        """Return the open steps of approved proposals."""
        approved = select(proposals.c.id).where(proposals.c.status == Status.APPROVED)
        query = select(steps).where(steps.c.state == StepState.OPEN, steps.c.proposal_id.in_(approved))
        return [HumanStep(*row) for row in self.db.execute(query)]

    def get(self, issue_id: str) -> HumanStep | None:
        row = self.db.execute(select(steps).where(steps.c.issue_id == issue_id)).first()
        return HumanStep(*row) if row else None

    def add(self, step: HumanStep) -> None:
        self.db.execute(steps.insert(), asdict(step))

    def save(self, step: HumanStep) -> None:
        self.db.execute(steps.update().where(steps.c.issue_id == step.issue_id), {"state": step.state})

    def delete_met(self, proposal_id: str) -> None:
        """Delete the proposal's steps whose state is in `SATISFIED_STEP_STATES`."""
        is_met = steps.c.state.in_(SATISFIED_STEP_STATES)
        self.db.execute(steps.delete().where(steps.c.proposal_id == proposal_id, is_met))

    def remove(self, issue_id: str) -> None:
        self.db.execute(steps.delete().where(steps.c.issue_id == issue_id))


class Dependants(TableAccessor):
    def list_dependant_ids(self, need_id: str) -> list[str]:
        """Return the ids of the proposals that may depend on the proposal `need_id`.

        This includes the dependants of every duplicate or lapsed proposal, since their need may now resolve to it.
        """
        superseded_ids = select(proposals.c.id).where(proposals.c.status.in_([Status.DUPLICATE, Status.LAPSED]))
        query = select(needs.c.proposal_id).where((needs.c.need == need_id) | needs.c.need.in_(superseded_ids))
        return list(self.db.scalars(query.distinct()))

    def set_dependencies(self, proposal_id: str, need_ids: Iterable[str]) -> None:
        """Replace the proposal's stored dependencies with `need_ids`."""
        self.db.execute(needs.delete().where(needs.c.proposal_id == proposal_id))
        self.db.execute(needs.insert(), [{"proposal_id": proposal_id, "need": need} for need in need_ids])
