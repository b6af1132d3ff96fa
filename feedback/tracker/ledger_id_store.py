"""Implements `IdStore` on the ledger.

A number alone identifies nothing: a forge that was restored from a backup assigns numbers again, and a create request
that was retried can produce two issues with one marker. The second is a copy, and its id is `<id>/<number>`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from feedback.tracker.id_store import MetadataName, ObservedIssue, get_original_id
from proposals.ledger import Ledger
from proposals.ledger.external_ids import ExternalIdRecord, ExternalIds

# A record from version 0.2.0 holds the time of the request until its issue is first read. Only the tracker has the
# creation time, so a migration cannot correct it.
_CREATE_LATENCY_SECONDS = 3


@dataclass(frozen=True, slots=True)
class LedgerIdStore:
    ledger: Ledger

    def get_number(self, issue_id: str) -> int | None:
        with self.ledger.read() as tx:
            return tx.external_ids.get(issue_id).number

    def assign_number(self, issue_id: str, number: int, created_at: float) -> None:
        with self.ledger.write() as tx:
            tx.external_ids.assign_number(issue_id, number, created_at)

    def identify_issues(self, issues: Iterable[ObservedIssue]) -> dict[int, str]:
        by_number = {issue.number: issue for issue in issues}
        with self.ledger.read() as tx:
            records = tx.external_ids.get_by_numbers(by_number)
        issue_ids, unresolved = {}, []
        for number, issue in sorted(by_number.items()):
            if (record := records.get(number)) and record.id == issue.marker and record.tried_at == issue.created_at:
                issue_ids[number] = record.id
            elif record or issue.marker:
                unresolved.append(issue)
        if unresolved:
            with self.ledger.write() as tx:
                issue_ids |= {issue.number: id_ for issue in unresolved if (id_ := _resolve_id(tx.external_ids, issue))}
        return issue_ids

    def list_copy_ids(self, issue_id: str) -> list[str]:
        with self.ledger.read() as tx:
            return tx.external_ids.list_ids_with_prefix(f"{issue_id}/")

    def get_unfinished_ids(self) -> dict[int, str]:
        with self.ledger.read() as tx:
            return tx.external_ids.get_unfinished_ids()

    def get_attempt_time(self, resource_id: str) -> float | None:
        with self.ledger.read() as tx:
            return tx.external_ids.get(resource_id).tried_at

    def set_attempt_time(self, resource_id: str, attempted_at: float | None) -> None:
        with self.ledger.write() as tx:
            tx.external_ids.record_attempt(resource_id, attempted_at)

    def get_metadata(self, key: MetadataName) -> Any:
        with self.ledger.read() as tx:
            return tx.metadata.get(key)

    def set_metadata(self, key: MetadataName, value: object) -> None:
        with self.ledger.write() as tx:
            tx.metadata.set(key, value)


def _resolve_id(records: ExternalIds, issue: ObservedIssue) -> str | None:
    """Return signoff's id for `issue`, or None if it has none, and update the stored number accordingly."""
    number, marker = issue.number, issue.marker
    if (record := records.get_by_numbers([number]).get(number)) and _is_same_issue(records, record, issue):
        issue_id = record.id
    elif marker is None:
        records.release_number(number)
        return None
    elif marker == get_original_id(marker) and records.get(marker).number is None:
        issue_id = marker
    else:
        issue_id = f"{get_original_id(marker)}/{number}"
    records.assign_number(issue_id, number, issue.created_at)
    return issue_id


def _is_same_issue(records: ExternalIds, record: ExternalIdRecord, issue: ObservedIssue) -> bool:
    """Return whether `issue` is the issue that `record` was stored for.

    An owner's edit can remove or replace the marker, so the creation time decides when the marker differs.
    """
    if issue.marker is None:
        return issue.is_own and (
            record.tried_at is None or abs(issue.created_at - record.tried_at) <= _CREATE_LATENCY_SECONDS
        )
    return get_original_id(issue.marker) == get_original_id(record.id) or (
        issue.created_at == record.tried_at and not records.get(issue.marker).is_pending
    )
