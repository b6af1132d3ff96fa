"""Post the weekly summary as a comment on one long-lived issue."""

from datetime import date, timedelta
from zoneinfo import ZoneInfo

from feedback.daemon.context import DaemonContext
from feedback.daemon.filing import queue_auxiliary_issue
from feedback.daemon.issues import IssueState
from feedback.rendering import quoting
from feedback.rendering.issue_text import IssueMetadata, IssueText
from feedback.reports import phrases
from feedback.reports.aggregation import compute_report
from feedback.reports.model import Report
from feedback.reports.periods import Period
from feedback.tracker.protocol import IssueUpdate
from feedback.tracker.snapshot import IssueSnapshot
from proposals.ledger import Transaction
from proposals.ledger.issues import IssueRole
from proposals.ledger.metadata import MetadataKey

SUMMARY_ISSUE_TEXT = IssueText(
    "Weekly summary of proposals",
    "each Monday, signoff comments here on how the proposals have fared. This issue needs no verdict. "
    "To stop the comments, set `weekly = false` under `[reports]`.",
)
MAX_GROUPS, MAX_LISTED = 8, 3


def render_summary(week: Report, cumulative: Report) -> str:
    """Return the summary as Markdown.

    One week rarely has enough verdicts, so the headline and the trust advice use the `cumulative` report.
    """
    assert week.since is not None
    statistics = [
        f"Accept rate: {phrases.format_rate(week.overall)}",
        f"Applied changes, since the start: {phrases.format_outcomes(cumulative) or phrases.NO_DATA}",
        f"New ideas: {week.funnel.seen:,}, of which {week.funnel.filed:,} filed",
        f"Time to verdict: {phrases.format_verdict_latency(week.time_to_verdict)}",
        f"Repeats that you were spared: {week.spared:,}",
        f"Proposed again after being applied: {week.recurring_total:,}",
        f"Refused verdicts: {sum(refusal.count for refusal in week.refused):,}",
    ]
    blocks = [
        f"**{phrases.get_headline(cumulative.trend)}**",
        phrases.format_trend_comparison(cumulative.trend),
        " ".join(phrases.list_recommendations(cumulative)),
        f"### Week of {week.since.date()}",
        "\n".join(f"- {line}" for line in statistics),
    ]
    if worst := cumulative.worst:
        blocks += [
            "### Worst category lately",
            _quote_line(phrases.format_group_name(worst.name)),
            phrases.format_recent_record(worst, cumulative),
        ]
    for task in week.tasks[:MAX_LISTED]:
        blocks += [
            f"### {phrases.describe_owner_task(task)}, since {task.since.date()}",
            _quote_line(task.what),
            task.url or task.id,
        ]
    if cumulative.groups:
        blocks.append("### By category, since the start")
        for group in cumulative.worst_first[:MAX_GROUPS]:
            name = _quote_line(phrases.format_group_name(group.name))
            blocks += [name, f"{phrases.format_rate(group.rate)}: {phrases.format_trust_and_outcomes(group)}"]
        blocks.append(phrases.TRUST_NOTE)
    for idea in week.repeated_rejections[:MAX_LISTED]:
        blocks += [f"### Rejected, and proposed again {idea.repeats:,}×", _quote_line(idea.what), idea.url or idea.id]
        blocks += ["The reason was:", _quote_line(idea.reason)] if idea.reason else []
    return "\n\n".join(blocks)


def _quote_line(text: str) -> str:
    return quoting.format_quote(quoting.SanitizedText(phrases.format_line(text, 200)))


def schedule_summary(context: DaemonContext, tx: Transaction, now: float) -> None:
    """If a summary is due, schedule a sync of the summary issue, or queue its creation."""
    if not _get_due_monday(context, tx, now):
        return
    if issue_id := tx.metadata.get(MetadataKey.SUMMARY_ISSUE):
        if tx.issues.get(issue_id).sync_at is None:  # otherwise it is already due or in backoff
            tx.issues.schedule_sync([issue_id])
    elif not tx.metadata.get(MetadataKey.ISSUE_CAP):
        tx.metadata.set(
            MetadataKey.SUMMARY_ISSUE,
            queue_auxiliary_issue(tx, IssueRole.SUMMARY, SUMMARY_ISSUE_TEXT, IssueMetadata(), now).id,
        )


def sync_summary(context: DaemonContext, state: IssueState, snapshot: IssueSnapshot) -> bool:
    """Queue the due summary, unless `snapshot` shows that the issue was deleted. Always return False."""
    issue, now = snapshot.issue, context.clock()
    with context.ledger.read() as tx:
        is_usable = tx.metadata.get(MetadataKey.SUMMARY_ISSUE) == state.id and not issue.trashed
        monday, unsent_messages = _get_due_monday(context, tx, now), tx.outbox.list_pending(state.id)
    if is_usable and issue.archived and (monday or unsent_messages):
        context.tracker.update_issue(state.id, IssueUpdate(unarchive=True))
    # Slow, so it runs before the write lock is taken.
    body = _build_summary_comment(context, monday, now) if is_usable and monday else None
    with context.ledger.write() as tx:
        if not is_usable:
            clear_summary_issue(tx, state.id)
        elif body:
            state.queue_comment(tx, body, now)
            tx.metadata.set(MetadataKey.SUMMARY_POSTED, str(monday))
        state.mark_synced(tx, None)
    return False


def clear_summary_issue(tx: Transaction, issue_id: str) -> None:
    """Clear the reference to a deleted summary issue, so that the next or an unsent summary creates a new one."""
    if tx.metadata.get(MetadataKey.SUMMARY_ISSUE) != issue_id:
        return
    tx.metadata.set(MetadataKey.SUMMARY_ISSUE, "")
    for message in tx.outbox.list_pending(issue_id):
        tx.outbox.remove(message.id)
        tx.metadata.set(MetadataKey.SUMMARY_POSTED, "")


def _get_due_monday(context: DaemonContext, tx: Transaction, now: float) -> date | None:
    """Return the Monday that ends the week to summarise, or None if no summary is due."""
    settings = context.settings.reports
    if not settings.weekly:
        return None
    monday = Period(ZoneInfo(settings.timezone)).get_week_start(now)
    return monday if str(monday) > (tx.metadata.get(MetadataKey.SUMMARY_POSTED) or "") else None


def _build_summary_comment(context: DaemonContext, monday: date, now: float) -> str:
    calendar = Period(zone := ZoneInfo(context.settings.reports.timezone))
    start, end = calendar.get_midnight_timestamp(monday - timedelta(weeks=1)), calendar.get_midnight_timestamp(monday)
    week, cumulative = (
        compute_report(context.ledger, context.settings.promotion, period, now)
        for period in (Period(zone, start, end), Period(zone, until=end))
    )
    return f"{context.owner.mention} {render_summary(week, cumulative)}"
