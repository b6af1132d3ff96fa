"""Aggregation of ledger events into a report, and parsing of its period."""

from collections import Counter
from dataclasses import astuple, replace
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from feedback.reports import html, phrases, text
from feedback.reports.aggregation import compute_report
from feedback.reports.periods import parse_period
from proposals.errors import InputError
from proposals.ledger import Ledger
from proposals.model import lifecycle
from proposals.model.policy import PromotionPolicy
from proposals.model.proposal import Status
from proposals.times import DAY, HOUR
from tests.feedback.reports.ledgers import NOW, History, populate_ledger, store_histories

pytestmark = pytest.mark.slow

START = NOW - 10 * DAY


@pytest.fixture
def ledger(database):
    with Ledger.create(database) as ledger:
        yield ledger


def build_report(ledger, since=None, until=None, zone="UTC", by="category"):
    return compute_report(ledger, PromotionPolicy(), parse_period(since, until, ZoneInfo(zone), NOW), NOW, by)


def parse_timestamp(text):
    return datetime.fromisoformat(text).timestamp()


def test_empty_ledger_has_no_accept_rate(ledger):
    report = build_report(ledger)
    assert report.overall.accept_rate is None
    assert report.weeks == ()
    assert report.trend.direction == "too_few"


def test_small_history_gives_the_expected_counts(ledger):
    applied = (
        History(1, START, "Applied")
        .file_issue(START)
        .record_revision(START + 1)
        .record_approval(START + HOUR)
        .record_application(START + DAY)
    )
    lapsed = History(6, START).file_issue(START).record_approval(START + 1)
    lapsed.apply_transition(lifecycle.mark_lapsed(lapsed.proposal, "deleted", START + 2), START + 2)
    rejected = (
        History(2, START, "Rejected")
        .file_issue(START)
        .record_approval(START + 1)
        .record_rejection(START + 2 * HOUR, "No.")
    )
    histories = [
        applied,
        rejected.add_sighting(START + DAY).add_sighting(START + 2 * DAY),
        History(3, START, "Stuck")
        .file_issue(START)
        .record_refusal(START + 1)
        .record_approval(START + 6 * HOUR)
        .mark_blocked(START + DAY),
        History(4, START + DAY, "Applied", applied.proposal)
        .add_sighting(START + 2 * DAY)
        .add_sighting(START + 3 * DAY),
        History(5, START, kind="call", tool="rm")
        .file_issue(START)
        .record_refusal(START)
        .record_rejection(START + 1)
        .add_sighting(START + 2),
        lapsed,
        History(7, START + DAY, earlier=lapsed.proposal),
    ]
    store_histories(ledger, histories)
    report = build_report(ledger)
    assert astuple(report.overall)[:3] == (2, 1, 3)
    assert astuple(report.funnel) == (6, 4, 3, 2, 1)
    assert dict(map(astuple, report.waiting)) == {"blocked": 1, "collecting": 1, "few_sightings": 1, "lapsed": 1}
    assert astuple(report.time_to_verdict) == (3, 2 * HOUR, 6 * HOUR)
    assert report.deepening.deepened == 1
    assert report.deepening.afterwards.accept_rate == 1
    assert report.spared == 2
    assert [astuple(proposal)[1:4] for proposal in report.repeated_rejections] == [("Rejected", 2, "No.")]
    assert report.recurring_total == 1
    assert [astuple(proposal)[:3] for proposal in report.recurring] == [("p-00000001", "Applied", 3)]
    assert report.blocked_total == 1
    assert [(task.what, task.code) for task in report.blocked] == [("Stuck", "handler_failed")]
    assert [astuple(entry) for entry in report.refused] == [("stranger", 1)]
    recent_report = build_report(ledger, since="8d")
    assert recent_report.overall.n == 0
    assert recent_report.spared == 1
    assert recent_report.recurring[0].repeats == 2
    assert recent_report.refused == ()


@pytest.mark.parametrize("zone", ["UTC", "America/Santiago", "Australia/Lord_Howe", "Pacific/Kiritimati"])
def test_long_history_matches_an_independent_count(ledger, zone):
    decided = [
        history.proposal for history in populate_ledger(ledger, 400, days=420) if history.proposal.accepted is not None
    ]
    report = build_report(ledger, zone=zone, by="scope")
    weeks = Counter(
        "{}-W{:02}".format(*datetime.fromtimestamp(proposal.decided_at, ZoneInfo(zone)).isocalendar())
        for proposal in decided
    )
    assert {week.name: week.rate.n for week in report.weeks if week.rate.n} == weeks
    assert {group.name: group.rate.approved for group in report.groups} == Counter(
        proposal.content.scope for proposal in decided if proposal.accepted
    )
    accepted = [proposal.accepted for proposal in sorted(decided, key=lambda proposal: proposal.decided_at)]
    assert [entry.rate.approved for entry in report.buckets] == [
        sum(accepted[index : index + 50]) for index in range(0, 400, 50)
    ]
    assert report.trend.previous.approved == sum(accepted[:200])
    assert report.trend.current.approved == sum(accepted[200:])


def generate_histories(verdicts, days):
    """Yield histories with evenly spaced verdicts. `verdicts` holds `(category, is_approved)` pairs."""
    for index, (category, approved) in enumerate(verdicts):
        decided_at = NOW - days * DAY * (1 - index / len(verdicts))
        history = History(index, decided_at, category=category).file_issue(decided_at)
        yield history.record_approval(decided_at) if approved else history.record_rejection(decided_at)


@pytest.mark.parametrize("since", [None, "26w"])
def test_slow_rise_over_six_months_is_detected(ledger, since):
    store_histories(
        ledger,
        list(generate_histories([("", index * 0.618 % 1 < 0.41 + 0.31 * index / 900) for index in range(900)], 180)),
    )
    assert build_report(ledger, since).trend.direction == "better"


def test_worst_group_is_chosen_by_recent_verdicts_and_listed_first(ledger):
    early = [("mended", False), ("slipped", True)] * 60
    late = [("mended", True)] * 24 + [("slipped", False)] * 5 + [("once", False)]
    store_histories(ledger, list(generate_histories(early + late, 150)))
    report = build_report(ledger)
    assert [(group.name, group.lately.rejected) for group in report.worst_first] == [
        ("slipped", 5),
        ("mended", 0),
        ("once", 1),
    ]
    assert report.worst.rate.accept_rate > report.groups[0].rate.accept_rate
    assert build_report(ledger, until="31d").worst.name == "mended"
    assert build_report(ledger, by="source").worst is None


def test_helped_hurt_and_reverted_are_counted(ledger):
    outcomes = ["helped", "hurt", "reverted", "hurt"]
    assessed = [
        History(index, START, category="a")
        .file_issue(START)
        .record_approval(START)
        .record_application(START)
        .record_outcome(START, outcome)
        for index, outcome in enumerate(outcomes)
    ]
    assessed[1].add_sighting(START + 1)
    assessed[2].record_outcome(START + 1, "helped")  # ignored, because the change is already reverted
    assessed[3].start_revert(START + 1).mark_blocked(START + 1)
    adopted = History(8, START)
    adopted.proposal = replace(adopted.proposal, review_status=Status.REJECTED, filed_at=0.0)
    store_histories(
        ledger,
        [
            *assessed,
            History(9, START, category="b").file_issue(START).record_approval(START).record_application(START),
            adopted.add_sighting(START + 1),
        ],
    )
    report = build_report(ledger)
    assert [(entry.helped, entry.hurt, entry.reverted) for entry in (report, *report.groups)] == [
        (1, 3, 1),
        (1, 3, 1),
        (0, 0, 0),
    ]
    assert report.overall.accept_rate == 1
    assert report.worst.name == "a"
    assert astuple(report.funnel) == (5, 5, 5, 5, 5)
    assert [entry.code for entry in report.waiting] == ["blocked"]
    assert [(entry.issue, entry.revert) for entry in report.hurting] == [("ENG-1", False)]
    for page in (text.render_text_report(report), html.render_html_report(report)):
        assert report.hurting[0].url in page.partition("Hurt, and still in place")[2].partition("By category")[0]
        assert "For trust only" in " ".join(page.split())
    assert phrases.describe_owner_task(*report.blocked) == "Revert blocked: its handler failed"
    assert [idea.issue for idea in report.repeated_rejections] == ["ENG-1", None]


@pytest.mark.parametrize(
    ("midnight", "expected_names"),
    [
        ("2026-03-30T00:00+02:00", ["2026-W13", "2026-W14"]),  # after a week of 167 hours
        ("2026-10-26T00:00+01:00", ["2026-W43", "2026-W44"]),  # after a week of 169 hours
        ("2025-12-29T00:00+01:00", ["2025-W52", "2026-W01"]),
        ("2021-01-04T00:00+01:00", ["2020-W53", "2021-W01"]),
    ],
)
def test_a_week_ends_at_local_midnight(ledger, midnight, expected_names):
    boundary = parse_timestamp(midnight)
    store_histories(
        ledger,
        [
            History(1, 1).file_issue(1).record_rejection(boundary - 0.5),
            History(2, 1).file_issue(1).record_approval(boundary),
        ],
    )
    first, second, third = build_report(ledger, zone="Europe/Berlin").weeks[:3]
    assert [first.name, second.name] == expected_names
    assert [week.rate.accept_rate for week in (first, second, third)] == [0, 1, None]
    assert (
        build_report(ledger, until=midnight).overall.approved
        == build_report(ledger, since=midnight).overall.rejected
        == 0
    )


def test_periods_are_parsed_in_the_time_zone():
    zone = ZoneInfo("Europe/Berlin")
    day = parse_period("2026-03-29", "2026-03-29", zone, NOW)
    assert day.since == parse_timestamp("2026-03-28T23:00Z")
    assert day.until - day.since == 23 * HOUR
    other = parse_period("2026-07-01T09:00", "2w", zone, NOW)
    assert other.since == parse_timestamp("2026-07-01T07:00Z")
    assert other.until == NOW - 14 * DAY


@pytest.mark.parametrize("since", ["", "soon", "-3d", "2026-02-30", "0001-01-01", "9999-12-31", "2030-01-01", "1d"])
def test_invalid_period_error_names_the_option(since):
    with pytest.raises(InputError, match="since"):
        parse_period(since, "2d", ZoneInfo("UTC"), NOW)
