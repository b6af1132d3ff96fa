"""Text shared by all report formats. Only `format_group_name` and `format_line` return agent-supplied text."""

from collections import Counter
from datetime import datetime, time, timedelta
from math import ceil, floor

from feedback.reports.model import Direction, Group, OwnerTask, Rate, Report, Trend, Trust, VerdictLatency
from feedback.reports.statistics import (
    APPROVALS_PER_HURT,
    MIN_VERDICTS_FOR_TREND,
    MIN_VERDICTS_FOR_TRUST,
    TRUST_THRESHOLD,
)
from proposals.masking import escape_around_masks, escape_hidden_characters, truncate_escaped
from proposals.model.enums import CauseCode, ReplyCode
from proposals.times import DAY, HOUR, MINUTE

NO_DATA = "no data"
TRUST_NOTE = (
    f"A class earns trust when its interval starts at {TRUST_THRESHOLD:.0%} or more, "
    f"over at least {MIN_VERDICTS_FOR_TRUST} verdicts, and under 1 in {APPROVALS_PER_HURT} of its changes hurt. "
    "For trust only, a change that hurt counts as rejected: the accept rates shown count it as approved. "
    "This is advice: nothing is approved automatically, and the agent picks its own labels."
)

_HEADLINES = {
    Direction.BETTER: "The proposals are getting better.",
    Direction.WORSE: "The proposals are getting worse.",
    Direction.UNCLEAR: "No clear change: chance could explain the difference.",
    Direction.TOO_FEW: "Too few verdicts to tell whether the proposals are getting better.",
}
_TRUST_TEXTS = {
    Trust.EARNED: "has earned more trust",
    Trust.NOT_YET: "keep reviewing",
    Trust.POOR: "mostly rejected or hurt",
    Trust.TOO_FEW: "too few to tell",
}
_WAITING_TEXTS = {
    "few_sightings": "too few sightings to be filed",
    "collecting": "not filed yet: waiting for the budget, a need or another rule",
    "held": "held because it resembles a rejected idea",
    "awaiting": "waiting for the owner's verdict",
    "deepening": "being revised",
    "deferred": "deferred by the owner",
    "stale": "out of the owner's queue because its preflight failed",
    "approved": "approved, waiting for a gate or a worker",
    "running": "being applied",
    "blocked": "blocked, waiting for the owner",
    "duplicate": "marked as duplicate",
    "lapsed": "closed with no verdict",
}
_TASK_TEXTS = {
    "awaiting": "Needs your verdict",
    "human_step": "A step for you to do",
    CauseCode.STUCK: "Blocked: the agent cannot continue",
    CauseCode.STEP_CANCELED: "Blocked: a human step was canceled",
    CauseCode.NEED_FAILED: "Blocked: it needs a change that will not be applied",
    CauseCode.RESTORED_BACKUP: "Blocked: after a restored backup, it may have run already",
    CauseCode.HANDLER_FAILED: "Blocked: its handler failed",
    CauseCode.LEASE_EXPIRED: "Blocked: its worker stopped responding",
    CauseCode.REVERT_UNCLAIMED: "Blocked: no worker claimed it",
}
_REFUSAL_CODES_BY_TEXT = {
    "not given by an owner": (ReplyCode.NON_OWNER, ReplyCode.BOT, ReplyCode.SYNCED),
    "the tracker did not show who gave it": (
        ReplyCode.UNPROVEN,
        ReplyCode.AMBIGUOUS,
        ReplyCode.CLOSING,
        ReplyCode.COVERED,
        ReplyCode.LABELS_CHANGED,
    ),
    "the comment was edited": (ReplyCode.EDITED_COMMENT,),
    "its meaning was unclear": (ReplyCode.UNCLEAR, ReplyCode.ORDER, ReplyCode.NOT_AN_OPTION),
    "the issue had changed, or was not shown yet": (
        ReplyCode.EDITED,
        ReplyCode.STALE,
        ReplyCode.CORRECTED,
        ReplyCode.TOO_EARLY,
        ReplyCode.NOT_SHOWN,
    ),
    "the one-time code was missing or wrong": (ReplyCode.CODE_NEEDED, ReplyCode.CODE_WRONG, ReplyCode.CODE_LOCKED),
}
_REFUSAL_TEXT_BY_CODE: dict[str, str] = {code: text for text, codes in _REFUSAL_CODES_BY_TEXT.items() for code in codes}


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage. Only exactly 0 and 1 give 0% and 100%; rounding never does."""
    if fraction is None:
        return NO_DATA
    return f"{min(max(fraction, 0.01), 0.99) if 0 < fraction < 1 else fraction:.0%}"


def format_interval(value: Rate) -> str:
    """Format the confidence interval, rounded outward so that it never appears to reach a threshold that it misses."""
    if value.low is None or value.high is None:
        return NO_DATA
    return f"{floor(round(value.low * 100, 6))}% to {ceil(round(value.high * 100, 6))}%"


def format_rate(value: Rate) -> str:
    """Format an accept rate with its counts and confidence interval."""
    if not value.n:
        return NO_DATA
    counts = f"{value.approved:,} of {value.n:,}"
    return f"{format_percent(value.accept_rate)} ({counts}; 95% interval {format_interval(value)})"


def get_headline(trend: Trend) -> str:
    """Return the sentence that states the direction of `trend`."""
    return _HEADLINES[trend.direction]


def format_trend_comparison(trend: Trend) -> str:
    """Return a sentence that compares the two halves of `trend`, or says how many more verdicts it needs."""
    before, after = trend.previous, trend.current
    if trend.direction is Direction.TOO_FEW:
        return f"A trend needs {MIN_VERDICTS_FOR_TREND} verdicts: {MIN_VERDICTS_FOR_TREND - before.n - after.n} more."
    return (
        f"From {trend.since.date()} to {_format_period_end(trend.until)[:10]}, "
        f"{before.approved:,} of the first {before.n:,} proposals were approved, "
        f"and {after.approved:,} of the last {after.n:,}."
    )


def format_outcomes(record: Report | Group) -> str:
    """Format the helped, hurt and reverted counts of `record`. Return "" if the owner reported no outcome."""
    if not record.helped and not record.hurt:
        return ""
    return f"{record.helped:,} helped, {record.hurt:,} hurt" + (
        f" ({record.reverted:,} reverted)" if record.reverted else ""
    )


def format_recent_record(group: Group, report: Report) -> str:
    """Format the recent rejection and hurt counts of `group`."""
    hurt = f", and {group.hurt_lately:,} hurt" if group.hurt_lately else ""
    return f"{group.lately.rejected:,} of {group.lately.n:,} rejected since {report.lately_since}{hurt}"


def list_recommendations(report: Report) -> list[str]:
    """Return the recommended actions for the owner, most urgent first."""
    pending = [
        (report.blocked_total, "retry or abandon {}", "blocked change"),
        (report.steps_total, "do {}", "human step"),
        (report.awaiting_total, "decide on {}", "proposal"),
    ]
    actions = ", ".join(text.format(format_count(count, noun)) for count, text, noun in pending if count)
    lines = [f"{actions.capitalize()}."] if actions else []
    if report.worst:
        lines.append(f"Correct the agent's instructions for the worst {report.by}.")
    elif report.trend.direction is Direction.WORSE:
        lines.append("Look for what changed in the agent, and give a reason with each rejection.")
    if report.hurt > report.helped:
        lines.append("More changes hurt than helped: approve with more care.")
    elif report.funnel.applied and not format_outcomes(report):
        lines.append("Comment “helped” or “hurt” on applied issues.")
    if report.hurting_total:
        lines.append("Comment “revert” to undo a change that hurt and is still in place. They are listed below.")
    return lines or ["Nothing needs you now."]


def describe_owner_task(value: OwnerTask) -> str:
    """Return the description of what a task needs from the owner, or of why it is blocked."""
    text = _TASK_TEXTS.get(value.code, "Blocked")
    return f"Revert {text.lower()}" if value.revert else text


def count_refusals_by_reason(report: Report) -> list[tuple[str, int]]:
    """Return (reason text, count) pairs for the refused verdicts, most frequent first."""
    counts: Counter[str] = Counter()
    for entry in report.refused:
        counts[_REFUSAL_TEXT_BY_CODE.get(entry.code, "not possible then; the reply on the issue says why")] += (
            entry.count
        )
    return counts.most_common()


def describe_trust(value: Trust) -> str:
    return _TRUST_TEXTS[value]


def format_trust_and_outcomes(group: Group) -> str:
    """Format the trust level and the outcome counts of `group`."""
    return "; ".join(filter(None, (describe_trust(group.trust), format_outcomes(group))))


def describe_waiting_code(code: str) -> str:
    return _WAITING_TEXTS[code]


def format_line(masked: str, width: int) -> str:
    """Return a report's masked text as one printable line of at most `width` characters."""
    return truncate_escaped(escape_around_masks(" ".join(masked.split()), escape_hidden_characters), width)


def format_group_name(name: str) -> str:
    """Return the group name `name`, or a placeholder if it is empty."""
    return name or "(none)"


def describe_period(report: Report) -> str:
    since = f"From {format_datetime(report.since)}" if report.since else "From the start"
    return f"{since} to {_format_period_end(report.until or report.generated_at)} ({report.timezone}), by {report.by}"


def format_datetime(at: datetime) -> str:
    """Format `at` to the minute, or as a date alone if it is midnight."""
    return at.date().isoformat() if at.time() == time() else f"{at:%Y-%m-%d %H:%M}"


def _format_period_end(at: datetime) -> str:
    """Format the exclusive end `at` of a period. Midnight is shown as the previous day."""
    return format_datetime(at - timedelta(days=1) if at.time() == time() else at)


def format_duration(seconds: float | None) -> str:
    """Format `seconds` in the largest unit that fits at least twice."""
    if seconds is None:
        return NO_DATA
    for unit, name in ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")):
        if seconds >= 2 * unit:
            return format_count(round(seconds / unit), name)
    return format_count(round(seconds), "second")


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, pluralised unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_verdict_latency(latency: VerdictLatency) -> str:
    """Format the median and 90th percentile of `latency`."""
    if not latency.n:
        return NO_DATA
    median, p90 = format_duration(latency.median_seconds), format_duration(latency.p90_seconds)
    return f"half within {median}, nine in ten within {p90} ({format_count(latency.n, 'verdict')})"
