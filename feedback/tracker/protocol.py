"""The tracker interface that the daemon uses. `checks.ManagedTracker` extends it for `setup` and `doctor`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from feedback.tracker.display_labels import LabelChanges
from feedback.tracker.snapshot import Issue, IssueReference, IssueSnapshot, State, StateType
from feedback.tracker.workspace import Workspace
from proposals.errors import SignoffError

FAR_FUTURE = 4e9  # a poll cursor that matches no updates


class TrackerError(SignoffError):
    """Base class for a failed tracker request."""


class UnavailableError(TrackerError):
    """No valid response was received. A write may or may not have been applied."""


class RateLimitedError(TrackerError):
    """The request exceeded a rate limit, and can be retried after `wait_seconds`."""

    def __init__(self, message: str, wait_seconds: float) -> None:
        super().__init__(message)
        self.wait_seconds = wait_seconds


class WriteDeferredError(RateLimitedError):
    """The write was not applied, and can be retried after `wait_seconds`. Reads may continue."""


class CredentialError(TrackerError):
    """The credential is invalid or revoked."""

    exit_code = 2


class DeclinedError(TrackerError):
    """The tracker received this request and rejected it. Other requests may succeed."""


class MissingError(DeclinedError):
    """The resource does not exist, or the daemon has no permission to read it."""


class IssueCapError(DeclinedError):
    """The workspace has reached its plan's issue limit."""


@dataclass(frozen=True, slots=True)
class TrackerTraits:
    """A tracker's display name, timing, capabilities and setting names."""

    name: str  # the display name
    interval_seconds: float  # between polls
    quiet_seconds: float  # from creating an issue to sending the review request
    unlogged_seconds: float  # after creation, during which changes to an issue produce no history entry
    section: str  # the name of the tracker's settings table
    container: str  # the tracker's term for a container, which is also the setting's key in `section`
    container_listed_as: str  # the configured value of that key
    shows_reactions: bool = True  # whether snapshots include reactions
    has_workflow_states: bool = True  # otherwise an issue is only open or closed
    missing_read_retries: int = 5  # repeated reads of a missing issue before it is treated as deleted


class Priority(Enum):
    HIGH = auto()
    MEDIUM = auto()
    LOW = auto()


@dataclass(frozen=True, slots=True)
class UpdateStamp:
    """The last update time of an issue or a comment."""

    id: str
    issue_id: str
    at: float


@dataclass(frozen=True, slots=True)
class PollResult:
    """The updates since the cursors, and the current state of the viewer, the labels and the owners."""

    viewer_id: str  # the user that the credential authenticates
    issues: list[UpdateStamp]
    comments: list[UpdateStamp]
    label_names: Mapping[str, str]  # by id; a deleted label is absent
    label_edits: Mapping[str, float]  # by id: the time of the last rename or other edit
    inactive_owner_ids: frozenset[str] = frozenset()  # the ids among `owner_ids` of deactivated or deleted users
    viewer_names: frozenset[str] = frozenset()  # the names by which the viewer can be mentioned
    retired_label_ids: frozenset[str] = frozenset()  # labels that exist, but cannot be added to an issue


@dataclass(frozen=True, eq=False)
class Workflow:
    """A container's states and auto-close rules. An automatic closing can be attributed to any user."""

    container_id: str
    # Never includes the approving state: a transition by signoff must not resemble a verdict.
    states: Mapping[StateType, State]
    closes_parents: bool = False  # when their last sub-issue closes
    closes_children: bool = False  # when their parent closes

    def select_state(self, state_type: StateType) -> State:
        """Return the state to move an issue to for `state_type`. Raise `DeclinedError` if there is none."""
        if state_type not in self.states:
            raise DeclinedError(
                f"The team has no '{state_type}' state that signoff can use. Add one in its workflow settings."
            )
        return self.states[state_type]


@dataclass(frozen=True, slots=True)
class IssueDraft:
    """An issue to create in the container of `workflow`, in its unstarted state."""

    id: str
    workflow: Workflow
    title: str
    description: str
    priority: Priority
    assignee_id: str | None = None
    parent_id: str | None = None
    is_proposal_issue: bool = False  # if true, the configured project and labels are applied, where they still exist
    display_label_ids: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class IssueUpdate:
    """The changes to apply to an issue. A field that is None is left unchanged."""

    title: str | None = None
    description: str | None = None
    state_id: str | None = None
    assignee_id: str | None = None
    unassign: bool = False
    add_labels: frozenset[str] = frozenset()
    remove_labels: frozenset[str] = frozenset()
    unarchive: bool = False  # applied first
    remove_relation_id: str | None = None  # a `DuplicateRelation` to delete
    duplicate_of: str | None = None  # the original issue's id; ignored by a tracker without duplicate relations
    archive: bool = False  # applied last; a tracker without archiving closes the issue instead
    # If the tracker declines these, the other changes still apply.
    display_labels: LabelChanges = field(default_factory=LabelChanges)

    @property
    def changes_fields(self) -> bool:
        """Whether the update changes the text, state, assignee or verdict labels."""
        values = (self.title, self.description, self.state_id, self.assignee_id)
        return any(value is not None for value in values) or bool(
            self.unassign or self.add_labels or self.remove_labels
        )


@dataclass(frozen=True, slots=True)
class RateBudget:
    """The remaining hourly rate-limit quota, as last reported by the tracker."""

    requests_left: int | None = None
    requests_limit: int | None = None
    points_left: int | None = None
    points_limit: int | None = None


class Tracker(Protocol):
    """An issue tracker. A container is the team or repository that contains the issues."""

    traits: TrackerTraits

    def find_access_risks(self, workspace: Workspace) -> list[str]:
        """Return the reasons why a non-owner could currently forge an approval undetected.

        Called before an approval is released. An empty list means that there are none.
        """

    def poll(
        self,
        creators: Sequence[str],
        issues_after: float | None,
        comments_after: float | None,
        label_ids: Sequence[str],
        owner_ids: Sequence[str] = (),
    ) -> PollResult:
        """Return the updates strictly after the cursors, on issues created by `creators`, including archived ones.

        Takes one request if there are few updates. An update with time 0 identifies an issue that may have changed or
        disappeared without a new update time.
        """

    def read_snapshots(self, issue_ids: Sequence[str]) -> Iterator[tuple[Sequence[str], list[IssueSnapshot]]]:
        """Lazily yield, for each batch, the requested ids and the snapshots of the issues that still exist."""

    def fetch_workflow(self, container_id: str) -> Workflow:
        """Return the container's current workflow. The caller decides how long to cache it."""

    def pin_display_labels(self, workspace: Workspace, excluded_ids: Collection[str]) -> dict[str, str]:
        """Return the new `workspace.display_labels`, without `excluded_ids`, and create the missing labels.

        A label that the tracker declines to create is omitted. Idempotent.
        """

    def find_issue(self, identifier: str) -> IssueReference | None:
        """Return a reference to the issue with `identifier`, such as `ENG-1` or `#1`, or None if there is none."""

    def compute_checksum(self, title: str, description: str) -> str:
        """Return the `Issue.checksum` of an issue with this `title` and `description`."""

    def create_issue(self, draft: IssueDraft) -> Issue | None:
        """Create the issue. Return None if it exists because an earlier attempt succeeded and its response was lost.

        Every create method returns only after the resource is confirmed to exist.
        """

    def create_comment(self, comment_id: str, issue_id: str, body: str) -> None:
        """Post a comment. Idempotent."""

    def add_reaction(self, comment_id: str) -> None:
        """Acknowledge a comment by adding a reaction. Idempotent."""

    def update_issue(self, issue_id: str, edit: IssueUpdate) -> Issue | None:
        """Apply `edit`. Return the issue with its new fields, before archiving, or None unless `edit.changes_fields`.

        Never retried: a retry could undo the owner's next action. An empty `edit` sends no request.
        """

    def get_rate_budget(self) -> RateBudget: ...

    def compute_pause_seconds(self) -> float:
        """Return the delay before the next cycle that keeps requests within the rate limits. Usually 0."""
