"""Converts a forge's responses to tracker-neutral snapshot types.

Timestamps have a resolution of one second, so events within the same second are unordered.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

from feedback.tracker.forge import responses, text
from feedback.tracker.snapshot import Comment, HistoryEntry, Issue, State, StateType

OPEN = State("open", "Open", StateType.UNSTARTED)
CLOSED = State("closed", "Closed", StateType.COMPLETED, ambiguous=True)
_STATES_BY_EVENT = {"close": CLOSED, "closed": CLOSED, "reopen": OPEN, "reopened": OPEN}


def convert_issue(response: responses.Issue, issue_id: str, container_id: str) -> Issue:
    description, _ = text.split_marker(response.body)
    return Issue(
        id=issue_id,
        identifier=f"#{response.number}",
        url=response.html_url,
        title=response.title,
        description=description,
        checksum=text.compute_checksum(response.title, description),
        container_id=container_id,
        state=OPEN if response.state == "open" else CLOSED,
        labels=frozenset(str(label.id) for label in response.labels),
        assignee_id=str(response.assignees[0].id) if response.assignees else None,
        created_at=response.created_at.timestamp(),
        updated_at=response.updated_at.timestamp(),
        logged_from=0,
    )


def format_entry_id(entry: responses.TimelineEntry, id_cutoff: float) -> str:
    """Return `<id>@<creation time>`, which stays unique when a restored forge assigns the id again.

    An entry created at or before `id_cutoff` keeps its plain id, under which version 0.2.0 may have recorded it.
    """
    created_at = entry.created_at.timestamp() if entry.created_at else 0
    return f"{entry.id}@{created_at:.0f}" if created_at > id_cutoff else str(entry.id)


def extract_history_entries(
    timeline: Iterable[responses.TimelineEntry], label_ids: Mapping[str, str], id_cutoff: float = math.inf
) -> Iterator[HistoryEntry]:
    """Yield a history entry for each state, title or label event in `timeline`.

    `label_ids` maps case-folded names to ids. Body edits are not in the timeline; only the checksum reveals them.
    """
    for entry in timeline:
        if entry.id is None or entry.created_at is None:
            continue
        entry_id, actor, timestamp = format_entry_id(entry, id_cutoff), entry.actor, entry.created_at.timestamp()
        if state := _STATES_BY_EVENT.get(entry.kind):
            yield HistoryEntry(entry_id, actor, timestamp, timestamp, to_state=state)
        elif entry.kind in ("change_title", "renamed"):
            yield HistoryEntry(entry_id, actor, timestamp, timestamp, editors=frozenset([actor.id]))
        elif entry.label and entry.kind in ("label", "labeled", "unlabeled"):
            name = entry.label.name.casefold()
            label = frozenset([str(entry.label.id or label_ids.get(name, name))])
            if entry.kind == "labeled" or (entry.kind == "label" and entry.body == "1"):
                yield HistoryEntry(
                    entry_id, actor, timestamp, timestamp, added_labels=label, added_names=frozenset([name])
                )
            else:
                yield HistoryEntry(entry_id, actor, timestamp, timestamp, removed_labels=label)


def extract_comments(
    timeline: Iterable[responses.TimelineEntry],
    identities: Collection[str],
    id_cutoff: float = math.inf,
    edit_tolerance_seconds: float = 0,
) -> list[Comment]:
    """Return the comments in `timeline`, oldest first.

    A comment by one of `identities` takes its id from its marker. If a retry posted it twice, the first is used.
    """
    by_id: dict[str, Comment] = {}
    for entry in timeline:
        if entry.is_comment and entry.created_at:
            body, marker = text.split_marker(entry.body) if entry.actor.id in identities else (entry.body, None)
            comment_id = marker or format_entry_id(entry, id_cutoff)
            start, end = sorted(time.timestamp() for time in (entry.created_at, entry.updated_at or entry.created_at))
            by_id.setdefault(
                comment_id, Comment(comment_id, entry.actor, body, start, end, end - start > edit_tolerance_seconds)
            )
    return sorted(by_id.values(), key=lambda comment: comment.start)
