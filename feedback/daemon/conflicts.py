"""Find the open proposals whose diffs change the same lines, so that each issue can name the others."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from feedback.daemon.issues import IssueState
from feedback.rendering.issue_header import MAX_LISTED_CONFLICTS
from proposals.ledger import Ledger, Transaction
from proposals.model.diff import DiffError, FileDiff, Operation, get_payload_diff, parse_diff
from proposals.model.proposal import FINISHED_STATUSES, UNFILED_STATUSES, Status

type _Key = tuple[str | int | None, ...]

_APPLICABLE_STATUSES = frozenset(Status) - FINISHED_STATUSES - UNFILED_STATUSES - {Status.STALE}
_MAX_CONFLICTS = MAX_LISTED_CONFLICTS + 1  # the extra one shows that the list is incomplete


class ConflictKeys(NamedTuple):
    """Two diffs conflict if a `queried` key of one is an `indexed` key of the other. The relation is symmetric."""

    indexed: set[_Key]
    queried: set[_Key]


def extract_conflict_keys(diff_text: str) -> ConflictKeys:
    """Return the keys of the lines and paths that `diff_text` changes. A diff that does not parse has none."""
    keys = ConflictKeys(set(), set())
    with suppress(DiffError):
        for file in parse_diff(diff_text).files:
            for path in {file.new_path} if file.operation is Operation.COPY else {file.old_path, file.new_path}:
                keys.indexed.add(("changed", path))
                keys.queried.add(("replaced", path))
                if file.operation is not Operation.MODIFY:  # this conflicts with every other change to the path
                    keys.indexed.add(("replaced", path))
                    keys.queried.add(("changed", path))
            if file.operation is Operation.MODIFY:
                keys.indexed.update(line_keys := set(_iter_line_keys(file)))
                keys.queried.update(line_keys)
    return keys


def _iter_line_keys(file: FileDiff) -> Iterator[_Key]:
    """Yield two keys for each removed line: one with its line number, and one with its neighbouring lines."""
    for hunk in file.hunks:
        old_lines = [line for line in hunk.lines if line.sign != "+"]
        texts = [None, *(line.text.rstrip("\r\n") for line in old_lines), None]
        for index, line in enumerate(old_lines):
            if line.sign == "-":
                yield "number", file.old_path, texts[index + 1], hunk.old_index + index
                if len(old_lines) > 1:
                    yield "context", file.old_path, *texts[index : index + 3]


def find_conflicts(keys_by_id: Mapping[str, ConflictKeys]) -> dict[str, list[str]]:
    """Return the first `_MAX_CONFLICTS` conflicting ids for each id that has any, in the order of `keys_by_id`.

    The time is linear in the number of keys, because the index holds a bounded number of entries for each.
    """
    ids, indexes_by_key = list(keys_by_id), defaultdict[_Key, list[int]](list)
    for index, keys in enumerate(keys_by_id.values()):
        for key in keys.indexed:
            if len(indexes := indexes_by_key[key]) <= _MAX_CONFLICTS:
                indexes.append(index)
    return {
        ids[index]: [ids[other] for other in sorted(others)[:_MAX_CONFLICTS]]
        for index, keys in enumerate(keys_by_id.values())
        if (others := {other for key in keys.queried for other in indexes_by_key.get(key, ())} - {index})
    }


class ConflictIndex:
    """The conflicts between the open issues. It is derived from the ledger, and parses each diff once."""

    def __init__(self) -> None:
        self._identifiers_by_issue_id: dict[str, list[str]] = {}
        self._keys_by_diff: dict[str, ConflictKeys] = {}
        self._event_sequence: int | None = None

    def get_identifiers(self, issue_id: str) -> list[str]:
        """Return the identifiers of the issues that conflicted with `issue_id` at the last refresh."""
        return self._identifiers_by_issue_id.get(issue_id, [])

    def invalidate(self) -> None:
        """Make the next refresh recompute the index, after a change that has no event."""
        self._event_sequence = None

    def refresh(self, ledger: Ledger) -> None:
        """Recompute the index if the ledger has changed, and schedule a sync of each issue that has a new conflict.

        A conflict that has ended is removed at the issue's next sync, so that a verdict writes to no other issue.
        """
        with ledger.read() as tx:
            if (event_sequence := tx.events.get_latest_sequence()) == self._event_sequence:
                return
            self._identifiers_by_issue_id = self._compute_identifiers(tx)
            states = map(IssueState.from_record, tx.issues.get_by_ids(self._identifiers_by_issue_id).values())
        if outdated_ids := [
            state.id
            for state in states
            if set(self.get_identifiers(state.id)).difference(state.sync_state.metadata.get("conflicts", ()))
            and not state.record.failures  # otherwise a retry is already scheduled, with backoff
        ]:
            with ledger.write() as tx:
                tx.issues.schedule_sync(outdated_ids)
        self._event_sequence = event_sequence

    def _compute_identifiers(self, tx: Transaction) -> dict[str, list[str]]:
        """Return the identifiers of the conflicting issues, in submission order, by issue id."""
        proposals = {proposal.id: proposal for proposal in tx.proposals.list_all(_APPLICABLE_STATUSES)}
        diffs = {
            proposal.id: diff_text
            for proposal in proposals.values()
            if proposal.policy.is_idea and not proposal.was_applied
            if (diff_text := get_payload_diff(proposal.latest_content.payload))
        }
        self._keys_by_diff = {
            text: self._keys_by_diff.get(text) or extract_conflict_keys(text) for text in set(diffs.values())
        }
        records = tx.issues.get_proposal_issues(diffs)
        identifiers = {key: record.identifier for key, record in records.items() if record.identifier}
        conflicts = find_conflicts({key: self._keys_by_diff[text] for key, text in diffs.items() if key in identifiers})
        return {
            records[proposal_id].id: [identifiers[other_id] for other_id in other_ids]
            for proposal_id, other_ids in conflicts.items()
            # A diff that an earlier release filed has no preflight record. An upgrade alone must not rewrite its issue.
            if any(proposals[member_id].preflight for member_id in (proposal_id, *other_ids))
        }
