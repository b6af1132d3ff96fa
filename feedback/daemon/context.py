"""The dependencies and the per-cycle state that all stages of a daemon cycle share."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from feedback.daemon.conflicts import ConflictIndex
from feedback.daemon.display_labels import BackfillLimiter, DisplayLabelSet
from feedback.settings import Settings
from feedback.tracker.display_labels import DisplayLabel, log_label_failure
from feedback.tracker.protocol import (
    DeclinedError,
    PollResult,
    Tracker,
    TrackerError,
    UnavailableError,
    Workflow,
    WriteDeferredError,
)
from feedback.tracker.workspace import Owner, Workspace
from feedback.tracker.workspace_checks import save_display_labels
from feedback.verdicts.actions import VerdictRules
from feedback.verdicts.history import MANAGED_VERDICT_LABELS, UNMANAGED_VERDICT_LABELS
from proposals.ledger import Ledger, Transaction
from proposals.ledger.issues import RETRIES_BEFORE_BACKOFF
from proposals.ledger.metadata import MetadataKey
from proposals.model.content import normalise_label
from proposals.model.enums import Verdict
from proposals.times import MINUTE
from proposals.workflow.matcher import Matcher

MAX_BACKOFF = 10 * MINUTE
OUTAGE_THRESHOLD = 5  # consecutive writes, to different issues, that received no response


@dataclass
class DaemonContext:
    ledger: Ledger
    tracker: Tracker
    settings: Settings
    workspace: Workspace
    clock: Callable[[], float]
    matcher: Matcher | None = None
    workflows: dict[str, Workflow] = field(default_factory=dict)  # by container id, until a sweep or a failed write
    conflicts: ConflictIndex = field(default_factory=ConflictIndex)
    label_faults: list[str] = field(default_factory=list)
    label_edits: Mapping[str, float] = field(default_factory=dict)
    retired_label_ids: frozenset[str] = frozenset()
    backfill_limiter: BackfillLimiter = field(default_factory=BackfillLimiter)
    inactive_owner_ids: frozenset[str] = frozenset()  # ids of deactivated owners
    mention_names: frozenset[str] = frozenset()  # the names by which the daemon can be mentioned
    requested_job_ids: Collection[str] = ()  # the jobs for which a claim was waiting when this cycle polled
    unanswered_write_count: int = 0
    unread_issue_count: int = 0  # issues that this cycle could not read
    access_risks: list[str] | None = None  # None until this cycle has queried the tracker
    # A cycle reads the actions made since the previous cycle, so a fault that has just ended still invalidates them.
    had_access_risks: bool = False
    labels_were_faulty: bool = False

    @cached_property
    def ledger_name(self) -> str:
        """The ledger's name, which appears in the footer of every issue."""
        with self.ledger.read() as tx:
            return str(tx.metadata.get(MetadataKey.LEDGER)["name"])

    @property
    def active_owners(self) -> list[Owner]:
        return [owner for owner in self.workspace.owners if owner.id not in self.inactive_owner_ids]

    @property
    def assignees(self) -> list[str]:
        return [owner.id for owner in self.active_owners]

    @property
    def owner(self) -> Owner:
        """The owner who receives review requests: the first active one, or else the first."""
        return (self.active_owners or self.workspace.owners)[0]

    @property
    def rules(self) -> VerdictRules:
        notify = self.settings.notify
        return VerdictRules(
            owners=frozenset(owner.id for owner in self.workspace.owners),
            daemon_ids=frozenset(self.workspace.identities),
            labels={label.id: Verdict(label.verdict) for label in self.workspace.labels},
            policy=self.settings.verdicts,
            are_labels_trusted=not (self.label_faults or self.labels_were_faulty),
            label_edits=self.label_edits,
            mention_names=self.mention_names,
            codes_enabled=notify.codes or bool(notify.code_categories),
            code_categories=frozenset(map(normalise_label, notify.code_categories)),
        )

    @property
    def display_labels(self) -> DisplayLabelSet:
        return DisplayLabelSet(self.workspace.display_labels or {}, self.retired_label_ids)

    def refresh_display_labels(self, poll: PollResult, is_sweep: bool) -> None:
        """Replace each display label that `poll` shows to be deleted, or renamed to resemble a verdict.

        A label that the tracker declined to create is attempted again on each sweep. This may send requests and write
        to the ledger, so call it outside a write transaction.
        """
        self.retired_label_ids, self.backfill_limiter = poll.retired_label_ids, BackfillLimiter()
        pinned_ids, verdict_names = self.workspace.display_labels, MANAGED_VERDICT_LABELS | UNMANAGED_VERDICT_LABELS
        excluded_ids = {label_id for label_id, name in poll.label_names.items() if name.casefold() in verdict_names}
        is_intact = pinned_ids is not None and {*pinned_ids.values()} <= poll.label_names.keys() - excluded_ids
        if is_intact and not (is_sweep and {*DisplayLabel} - self.display_labels.pinned_ids.keys()):
            return
        try:
            label_ids = self.tracker.pin_display_labels(
                self.workspace, {*excluded_ids, *self.workspace.verdict_label_ids}
            )
        except (DeclinedError, UnavailableError, WriteDeferredError) as error:
            log_label_failure(error)
            return
        save_display_labels(self.ledger, label_ids)
        self.workspace = replace(self.workspace, display_labels=label_ids)

    def get_workflow(self, container_id: str) -> Workflow:
        """Return the container's cached workflow. The first call sends a request, so make it outside a transaction."""
        if container_id not in self.workflows:
            self.workflows[container_id] = self.tracker.fetch_workflow(container_id)
        return self.workflows[container_id]

    def check_labels(self, tx: Transaction, poll: PollResult) -> None:
        """Update the verdict labels' edit timestamps and faults from `poll`."""
        initial_timestamps = tx.metadata.get(MetadataKey.LABEL_STAMPS) or {}
        edits = {label: at for label, at in poll.label_edits.items() if label in self.workspace.verdict_label_ids}
        if edits.keys() - initial_timestamps.keys():
            tx.metadata.set(MetadataKey.LABEL_STAMPS, initial_timestamps := edits | initial_timestamps)
        self.label_edits = {
            label: edited_at for label, edited_at in edits.items() if edited_at != initial_timestamps[label]
        }
        # If the tracker reports label edit timestamps, they are used instead of the stored faults.
        self.labels_were_faulty = not edits and bool(tx.metadata.get(MetadataKey.LABEL_FAULTS))
        self.label_faults = self.workspace.find_label_mismatches(poll.label_names)

    def check_access_risks(self) -> bool:
        """Return whether non-owners can forge approvals, or could in the previous cycle.

        This queries the tracker once per cycle and may write to the ledger, so call it outside a write transaction.
        """
        if self.access_risks is None:
            self.access_risks = self.tracker.find_access_risks(self.workspace)
            if self.access_risks:
                with self.ledger.write() as tx:
                    tx.metadata.set(MetadataKey.EXPOSURE, self.access_risks)
        return bool(self.access_risks) or self.had_access_risks

    def record_write_failure(self, error: TrackerError, failures: int) -> float:
        """Record a failure and return the retry time: 0 for the first `FREE_RETRIES`, then with exponential backoff."""
        self.workflows.clear()  # a cached workflow state may have been deleted
        self.unanswered_write_count += isinstance(error, UnavailableError) and failures == 1
        if failures <= RETRIES_BEFORE_BACKOFF:
            return 0
        return self.clock() + min(MAX_BACKOFF, 10 * 2.0 ** min(failures - RETRIES_BEFORE_BACKOFF, 10))

    def raise_if_outage(self, error: TrackerError) -> None:
        """Raise `error` if `OUTAGE_THRESHOLD` consecutive writes received no response."""
        if self.unanswered_write_count >= OUTAGE_THRESHOLD:
            raise error
