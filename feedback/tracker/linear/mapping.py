"""Converts Linear's responses to tracker-neutral snapshot types."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

from markdown_it import MarkdownIt
from markdown_it.common.utils import unescapeAll

from feedback.tracker.linear import UNLOGGED_SECONDS, responses
from feedback.tracker.snapshot import (
    Actor,
    Comment,
    DuplicateRelation,
    HistoryEntry,
    Issue,
    IssueReference,
    IssueSnapshot,
    State,
)

_INLINE_PARSER = MarkdownIt("commonmark", {"html": False}).enable("strikethrough")
_BLOCK_PARSER = MarkdownIt("commonmark", {"html": False}).disable("inline")
_LINK = re.compile(r"\[([^\[\]\s]+)\]\((?:<([^<>\s]+)>|([^()<>\s]+))\)")
_WRAPPED_TARGET = re.compile(r"\]\(<([^<>\s]+)>\)")
_AUTOLINK = re.compile(r"<(https?://[^<>\s]+|[\w.+-]+@[\w.-]+)>")
_BLOCK_MARKERS = re.compile(r"(?:[ \t>]|(?:[-+*]|\d+[.)])[ \t](?:\[[ xX]\] )?|#{1,6} |\+\+\+)*")
_BULLET = re.compile(r"(?<!\+)[-+](?=[ \t])")


def compute_checksum(title: str, description: str) -> str:
    """Return a hash of an issue's text that is invariant under Linear's Markdown normalisation.

    Lines are normalised separately, because Linear adds and removes blank lines. Prose is parsed, so an escape is
    ignored only where it does not affect the result. Code is literal, except for the links that Linear adds to it.
    """
    text = re.sub(r"\r\n?", "\n", description)
    fences = (token.map for token in _BLOCK_PARSER.parse(text) if token.type == "fence" and token.map)
    fenced_line_numbers = {line_number for start, end in fences for line_number in range(start, end)}
    lines: list[object] = [title.strip()]
    for line_number, line in enumerate(text.split("\n")):
        line = _LINK.sub(_strip_automatic_link, line.rstrip(" \t"))
        if line_number in fenced_line_numbers and line:
            lines.append(_WRAPPED_TARGET.sub(r"](\1)", line))
        elif line.strip("> \t"):
            lines.append(_normalize_prose_line(line))
    return hashlib.sha256(json.dumps(lines).encode()).hexdigest()


def _strip_automatic_link(link: re.Match[str]) -> str:
    """Return only the link's text if its target is that text, with an optional scheme; otherwise the whole link."""
    text, target = unescapeAll(link[1]), unescapeAll(link[2] or link[3])
    is_automatic = any(target == scheme + text for scheme in ("", "http://", "https://", "mailto:"))
    return link[1] if is_automatic else link[0]


def _normalize_prose_line(line: str) -> list[object]:
    """Return the line's normalised block markers, followed by its inline Markdown tokens."""
    match = _BLOCK_MARKERS.match(line)
    markers = match[0] if match else ""
    parts: list[object] = [_BULLET.sub("*", markers).replace("[x]", "[X]")]
    for inline in _INLINE_PARSER.parseInline(_AUTOLINK.sub(r"\1", line[len(markers) :])):
        parts += [(token.type, token.content, token.attrs) for token in inline.children or ()]
    return parts


def format_timestamp(seconds: float) -> str:
    """Format epoch `seconds` as ISO 8601 in UTC, with milliseconds.

    The value is rounded, not truncated: a float can be slightly less than the millisecond that it was parsed from.
    """
    moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=round(seconds * 1000))
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def convert_state(state: responses.State, approve_state: str | None) -> State:
    approves = approve_state is not None and state.name.casefold() == approve_state.casefold()
    return State(state.id, state.name, state.type, approves)


def was_edited(label: responses.PolledLabel) -> bool:
    """Return whether the label's `updated_at` is the time of an edit. Applying a label can also update it."""
    return label.last_applied_at is None or abs(label.updated_at - label.last_applied_at) > timedelta(seconds=1)


def convert_issue(issue: responses.Issue, approve_state: str | None) -> Issue:
    description = issue.description or ""
    return Issue(
        id=issue.id,
        identifier=issue.identifier,
        url=issue.url,
        title=issue.title,
        description=description,
        checksum=compute_checksum(issue.title, description),
        container_id=issue.team.id,
        state=convert_state(issue.state, approve_state),
        labels=frozenset(issue.label_ids),
        assignee_id=issue.assignee.id if issue.assignee else None,
        created_at=issue.created_at.timestamp(),
        updated_at=issue.updated_at.timestamp(),
        logged_from=issue.created_at.timestamp() + UNLOGGED_SECONDS,
        archived=issue.archived_at is not None or bool(issue.trashed),
        trashed=bool(issue.trashed),
        auto_closed=issue.auto_closed_at is not None,
    )


def build_snapshot(
    issue: responses.Issue,
    history: Sequence[responses.IssueHistoryEntry],
    comments: Sequence[responses.Comment],
    relations: Sequence[responses.Relation],
    approve_state: str | None,
) -> IssueSnapshot:
    comments_by_id = {comment.id: comment for comment in comments}
    # Linear lists the newest first, so reversing before the stable sort keeps equal timestamps in chronological order.
    changes = [_convert_history_entry(entry, approve_state) for entry in reversed(history)]
    converted_comments = [
        _convert_comment(comment, comments_by_id) for comment in reversed(comments) if comment.archived_at is None
    ]
    duplicates = (
        DuplicateRelation(relation.id, IssueReference(relation.related_issue.id, relation.related_issue.identifier))
        for relation in relations
        if relation.type == "duplicate"
    )
    return IssueSnapshot(
        convert_issue(issue, approve_state),
        tuple(sorted(changes, key=lambda change: change.start)),
        tuple(sorted(converted_comments, key=lambda comment: comment.start)),
        next(duplicates, None),
    )


def _convert_actor(person: responses.Person | None, *, bot: bool) -> Actor:
    if person is None:
        return Actor(None, bot=bot)
    return Actor(person.id, person.name, person.active, bot or person.app)


def _convert_history_entry(entry: responses.IssueHistoryEntry, approve_state: str | None) -> HistoryEntry:
    editors: set[str | None] = set()
    if entry.updated_description or entry.from_title is not None or entry.to_title is not None:
        editors.add(entry.actor.id if entry.actor else None)
        editors.update(user.id for user in entry.description_updated_by or ())
    start, end = sorted((entry.created_at.timestamp(), entry.updated_at.timestamp()))
    return HistoryEntry(
        id=entry.id,
        actor=_convert_actor(entry.actor, bot=entry.bot_actor is not None),
        start=start,
        end=end,
        added_labels=frozenset(entry.added_label_ids or ()),
        removed_labels=frozenset(entry.removed_label_ids or ()),
        to_state=convert_state(entry.to_state, approve_state) if entry.to_state else None,
        related=frozenset(change.identifier for change in entry.relation_changes or ()),
        editors=frozenset(editors),
        auto_closed=bool(entry.auto_closed),
        added_names=frozenset(label.name.casefold() for label in entry.added_labels or ()),
    )


def _convert_comment(comment: responses.Comment, comments_by_id: Mapping[str, responses.Comment]) -> Comment:
    root = comments_by_id.get(comment.parent.id) if comment.parent else comment
    author = None if comment.external_user else comment.user
    start, end = sorted((comment.created_at.timestamp(), comment.updated_at.timestamp()))
    return Comment(
        id=comment.id,
        actor=_convert_actor(author, bot=bool(comment.bot_actor or comment.on_behalf_of)),
        body=comment.body,
        start=start,
        end=end,
        edited=comment.edited_at is not None,
        # If the thread's root is not visible, the thread cannot be verified to originate in Linear.
        synced=root is None or any(item.external_thread or item.synced_with for item in (comment, root)),
        inline=comment.quoted_text is not None,
        reactors=frozenset(reaction.user.id for reaction in comment.reactions if reaction.user),
    )
