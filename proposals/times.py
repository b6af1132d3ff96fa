"""Time constants and formatting. Times are epoch seconds internally, and ISO 8601 in UTC in output."""

from datetime import UTC, datetime

MINUTE = 60
HOUR = 3600
DAY = 86400
WEEK = 7 * DAY


def format_iso_time(timestamp: float) -> str:
    """Format `timestamp` as ISO 8601 in UTC, to the second."""
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")


def format_iso_date(timestamp: float) -> str:
    """Format the UTC date of `timestamp` as YYYY-MM-DD."""
    return format_iso_time(timestamp)[:10]
