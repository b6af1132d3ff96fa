"""Parse report periods, and compute day and week boundaries in a time zone. No I/O."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from math import inf
from zoneinfo import ZoneInfo

from proposals.errors import InputError
from proposals.masking import sanitize_line

_AGE_PATTERN = re.compile(r"([0-9]{1,4})([dw])", re.IGNORECASE)
_DATE_PATTERN = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_VALID_YEARS = range(1900, 3000)


@dataclass(frozen=True, slots=True)
class Period:
    """The half-open interval [`since`, `until`) in Unix time, with a time zone. An unbounded end is infinite."""

    zone: ZoneInfo
    since: float = -inf
    until: float = inf

    def to_local_datetime(self, timestamp: float) -> datetime:
        return datetime.fromtimestamp(timestamp, self.zone)

    def get_week_start(self, timestamp: float) -> date:
        """Return the Monday of the local week that contains `timestamp`."""
        day = self.to_local_datetime(timestamp).date()
        return day - timedelta(days=day.weekday())

    def get_midnight_timestamp(self, day: date) -> float:
        """Return the Unix time at which `day` starts in `zone`."""
        return datetime.combine(day, time(), self.zone).timestamp()


def parse_period(since: str | None, until: str | None, zone: ZoneInfo, now: float) -> Period:
    """Parse `since` and `until`, where None is unbounded. Raise `InputError` for an empty or future period."""
    start = -inf if since is None else _parse_time("since", since, zone, now)
    end = inf if until is None else _parse_time("until", until, zone, now)
    if start >= min(end, now):
        raise InputError(f"since must be before {'until' if end < now else 'now'}.")
    return Period(zone, start, end)


def _parse_time(option_name: str, text: str, zone: ZoneInfo, now: float) -> float:
    """Return the Unix time for `text`: an ISO date, an ISO date and time, or an age such as 30d or 12w.

    If `option_name` is "until", a date without a time means the end of that day.
    """
    text = text.strip()
    if age := _AGE_PATTERN.fullmatch(text):
        days = int(age[1]) * (7 if age[2] in "wW" else 1)
        return (datetime.fromtimestamp(now, zone) - timedelta(days=days)).timestamp()
    try:
        parsed = datetime.fromisoformat(text) if _DATE_PATTERN.match(text) else None
    except ValueError:
        parsed = None
    if parsed is None or parsed.year not in _VALID_YEARS:
        raise InputError(
            f"{option_name}: cannot parse '{sanitize_line(text, 40)}'. "
            "Expected a date (2026-03-01), a date and time (2026-03-01T09:00) or an age (30d, 12w)."
        )
    if option_name == "until" and _DATE_PATTERN.fullmatch(text):
        parsed += timedelta(days=1)
    return parsed.replace(tzinfo=parsed.tzinfo or zone).timestamp()
