"""Key-value metadata: ids pinned by `setup`, poll cursors, and daemon state that `status` reports."""

from enum import StrEnum, auto
from typing import Any

from sqlalchemy import bindparam, select

from proposals.ledger.tables import TableAccessor, facts

_SELECT_VALUE = select(facts.c.value).where(facts.c.name == bindparam("row_key"))
_UPDATE_VALUE = facts.update().where(facts.c.name == bindparam("row_key"))


class MetadataKey(StrEnum):
    LEDGER = auto()  # the ledger's `name`, and the `team` in which it owns issues that name no ledger
    WORKSPACE = auto()
    CURSORS = auto()
    LAST_GOOD_POLL = auto()
    DAEMON = auto()  # the daemon's `process` and `interval_seconds`; None if the last poll was a single cycle
    LAST_OWNER_ACT = auto()
    REVISION_MENTIONS = auto()  # when the owner was last mentioned for an agent's own revisions
    LAST_SWEEP = auto()
    LAST_REMINDER = auto()
    LAST_HELD_SUMMARY = "last_digest"
    SUMMARY_ISSUE = auto()
    SUMMARY_POSTED = auto()  # the Monday on which the last summarised week ended
    LOOKALIKES = auto()  # whether similarity matching is enabled in the daemon
    ISSUE_CAP = auto()  # true while the tracker's plan refuses new issues
    RECOVERING = auto()  # set during recovery from a restored backup
    CYCLE_FAILURE = auto()  # None once a cycle has completed
    RATE_BUDGET = auto()
    LABEL_STAMPS = auto()
    LABEL_FAULTS = auto()
    EXPOSURE = auto()  # why the tracker can prove no approval at present
    WRITE_PACING = auto()  # recent writes to a forge that limits their rate
    ENTRY_ID_CUTOFF = auto()  # distinguishes timeline ids that a restored forge has reused
    WORKERS = auto()  # the heartbeat of each active claim filter
    REPORTED_JOBS = auto()  # the ids of the ready jobs whose missing worker was reported to the owner
    ACTIVE_OWNERS = auto()  # the active owners' ids, in order


class MetadataStore(TableAccessor):
    def get(self, name: str) -> Any:
        return self.db.scalar(_SELECT_VALUE, {"row_key": name})

    def set(self, name: str, value: Any) -> None:
        if not self.db.execute(_UPDATE_VALUE, {"row_key": name, "value": value}).rowcount:
            self.db.execute(facts.insert(), {"name": name, "value": value})
