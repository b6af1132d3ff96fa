"""Compute the writes that make an issue match its proposal's state. These functions are pure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from feedback.daemon.display_labels import DisplayLabelSet, select_display_label
from feedback.rendering.issue_header import compute_header_checksum
from feedback.rendering.issue_text import render_proposal_issue
from feedback.tracker.protocol import IssueUpdate, Workflow
from feedback.tracker.snapshot import Issue, IssueSnapshot, StateType
from feedback.verdicts.actions import VerdictRules
from feedback.verdicts.sync_state import SyncState
from proposals.ledger.issues import DUE_IMMEDIATELY
from proposals.model import lifecycle
from proposals.model.enums import CauseCode, Verdict
from proposals.model.job import Job, JobState
from proposals.model.proposal import FINISHED_STATUSES, WAITING_STATUSES, Proposal, Status
from proposals.times import DAY, MINUTE

ARCHIVE_AFTER = 7 * DAY

_STATE_TYPES = {
    Status.AWAITING: StateType.UNSTARTED,
    Status.DEEPENING: StateType.UNSTARTED,
    Status.BLOCKED: StateType.UNSTARTED,
    Status.DEFERRED: StateType.BACKLOG,
    Status.STALE: StateType.BACKLOG,
    Status.APPROVED: StateType.STARTED,
    Status.RUNNING: StateType.STARTED,
    Status.APPLIED: StateType.COMPLETED,
    Status.ANSWERED: StateType.COMPLETED,
    Status.REVERTED: StateType.COMPLETED,
    Status.REJECTED: StateType.CANCELED,
    Status.ABANDONED: StateType.CANCELED,
    Status.DUPLICATE: StateType.DUPLICATE,
    Status.LAPSED: StateType.CANCELED,
}


# An agent-initiated revision is not published in these statuses.
_REVISION_DEFERRING_STATUSES = (Status.DEEPENING, Status.LAPSED)
_QUIET_PERIOD_CAUSES = (CauseCode.NEW, CauseCode.REVISED, CauseCode.PREFLIGHT_PASSED)  # not caused by an owner's action


@dataclass(frozen=True, slots=True)
class WritePlan:
    """The update of one issue, and what must be recorded after it."""

    edit: IssueUpdate = field(default_factory=IssueUpdate)
    publishes: bool = False
    requests_review: bool = False
    reassigns: bool = False  # the assignee changes because the owners have changed
    clears_label: bool = False  # the active verdict label no longer applies
    header_checksum: str = ""  # of the header in `edit.description`
    is_header_only: bool = False  # the rest of `edit.description` is already displayed

    @property
    def changes_only_display_labels(self) -> bool:
        return self == WritePlan(IssueUpdate(display_labels=self.edit.display_labels))

    def record_intent(
        self,
        sync_state: SyncState,
        previous: SyncState,
        assignees: Sequence[str],
        compute_checksum: Callable[[str, str], str],
    ) -> SyncState:
        """Record the writes in advance, so that they are attributed to the daemon after a crash or a lost response."""
        if self.is_header_only:
            body_checksum = compute_checksum(self.edit.title or "", self.edit.description or "")
            sync_state = sync_state.expect_header(body_checksum, self.header_checksum)
        elif self.edit.description is not None:
            sync_state = sync_state.schedule_body_write()
        if state_id := self.edit.state_id:
            # A retry is confirmed by the same history entry as the first attempt, unless that entry was already read.
            is_retry = state_id in previous.pending_state_ids and state_id in sync_state.unconfirmed_state_ids
            sync_state = sync_state.record_state_write(state_id, awaits_confirmation=not is_retry)
        if self.clears_label:
            sync_state = sync_state.clear_active_label()
        is_assignee_checked = not self.reassigns and sync_state.unattributed_since is None
        return sync_state.record_checked_owners(assignees) if is_assignee_checked else sync_state

    def record_response(
        self, sync_state: SyncState, issue: Issue, rules: VerdictRules, assignees: Sequence[str]
    ) -> SyncState:
        """Return the sync state after `issue`, the tracker's response to the writes."""
        sync_state = sync_state.record_checked_owners(assignees).record_write_response(
            issue, rules, self.edit.add_labels, is_archived=self.edit.archive
        )
        if self.edit.state_id:
            sync_state = sync_state.record_state(issue.container_id, issue.state)
        if self.is_header_only:
            return sync_state.record_header(issue, self.header_checksum)
        return sync_state if self.edit.description is None else sync_state.reset_baseline(issue, self.header_checksum)


def plan_writes(
    proposal: Proposal,
    snapshot: IssueSnapshot,
    sync_state: SyncState,
    workflow: Workflow,
    rules: VerdictRules,
    display_labels: DisplayLabelSet,
    assignees: Sequence[str],
    has_replies: bool,
    now: float,
    has_unlogged_period: bool,
) -> WritePlan:
    """Return the writes that make the issue match `proposal`. `assignees` are the active owner ids, in order."""
    issue, is_finished = snapshot.issue, proposal.status in FINISHED_STATUSES
    if sync_state.unattributed_since is not None:
        return WritePlan()  # a write could overwrite a change whose history entry is still pending
    if is_finished and (issue.trashed or (issue.archived and not has_replies)):
        return WritePlan()

    # An owner-requested revision builds on the agent-initiated one, so the latter is not published.
    publishes = proposal.pending_content is not None and not (
        proposal.is_revision_withheld
        or (proposal.has_agent_revision and proposal.status in _REVISION_DEFERRING_STATUSES)
    )
    is_first_review = publishes or (
        proposal.review_cause is not None and proposal.review_cause.code in _QUIET_PERIOD_CAUSES
    )
    is_quiet_period = is_first_review and not sync_state.review_request_count and now < sync_state.quiet_until
    requests_review = (publishes or sync_state.is_review_request_pending(proposal)) and not is_quiet_period
    displayed = lifecycle.publish_revision(proposal, now, "").proposal if publishes else proposal
    header_checksum = compute_header_checksum(displayed, sync_state.metadata.get("conflicts", []))
    resets_baseline = (
        publishes
        or sync_state.is_body_write_pending
        or ((sync_state.is_body_tampered or sync_state.is_body_outdated) and not is_finished)
    )
    # The history omits the quiet period, so a write during it would invalidate an approval, and could hide an edit.
    is_header_only = header_checksum != sync_state.header_checksum and not (
        resets_baseline or is_finished or is_quiet_period
    )
    issue_text = None
    if resets_baseline or is_header_only:
        requires_code = rules.needs_code(displayed.content)
        issue_text = render_proposal_issue(displayed, sync_state.metadata, requires_code, has_unlogged_period)
    is_stale = displayed.status is Status.STALE
    has_lost_verdict = is_stale or (proposal.has_agent_revision and proposal.status in WAITING_STATUSES)
    clears_label = requests_review or publishes or (has_lost_verdict and sync_state.active_label_id is not None)
    kept_labels = frozenset([sync_state.active_label_id] if sync_state.active_label_id and not clears_label else [])
    reassigns = (
        bool(sync_state.review_request_count)
        and not (is_finished or is_stale)
        and needs_reassignment(issue, sync_state, assignees)
    )
    assigns = (requests_review or reassigns) and assignees and issue.assignee_id not in assignees
    # Without a notice, nothing would explain the state change of a lapsed issue.
    keeps_state = proposal.status is Status.LAPSED and (
        proposal.notice is None or _was_approved_and_completed(proposal, snapshot, rules)
    )
    duplicate_relation = snapshot.duplicate
    is_relation_correct = (
        duplicate_relation is not None and duplicate_relation.original.id == proposal.original_issue_id
    )
    edit = IssueUpdate(
        title=issue_text.title if issue_text else None,
        description=issue_text.description if issue_text else None,
        state_id=None if keeps_state else _get_target_state_id(displayed.status, issue, workflow),
        assignee_id=assignees[0] if assigns else None,
        unassign=is_stale and issue.assignee_id in rules.owners,
        add_labels=(kept_labels & rules.labels.keys()) - issue.labels,
        remove_labels=(issue.labels & rules.labels.keys()) - kept_labels,
        unarchive=issue.archived,
        remove_relation_id=duplicate_relation.relation_id if duplicate_relation and not is_relation_correct else None,
        duplicate_of=None if is_relation_correct else proposal.original_issue_id,
        archive=proposal.is_settled and not has_replies and now >= _get_archive_time(proposal, sync_state),
        display_labels=display_labels.compute_changes(issue, select_display_label(displayed)),
    )
    return WritePlan(
        edit=edit,
        publishes=publishes,
        requests_review=requests_review,
        reassigns=reassigns,
        clears_label=clears_label,
        header_checksum=header_checksum if issue_text else "",
        is_header_only=is_header_only,
    )


def _was_approved_and_completed(proposal: Proposal, snapshot: IssueSnapshot, rules: VerdictRules) -> bool:
    """Return whether the issue is completed and an owner has approved it, even if that approval no longer counts."""
    was_approved = (proposal.receipt is not None and proposal.receipt.verdict is Verdict.APPROVE) or any(
        rules.labels.get(label_id) is Verdict.APPROVE and rules.is_owner(change.actor)
        for change in snapshot.changes
        for label_id in change.added_labels
    )
    return was_approved and snapshot.issue.state.type == StateType.COMPLETED


def needs_reassignment(issue: Issue, sync_state: SyncState, assignees: Sequence[str]) -> bool:
    """Return whether the owners have changed and the assignee is not one of them. Otherwise the assignee is kept."""
    have_owners_changed = sync_state.checked_owner_ids != " ".join(assignees) and bool(
        sync_state.checked_owner_ids or issue.assignee_id
    )
    return have_owners_changed and bool(assignees) and issue.assignee_id not in assignees


def get_next_sync_time(proposal: Proposal, job: Job | None, sync_state: SyncState, now: float) -> float | None:
    """Return when the issue must be synced even if no poll reports a change, or None for never."""
    if sync_state.unattributed_since is not None:
        return DUE_IMMEDIATELY
    if job and job.state == JobState.HOLDING:
        return job.ready_at
    if job and job.state == JobState.READY and job.policy.has_side_effects:
        # Polls do not report deleted or inline comments, so an unclaimed approval is reread at increasing intervals.
        return now + max(MINUTE, (now - job.ready_at) / 4)
    if proposal.status in FINISHED_STATUSES:
        return _get_archive_time(proposal, sync_state) if proposal.is_settled and not sync_state.is_archived else None
    return sync_state.quiet_until if sync_state.is_review_request_pending(proposal) else proposal.deferred_until


def _get_archive_time(proposal: Proposal, sync_state: SyncState) -> float:
    return max(proposal.changed_at, sync_state.unarchived_at) + (0 if sync_state.archives_early else ARCHIVE_AFTER)


def _get_target_state_id(status: Status, issue: Issue, workflow: Workflow) -> str | None:
    """Return the id of the workflow state for `status`, or None if the current state is acceptable."""
    target_type, current = _STATE_TYPES.get(status), issue.state
    is_approved = target_type in (StateType.STARTED, StateType.COMPLETED)
    if target_type is None or (current.type == target_type and (is_approved or not current.approves)):
        return None
    target = workflow.select_state(target_type)
    return None if target.id == current.id else target.id
