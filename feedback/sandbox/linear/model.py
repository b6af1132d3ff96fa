"""The workspace's entities, named as in Linear's GraphQL schema, and the options that select its behaviour."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Literal
from uuid import uuid4

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

URL_KEY = "sandbox"
WORKSPACE_URL = f"https://linear.app/{URL_KEY}"


@dataclass(slots=True)
class Quirks:
    """Options for Linear's limits and for each possible variant of its undocumented behaviour."""

    # Changes within this many seconds of an issue's creation produce no history entry.
    gap_seconds: float = 180
    # One actor's changes within this many seconds are merged into one history entry. 0 disables merging.
    merge_seconds: float = 60
    # A label added and removed in one entry appears in neither list ("cancel") or in both lists ("keep").
    # "delete" is like "cancel", but also deletes the entry if it becomes empty.
    add_then_remove: Literal["cancel", "delete", "keep"] = "cancel"
    # Whether a change is merged into its actor's previous entry even if another actor's entry follows that one.
    merge_over_others: bool = False
    # The delay in seconds before the API returns a change in the history.
    history_lag: float = 0
    # The actor recorded when a parent is completed because its last sub-issue closed. None disables auto-completion.
    close_parents: Literal["closer", "automation"] | None = None
    comment_bumps_issue: bool = False
    # Whether adding a label to an issue updates the label's `updatedAt`.
    use_bumps_label: bool = False
    # The maximum length of a comment, in characters.
    comment_limit: int | None = None
    # The maximum number of unarchived issues. The free plan allows 250.
    issue_cap: int | None = None
    # Rate limits per user and hour. None selects Linear's default for the credential type.
    request_limit: int | None = None
    complexity_limit: int | None = None
    app_may_create_labels: bool = True


@cache
def get_attribute_name(field_name: str) -> str:
    """Return the Python attribute name for the camelCase schema field `field_name`."""
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), field_name)


@dataclass(kw_only=True, eq=False)
class Node:
    id: str = field(default_factory=lambda: str(uuid4()))
    created_at: datetime = EPOCH
    updated_at: datetime = EPOCH
    archived_at: datetime | None = None


@dataclass(kw_only=True, eq=False)
class User(Node):
    name: str
    display_name: str
    email: str
    active: bool = True
    app: bool = False
    guest: bool = False
    admin: bool = False

    @property
    def url(self) -> str:
        return f"{WORKSPACE_URL}/profiles/{self.display_name}"


@dataclass(frozen=True)
class Bot:
    """An automation, which can be the actor of a change but is not a user."""

    id: str
    name: str
    type: str = "workflow"
    sub_type: str | None = None


Actor = User | Bot


@dataclass(kw_only=True, eq=False)
class Team(Node):
    key: str
    name: str
    states: list[State] = field(default_factory=list, repr=False)
    projects: list[Project] = field(default_factory=list, repr=False)
    last_number: int = 0
    hidden_from_apps: bool = False  # a private team to which OAuth apps have no access

    def get_state_by_type(self, type: str) -> State:
        """Return the team's first workflow state of `type`."""
        return next(state for state in self.states if state.type == type)


@dataclass(kw_only=True, eq=False)
class State(Node):
    name: str
    type: str
    position: float
    team: Team = field(repr=False)


@dataclass(kw_only=True, eq=False)
class Label(Node):
    name: str
    color: str = "#bec2c8"
    description: str | None = None
    is_group: bool = False
    parent: Label | None = None
    team: Team | None = None
    retired_by: User | None = None
    last_applied_at: datetime | None = None


@dataclass(kw_only=True, eq=False)
class Project(Node):
    name: str
    trashed: bool | None = None


@dataclass(kw_only=True, eq=False)
class Entry(Node):
    """One entry of an issue's history."""

    actor: User | None = None
    bot_actor: Bot | None = None
    added_label_ids: list[str] | None = None
    removed_label_ids: list[str] | None = None
    from_state: State | None = None
    to_state: State | None = None
    from_title: str | None = None
    to_title: str | None = None
    from_priority: int | None = None
    to_priority: int | None = None
    from_assignee: User | None = None
    to_assignee: User | None = None
    from_team: Team | None = None
    to_team: Team | None = None
    updated_description: bool | None = None
    description_updated_by: list[User] | None = None
    auto_closed: bool | None = None
    archived: bool | None = None
    trashed: bool | None = None
    relation_changes: list[dict[str, str]] | None = None


@dataclass(kw_only=True, eq=False)
class Issue(Node):
    team: Team = field(repr=False)
    number: int
    title: str
    state: State
    description: str | None = None
    priority: int = 0
    creator: User | None = None
    assignee: User | None = None
    parent: Issue | None = field(default=None, repr=False)
    trashed: bool | None = None
    auto_closed_at: datetime | None = None
    canceled_at: datetime | None = None
    project: Project | None = None
    labels: list[Label] = field(default_factory=list)
    comments: list[Comment] = field(default_factory=list, repr=False)
    relations: list[Relation] = field(default_factory=list, repr=False)
    inverse_relations: list[Relation] = field(default_factory=list, repr=False)
    # A timestamped snapshot of the history after each change, used to simulate `Quirks.history_lag`.
    histories: list[tuple[datetime, list[Entry]]] = field(default_factory=list, repr=False)

    @property
    def identifier(self) -> str:
        return f"{self.team.key}-{self.number}"

    @property
    def url(self) -> str:
        return f"{WORKSPACE_URL}/issue/{self.identifier}"

    @property
    def archived(self) -> bool:
        return self.archived_at is not None

    @property
    def label_ids(self) -> list[str]:
        return [label.id for label in self.labels]

    @property
    def label_names(self) -> list[str]:
        return sorted(label.name for label in self.labels)

    @property
    def history(self) -> list[Entry]:
        """The current history entries, oldest first, ignoring `Quirks.history_lag`."""
        return self.histories[-1][1] if self.histories else []


@dataclass(kw_only=True, eq=False)
class Relation(Node):
    type: str
    issue: Issue
    related_issue: Issue


@dataclass(kw_only=True, eq=False)
class Reaction(Node):
    emoji: str
    user: User


@dataclass(kw_only=True, eq=False)
class Comment(Node):
    issue: Issue = field(repr=False)
    body: str
    user: User | None = None
    bot_actor: Bot | None = None
    external_user: dict[str, str] | None = None
    on_behalf_of: User | None = None
    external_thread: dict[str, str] | None = None
    synced_with: list[dict[str, str]] | None = None
    parent: Comment | None = field(default=None, repr=False)
    quoted_text: str | None = None
    document_content_id: str | None = None
    edited_at: datetime | None = None
    reactions: list[Reaction] = field(default_factory=list)

    @property
    def url(self) -> str:
        return f"{self.issue.url}#comment-{self.id[:8]}"


@dataclass(frozen=True)
class Mention:
    user: User
    issue: Issue
    text: str
