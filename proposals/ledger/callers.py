"""The leases of callers that wait for a call's verdict."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import select

from proposals.ledger.tables import KEYS_PARAMETER, TableAccessor, callers

_SELECT_ALL = select(callers)
_SELECT_BY_PROPOSAL = _SELECT_ALL.where(callers.c.proposal_id.in_(KEYS_PARAMETER))


class CallerLease(NamedTuple):
    proposal_id: str
    caller_id: str
    expires_at: float
    withdraw_on_loss: bool


class CallerLeases(TableAccessor):
    def list_all(self) -> list[CallerLease]:
        return [CallerLease(*row) for row in self.db.execute(_SELECT_ALL)]

    def list_for(self, proposal_ids: Iterable[str]) -> list[CallerLease]:
        return [CallerLease(*row) for row in self.select_by_keys(_SELECT_BY_PROPOSAL, proposal_ids)]

    def save_lease(self, lease: CallerLease) -> None:
        """Insert the lease, or extend the stored one, which keeps its `withdraw_on_loss`."""
        key = callers.c.proposal_id == lease.proposal_id, callers.c.caller_id == lease.caller_id
        if not self.db.execute(callers.update().where(*key).values(expires_at=lease.expires_at)).rowcount:
            self.db.execute(callers.insert().values(lease._asdict()))

    def delete_leases(self, proposal_id: str, caller_id: str | None = None) -> None:
        """Delete the lease of `caller_id` on the proposal, or every caller's if it is None."""
        statement = callers.delete().where(callers.c.proposal_id == proposal_id)
        self.db.execute(statement if caller_id is None else statement.where(callers.c.caller_id == caller_id))
