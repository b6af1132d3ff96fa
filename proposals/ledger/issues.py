"""Tracker issue records, and the outbox of create requests that must take effect exactly once."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from sqlalchemy import bindparam, select

from proposals.ledger.tables import KEYS_PARAMETER, TableAccessor, issues, outbox, proposals
from proposals.model.kinds import REQUEST_KINDS
from proposals.model.proposal import FINISHED_STATUSES, Status

FILE_ISSUE_ID_PREFIX = "file:"  # of the issue id in the receipt of a rejection from `adopt --file`
DUE_IMMEDIATELY = 0.0  # a due time that is always in the past, even if the clock changes
MARKER_JOB_KEY = "job"  # in the body of a claim marker's message
RETRIES_BEFORE_BACKOFF = 3  # after this many failures a write backs off, and counts as stuck


class IssueRole(StrEnum):
    PROPOSAL = "card"  # a proposal's own issue
    STEP = auto()
    HELD_SUMMARY = "digest"
    SUMMARY = auto()
    UNKNOWN = auto()  # created by signoff's tracker user, but missing from the ledger
    IGNORED = auto()  # an UNKNOWN issue that was found not to be a proposal issue of this ledger


class MessageKind(StrEnum):
    ISSUE = auto()
    COMMENT = auto()
    REACTION = auto()
    ANNOUNCEMENT = auto()


@dataclass(slots=True)
class IssueRecord:
    """A row of the `issues` table. Only the `feedback` package interprets `sync_state`."""

    id: str
    proposal_id: str | None
    role: IssueRole = IssueRole.PROPOSAL
    identifier: str | None = None
    url: str | None = None
    sync_at: float | None = None
    failures: int = 0
    error: str | None = None
    sync_state: dict[str, Any] = field(default_factory=dict)

    def get_link(self) -> dict[str, str] | None:
        """Return the issue's `id`, `identifier` and `url`, or None if the last two are not both known."""
        if self.identifier is None or self.url is None:
            return None
        return {"id": self.id, "identifier": self.identifier, "url": self.url}


_SELECT_BY_ID = select(issues).where(issues.c.id.in_(KEYS_PARAMETER))
_SELECT_PROPOSAL_ISSUES = select(*(issues.c[name] for name in IssueRecord.__slots__ if name != "sync_state")).where(
    issues.c.proposal_id.in_(KEYS_PARAMETER), issues.c.role == IssueRole.PROPOSAL
)
_IS_FILED = issues.c.identifier.is_not(None)
# Proposal issues sort last, since their transitions can depend on their step issues.
# They are in submission order, so that jobs become ready in that order.
_SELECT_DUE_IDS = (
    select(issues.c.id)
    .outerjoin(proposals)
    .where(issues.c.sync_at <= bindparam("now"), _IS_FILED)
    .order_by(issues.c.role == IssueRole.PROPOSAL, proposals.c.seq)
)
_UPDATE_BY_ID = issues.update().where(issues.c.id == bindparam("row_key"))
_SCHEDULE_SYNC_BY_PROPOSAL = (
    issues.update().where(issues.c.proposal_id == bindparam("row_key")).values(sync_at=DUE_IMMEDIATELY)
)


class Issues(TableAccessor):
    def get(self, issue_id: str) -> IssueRecord:
        return self.get_by_ids([issue_id])[issue_id]

    def get_by_ids(self, ids: Iterable[str]) -> dict[str, IssueRecord]:
        return {row.id: IssueRecord(**row._mapping) for row in self.select_by_keys(_SELECT_BY_ID, ids)}

    def get_proposal_issues(self, proposal_ids: Iterable[str]) -> dict[str, IssueRecord]:
        """Return the proposal issues by proposal id. They omit the sync state, so they must never be saved."""
        return {
            row.proposal_id: IssueRecord(*row) for row in self.select_by_keys(_SELECT_PROPOSAL_ISSUES, proposal_ids)
        }

    def find_by_reference(self, reference: str) -> IssueRecord | None:
        """Return the issue whose identifier or id is `reference`, in any letter case, or None."""
        condition = (issues.c.identifier == reference.upper()) | (issues.c.id == reference.lower())
        row = self.db.execute(select(issues).where(condition)).first()
        return IssueRecord(**row._mapping) if row else None

    def list_due_ids(self, now: float) -> list[str]:
        """Return the ids of the filed issues whose `sync_at` is at or before `now`, in sync order."""
        return list(self.db.scalars(_SELECT_DUE_IDS, {"now": now}))

    def has_scheduled_sync(self, role: IssueRole) -> bool:
        """Return whether any issue with `role` has a sync scheduled, at any time."""
        query = select(issues.c.id).where(issues.c.sync_at >= DUE_IMMEDIATELY, issues.c.role == role).limit(1)
        return self.db.scalar(query) is not None

    def list_for_finished_requests(self, now: float, skip_count: int) -> list[IssueRecord]:
        """Return the issues of finished calls and questions that await archiving, except the newest `skip_count`."""
        scheduled = select(issues).join(proposals).where(issues.c.sync_at > now, issues.c.role == IssueRole.PROPOSAL)
        finished = scheduled.where(
            proposals.c.kind.concat("").in_(REQUEST_KINDS), proposals.c.status.concat("").in_(sorted(FINISHED_STATUSES))
        )
        rows = self.db.execute(finished.order_by(proposals.c.changed_at.desc()).offset(skip_count))
        return [IssueRecord(**row._mapping) for row in rows]

    def list_failing(self) -> list[IssueRecord]:
        return [IssueRecord(**row._mapping) for row in self.db.execute(select(issues).where(issues.c.failures > 0))]

    def add(self, record: IssueRecord) -> None:
        self.db.execute(issues.insert(), {name: getattr(record, name) for name in IssueRecord.__slots__})

    def save(self, record: IssueRecord) -> None:
        mutable_fields = ("proposal_id", "role", "identifier", "url", "sync_at", "failures", "error", "sync_state")
        self.db.execute(
            _UPDATE_BY_ID, {"row_key": record.id} | {name: getattr(record, name) for name in mutable_fields}
        )

    def schedule_sync(self, issue_ids: Iterable[str]) -> None:
        """Schedule an immediate sync of the issues in `issue_ids`."""
        self.execute_many(_UPDATE_BY_ID, [{"row_key": issue_id, "sync_at": DUE_IMMEDIATELY} for issue_id in issue_ids])

    def schedule_proposal_sync(self, proposal_id: str) -> None:
        """Schedule an immediate sync of every issue of the proposal."""
        self.db.execute(_SCHEDULE_SYNC_BY_PROPOSAL, {"row_key": proposal_id})

    def schedule_sync_by_status(self, statuses: Collection[Status]) -> None:
        """Schedule an immediate sync of the issues of every proposal whose status is in `statuses`."""
        proposal_ids = select(proposals.c.id).where(proposals.c.status.in_(sorted(statuses)))
        self.db.execute(issues.update().where(issues.c.proposal_id.in_(proposal_ids)).values(sync_at=DUE_IMMEDIATELY))


@dataclass(slots=True)
class OutboxMessage:
    """A queued create request. Its `id` is chosen before the first attempt, so that retries are idempotent."""

    id: str
    issue_id: str
    kind: MessageKind
    body: dict[str, Any]
    created_at: float
    due_at: float = 0
    failures: int = 0
    error: str | None = None

    @property
    def marker_job_id(self) -> str | None:
        """The id of the job that waits for this message, if it is a claim marker."""
        return self.body.get(MARKER_JOB_KEY)


_SELECT_PENDING = select(*(outbox.c[name] for name in OutboxMessage.__slots__)).order_by(outbox.c.seq)


class Outbox(TableAccessor):
    def list_pending(self, issue_id: str | None = None) -> list[OutboxMessage]:
        """Return the queued messages, oldest first, optionally only those for `issue_id`."""
        query = _SELECT_PENDING.where(outbox.c.issue_id == issue_id) if issue_id else _SELECT_PENDING
        return [OutboxMessage(*row) for row in self.db.execute(query)]

    def add(self, message: OutboxMessage) -> None:
        self.db.execute(outbox.insert(), {name: getattr(message, name) for name in OutboxMessage.__slots__})

    def save(self, message: OutboxMessage) -> None:
        values = {"due_at": message.due_at, "failures": message.failures, "error": message.error}
        self.db.execute(outbox.update().where(outbox.c.id == message.id), values)

    def remove(self, message_id: str) -> None:
        self.db.execute(outbox.delete().where(outbox.c.id == message_id))
