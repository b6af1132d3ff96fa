"""The workspace's in-memory tables, clock, entity lookups and issue history."""

import re
from collections.abc import Callable, Container, Mapping
from dataclasses import fields, replace
from datetime import datetime, timedelta
from threading import RLock
from uuid import uuid4

from feedback.sandbox.linear import errors
from feedback.sandbox.linear.markdown import find_mentioned_names
from feedback.sandbox.linear.model import (
    EPOCH,
    Actor,
    Bot,
    Comment,
    Entry,
    Issue,
    Label,
    Mention,
    Node,
    Project,
    Quirks,
    Relation,
    State,
    Team,
    User,
)

ENTRY_DELAY_MS = 20
_METADATA_FIELDS = {field.name for field in fields(Node)} | {"actor", "bot_actor"}
_CHANGE_FIELDS = [field.name for field in fields(Entry) if field.name not in _METADATA_FIELDS]


_UUID_V4 = re.compile("[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}", re.IGNORECASE)
_STATE_TYPES_BY_NAME = {
    "Triage": "triage",
    "Backlog": "backlog",
    "Todo": "unstarted",
    "In Progress": "started",
    "In Review": "started",
    "Done": "completed",
    "Canceled": "canceled",
    "Duplicate": "duplicate",
}


class Clock:
    """A millisecond clock that adds an adjustable offset to `source`, and issues strictly increasing timestamps."""

    def __init__(self, source: Callable[[], float]) -> None:
        self.source = source
        self._offset = 0.0
        self._last_ms = 0

    def now(self) -> datetime:
        """Return the current time, which is never earlier than the last issued timestamp."""
        return EPOCH + timedelta(milliseconds=max(self._read_milliseconds(), self._last_ms))

    def next_timestamp(self, after_ms: int = 1) -> datetime:
        """Issue a timestamp at least `after_ms` milliseconds later than every previous one."""
        self._last_ms = max(self._read_milliseconds(), self._last_ms + after_ms)
        return EPOCH + timedelta(milliseconds=self._last_ms)

    def advance(self, seconds: float) -> None:
        self._offset += seconds
        # After a burst of timestamps `_last_ms` is ahead of `source`. Shift it too, so time advances by all `seconds`.
        self._last_ms += round(seconds * 1000)

    def _read_milliseconds(self) -> int:
        return round((self.source() + self._offset) * 1000)


def get_entity[T](table: Mapping[str, T], id: str | None, entity: str) -> T:
    """Return `table[id]`, or raise Linear's not-found error for the entity type `entity`."""
    if id is None or id not in table:
        raise errors.build_not_found_error(entity)
    return table[id]


def allocate_entity_id(requested_id: str | None, existing_ids: Container[str], entity: str) -> str:
    """Return `requested_id`, or a random UUID if it is None.

    Raise `SandboxError` if `requested_id` is not a version 4 UUID or is in `existing_ids`.
    """
    if requested_id is None:
        return str(uuid4())
    if not _UUID_V4.fullmatch(requested_id):
        raise errors.build_argument_error("id", requested_id, "id must be a UUID")
    if requested_id in existing_ids:
        raise errors.build_duplicate_id_error(entity, requested_id)
    return requested_id


class Store:
    """The workspace's entities. Each table is keyed by id, oldest first. Callers must hold `lock`."""

    def __init__(self, clock: Clock, quirks: Quirks) -> None:
        self.lock = RLock()
        self.clock = clock
        self.quirks = quirks
        self.id = str(uuid4())
        self.automation = Bot(str(uuid4()), "Automation")
        self.users: dict[str, User] = {}
        self.teams: dict[str, Team] = {}
        self.states: dict[str, State] = {}
        self.labels: dict[str, Label] = {}
        self.issues: dict[str, Issue] = {}
        self.comments: dict[str, Comment] = {}
        self.relations: dict[str, Relation] = {}
        self.issue_ids: dict[str, str] = {}  # current or former identifier -> issue id
        self.mentions: list[Mention] = []

    def add_user(self, name: str, *, app: bool = False) -> User:
        display_name = name.lower().replace(" ", "-")
        user = User(name=name, display_name=display_name, email=f"{display_name}@example.com", app=app, admin=not app)
        self.users[user.id] = user
        return user

    def add_team(self, key: str, name: str) -> Team:
        team = Team(key=key, name=name)
        for position, (state_name, type) in enumerate(_STATE_TYPES_BY_NAME.items()):
            state = State(name=state_name, type=type, position=position, team=team)
            team.states.append(state)
            self.states[state.id] = state
        self.teams[team.id] = team
        return team

    def get_team(self, reference: str) -> Team:
        """Return the team whose id or key is `reference`."""
        return get_entity({team.key: team for team in self.teams.values()} | self.teams, reference, "Team")

    def get_issue(self, reference: str | Issue) -> Issue:
        """Return the stored issue for `reference`: an id, a current or former identifier, or an issue."""
        key = reference.id if isinstance(reference, Issue) else self.issue_ids.get(reference.upper(), reference)
        return get_entity(self.issues, key, "Issue")

    def get_label_by_name(self, name: str) -> Label:
        by_name = {label.name.casefold(): label for label in self.labels.values()}
        return get_entity(by_name, name.casefold(), f"IssueLabel {name!r}")

    def get_project_by_name(self, name: str) -> Project:
        by_name = {project.name.casefold(): project for team in self.teams.values() for project in team.projects}
        return get_entity(by_name, name.casefold(), f"Project {name!r}")

    def list_sub_issues(self, issue: Issue) -> list[Issue]:
        return [child for child in self.issues.values() if child.parent is issue]

    def record_change(self, issue: Issue, actor: Actor, change: Entry) -> None:
        """Update `issue.updated_at`, and append or merge `change` into the issue's history.

        Nothing is recorded if `change` is empty or occurs within `quirks.gap_seconds` of the issue's creation.
        """
        issue.updated_at = self.clock.next_timestamp()
        if _is_empty(change) or issue.updated_at - issue.created_at < timedelta(seconds=self.quirks.gap_seconds):
            return
        change.created_at = change.updated_at = self.clock.next_timestamp(ENTRY_DELAY_MS)
        if isinstance(actor, User):
            change.actor = actor
        else:
            change.bot_actor = actor

        entries = list(issue.history)
        previous_entry = _find_mergeable_entry(entries, change, self.quirks)
        if previous_entry is None:
            entries.append(change)
        else:
            merged = _merge_entries(previous_entry, change, self.quirks)
            if _is_empty(merged) and self.quirks.add_then_remove == "delete":
                entries.remove(previous_entry)
            else:
                entries[entries.index(previous_entry)] = merged
        issue.histories.append((change.updated_at, entries))

    def record_mentions(self, issue: Issue, actor: Actor, text: str | None, previous_text: str | None = None) -> None:
        """Record a mention of each user who is mentioned in `text` but not in `previous_text`, except `actor`."""
        names = find_mentioned_names(text or "") - find_mentioned_names(previous_text or "")
        for user in self.users.values():
            if user.display_name in names and user is not actor:
                self.mentions.append(Mention(user, issue, text or ""))


def get_visible_history(issue: Issue, now: datetime, quirks: Quirks) -> list[Entry]:
    """Return the history of `issue` as it was `quirks.history_lag` seconds before `now`."""
    cutoff = now - timedelta(seconds=quirks.history_lag)
    return next((entries for timestamp, entries in reversed(issue.histories) if timestamp <= cutoff), [])


def _find_mergeable_entry(entries: list[Entry], change: Entry, quirks: Quirks) -> Entry | None:
    """Return the same actor's recent entry into which `change` must be merged, or None."""
    for entry in reversed(entries if quirks.merge_over_others else entries[-1:]):
        if (entry.actor, entry.bot_actor) == (change.actor, change.bot_actor):
            is_recent = change.created_at - entry.updated_at < timedelta(seconds=quirks.merge_seconds)
            return entry if is_recent else None
    return None


def _merge_entries(previous_entry: Entry, change: Entry, quirks: Quirks) -> Entry:
    """Return a copy of `previous_entry` combined with `change`, keeping the earliest `from_*` values."""
    merged = replace(previous_entry, updated_at=change.updated_at)
    for name in _CHANGE_FIELDS:
        old, new = getattr(previous_entry, name), getattr(change, name)
        if isinstance(old, list) and new:
            setattr(merged, name, old + [item for item in new if item not in old])
        elif new is not None and (old is None or not name.startswith("from_")):
            setattr(merged, name, new)
    if quirks.add_then_remove != "keep":
        added, removed = merged.added_label_ids or [], merged.removed_label_ids or []
        merged.added_label_ids = [id for id in added if id not in removed] or None
        merged.removed_label_ids = [id for id in removed if id not in added] or None
    return merged


def _is_empty(entry: Entry) -> bool:
    return all(getattr(entry, name) is None for name in _CHANGE_FIELDS)
