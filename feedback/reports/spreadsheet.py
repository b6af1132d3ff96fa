"""CSV output that is protected against spreadsheet formula injection."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any

from feedback.reports.model import Group, Report
from proposals.masking import escape_around_masks, escape_hidden_characters

COLUMNS = (
    "section",
    "name",
    "approved",
    "rejected",
    "n",
    "accept_rate",
    "low",
    "high",
    "value",
    "what",
    "detail",
    "helped",
    "hurt",
    "reverted",
    "issue",
    "url",
)
_FORMULA_PREFIXES = tuple("=+-@＝＋－＠")


def generate_csv_lines(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Yield the CSV header and rows as lines. Text is always quoted, as some spreadsheets also split at semicolons."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    yield ",".join(columns) + "\r\n"
    for row in rows:
        writer.writerow(map(_escape_cell, map(row.get, columns)))
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


@lru_cache(maxsize=1024, typed=True)  # most cell values in an audit log repeat
def _escape_cell(cell: str | float | None) -> str | float | None:
    """Return a text `cell` as one printable line, prefixed with an apostrophe if it would be parsed as a formula."""
    if not isinstance(cell, str):
        return cell
    text = (
        cell
        if cell.isascii() and cell.isprintable()
        else escape_around_masks(" ".join(cell.split()), escape_hidden_characters)
    )
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text


def render_csv(report: Report) -> str:
    return "".join(
        generate_csv_lines(
            COLUMNS, ({"section": section, "name": name} | values for section, name, values in _generate_rows(report))
        )
    )


def _get_outcome_counts(record: Report | Group) -> dict[str, int]:
    return {"helped": record.helped, "hurt": record.hurt, "reverted": record.reverted}


def _generate_rows(report: Report) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield (section, name, other column values) for each row of the CSV report."""
    trend = report.trend
    yield "overall", "all", asdict(report.overall) | _get_outcome_counts(report)
    for name, at in (("since", report.since), ("until", report.until or report.generated_at)):
        yield "period", name, {"detail": at and at.isoformat(timespec="seconds")}
    yield "period", "timezone", {"detail": report.timezone}
    yield "period", "by", {"detail": report.by}
    yield "trend", "current", asdict(trend.current) | {"detail": trend.since.isoformat(timespec="seconds")}
    yield "trend", "previous", asdict(trend.previous)
    yield "trend", "p_value", {"value": trend.p_value, "detail": trend.direction.value}
    yield from (("week", week.name, asdict(week.rate) | {"detail": week.start.isoformat()}) for week in report.weeks)
    for group in report.groups:
        yield report.by, group.name, asdict(group.rate) | _get_outcome_counts(group) | {"detail": group.trust.value}
    yield from (("funnel", stage, {"value": count}) for stage, count in asdict(report.funnel).items())
    yield from (("waiting", entry.code, {"value": entry.count}) for entry in report.waiting)
    yield from (("time_to_verdict", name, {"value": value}) for name, value in asdict(report.time_to_verdict).items())
    yield "deepening", "afterwards", asdict(report.deepening.afterwards)
    yield "total", "spared", {"value": report.spared}
    yield "total", "recurring", {"value": report.recurring_total}
    yield "total", "blocked", {"value": report.blocked_total}
    for section, ideas in (("repeated_rejection", report.repeated_rejections), ("recurring", report.recurring)):
        yield from ((section, idea.id, asdict(idea) | {"value": idea.repeats, "detail": idea.reason}) for idea in ideas)
    tasks_by_section = {
        "blocked": report.blocked,
        "step": report.steps,
        "awaiting": report.awaiting,
        "hurting": report.hurting,
    }
    for section, tasks in tasks_by_section.items():
        yield from ((section, task.id, asdict(task) | {"detail": task.code}) for task in tasks)
    yield from (("refused", entry.code, {"value": entry.count}) for entry in report.refused)
