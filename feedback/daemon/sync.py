"""Read the due issues in batches, and sync each batch immediately after it is read."""

import logging
from collections.abc import Iterator, Sequence

from feedback.daemon import recovery
from feedback.daemon.context import DaemonContext
from feedback.daemon.copies import close_copies, merge_copies
from feedback.daemon.held_summary import sync_held_summary
from feedback.daemon.issues import IssueState
from feedback.daemon.plan import WritePlan
from feedback.daemon.proposal_issues import evaluate_proposal_issue, reconcile_issue
from feedback.daemon.steps import cancel_step, sync_step
from feedback.daemon.weekly_summary import clear_summary_issue, sync_summary
from feedback.tracker.protocol import DeclinedError, TrackerError, UnavailableError, WriteDeferredError
from feedback.tracker.snapshot import IssueSnapshot
from proposals.ledger.issues import IssueRecord, IssueRole
from proposals.logs import log_event
from proposals.model import lifecycle
from proposals.model.enums import CauseCode
from proposals.times import MINUTE
from proposals.workflow.transitions import apply_transitions, suspend_job

_SYNC_FUNCTIONS = {
    IssueRole.HELD_SUMMARY: sync_held_summary,
    IssueRole.STEP: sync_step,
    IssueRole.SUMMARY: sync_summary,
}


def sync_issues(context: DaemonContext, issue_ids: Sequence[str], polled_at: float) -> bool:
    """Read and sync `issue_ids`. Return whether an owner acted."""
    owner_acted = False
    if issue_ids:
        context.conflicts.refresh(context.ledger)
    for requested_ids, snapshots in _read_batches(context, issue_ids):
        with context.ledger.read() as tx:
            records = tx.issues.get_by_ids(requested_ids)
        for snapshot in sorted(snapshots, key=lambda snapshot: requested_ids.index(snapshot.issue.id)):
            owner_acted |= _sync_issue(
                context, IssueState.from_record(records.pop(snapshot.issue.id)), snapshot, polled_at
            )
        for record in records.values():
            _handle_missing_issue(context, record)
    return owner_acted


def _read_batches(
    context: DaemonContext, issue_ids: Sequence[str]
) -> Iterator[tuple[Sequence[str], list[IssueSnapshot]]]:
    """Yield the requested ids and the snapshots of each batch. Record a failure for each unreadable issue."""
    read_count = 0
    try:
        for requested_ids, snapshots in context.tracker.read_snapshots(issue_ids):
            read_count += len(requested_ids)
            yield requested_ids, snapshots
    except (DeclinedError, UnavailableError) as error:
        # Bisect the remaining ids to isolate the failing issue, so that it does not block the others.
        remaining_ids = issue_ids[read_count:]
        if len(remaining_ids) == 1:
            _record_sync_failure(context, remaining_ids[0], error, is_unread=True)
        else:
            yield from _read_batches(context, remaining_ids[: len(remaining_ids) // 2])
            yield from _read_batches(context, remaining_ids[len(remaining_ids) // 2 :])


def _sync_issue(context: DaemonContext, state: IssueState, snapshot: IssueSnapshot, polled_at: float) -> bool:
    """Sync one issue according to its role. Return whether an owner acted."""
    if state.record.role == IssueRole.UNKNOWN and not recovery.adopt_issue(context, state, snapshot):
        return False
    snapshot, owner_acted, is_evaluated = merge_copies(context, state, snapshot), False, False
    try:
        if sync_function := _SYNC_FUNCTIONS.get(state.record.role):
            owner_acted, is_evaluated = sync_function(context, state, snapshot), True
        else:
            evaluation = evaluate_proposal_issue(context, state, snapshot, polled_at)
            owner_acted, is_evaluated = evaluation.owner_acted, True
            if evaluation.plan != WritePlan():
                reconcile_issue(context, snapshot.issue, evaluation)
                context.unanswered_write_count = 0
        close_copies(context, state, snapshot)
    except WriteDeferredError as error:
        _defer_sync(context, state.id, error)
    except (DeclinedError, UnavailableError) as error:
        _record_sync_failure(context, state.id, error, is_unread=not is_evaluated)
    return owner_acted


def _defer_sync(context: DaemonContext, issue_id: str, error: WriteDeferredError) -> None:
    """Schedule another sync for the deferred write, so that the remaining issues are read without delay."""
    with context.ledger.write() as tx:
        record = tx.issues.get(issue_id)
        record.sync_at = context.clock() + min(error.wait_seconds, MINUTE)
        tx.issues.save(record)


def _record_sync_failure(context: DaemonContext, issue_id: str, error: TrackerError, is_unread: bool) -> None:
    """Record `error` and schedule a retry. If `is_unread` is true, also suspend the proposal's job."""
    with context.ledger.write() as tx:
        record = tx.issues.get(issue_id)
        record.failures, record.error = record.failures + 1, str(error)
        record.sync_at = context.record_write_failure(error, record.failures)
        tx.issues.save(record)
        context.unread_issue_count += is_unread
        if is_unread and record.proposal_id and record.role == IssueRole.PROPOSAL:
            suspend_job(tx, record.proposal_id)  # the approval may have been withdrawn since the last read
    log_event("issue_failed", logging.WARNING, issue=record.identifier, failures=record.failures, error=str(error))
    context.raise_if_outage(error)


def _handle_missing_issue(context: DaemonContext, record: IssueRecord) -> None:
    """Treat an issue as deleted if consecutive reads omit it. A single omission can be replica lag."""
    traits = context.tracker.traits
    error = DeclinedError(f"{traits.name} does not show this issue.")
    if record.error != str(error) and record.failures:  # other failures do not count as missing reads
        record.failures = 0
        with context.ledger.write() as tx:
            tx.issues.save(record)
    if record.failures < traits.missing_read_retries:
        _record_sync_failure(context, record.id, error, is_unread=True)
        return
    log_event("issue_deleted", logging.WARNING, issue=record.identifier, proposal=record.proposal_id)
    now = context.clock()
    with context.ledger.write() as tx:
        if record.role == IssueRole.STEP:
            cancel_step(tx, record.id, now)
        elif record.role == IssueRole.SUMMARY:
            clear_summary_issue(tx, record.id)
        elif record.proposal_id and (
            lapse := lifecycle.mark_lapsed(tx.proposals.get(record.proposal_id), CauseCode.DELETED, now)
        ):
            apply_transitions(tx, now, lapse)
        for message in tx.outbox.list_pending(record.id):
            tx.outbox.remove(message.id)
        record.sync_at, record.failures, record.error = None, 0, None
        tx.issues.save(record)
