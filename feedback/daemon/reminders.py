"""Find overdue work, and tell the owner: once for a job without a worker, and otherwise at most weekly."""

from typing import TYPE_CHECKING, NamedTuple

from proposals.ledger import Transaction
from proposals.ledger.metadata import MetadataKey
from proposals.model.job import LIVE_JOB_STATES, JobState
from proposals.model.proposal import WAITING_STATUSES, JobKind, Status
from proposals.times import DAY, MINUTE, WEEK

if TYPE_CHECKING:
    from feedback.daemon.context import DaemonContext

MISSING_WORKER_DELAY = 2 * MINUTE  # lets a worker that is starting, or that cron runs every minute, claim the job
_MISSING_WORKER_NOTICES = {
    JobKind.DEEPEN: "no running worker handles `deepen`, so nothing is revising this yet. Your request waits a day for "
    "one. You can still comment `approve` or `reject` on what is shown.",
    JobKind.REVERT: "no running worker handles `revert`, so the change is still in place. Your request waits a day for "
    "one. If you undo the change yourself, comment `done`.",
}


class PendingItem(NamedTuple):
    since: float
    kind: str  # verdict, step or approval
    issue_id: str
    identifier: str


def list_pending_items(tx: Transaction, before: float) -> list[PendingItem]:
    """Return the verdicts, steps and unclaimed approvals pending since `before` or earlier, oldest first."""
    proposals = {
        proposal.id: proposal
        for proposal in tx.proposals.list_all([*WAITING_STATUSES, Status.APPROVED])
        if proposal.changed_at <= before
    }
    proposal_issues, jobs = tx.issues.get_proposal_issues(proposals), tx.jobs.get_live_jobs(proposals)
    pending = [
        (proposal.changed_at, "verdict", proposal_issues[proposal.id].id)
        for proposal in proposals.values()
        if proposal.status in WAITING_STATUSES
    ]
    pending += [
        (job.ready_at, "approval", proposal_issues[proposal_id].id)
        for proposal_id, job in jobs.items()
        if job.state == JobState.READY and job.ready_at <= before
    ]
    pending += [
        (proposals[step.proposal_id].changed_at, "step", step.issue_id)
        for step in tx.steps.list_open()
        if step.proposal_id in proposals
    ]
    issues = tx.issues.get_by_ids(issue_id for *_, issue_id in pending)
    return sorted(PendingItem(*item, identifier) for item in pending if (identifier := issues[item[2]].identifier))


_REMINDER_SUBJECTS = {
    "verdict": "your verdict",
    "step": "you to do it, and the agent's work waits with it",
    "approval": "the agent to apply it; check that `signoff work` is running",
}


def queue_reminder(context: DaemonContext, tx: Transaction, now: float) -> None:
    """Queue a reminder on the oldest item pending for a week or more, unless one was queued in the last week."""
    from feedback.daemon.issues import IssueState
    from feedback.rendering import comment_texts  # imported here because `signoff status` needs only the query above

    last_reminder_at = tx.metadata.get(MetadataKey.LAST_REMINDER) or 0
    if now - last_reminder_at < WEEK or not (overdue := list_pending_items(tx, now - WEEK)):
        return
    oldest, other_identifiers = overdue[0], [item.identifier for item in overdue[1:]]
    is_repeat = oldest.since <= last_reminder_at - WEEK  # it was already overdue at the previous reminder
    mentions = " ".join(owner.mention for owner in (is_repeat and context.active_owners) or [context.owner])
    is_at_open_limit = tx.proposals.get_budget_usage(now).open >= context.settings.promotion.max_open
    body = comment_texts.format_reminder(
        mentions, _REMINDER_SUBJECTS[oldest.kind], int((now - oldest.since) // DAY), other_identifiers, is_at_open_limit
    )
    state = IssueState.load(tx, oldest.issue_id)
    state.queue_comment(tx, body, now)
    state.save(tx)
    tx.metadata.set(MetadataKey.LAST_REMINDER, now)


def queue_missing_worker_notices(context: DaemonContext, tx: Transaction, now: float) -> None:
    """Queue one comment for each `deepen` or `revert` job that no active worker would claim. The job stays ready."""
    from feedback.daemon.issues import IssueState
    from proposals.workflow.leases import iter_unhandled_jobs

    reported_ids = tx.metadata.get(MetadataKey.REPORTED_JOBS) or []
    if not (
        jobs := [job for job, _ in iter_unhandled_jobs(tx, MISSING_WORKER_DELAY, now) if job.id not in reported_ids]
    ):
        return
    issues = tx.issues.get_proposal_issues(job.proposal_id for job in jobs)
    for job in jobs:
        state = IssueState.load(tx, issues[job.proposal_id].id)
        state.queue_comment(tx, f"{context.owner.mention} {_MISSING_WORKER_NOTICES[job.kind]}", now)
        state.save(tx)
    live_ids = [job.id for job in map(tx.jobs.get, reported_ids) if job and job.state in LIVE_JOB_STATES]
    tx.metadata.set(MetadataKey.REPORTED_JOBS, [*live_ids, *(job.id for job in jobs)])
