"""Report statistics, checked against known values and independent computations."""

import random
from collections import Counter
from math import sqrt
from statistics import NormalDist, correlation

import pytest

from feedback.reports import phrases
from feedback.reports.statistics import (
    choose_bucket_count,
    classify_trust,
    compute_cochran_armitage_z,
    compute_rate,
    compute_trend_direction,
)


# Reference values from SciPy: binomtest(approved, n).proportion_ci(method="wilson").
@pytest.mark.parametrize(
    ("approved", "n", "low", "high"),
    [(81, 263, 0.2553, 0.3662), (15, 148, 0.0624, 0.1605), (0, 20, 0, 0.1611), (1, 29, 0.0061, 0.1718)],
)
def test_wilson_matches_known_intervals(approved, n, low, high):
    rate = compute_rate(approved, n - approved)
    assert (rate.low, rate.high) == pytest.approx((low, high), abs=5e-5)


def test_wilson_bounds_are_the_critical_points_of_the_score_test():
    rng, z = random.Random(1), NormalDist().inv_cdf(0.975)
    for _ in range(200):
        rate = compute_rate(rng.randint(1, 500), rng.randint(1, 500))
        scores = [(rate.accept_rate - p) / sqrt(p * (1 - p) / rate.n) for p in (rate.low, rate.high)]
        assert scores == pytest.approx([z, -z])


def test_the_trend_test_matches_a_known_value():
    # R's example for prop.trend.test gives a chi-squared of 8.2249.
    table = [(1, 83, 86), (2, 90, 93), (3, 129, 136), (4, 70, 82)]
    scores, outcomes = zip(
        *((score, k < success_count) for score, success_count, n in table for k in range(n)), strict=True
    )
    z = compute_cochran_armitage_z(scores, outcomes)
    assert z == pytest.approx(-sqrt(8.2249), abs=1e-4)
    assert z == pytest.approx(correlation(scores, outcomes) * sqrt(len(scores)))


def simulate_detection_rates(initial_probability, final_probability, verdict_count, run_count=2000):
    """Return the share of runs that detect each direction, for a linearly changing approval probability."""
    rng, direction_counts = random.Random(3), Counter()
    for _ in range(run_count):
        times = sorted(rng.random() for _ in range(verdict_count))
        direction_counts[
            compute_trend_direction(
                times,
                [rng.random() < initial_probability + (final_probability - initial_probability) * at for at in times],
            )[0]
        ] += 1
    return {direction: direction_counts[direction] / run_count for direction in ("better", "worse")}


def test_real_trend_is_detected():
    assert simulate_detection_rates(0.4, 0.7, 300)["better"] >= 0.8
    assert simulate_detection_rates(0.7, 0.4, 300)["worse"] >= 0.8


@pytest.mark.parametrize(("probability", "verdict_count"), [(0.55, 300), (0.9, 300), (0.55, 60), (0.55, 20), (0.9, 20)])
def test_constant_rate_is_rarely_reported_as_a_trend(probability, verdict_count):
    assert sum(simulate_detection_rates(probability, probability, verdict_count).values()) <= 0.06


@pytest.mark.parametrize(
    ("times", "accepted", "expected_direction"),
    [
        (range(19), [False] * 9 + [True] * 10, "too_few"),
        (range(20), [False] * 10 + [True] * 10, "better"),
        (range(20), [True] * 20, "unclear"),
        ([5] * 20, [False] * 10 + [True] * 10, "unclear"),
        ([-1e9, *range(19)], [False] + [True] * 19, "unclear"),
    ],
)
def test_trend_direction(times, accepted, expected_direction):
    assert compute_trend_direction(times, accepted)[0] == expected_direction


def test_bucket_count_grows_with_the_verdict_count():
    assert [choose_bucket_count(n) for n in (0, 19, 20, 60, 300, 100_000)] == [0, 0, 2, 3, 7, 12]


def test_trust_falls_as_changes_hurt():
    assert [classify_trust(compute_rate(100, 0), hurt_count) for hurt_count in (0, 4, 5, 70)] == [
        "earned",
        "earned",
        "not_yet",
        "poor",
    ]


@pytest.mark.parametrize(
    ("verdict_counts", "expected_trust"),
    [
        ((19, 0), "too_few"),
        ((20, 0), "earned"),
        ((18, 2), "not_yet"),
        ((3, 17), "poor"),
        ((0, 10), "poor"),
        ((0, 9), "too_few"),
    ],
)
def test_trust_classification(verdict_counts, expected_trust):
    assert classify_trust(compute_rate(*verdict_counts)) == expected_trust


def test_rounding_never_gives_zero_or_a_hundred_percent():
    assert [phrases.format_percent(p) for p in (None, 0, 0.001, 0.999, 1)] == ["no data", "0%", "1%", "99%", "100%"]
