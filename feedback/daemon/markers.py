"""Claim markers: writes on an issue that reveal a claim which is missing from a restored backup."""

from collections.abc import Sequence

from feedback.daemon.context import DaemonContext
from feedback.daemon.issues import IssueState
from feedback.rendering import comment_texts
from feedback.tracker.snapshot import IssueSnapshot
from proposals.ledger import Transaction
from proposals.ledger.issues import MARKER_JOB_KEY, RETRIES_BEFORE_BACKOFF, MessageKind, OutboxMessage
from proposals.model.job import JobState
from proposals.model.proposal import Proposal

_MIN_RETRY_SECONDS = 5


def serve_claim_request(
    context: DaemonContext,
    tx: Transaction,
    state: IssueState,
    snapshot: IssueSnapshot,
    messages: Sequence[OutboxMessage],
) -> None:
    """Record this read for the job's waiting claim, and queue a marker unless a recent one is on the issue.

    `messages` are the issue's unsent messages. Markers for other jobs are removed, since that work never starts.
    """
    job, now = tx.jobs.get_live_job(state.record.proposal_id or ""), context.clock()
    for message in messages:
        if message.marker_job_id not in (None, job and job.id):
            tx.outbox.remove(message.id)
    if job is None or job.state != JobState.READY or job.id not in context.requested_job_ids:
        return
    tx.jobs.save(job.record_read(now))
    if job.needs_marker(now) and not any(message.marker_job_id == job.id for message in messages):
        _queue_marker(context, tx, state, snapshot, job.id)


def mark_unverified_claim(
    context: DaemonContext, tx: Transaction, state: IssueState, snapshot: IssueSnapshot, proposal: Proposal
) -> None:
    """Queue a marker for a claim granted with no daemon running. A finished job's own writes make one unnecessary."""
    is_new = state.sync_state.checked_claim_count != proposal.execution.claim_count
    state.sync_state = state.sync_state.record_checked_claims(proposal.execution.claim_count)
    is_running = proposal.execution.is_claimed or proposal.execution.has_pending_answer
    if is_new and is_running and tx.jobs.list_for_proposal(proposal.id)[-1].marked_at is None:
        _queue_marker(context, tx, state, snapshot, None)


def record_marker_sent(tx: Transaction, message: OutboxMessage, now: float) -> None:
    """If `message` was a claim marker, allow its job to be granted."""
    if message.marker_job_id and (job := tx.jobs.get(message.marker_job_id)):
        tx.jobs.save(job.record_marker(now))


def record_marker_failure(tx: Transaction, message: OutboxMessage, now: float) -> None:
    """If `message` was a claim marker, shorten its backoff, and request a read that retries it or suspends its job."""
    if message.marker_job_id and (job := tx.jobs.get(message.marker_job_id)):
        message.due_at = min(message.due_at, now + max(_MIN_RETRY_SECONDS, (now - message.created_at) / 4))
        if job.state == JobState.READY:
            tx.jobs.save(job.request_claim())


def is_marker(message: OutboxMessage) -> bool:
    return MARKER_JOB_KEY in message.body


def is_marker_failing(messages: Sequence[OutboxMessage]) -> bool:
    """Return whether a marker in `messages` is in backoff, in which case its job must not block later jobs."""
    return any(message.marker_job_id and message.failures >= RETRIES_BEFORE_BACKOFF for message in messages)


def _queue_marker(
    context: DaemonContext, tx: Transaction, state: IssueState, snapshot: IssueSnapshot, job_id: str | None
) -> None:
    """Queue a reaction on one of the daemon's comments, which notifies nobody, or else a new comment."""
    daemon_ids, marked_ids, now = context.rules.daemon_ids, state.sync_state.marked_comment_ids, context.clock()
    unmarked_ids = [
        comment.id for comment in snapshot.comments if comment.actor.id in daemon_ids and comment.id not in marked_ids
    ]
    if unmarked_ids and context.tracker.traits.shows_reactions:
        state.sync_state = state.sync_state.record_markers(unmarked_ids[-1:])
        state.queue_message(tx, MessageKind.REACTION, {"comment": unmarked_ids[-1], MARKER_JOB_KEY: job_id}, now)
    else:
        state.queue_comment(tx, comment_texts.CLAIM_MARKER_TEXT, now, **{MARKER_JOB_KEY: job_id})
