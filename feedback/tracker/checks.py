"""The tracker interface that `setup`, `adopt` and `doctor` use, and the result type of their checks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, Self

from feedback.tracker.protocol import (
    FAR_FUTURE,
    IssueDraft,
    IssueUpdate,
    MissingError,
    PollResult,
    Tracker,
    TrackerError,
    UnavailableError,
    Workflow,
)
from feedback.tracker.snapshot import Comment, Issue, IssueSnapshot, PastRejection
from feedback.tracker.workspace import Workspace

REPORT_BUG_HINT = "Please report this, with the doctor's output."
RUN_SETUP_HINT = "Run `signoff setup`, with these settings and as the daemon's user."


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of one diagnostic check, with a suggested `fix` for a warning or a failure."""

    check: str
    level: Literal["ok", "warning", "failed", "observed", "unknown"]
    detail: str
    fix: str | None = None


def build_ok_finding(check: str, detail: str) -> Finding:
    return Finding(check, "ok", detail)


def build_failed_finding(check: str, detail: object, fix: str) -> Finding:
    return Finding(check, "failed", str(detail), fix)


def build_unknown_finding(check: str, reason: str) -> Finding:
    return Finding(check, "unknown", f"Not observed: {reason}")


class SmokeTestTracker:
    """A tracker proxy that exposes only the issues created through it, and records their snapshots.

    A daemon that uses it can neither read nor modify another ledger's issues, regardless of their footers.
    """

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self.drafts: dict[str, IssueDraft] = {}
        self.created_issues: dict[str, Issue] = {}
        self.snapshots_by_issue: defaultdict[str, list[IssueSnapshot]] = defaultdict(list)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tracker, name)

    def poll(
        self,
        creators: Sequence[str],
        issues_after: float | None,
        comments_after: float | None,
        label_ids: Sequence[str],
        owner_ids: Sequence[str] = (),
    ) -> PollResult:
        """Poll the wrapped tracker, keeping only updates to the issues created through this proxy."""
        default_cursor = min((issue.created_at - 1 for issue in self.created_issues.values()), default=FAR_FUTURE)
        poll = self._tracker.poll(
            creators, issues_after or default_cursor, comments_after or default_cursor, label_ids, owner_ids
        )
        return replace(
            poll,
            issues=[stamp for stamp in poll.issues if stamp.issue_id in self.drafts],
            comments=[stamp for stamp in poll.comments if stamp.issue_id in self.drafts],
        )

    def read_snapshots(self, issue_ids: Sequence[str]) -> Iterator[tuple[Sequence[str], list[IssueSnapshot]]]:
        """Read through the wrapped tracker, and append each snapshot to its issue's list of recorded reads."""
        for requested_ids, snapshots in self._tracker.read_snapshots(issue_ids):
            for snapshot in snapshots:
                self.snapshots_by_issue[snapshot.issue.id].append(snapshot)
            yield requested_ids, snapshots

    def create_issue(self, draft: IssueDraft) -> Issue | None:
        # Recorded before the request, so that the issue is archived even if the response is lost.
        self.drafts[draft.id] = draft
        issue = self._tracker.create_issue(draft)
        self.created_issues[draft.id] = issue or self.fetch_snapshot(draft.id).issue
        return issue

    def fetch_snapshot(self, issue_id: str) -> IssueSnapshot:
        """Return a current snapshot of one issue. Raise `UnavailableError` if the tracker does not return it."""
        for _, snapshots in self.read_snapshots([issue_id]):
            if snapshots:
                return snapshots[0]
        raise UnavailableError(f"{self.traits.name} did not return the smoke test's issue.")

    def archive_all(self) -> list[str]:
        """Archive every issue created through this proxy. Return an error message for each one that failed."""
        errors = []
        for draft in reversed(self.drafts.values()):
            try:
                self._tracker.update_issue(draft.id, IssueUpdate(archive=True))
            except MissingError:
                continue  # the issue was never created
            except TrackerError as error:
                errors.append(f"'{draft.title}': {error}")
        return errors


@dataclass(frozen=True, slots=True)
class ProbeContext:
    """The dependencies and limits that a tracker's probes use during `doctor --live`."""

    tracker: SmokeTestTracker
    workspace: Workspace
    workflow: Workflow
    owner_id: str
    clock: Callable[[], float]
    sleep: Callable[[float], None]
    max_comment_length: int  # the maximum length of a comment that signoff posts, in characters
    max_history_lag_seconds: float  # the maximum time that verdict evaluation waits for a history entry, in seconds


class Probes(Protocol):
    """Experiments that measure a tracker's undocumented behaviour during the smoke test."""

    @property
    def owner_prompt(self) -> str | None:
        """An action that the owner can take now to enable a measurement, or None."""

    def record_measurement(self) -> None:
        """Record a measurement. Called after each daemon cycle."""

    def report_findings(
        self, proposal_issue: Issue, reads: Sequence[Issue], comments: Sequence[Comment], answered: bool
    ) -> Iterator[Finding]:
        """Yield findings about the smoke test's proposal issue, then run the remaining experiments.

        `proposal_issue` is the issue as created, `reads` are the reads of it before any intended modification,
        `comments` excludes signoff's own, and `answered` is whether an owner responded on it.
        """


class ManagedTracker(Tracker, Protocol):
    """A tracker that also supports setup, diagnostics and importing past rejections. Every adapter implements it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections."""

    def pin_workspace(self, owners: Sequence[str], container: str, previous: Workspace | None) -> Workspace:
        """Resolve `owners` and `container` to ids, and reuse or create the verdict labels.

        `previous` is the workspace that was pinned before, if any. Idempotent; an invalid setting creates nothing.
        """

    def check_api(self) -> Iterator[Finding]:
        """Check that the tracker's API still accepts signoff's requests. Read-only."""

    def check_container(self, workspace: Workspace, label_names: Mapping[str, str]) -> Iterator[Finding]:
        """Check the pinned container, its states and its labels. `label_names` comes from a poll. Read-only."""

    def find_past_rejections(
        self, workspace: Workspace, labels: Sequence[str], projects: Sequence[str]
    ) -> list[PastRejection]:
        """Return the issues with the Rejected label, and those that a user canceled in `labels` or `projects`.

        Archived issues are included and deleted ones are not. Read-only.
        """

    def start_probes(self, context: ProbeContext) -> Probes | None:
        """Start the tracker's probes, or return None if it has none."""
        return None
