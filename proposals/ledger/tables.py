"""The ledger's schema. Times are epoch seconds, which mean the same in every database."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Executable,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    bindparam,
    false,
    text,
)

REVISION = "0011"  # the newest migration; duplicated here so that opening a ledger need not load Alembic

metadata = MetaData()

KEYS_PARAMETER: Any = bindparam("keys", expanding=True)  # bound by `TableAccessor.select_by_keys`
_MAX_KEYS_PER_QUERY = 900  # under every SQLite build's limit on bound values


def _build_sequence_column() -> Column[Any]:
    return Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _build_proposal_id_column(nullable: bool = False) -> Column[Any]:
    return Column("proposal_id", Text, ForeignKey("proposals.id"), nullable=nullable)


proposals = Table(
    "proposals",
    metadata,
    _build_sequence_column(),
    Column("id", Text, nullable=False, unique=True),
    Column("idea", Text, nullable=False, index=True),
    Column("fingerprint", Text, nullable=False, index=True),
    Column("kind", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("sightings", Integer, nullable=False),
    Column("promote", Boolean, nullable=False),
    Column("category", Text, nullable=False),  # the three labels are case-folded, for grouping
    Column("scope", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("changed_at", Double, nullable=False),
    Column("count_from", Double, nullable=False),  # earlier sightings no longer count towards promotion
    Column("filed_at", Double, index=True),
    Column("expires_at", Double, index=True),  # set only while the proposal can expire
    Column("refused_payload", Text, index=True),  # the payload's hash, set only while it is rejected
    Column("accepted", Boolean),
    Column("decided_at", Double, index=True),
    Column("helped", Boolean, index=True),
    Column("course", JSON, nullable=False),  # the remaining fields, which no query filters on
    Column("content", JSON, nullable=False),
    Column("reserved", Boolean, nullable=False, server_default=false()),  # only a claim that names it gets its jobs
    Column("checked", Boolean, nullable=False, server_default=false()),  # a preflight result covers the latest content
    Column("checked_commit", Text),
    Column("preflight_deadline", Double, index=True),
    Index("ix_proposals_status", "status", "kind", "promote", "sightings"),
)

names = Table(
    "names",
    metadata,
    Column("name", Text, primary_key=True),  # "fingerprint:…" or "key:…"
    Column("idea", Text, ForeignKey("proposals.id"), nullable=False),
)

wordings = Table(
    "wordings",
    metadata,
    _build_sequence_column(),
    Column("idea", Text, ForeignKey("proposals.id"), nullable=False),
    Column("fingerprint", Text, nullable=False, unique=True),
    Column("what", Text, nullable=False),
    Column("why", Text, nullable=False),
    Column("model", Text),  # the embedding model that produced `vector`
    Column("vector", LargeBinary),
)

matches = Table(
    "matches",
    metadata,
    Column("idea", Text, ForeignKey("proposals.id"), primary_key=True),
    Column("other", Text, ForeignKey("proposals.id"), primary_key=True),
    Column("alike", Boolean, nullable=False),  # if false, `other` is only a nearest neighbour
    Column("score", Double, nullable=False),
    Column("explanation", Text, nullable=False),
)

requests = Table(
    "requests",
    metadata,
    Column("id", Text, primary_key=True),  # the source and the request_id, as JSON
    _build_proposal_id_column(),
    Column("digest", Text, nullable=False),
    Column("outcome", Text, nullable=False),
)

events = Table(
    "events",
    metadata,
    _build_sequence_column(),
    _build_proposal_id_column(nullable=True),
    Column("at", Double, nullable=False),
    Column("type", Text, nullable=False),
    Column("data", JSON, nullable=False),
    Index("ix_events_proposal", "proposal_id", "type", "at"),
    Index("ix_events_type", "type", "at", "proposal_id"),
)

_IS_LIVE = "state IN ('holding', 'gated', 'ready', 'claimed')"

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    _build_proposal_id_column(),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("thread", Text),
    Column("source", Text, nullable=False),  # case-folded
    Column("attempt", Integer, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("ready_at", Double, nullable=False),
    Column("lease_until", Double),
    Column("tokens", JSON, nullable=False),  # one per attempt, so that a late success can be recognised
    Column("notes", JSON, nullable=False),
    Column("content", JSON, nullable=False),
    Column("receipt", JSON, nullable=False),
    Column("output", Text),  # the handler's output on the last attempt
    Column("claim_requested", Boolean, nullable=False, server_default=false()),
    Column("verified_at", Double),
    Column("marked_at", Double),
    Column("marker_count", Integer, nullable=False, server_default="0"),
    Column("base_commit", Text),
    Index("ix_jobs_state", "state", "ready_at"),
    Index("ix_jobs_proposal", "proposal_id"),
    # Partial in PostgreSQL too, by its migration. Declaring that here would import that dialect for every command.
    Index("ix_jobs_one_live", "proposal_id", unique=True, sqlite_where=text(f"{_IS_LIVE} AND kind <> 'preflight'")),
    Index(
        "ix_jobs_one_live_preflight",
        "proposal_id",
        unique=True,
        sqlite_where=text(f"{_IS_LIVE} AND kind = 'preflight'"),
    ),
)

callers = Table(
    "callers",
    metadata,
    Column("proposal_id", Text, ForeignKey("proposals.id"), primary_key=True),
    Column("caller_id", Text, primary_key=True),
    Column("expires_at", Double, nullable=False),
    Column("withdraw_on_loss", Boolean, nullable=False),
)

creates = Table(
    "creates",
    metadata,
    Column("id", Text, primary_key=True),  # the local id of an issue or a comment
    Column("number", Integer, index=True, unique=True),
    Column("tried_at", Double),
)

issues = Table(
    "issues",
    metadata,
    Column("id", Text, primary_key=True),
    _build_proposal_id_column(nullable=True),
    Column("role", Text, nullable=False),
    Column("identifier", Text, index=True),  # null until the issue exists in the tracker
    Column("url", Text),
    Column("sync_at", Double, index=True),  # when the daemon must next read it, if ever
    Column("failures", Integer, nullable=False),
    Column("error", Text),
    Column("sync_state", JSON, nullable=False),
    Index("ix_issues_proposal", "proposal_id"),
)

steps = Table(
    "steps",
    metadata,
    Column("issue_id", Text, ForeignKey("issues.id"), primary_key=True),
    _build_proposal_id_column(),
    Column("text", Text, nullable=False),
    Column("state", Text, nullable=False),
    Index("ix_steps_proposal", "proposal_id"),
)

needs = Table(
    "needs",
    metadata,
    Column("proposal_id", Text, ForeignKey("proposals.id"), primary_key=True),
    Column("need", Text, ForeignKey("proposals.id"), primary_key=True, index=True),
)

outbox = Table(
    "outbox",
    metadata,
    _build_sequence_column(),
    Column("id", Text, nullable=False, unique=True),
    Column("issue_id", Text, ForeignKey("issues.id"), nullable=False, index=True),
    Column("kind", Text, nullable=False),
    Column("body", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("error", Text),
)

facts = Table(
    "facts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", JSON, nullable=False),
)


class TableAccessor:
    """The base class of table accessors."""

    def __init__(self, connection: Connection) -> None:
        self.db = connection

    def select_by_keys(self, query: Executable, keys: Iterable[str], **parameters: Any) -> Iterator[Any]:
        """Yield the rows of `query`, binding the distinct `keys` to its expanding `keys` parameter in batches."""
        for batch in batched(dict.fromkeys(keys), _MAX_KEYS_PER_QUERY, strict=False):
            yield from self.db.execute(query, {"keys": batch, **parameters}).all()

    def execute_many(self, statement: Executable, rows: Sequence[Mapping[str, Any]]) -> None:
        """Execute `statement` once per item of `rows`. SQLAlchemy would execute it once for an empty sequence."""
        if rows:
            self.db.execute(statement, rows)
