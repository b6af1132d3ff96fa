"""Confidence intervals and significance tests for small samples. No I/O."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from math import erfc, isqrt, sqrt

from feedback.reports.model import Direction, Group, Rate, Trust

Z_95 = 1.959963984540054  # 95% of a normal distribution lies within this many standard deviations
SIGNIFICANCE = 0.05
MIN_VERDICTS_FOR_TREND = 20
MIN_FAILURES_FOR_WORST = 2  # rejections and changes that hurt
MAX_BUCKETS = 12
MIN_VERDICTS_FOR_TRUST, MIN_VERDICTS_FOR_DISTRUST = 20, 10
TRUST_THRESHOLD = 0.8  # the minimum lower bound of the interval
APPROVALS_PER_HURT = 20  # a group is not trusted if at least 1 in this many of its approvals hurt


def compute_rate(approved: int, rejected: int) -> Rate:
    """Return the accept rate of `approved` and `rejected` verdicts, with its 95% Wilson interval."""
    total = approved + rejected
    if not total:
        return Rate(0, 0, 0, None, None, None)
    centre = (approved + Z_95**2 / 2) / (total + Z_95**2)
    margin = Z_95 * sqrt(approved * rejected / total + Z_95**2 / 4) / (total + Z_95**2)
    low, high = centre - margin if approved else 0.0, centre + margin if rejected else 1.0
    return Rate(approved, rejected, total, approved / total, low, high)


def compute_cochran_armitage_z(scores: Sequence[float], outcomes: Sequence[bool]) -> float:
    """Return the z-score of the Cochran-Armitage trend test, which is positive if successes have higher `scores`."""
    count = len(scores)
    mean, success_rate = sum(scores) / count, sum(outcomes) / count
    variance = success_rate * (1 - success_rate) * sum((score - mean) ** 2 for score in scores)
    statistic = sum(score - mean for score, success in zip(scores, outcomes, strict=True) if success)
    return statistic / sqrt(variance) if variance else 0.0


def compute_trend_direction(times: Sequence[float], accepted: Sequence[bool]) -> tuple[Direction, float | None]:
    """Return the trend direction of `accepted`, and its two-sided p-value. `times` must be in ascending order."""
    if len(times) < MIN_VERDICTS_FOR_TREND:
        return Direction.TOO_FEW, None
    # Score by rank, so that one very early verdict cannot produce a trend. Equal times share a rank.
    z_score = compute_cochran_armitage_z([bisect_left(times, at) + bisect_right(times, at) for at in times], accepted)
    if (p_value := erfc(abs(z_score) / sqrt(2))) >= SIGNIFICANCE:
        return Direction.UNCLEAR, p_value
    return Direction.BETTER if z_score > 0 else Direction.WORSE, p_value


def choose_bucket_count(verdict_count: int) -> int:
    """Return the number of chart points. Their number and size grow with `verdict_count`; each has at least 10."""
    return min(MAX_BUCKETS, isqrt(verdict_count // 5)) if verdict_count >= MIN_VERDICTS_FOR_TREND else 0


def classify_trust(accept_rate: Rate, hurt: int = 0) -> Trust:
    """Return the trust level of a group with `accept_rate`, of whose approved changes `hurt` were harmful."""
    adjusted = _count_hurt_as_rejected(accept_rate, hurt)
    if adjusted.low is None or adjusted.high is None or adjusted.n < MIN_VERDICTS_FOR_DISTRUST:
        return Trust.TOO_FEW
    if adjusted.high < 0.5:
        return Trust.POOR
    if adjusted.n < MIN_VERDICTS_FOR_TRUST:
        return Trust.TOO_FEW
    return (
        Trust.EARNED
        if adjusted.low >= TRUST_THRESHOLD and hurt * APPROVALS_PER_HURT < accept_rate.approved
        else Trust.NOT_YET
    )


def find_worst_group(groups: Sequence[Group]) -> Group | None:
    """Return the group whose recent accept rate has the lowest upper bound, among those below average, or None.

    Changes that hurt count as rejections, and a group needs `MIN_FAILURES_FOR_WORST` rejections to qualify.
    """
    rates = {group: _count_hurt_as_rejected(group.lately, group.hurt_lately) for group in groups}
    total_approved, total_count = (
        sum(adjusted.approved for adjusted in rates.values()),
        sum(adjusted.n for adjusted in rates.values()),
    )
    below_average = (
        group
        for group, adjusted in rates.items()
        if adjusted.rejected >= MIN_FAILURES_FOR_WORST and adjusted.approved * total_count < total_approved * adjusted.n
    )
    return min(below_average, key=lambda group: rates[group].high or 0, default=None)


def _count_hurt_as_rejected(accept_rate: Rate, hurt: int) -> Rate:
    """Return `accept_rate` recomputed with `hurt` of its approvals counted as rejections."""
    return compute_rate(accept_rate.approved - hurt, accept_rate.rejected + hurt)
