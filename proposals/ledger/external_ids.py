"""Issue numbers and create-request times, for trackers that assign their own ids."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from proposals.ledger.issues import DUE_IMMEDIATELY, IssueRole
from proposals.ledger.tables import TableAccessor, creates, issues, proposals
from proposals.model.proposal import FINISHED_STATUSES, UNFILED_STATUSES, Status

_SELECT_ALL = select(creates.c.id, creates.c.number, creates.c.tried_at)
_SELECT_BY_NUMBER = _SELECT_ALL.where(creates.c.number.in_(bindparam("keys", expanding=True)))
_SELECT_UNFINISHED = (
    select(creates.c.number, creates.c.id)
    .select_from(proposals.join(issues).join(creates, creates.c.id == issues.c.id))
    .where(proposals.c.status.in_(sorted(set(Status) - FINISHED_STATUSES - UNFILED_STATUSES)))
    .where(issues.c.role == IssueRole.PROPOSAL, creates.c.number.is_not(None))
)


class ExternalIdRecord(NamedTuple):
    """The state of the request that creates the issue or comment with the local id `id`."""

    id: str
    number: int | None = None
    # The tracker's time of the last request; None if it cannot have succeeded. With a `number`, the creation time.
    tried_at: float | None = None

    @property
    def is_pending(self) -> bool:
        return self.number is None and self.tried_at is not None


class ExternalIds(TableAccessor):
    def get(self, id_: str) -> ExternalIdRecord:
        row = self.db.execute(_SELECT_ALL.where(creates.c.id == id_)).first()
        return ExternalIdRecord(*row) if row else ExternalIdRecord(id_)

    def get_by_numbers(self, numbers: Iterable[Any]) -> dict[int, ExternalIdRecord]:
        return {row.number: ExternalIdRecord(*row) for row in self.select_by_keys(_SELECT_BY_NUMBER, numbers)}

    def get_unfinished_ids(self) -> dict[int, str]:
        """Return the issue ids of unfinished proposals, by number."""
        return {row.number: row.id for row in self.db.execute(_SELECT_UNFINISHED)}

    def list_ids_with_prefix(self, prefix: str) -> list[str]:
        """Return the ids that start with `prefix` and have a number, in order of number."""
        query = select(creates.c.id).where(creates.c.number > 0, creates.c.id.startswith(prefix, autoescape=True))
        return list(self.db.scalars(query.order_by(creates.c.number)))

    def record_attempt(self, id_: str, attempted_at: float | None) -> None:
        """Store the time of the last create request for `id_`, or None if that request cannot have succeeded."""
        self._upsert(id_, tried_at=attempted_at)

    def assign_number(self, id_: str, number: int, created_at: float) -> None:
        """Store the issue's `number`, and release it from any issue that had it before."""
        if self.get(id_).number != number:
            self.release_number(number)
        self._upsert(id_, number=number, tried_at=created_at)

    def release_number(self, number: int) -> None:
        """Record that the issue with `number` no longer exists, so that its identifier and URL name another issue."""
        if record := self.get_by_numbers([number]).get(number):
            self._upsert(record.id, number=None, tried_at=None)
            values = {"identifier": f"deleted issue {number}", "url": None, "sync_at": DUE_IMMEDIATELY}
            self.db.execute(issues.update().where(issues.c.id == record.id, issues.c.url.is_not(None)).values(values))

    def _upsert(self, id_: str, **values: Any) -> None:
        if not self.db.execute(creates.update().where(creates.c.id == id_).values(values)).rowcount:
            self.db.execute(creates.insert().values(id=id_, **values))
