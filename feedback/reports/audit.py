"""The audit log: who decided what, when, by what means and on which revision, streamed in ledger order."""

from collections.abc import Iterator
from datetime import datetime
from typing import TypedDict

from sqlalchemy import Text, case, cast, func, select

from feedback.reports.aggregation import build_period_filter
from feedback.reports.periods import Period
from proposals.ledger import Transaction
from proposals.ledger.issues import IssueRole
from proposals.ledger.tables import events, issues, proposals
from proposals.masking import mask_text
from proposals.model.proposal import StepState


class AuditEntry(TypedDict):
    """One row of the audit log. A value is None if the event does not provide it."""

    at: str
    recorded_at: str
    event: str
    verdict: str | None
    by: str | None
    name: str | None
    means: str | None
    code: str | None
    proposal: str
    kind: str
    issue: str | None
    revision: int | None
    digest: str | None
    thread: str | None
    text: str | None


COLUMNS = tuple(AuditEntry.__annotations__)
# These events carry a receipt, which identifies the issue, the revision and the digest.
_RECEIPT_EVENTS = (
    "approved",
    "rejected",
    "abandoned",
    "deepened",
    "deferred",
    "duplicate",
    "reopened",
    "answered",
    "applied",
    "helped",
    "hurt",
    "revert_asked",
)
_COMMENT_EVENTS = ("step_added", "asked_for")
_EVENTS_WITHOUT_RECEIPT = (
    "refused",
    "withdrawn",
    "lapsed",
    "reverted",
    *_COMMENT_EVENTS,
    *(f"step_{state}" for state in StepState),
)


def read_audit_entries(tx: Transaction, period: Period) -> Iterator[AuditEntry]:
    """Yield an entry for each audited event in `period`, in ledger order, with free text masked.

    An event without a receipt takes its revision and digest from the proposal's latest earlier `filed` or `published`
    event.
    """
    columns, publications = events.c, events.alias("shown")
    # An `asked_for` event from the held-proposal summary is recorded after the filing that it caused, so it finds it.
    last_publication = select(publications.c.data).where(
        publications.c.proposal_id == columns.proposal_id,
        publications.c.type.in_(("filed", "published")),
        publications.c.seq < columns.seq,
    )
    issue_identifier = select(issues.c.identifier).where(
        issues.c.proposal_id == columns.proposal_id, issues.c.role == IssueRole.PROPOSAL
    )
    lacks_receipt = columns.type.in_(_EVENTS_WITHOUT_RECEIPT)
    query = (
        select(
            columns.at,
            columns.type,
            columns.data,
            columns.proposal_id,
            proposals.c.kind,
            proposals.c.content["thread"].as_string(),
            case(
                (lacks_receipt, last_publication.order_by((publications.c.seq + 0).desc()).limit(1).scalar_subquery())
            ),
            case((lacks_receipt, issue_identifier.limit(1).scalar_subquery())),
        )
        .join_from(events, proposals)
        .where(columns.type.in_(_RECEIPT_EVENTS + _EVENTS_WITHOUT_RECEIPT), build_period_filter(columns.at, period))
        # An `applied` event with empty data comes from a handler, and is not a decision.
        .where((columns.type != "applied") | (func.length(cast(columns.data, Text)) > len("{}")))
        .order_by(columns.seq)
    )
    rows = tx.db.execute(query.execution_options(yield_per=2000))
    for at, event, data, proposal_id, kind, thread, revision, identifier in rows:
        recorded_at = period.to_local_datetime(at).isoformat(timespec="seconds")
        acted_at = data.get("at") and datetime.fromisoformat(data["at"]).astimezone(period.zone).isoformat()
        published = {"revision": 1} | revision if revision else {}
        yield {
            "at": acted_at or recorded_at,
            "recorded_at": recorded_at,
            "event": event,
            "verdict": data.get("verdict"),
            "by": data.get("by"),
            "name": data.get("name"),
            "means": "comment" if event in _COMMENT_EVENTS else data.get("means"),
            "code": data.get("code"),
            "proposal": proposal_id,
            "kind": kind,
            "issue": data["issue"]["identifier"] if data.get("issue") else identifier,
            "revision": data.get("revision", published.get("revision")),
            "digest": data.get("digest", published.get("digest")),
            "thread": thread and mask_text(thread),
            "text": (text := data.get("text")) and mask_text(text),
        }
