"""The report's data model. Names, `what` and reasons are already masked; each output format must escape them."""

from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from feedback.settings import TimeZoneName
from proposals.ledger import Ledger
from proposals.model.submission import StrictModel

_TIMEZONE_KEY = "report_timezone"
TimeExpression = Annotated[str, Field(max_length=100)]


@dataclass(frozen=True, slots=True)
class Rate:
    """An accept rate with its confidence interval. If `n` is 0, `accept_rate`, `low` and `high` are None, not 0."""

    approved: int
    rejected: int
    n: int
    accept_rate: float | None
    low: float | None  # the 95% Wilson interval
    high: float | None


class Direction(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "unclear"  # the difference is not statistically significant
    TOO_FEW = "too_few"


@dataclass(frozen=True, slots=True)
class Trend:
    """The direction in which the accept rate changed over the whole period."""

    since: datetime
    until: datetime
    current: Rate  # the later half of the verdicts
    previous: Rate  # the earlier half
    direction: Direction
    p_value: float | None  # None if `direction` is TOO_FEW


@dataclass(frozen=True, slots=True)
class Week:
    name: str  # ISO 8601, such as 2026-W53
    start: date  # the Monday of the week
    rate: Rate


@dataclass(frozen=True, slots=True)
class Bucket:
    """A sequence of consecutive verdicts, drawn as one point of the chart."""

    first: date
    last: date
    rate: Rate


class Trust(StrEnum):
    EARNED = "earned"
    NOT_YET = "not_yet"
    POOR = "poor"  # the interval's upper bound is below 0.5
    TOO_FEW = "too_few"


@dataclass(frozen=True, slots=True)
class Group:
    """Statistics for the proposals of one category, scope or source."""

    name: str  # empty for proposals without that label
    rate: Rate
    trust: Trust
    helped: int
    hurt: int  # includes `reverted`
    reverted: int
    lately: Rate
    hurt_lately: int


@dataclass(frozen=True, slots=True)
class Funnel:
    """How many of the proposals first seen in the period have reached each stage."""

    seen: int
    filed: int
    decided: int
    approved: int
    applied: int


@dataclass(frozen=True, slots=True)
class CodeCount:
    code: str
    count: int


@dataclass(frozen=True, slots=True)
class VerdictLatency:
    """The time from filing to the current verdict, over `n` proposals."""

    n: int
    median_seconds: float | None
    p90_seconds: float | None


@dataclass(frozen=True, slots=True)
class DeepeningStats:
    deepened: int  # how many of `decided` were deepened before their verdict
    decided: int
    afterwards: Rate


@dataclass(frozen=True, slots=True)
class RepeatedProposal:
    """A rejected or applied proposal whose idea was submitted again `repeats` times."""

    id: str
    what: str
    repeats: int
    reason: str  # the owner's reason for rejecting the proposal or reporting that it hurt
    issue: str | None = None
    url: str | None = None


@dataclass(frozen=True, slots=True)
class OwnerTask:
    """An item that needs the owner's action: blocked work, a human step, a pending verdict or a change that hurt."""

    id: str
    what: str
    code: str  # the cause code of blocked work, or `human_step`, `awaiting` or `hurt`
    since: datetime
    detail: str = ""
    issue: str | None = None
    url: str | None = None
    revert: bool = False  # true if the blocked job is a revert


@dataclass(frozen=True, slots=True)
class Report:
    """The complete report. Times are in `timezone`. Proposal lists are truncated; `*_total` fields give full counts."""

    generated_at: datetime
    timezone: str
    since: datetime | None
    until: datetime | None  # exclusive
    by: str  # category, scope or source
    overall: Rate
    helped: int  # counted among the period's approvals
    hurt: int  # includes `reverted`
    reverted: int
    trend: Trend
    buckets: tuple[Bucket, ...]  # oldest first; empty with too few verdicts
    lately_since: date | None
    worst: Group | None  # the worst of `groups` by recent verdicts; None if none qualifies
    weeks: tuple[Week, ...]  # oldest first, with no gaps; empty with no verdicts
    groups: tuple[Group, ...]  # grouped by `by`, most verdicts first
    categories: tuple[Group, ...]
    funnel: Funnel
    waiting: tuple[CodeCount, ...]  # proposals still in the funnel, by status; see `phrases.describe_waiting_code`
    time_to_verdict: VerdictLatency
    deepening: DeepeningStats
    spared: int  # suppressed submissions of rejected ideas
    repeated_rejections: tuple[RepeatedProposal, ...]
    recurring_total: int  # applied ideas that were proposed again
    recurring: tuple[RepeatedProposal, ...]
    blocked_total: int  # the current count, independent of the period
    blocked: tuple[OwnerTask, ...]
    steps_total: int  # currently open human steps
    steps: tuple[OwnerTask, ...]
    awaiting_total: int  # proposals that currently need a verdict
    awaiting: tuple[OwnerTask, ...]
    hurting_total: int  # changes that hurt and are still applied
    hurting: tuple[OwnerTask, ...]
    refused: tuple[CodeCount, ...]  # refused verdicts, by reason code

    @property
    def tasks(self) -> tuple[OwnerTask, ...]:
        return self.blocked + self.steps + self.awaiting

    @property
    def tasks_total(self) -> int:
        return self.blocked_total + self.steps_total + self.awaiting_total

    @property
    def worst_first(self) -> list[Group]:
        """The groups in display order: the worst, then those with changes that hurt, so that truncation keeps them."""
        return sorted(self.groups, key=lambda group: (group != self.worst, not group.hurt))


class ReportOptions(StrictModel):
    format: Literal["json", "text", "csv", "html"] = "json"
    since: TimeExpression | None = None
    until: TimeExpression | None = None
    by: Literal["category", "scope", "source"] = "category"
    timezone: TimeZoneName | None = None


def get_report_timezone(ledger: Ledger) -> str:
    """Return the owner's time zone name, or "UTC". It is stored in the ledger for callers that have no settings."""
    with ledger.read() as tx:
        return tx.metadata.get(_TIMEZONE_KEY) or "UTC"


def save_report_timezone(ledger: Ledger, name: str) -> None:
    """Store the time zone `name` in the ledger, if it differs from the stored one."""
    if get_report_timezone(ledger) != name:
        with ledger.write() as tx:
            tx.metadata.set(_TIMEZONE_KEY, name)
