"""Handle a report request, for local and remote callers alike."""

from dataclasses import fields, is_dataclass
from datetime import date, datetime
from enum import StrEnum
from typing import Any
from zoneinfo import ZoneInfo

from feedback.reports import phrases, spreadsheet, text
from feedback.reports.aggregation import compute_report
from feedback.reports.model import Report, ReportOptions, get_report_timezone
from feedback.reports.periods import parse_period
from proposals.model.submission import validate_input
from proposals.operations import Operations


def handle_report_request(operations: Operations, raw_options: dict[str, Any]) -> dict[str, Any]:
    """Validate `raw_options` and return the report: as JSON data, or as {"document": text} for the other formats."""
    options = validate_input(ReportOptions, raw_options, "report")
    now, zone = operations.clock(), ZoneInfo(options.timezone or get_report_timezone(operations.ledger))
    report = compute_report(
        operations.ledger, operations.policy, parse_period(options.since, options.until, zone, now), now, options.by
    )
    if options.format == "json":
        return serialize_report(report)
    if options.format == "html":
        from feedback.reports.html import render_html_report

        return {"document": render_html_report(report)}
    return {"document": (spreadsheet.render_csv if options.format == "csv" else text.render_text_report)(report)}


def serialize_report(report: Report) -> dict[str, Any]:
    """Return `report` as JSON data, with the overall rate at the top level and `categories` keyed by name."""
    data = _to_json_value(report)
    data["categories"] = {
        group.name: _to_json_value(group.rate)
        | {"helped": group.helped, "hurt": group.hurt, "reverted": group.reverted}
        for group in report.categories
    }
    return {**data.pop("overall"), "headline": phrases.get_headline(report.trend), **data}


def _to_json_value(value: Any) -> Any:
    """Recursively convert dataclasses, tuples, dates and enums in `value` to JSON types."""
    if is_dataclass(value):
        return {field.name: _to_json_value(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, date):
        return value.isoformat(timespec="seconds") if isinstance(value, datetime) else value.isoformat()
    return value.value if isinstance(value, StrEnum) else value
