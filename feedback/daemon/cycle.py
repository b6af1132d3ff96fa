"""One daemon cycle: poll the tracker, evaluate verdicts, promote proposals, and send the due messages."""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field

from feedback.daemon import notify
from feedback.daemon.context import DaemonContext
from feedback.daemon.filing import queue_eligible_proposals
from feedback.daemon.held_summary import queue_held_summary
from feedback.daemon.outbox import flush_outbox
from feedback.daemon.recovery import is_recovery_pending
from feedback.daemon.reminders import queue_missing_worker_notices, queue_reminder
from feedback.daemon.sync import sync_issues
from feedback.daemon.weekly_summary import schedule_summary
from feedback.reports.model import save_report_timezone
from feedback.settings import Settings
from feedback.tracker.protocol import Tracker, UpdateStamp
from feedback.tracker.workspace import check_identity
from feedback.tracker.workspace_checks import require_workspace
from proposals.ledger import Ledger
from proposals.ledger.issues import IssueRecord, IssueRole
from proposals.ledger.metadata import MetadataKey
from proposals.logs import log_event
from proposals.masking import register_secrets
from proposals.model import promotion
from proposals.model.proposal import FINISHED_STATUSES, UNFILED_STATUSES, Status
from proposals.settings.matching import open_matcher
from proposals.times import HOUR, MINUTE
from proposals.workflow import callers, leases, preflight, verification
from proposals.workflow.matcher import Matcher
from proposals.workflow.promotion import expire_requests
from proposals.workflow.similarity import release_held_proposals

OVERLAP_SECONDS = HOUR  # the tracker can report a change after a later one
OVERLAP_ITEMS = 100  # limits the overlap to one page of results

SWEEP_SECONDS = HOUR
FRESH_REQUEST_SECONDS = 10 * MINUTE


@dataclass(frozen=True, slots=True)
class Cursor:
    """A polling position. Consecutive polls overlap, and `seen` removes the duplicates."""

    after: float | None = None
    seen: dict[str, float] = field(default_factory=dict)  # id to timestamp, for items in the overlap window

    def get_changed_issue_ids(self, stamps: Sequence[UpdateStamp]) -> set[str]:
        return {stamp.issue_id for stamp in stamps if self.seen.get(stamp.id) != stamp.at}

    def advance_past(self, stamps: Sequence[UpdateStamp]) -> Cursor:
        """Return the cursor for the next poll, given the `stamps` that this poll returned."""
        if not stamps:
            return self
        timestamps = sorted((stamp.at for stamp in stamps), reverse=True)
        after = max(timestamps[0] - OVERLAP_SECONDS, self.after or 0, *timestamps[OVERLAP_ITEMS : OVERLAP_ITEMS + 1])
        return Cursor(after, {stamp.id: stamp.at for stamp in stamps if stamp.at > after})


class Daemon:
    def __init__(
        self,
        ledger: Ledger,
        tracker: Tracker,
        settings: Settings,
        clock: Callable[[], float] = time.time,
        matcher: Matcher | None = None,
    ) -> None:
        """Initialize the daemon. Pass the `matcher` of this process's agent operations to share its index."""
        matcher = matcher or open_matcher(settings)
        self.context = DaemonContext(ledger, tracker, settings, require_workspace(ledger, settings), clock, matcher)
        self._last_promotion_key: tuple[int, float] | None = None
        self._is_first_cycle = True
        self._remaining_due_ids: list[str] = []
        self._is_continuous = False
        register_secrets(settings.get_secrets())
        notify.validate_urls(settings.notify)
        save_report_timezone(ledger, settings.reports.timezone)

    def serve_claims(self) -> None:
        """Register the daemon as running continuously, so that claims request a fresh read and wait for it."""
        with self.context.ledger.write() as tx:
            verification.register_daemon(tx, self.context.tracker.traits.interval_seconds)
        self._is_continuous = True

    def run_cycle(self) -> bool:
        """Run one cycle, and return whether an owner acted. The cycle can be retried after any error."""
        context = self.context
        context.workspace = require_workspace(context.ledger, context.settings)
        context.unanswered_write_count, context.unread_issue_count, context.access_risks = 0, 0, None
        with context.ledger.read() as tx:
            context.had_access_risks = bool(tx.metadata.get(MetadataKey.EXPOSURE))
        if context.had_access_risks:
            # Before the poll, so that the poll reads every change made while non-owners could write.
            context.check_access_risks()
        polled_at = context.clock()
        due_ids = self._poll_tracker(polled_at)
        owner_acted = sync_issues(context, due_ids, polled_at)
        self._complete_recovery(polled_at)
        with context.ledger.write() as tx:
            should_check_access = self._is_first_cycle or tx.metadata.get(MetadataKey.LAST_SWEEP) == polled_at
            tx.metadata.set(MetadataKey.LAST_GOOD_POLL, polled_at)
            if not self._is_continuous:
                verification.unregister_daemon(tx)
            if owner_acted:
                tx.metadata.set(MetadataKey.LAST_OWNER_ACT, polled_at)
            if not context.unread_issue_count:  # an unread issue may contain a verdict given before the deadline
                if leases.withdraw_aged_approvals(tx, context.settings.verdicts, polled_at):
                    due_ids = []  # sync their issues again in this cycle, to post the review requests
                queue_missing_worker_notices(context, tx, polled_at)
                expire_requests(tx, polled_at)
                preflight.lapse_stale_proposals(tx, polled_at)
                if context.had_access_risks and not context.access_risks:
                    tx.metadata.set(MetadataKey.EXPOSURE, [])
            if tx.metadata.get(MetadataKey.LAST_SWEEP) == polled_at:
                queue_reminder(context, tx, polled_at)

        try:
            self._promote_proposals()
        finally:  # a matching error must not delay replies to the owner
            flush_outbox(context, ignore_backoff=self._is_first_cycle)
        self._is_first_cycle = False
        if newly_due_ids := self._list_due_issues(excluded_ids=due_ids):
            sync_issues(context, newly_due_ids, polled_at)
            flush_outbox(context, ignore_backoff=False)
        self._remaining_due_ids = self._list_due_issues()
        if should_check_access:
            context.check_access_risks()  # stores the result for `signoff status`
        return owner_acted

    def catch_up(self) -> None:
        """Promote and send what agents have submitted since the last cycle.

        If an issue must be read, run a full cycle, because only a poll verifies the labels.
        """
        if self._is_first_cycle:
            return
        self._promote_proposals()
        flush_outbox(self.context, ignore_backoff=False)
        if self.has_claim_requests() or self._list_due_issues(excluded_ids=self._remaining_due_ids):
            self.run_cycle()

    def has_claim_requests(self) -> bool:
        with self.context.ledger.read() as tx:
            return bool(tx.jobs.list_claim_requests())

    def has_fresh_request(self) -> bool:
        """Return whether a call or a question was filed within the last `FRESH_REQUEST_SECONDS`."""
        with self.context.ledger.read() as tx:
            return tx.proposals.has_request_filed_since(self.context.clock() - FRESH_REQUEST_SECONDS)

    def _promote_proposals(self) -> None:
        """File the eligible proposals, unless nothing has changed or filing is suspended."""
        context, now = self.context, self.context.clock()
        with context.ledger.read() as tx:
            # Candidates change only with new events, or slowly with time.
            promotion_key = tx.events.get_latest_sequence(), now // MINUTE
            if (
                promotion_key == self._last_promotion_key
                or tx.metadata.get(MetadataKey.ISSUE_CAP)
                or is_recovery_pending(tx)
            ):
                return
            policy = context.settings.promotion
            has_slots = promotion.count_available_slots(tx.proposals.get_budget_usage(now), policy)
            has_candidates = has_slots and tx.proposals.list_promotable(
                Status.COLLECTING, policy.min_sightings, limit=1
            )
        if has_candidates and context.matcher:
            context.matcher.embed_wordings([])  # loads the model, which is slow, before the write lock is taken
        with context.ledger.write() as tx:
            if self._last_promotion_key is None and context.matcher is None:
                release_held_proposals(tx, now)
            queue_eligible_proposals(context, tx, now)
            queue_held_summary(context, tx, now)
        self._last_promotion_key = promotion_key

    def _list_due_issues(self, excluded_ids: Collection[str] = ()) -> list[str]:
        with self.context.ledger.read() as tx:
            excluded = set(excluded_ids)
            return [issue_id for issue_id in tx.issues.list_due_ids(self.context.clock()) if issue_id not in excluded]

    def _complete_recovery(self, polled_at: float) -> None:
        """During backup recovery, sync the due issues, and end recovery once all of them were read."""
        context = self.context
        with context.ledger.read() as tx:
            if not tx.metadata.get(MetadataKey.RECOVERING):
                return
        sync_issues(context, self._list_due_issues(), polled_at)
        if not context.unread_issue_count:
            with context.ledger.write() as tx:
                tx.metadata.set(MetadataKey.RECOVERING, False)

    def _poll_tracker(self, now: float) -> list[str]:
        """Poll the tracker, expire leases, and return the ids of the issues to sync.

        Changed issues are marked as due in the transaction that stores the cursors, so a crash cannot skip them.
        """
        context, workspace = self.context, self.context.workspace
        with context.ledger.read() as tx:
            stored_cursors = tx.metadata.get(MetadataKey.CURSORS)
            is_sweep_due = not 0 <= now - (tx.metadata.get(MetadataKey.LAST_SWEEP) or 0) < SWEEP_SECONDS
        issue_cursor, comment_cursor = cursors = (
            [Cursor(**data) for data in stored_cursors] if stored_cursors else [Cursor(), Cursor()]
        )
        owner_ids = [owner.id for owner in workspace.owners]
        poll = context.tracker.poll(
            workspace.identities, issue_cursor.after, comment_cursor.after, workspace.label_ids, owner_ids
        )
        context.inactive_owner_ids, context.mention_names = poll.inactive_owner_ids, poll.viewer_names
        check_identity(workspace, poll.viewer_id)
        context.refresh_display_labels(poll, is_sweep_due)
        with context.ledger.write() as tx:
            context.check_labels(tx, poll)
            changed_ids = issue_cursor.get_changed_issue_ids(poll.issues) | comment_cursor.get_changed_issue_ids(
                poll.comments
            )
            known_records = tx.issues.get_by_ids(changed_ids)
            for unknown_id in changed_ids - known_records.keys():
                tx.issues.add(IssueRecord(unknown_id, None, IssueRole.UNKNOWN, identifier=""))
            tx.issues.schedule_sync(
                changed_ids - {record.id for record in known_records.values() if record.role == IssueRole.IGNORED}
            )
            if (
                next_cursors := [issue_cursor.advance_past(poll.issues), comment_cursor.advance_past(poll.comments)]
            ) != cursors:
                tx.metadata.set(MetadataKey.CURSORS, [asdict(cursor) for cursor in next_cursors])
            if (tx.metadata.get(MetadataKey.LABEL_FAULTS) or []) != context.label_faults:
                tx.metadata.set(MetadataKey.LABEL_FAULTS, context.label_faults)
                log_event("labels_changed", logging.WARNING, faults=context.label_faults)
            if owners_changed := tx.metadata.get(MetadataKey.ACTIVE_OWNERS) != context.assignees:
                tx.metadata.set(MetadataKey.ACTIVE_OWNERS, context.assignees)
            if owners_changed or is_sweep_due:
                tx.issues.schedule_sync_by_status(set(Status) - FINISHED_STATUSES - UNFILED_STATUSES)
                tx.metadata.set(MetadataKey.LAST_SWEEP, now)
                context.workflows.clear()
            schedule_summary(context, tx, now)
            if self._is_first_cycle:
                tx.metadata.set(MetadataKey.LOOKALIKES, context.matcher is not None)
                tx.issues.schedule_sync(record.id for record in tx.issues.list_failing())
                for proposal_id in tx.jobs.list_unclaimed_proposal_ids():  # the ledger may be a restored backup
                    tx.issues.schedule_proposal_sync(proposal_id)
            context.requested_job_ids = claim_requests = tx.jobs.list_claim_requests()
            for proposal_id in claim_requests.values():
                tx.issues.schedule_proposal_sync(proposal_id)
            callers.expire_leases(tx, now)
            leases.expire_job_leases(tx, now)
            leases.fail_unclaimed_jobs(tx, now)
            preflight.release_overdue_revisions(tx, now)
            return tx.issues.list_due_ids(now)
