"""The append-only event log."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam, func, select

from proposals.ledger.tables import KEYS_PARAMETER, TableAccessor, events, proposals
from proposals.model.enums import EventType

_COUNT_SIGHTINGS = (
    select(events.c.proposal_id, func.count())
    .where(events.c.proposal_id.in_(KEYS_PARAMETER))
    .where(events.c.type == EventType.SEEN, events.c.at > bindparam("since"))
    .join(proposals, proposals.c.id == events.c.proposal_id)
    .where(events.c.at > proposals.c.count_from)
    .group_by(events.c.proposal_id)
)


class Event(NamedTuple):
    proposal_id: str | None
    at: float
    type: EventType
    data: dict[str, Any]


class Events(TableAccessor):
    def add(self, new_events: Sequence[Event]) -> None:
        self.execute_many(events.insert(), [event._asdict() for event in new_events])

    def list_for_proposal(self, proposal_id: str) -> list[Event]:
        """Return the proposal's events, oldest first."""
        query = select(*(events.c[name] for name in Event._fields)).where(events.c.proposal_id == proposal_id)
        return [
            Event(id_, at, EventType(type_), data)
            for id_, at, type_, data in self.db.execute(query.order_by(events.c.seq))
        ]

    def get_proposal_ids(self, event_type: EventType, since: float) -> set[str]:
        """Return the ids of the proposals with an event of `event_type` after `since`."""
        return set(
            self.db.scalars(select(events.c.proposal_id).where(events.c.type == event_type, events.c.at > since))
        )

    def get_latest_sequence(self) -> int:
        """Return the sequence number of the newest event, or 0 if there is none."""
        return self.db.scalar(select(func.max(events.c.seq))) or 0

    def count_sightings(self, proposal_ids: Iterable[str], since: float) -> dict[str, int]:
        """Count each proposal's `SEEN` events after both `since` and its `count_from`, omitting counts of 0."""
        return {row[0]: row[1] for row in self.select_by_keys(_COUNT_SIGHTINGS, proposal_ids, since=since)}
