"""Render the report for a terminal. Agent-supplied text is limited to one line, with hidden characters shown."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from textwrap import wrap

from feedback.reports import phrases
from feedback.reports.model import Rate, RepeatedProposal, Report
from feedback.reports.phrases import format_line

WIDTH = 100
MAX_GROUPS, MAX_LISTED = 20, 10
_BAR_WIDTH = 20


def render_text_report(report: Report) -> str:
    lines = [
        phrases.get_headline(report.trend),
        *wrap(phrases.format_trend_comparison(report.trend), WIDTH),
        "",
        phrases.describe_period(report),
        f"Accept rate: {phrases.format_rate(report.overall)}",
        f"After being applied: {phrases.format_outcomes(report) or phrases.NO_DATA}",
        *_format_worst_group(report),
        f"Time to verdict: {phrases.format_verdict_latency(report.time_to_verdict)}",
        f"Repeats that the owner was spared: {report.spared:,}",
        *_format_section("What to do", phrases.list_recommendations(report)),
        *_format_section(f"Waiting for you now: {report.tasks_total:,}", _format_tasks(report)),
        *_format_section(f"Hurt, and still in place: {report.hurting_total:,}", _format_harmful_changes(report)),
        *_format_section("Over time", _format_buckets(report)),
        *_format_section(f"By {report.by}", _format_groups(report)),
        *_format_section("Funnel", _format_funnel(report)),
        *_format_section("Most repeated rejections", _format_repeated_proposals(report.repeated_rejections)),
        *_format_section(
            f"Proposed again after being applied: {report.recurring_total:,}",
            _format_repeated_proposals(report.recurring),
        ),
        *_format_section(
            "Refused verdicts", (f"{count:>6,}  {reason}" for reason, count in phrases.count_refusals_by_reason(report))
        ),
    ]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _format_section(title: str, rows: Iterable[str]) -> list[str]:
    """Return a blank line, `title` and the indented `rows`, or no lines if `rows` is empty."""
    lines = [f"  {row}" for row in rows]
    return ["", title, *lines] if lines else []


def _format_table_row(name: str, rate: Rate, remark: str) -> str:
    interval = phrases.format_interval(rate) if rate.n else ""
    name = name if len(name) <= 24 else f"{name}\n{'':26}"  # wrap after a name that overflows its column
    return f"{name:24}  {phrases.format_percent(rate.accept_rate):>7}  {rate.n:>7,}  {interval:12}  {remark}"


_TABLE_HEADER = f"{'':24}  {'rate':>7}  {'n':>7}  95% interval"


def _format_worst_group(report: Report) -> Iterator[str]:
    if worst := report.worst:
        name = format_line(phrases.format_group_name(worst.name), 60)
        yield f"Worst {report.by} lately: {name} ({phrases.format_recent_record(worst, report)})"


def _format_tasks(report: Report) -> Iterator[str]:
    for task in report.tasks[:MAX_LISTED]:
        yield f"{task.issue or task.id}  {format_line(task.what, 80)}"
        yield f"    {phrases.describe_owner_task(task)}, since {task.since.date()}  {task.url or ''}"
        if task.detail:
            yield f"    {format_line(task.detail, 90)}"
    if (omitted_count := report.tasks_total - MAX_LISTED) > 0:
        yield f"`signoff list` has {omitted_count:,} more."


def _format_harmful_changes(report: Report) -> Iterator[str]:
    for change in report.hurting[:MAX_LISTED]:
        yield f"{change.issue or change.id}  {format_line(change.what, 80)}"
        if change.url:
            yield f"    {change.url}"
    if (omitted_count := report.hurting_total - MAX_LISTED) > 0:
        yield f"`signoff list --status applied` has {omitted_count:,} more."


def _format_buckets(report: Report) -> Iterator[str]:
    if report.buckets:
        yield _TABLE_HEADER
    for bucket in report.buckets:
        yield _format_table_row(
            f"{bucket.first} to {bucket.last}", bucket.rate, "#" * round((bucket.rate.accept_rate or 0) * _BAR_WIDTH)
        )


def _format_groups(report: Report) -> Iterator[str]:
    if not report.groups:
        return
    yield _TABLE_HEADER
    for group in report.worst_first[:MAX_GROUPS]:
        yield _format_table_row(
            format_line(phrases.format_group_name(group.name), 60), group.rate, phrases.format_trust_and_outcomes(group)
        )
    if (omitted_count := len(report.groups) - MAX_GROUPS) > 0:
        yield f"JSON and CSV have {omitted_count:,} more."
    yield from wrap(phrases.TRUST_NOTE, WIDTH - 2)


def _format_funnel(report: Report) -> Iterator[str]:
    yield " > ".join(f"{count:,} {stage}" for stage, count in asdict(report.funnel).items())
    yield from (f"{entry.count:>6,}  {phrases.describe_waiting_code(entry.code)}" for entry in report.waiting)


def _format_repeated_proposals(ideas: Sequence[RepeatedProposal]) -> Iterator[str]:
    for idea in ideas[:MAX_LISTED]:
        yield f"{idea.repeats:>5,}×  {idea.issue or idea.id}  {format_line(idea.what, 70)}"
        if idea.reason:
            yield f"        the owner said: {format_line(idea.reason, 70)}"
