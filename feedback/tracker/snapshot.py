"""Tracker-neutral data types for a snapshot of one issue. Times are epoch seconds on the tracker's clock."""

from dataclasses import dataclass
from enum import StrEnum


class StateType(StrEnum):
    TRIAGE = "triage"
    BACKLOG = "backlog"
    UNSTARTED = "unstarted"
    STARTED = "started"
    COMPLETED = "completed"
    CANCELED = "canceled"
    DUPLICATE = "duplicate"


@dataclass(frozen=True, slots=True)
class State:
    id: str
    name: str
    type: str  # usually a StateType value, but trackers can define others
    approves: bool = False  # an owner's transition to this state is an approval
    # A transition by a merged pull request is attributed to an owner, and looks like a manual one.
    ambiguous: bool = False


@dataclass(frozen=True, slots=True)
class Actor:
    """The author of a history entry or a comment."""

    id: str | None  # None if the author has no account
    name: str = ""
    active: bool = True
    bot: bool = False  # an app user, an automation, or an integration that posts on a user's behalf


@dataclass(frozen=True, slots=True)
class HistoryEntry:
    """An entry of an issue's history. It can merge several changes made between `start` and `end`."""

    id: str
    actor: Actor
    start: float
    end: float
    added_labels: frozenset[str] = frozenset()
    removed_labels: frozenset[str] = frozenset()
    to_state: State | None = None
    related: frozenset[str] = frozenset()  # identifiers of the issues whose relation to this one changed
    editors: frozenset[str | None] = frozenset()  # ids of the users who edited the title or description
    auto_closed: bool = False
    added_names: frozenset[str] = frozenset()  # case-folded names of `added_labels`, except deleted labels


@dataclass(frozen=True, slots=True)
class Comment:
    id: str
    actor: Actor
    body: str
    start: float  # the earlier of the creation and update times; creation can be backdated
    end: float  # the later of the two
    edited: bool = False
    synced: bool = False  # the comment or its thread's root is mirrored from another service
    inline: bool = False  # attached to a passage of the description
    reactors: frozenset[str] = frozenset()  # ids of the users who added a reaction


@dataclass(frozen=True, slots=True)
class IssueReference:
    """A reference to another issue."""

    id: str
    identifier: str


@dataclass(frozen=True, slots=True)
class DuplicateRelation:
    """The relation that marks an issue as a duplicate of `original`."""

    relation_id: str
    original: IssueReference


@dataclass(frozen=True, slots=True)
class Issue:
    """An issue's current fields, from a read or from the response to a write."""

    id: str
    identifier: str
    url: str
    title: str
    description: str
    checksum: str  # of the title and description, invariant under the tracker's Markdown normalisation
    container_id: str  # the team or repository that contains the issue
    state: State
    labels: frozenset[str]
    assignee_id: str | None
    created_at: float
    updated_at: float
    logged_from: float  # changes before this time produce no history entry
    archived: bool = False
    trashed: bool = False
    auto_closed: bool = False

    def to_link_dict(self) -> dict[str, str]:
        return {"id": self.id, "identifier": self.identifier, "url": self.url}


@dataclass(frozen=True, slots=True)
class IssueSnapshot:
    """An issue with its complete history and all its comments, each oldest first."""

    issue: Issue
    changes: tuple[HistoryEntry, ...] = ()
    comments: tuple[Comment, ...] = ()
    duplicate: DuplicateRelation | None = None  # set when this issue is marked as a duplicate of another
    copies: tuple[IssueSnapshot, ...] = ()  # additional issues produced by a retry of this issue's create request


@dataclass(frozen=True, slots=True)
class PastRejection:
    """A rejected issue, which may predate the installation of signoff."""

    id: str
    identifier: str
    url: str
    title: str
    description: str
    created_at: float
    rejected_at: float  # the closest approximation that the tracker provides
    owner_comments: tuple[str, ...]  # the latest comments written by owners, oldest first
