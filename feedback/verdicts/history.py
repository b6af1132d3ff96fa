"""Attribute changes to actors by using the issue history.

The tracker merges history entries and updates them in place. The unit of processing is therefore a fact: a string key
for one change within an entry, such as `+LABEL_ID`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from feedback.tracker.snapshot import HistoryEntry
from feedback.verdicts.actions import ActorRole, VerdictRules
from proposals.model.enums import ReplyCode

# Names of labels that signoff does not manage, but that a user could mistake for verdicts.
UNMANAGED_VERDICT_LABELS = frozenset(
    {"duplicate", "approve", "lgtm", "reject", "declined", "denied", "deferred", "wontfix", "won't fix", "won't do"}
)
MANAGED_VERDICT_LABELS = frozenset({"approved", "rejected", "re-evaluate", "defer"})  # these have no effect on a step


def encode_label_added(label_id: str) -> str:
    return f"+{label_id}"


def encode_label_name(label_name: str) -> str:
    return f"={label_name}"


def encode_label_removed(label_id: str) -> str:
    return f"-{label_id}"


def encode_state_change(state_id: str) -> str:
    return f">{state_id}"


def encode_relation(identifier: str) -> str:
    return f"~{identifier}"


def encode_edit(user_id: str | None) -> str:
    return f"*{user_id}"


def _iter_facts(change: HistoryEntry) -> Iterator[str]:
    yield from map(encode_label_added, change.added_labels)
    yield from map(encode_label_name, change.added_names & (UNMANAGED_VERDICT_LABELS | MANAGED_VERDICT_LABELS))
    yield from map(encode_label_removed, change.removed_labels)
    yield from map(encode_relation, change.related)
    yield from map(encode_edit, change.editors)
    if change.to_state:
        yield encode_state_change(change.to_state.id)


@dataclass(frozen=True, slots=True)
class Authorship:
    """The history entry to which a fact is attributed, and the error if the attribution is not certain."""

    change: HistoryEntry | None
    authorization_error: ReplyCode | None = None


class History:
    """An issue's history entries, indexed by fact."""

    def __init__(self, changes: Sequence[HistoryEntry], processed: Mapping[str, float], rules: VerdictRules) -> None:
        self.changes, self._processed, self._rules = changes, processed, rules
        self._changes_by_fact: dict[str, list[HistoryEntry]] = {}
        for change in changes:
            for fact in _iter_facts(change):
                self._changes_by_fact.setdefault(fact, []).append(change)

    def find_changes(self, fact: str) -> list[HistoryEntry]:
        """Return the entries that contain `fact`."""
        return self._changes_by_fact.get(fact, [])

    def is_new(self, change: HistoryEntry, fact: str) -> bool:
        """Return whether `fact` has never been processed in the entry `change`."""
        return f"{change.id} {fact}" not in self._processed

    def find_unprocessed_changes(self, fact: str) -> list[HistoryEntry]:
        """Return the entries in which `fact` is new, or which were extended since processing and may repeat it."""
        return [
            change for change in self.find_changes(fact) if self._processed.get(f"{change.id} {fact}") != change.end
        ]

    def find_authorship(self, fact: str, undone_by: Sequence[HistoryEntry], since: float = 0) -> Authorship:
        """Return the entry that last made `fact` true. `undone_by` lists the unprocessed entries that made it false.

        Entries that ended before `since` are ignored. For example, with the Approved label on the issue:

            the owner added it at 10:00                                       attributed to the owner
            as above, and a non-owner removed it at 10:05                     UNPROVEN: no entry restores it
            as above, and a non-owner added it again at 10:06                 attributed to the non-owner
            the owner added it in 10:00 to 10:07, and a non-owner at 10:05    AMBIGUOUS

        In the last case, an unrelated change may have extended the owner's entry, so the order is unknown.
        An entry that was extended after it was processed is ambiguous for the same reason.
        """
        rules = self._rules
        candidates = [change for change in self.find_unprocessed_changes(fact) if change.end >= since]
        if not candidates:
            return Authorship(None, ReplyCode.UNPROVEN)
        latest = max(candidates, key=lambda change: change.end)
        # The fact was undone later but is true now, so the entry that restored it is missing from the history.
        if any(change.start > latest.end for change in undone_by):
            return Authorship(None, ReplyCode.UNPROVEN)
        is_by_owner = rules.is_owner(latest.actor)
        conflicts = [change for change in candidates if rules.is_owner(change.actor) != is_by_owner]
        if is_by_owner:
            # The daemon's own writes are ordered by `since`, which is more precise than an entry's time span.
            conflicts += undone_by
        conflicts = [change for change in conflicts if rules.get_role(change.actor) is not ActorRole.DAEMON]
        if any(conflict.end >= latest.start for conflict in conflicts) or (
            is_by_owner and not self.is_new(latest, fact)
        ):
            return Authorship(latest, ReplyCode.AMBIGUOUS)
        return Authorship(latest)

    def get_fact_end_times(self) -> dict[str, float]:
        """Map "ENTRY_ID FACT" to the entry's end time for every fact, in the format that the sync state stores."""
        return {
            f"{change.id} {fact}": change.end for fact, changes in self._changes_by_fact.items() for change in changes
        }
