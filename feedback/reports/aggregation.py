"""Compute the report that every format renders. Events are aggregated in SQL. Calls and questions are excluded."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from itertools import pairwise
from math import ceil, isfinite
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, and_, case, func, literal, select, true

from feedback.reports import statistics
from feedback.reports.model import (
    Bucket,
    CodeCount,
    DeepeningStats,
    Funnel,
    Group,
    OwnerTask,
    Rate,
    RepeatedProposal,
    Report,
    Trend,
    VerdictLatency,
    Week,
)
from feedback.reports.periods import Period
from feedback.reports.statistics import compute_rate
from proposals.ledger import Ledger, Transaction
from proposals.ledger.tables import events, issues, proposals, steps
from proposals.masking import mask_text
from proposals.model.enums import CauseCode
from proposals.model.kinds import IDEA_KINDS
from proposals.model.policy import PromotionPolicy
from proposals.model.proposal import FINISHED_STATUSES, NEED_SATISFIED_STATUSES, REJECTED_STATUSES, Status, StepState
from proposals.times import DAY

RECENT_SECONDS, RECENT_VERDICT_COUNT = 30 * DAY, 30  # the longer window applies
MAX_REPEATED_REJECTIONS, MAX_LISTED = 10, 100

_IS_PROPOSAL = proposals.c.kind.in_(IDEA_KINDS)
_WHAT = proposals.c.content["what"].as_string().label("what")
_BLOCKED_QUERY = select(
    _WHAT, *(proposals.c.course["block", key].as_string().label(key) for key in ("code", "detail"))
).where(proposals.c.status == Status.BLOCKED)
_AWAITING_QUERY = select(_WHAT, literal("awaiting").label("code")).where(proposals.c.status == Status.AWAITING)
_HURTING_QUERY = select(_WHAT, literal("hurt").label("code")).where(
    proposals.c.status == Status.APPLIED, proposals.c.helped.is_(False)
)
_OPEN_STEPS_QUERY = (
    select(steps.c.text.label("what"), literal("human_step").label("code"), issues.c.identifier, issues.c.url)
    .join_from(steps, proposals, steps.c.proposal_id == proposals.c.id)
    .join(issues, issues.c.id == steps.c.issue_id)
    .where(steps.c.state == StepState.OPEN, proposals.c.status.not_in(sorted(FINISHED_STATUSES)))
)


class _VerdictRow(NamedTuple):
    """A proposal's current approval or rejection."""

    id: str
    at: float
    accepted: bool
    filed_at: float | None
    category: str
    label: str
    helped: bool | None
    reverted: bool


def compute_report(ledger: Ledger, policy: PromotionPolicy, period: Period, now: float, by: str = "category") -> Report:
    """Return the report for `period`, grouped by the column `by`: category, scope or source."""
    with ledger.read() as tx:
        verdicts, first_deepened = _read_verdicts(tx, period, by), _read_first_deepened(tx)
        funnel, waiting = _read_funnel(tx, period, policy.min_sightings)
        suppressed_count, repeated = _read_suppressed(tx, period)
        recurring_total, recurring = _read_recurring(tx, period)
        blocked_total, blocked = _read_tasks(tx, period, _BLOCKED_QUERY)
        steps_total, open_steps = _read_tasks(tx, period, _OPEN_STEPS_QUERY)
        awaiting_total, awaiting = _read_tasks(tx, period, _AWAITING_QUERY)
        hurting_total, hurting = _read_tasks(tx, period, _HURTING_QUERY)
        refused = _read_refused(tx, period)
    recent_since = _find_recent_start(verdicts)
    categories = _compute_groups(verdicts, recent_since, lambda verdict: verdict.category)
    groups = categories if by == "category" else _compute_groups(verdicts, recent_since, lambda verdict: verdict.label)
    helped, hurt, reverted = _count_outcomes(verdicts)
    return Report(
        generated_at=period.to_local_datetime(now),
        timezone=period.zone.key,
        since=period.to_local_datetime(period.since) if isfinite(period.since) else None,
        until=period.to_local_datetime(period.until) if isfinite(period.until) else None,
        by=by,
        overall=_compute_accept_rate(verdicts),
        helped=helped,
        hurt=hurt,
        reverted=reverted,
        trend=_compute_trend(verdicts, period, now),
        buckets=_compute_buckets(verdicts, period),
        lately_since=period.to_local_datetime(recent_since).date() if verdicts else None,
        worst=statistics.find_worst_group(groups),
        weeks=_compute_weekly_rates(verdicts, period, now),
        groups=groups,
        categories=categories,
        funnel=funnel,
        waiting=waiting,
        time_to_verdict=_compute_latency(verdicts),
        deepening=_compute_deepening_stats(verdicts, first_deepened),
        spared=suppressed_count,
        repeated_rejections=repeated,
        recurring_total=recurring_total,
        recurring=recurring,
        blocked_total=blocked_total,
        blocked=blocked,
        steps_total=steps_total,
        steps=open_steps,
        awaiting_total=awaiting_total,
        awaiting=awaiting,
        hurting_total=hurting_total,
        hurting=hurting,
        refused=refused,
    )


def _compute_accept_rate(verdicts: Sequence[_VerdictRow]) -> Rate:
    approved = sum(verdict.accepted for verdict in verdicts)
    return compute_rate(approved, len(verdicts) - approved)


def _count_outcomes(verdicts: Sequence[_VerdictRow]) -> tuple[int, int, int]:
    """Return how many approved changes helped, hurt and were reverted. The hurt count includes the reverted."""
    with_outcome = [verdict for verdict in verdicts if verdict.helped is not None and verdict.accepted]
    helped = sum(verdict.helped is True and not verdict.reverted for verdict in with_outcome)
    return helped, len(with_outcome) - helped, sum(verdict.reverted for verdict in with_outcome)


def _compute_trend(verdicts: Sequence[_VerdictRow], period: Period, now: float) -> Trend:
    """Return the trend test's result, with the accept rates of the later and earlier halves of `verdicts`."""
    end, midpoint = min(period.until, now), len(verdicts) // 2
    start = period.since if isfinite(period.since) else verdicts[0].at if verdicts else end
    test_result = statistics.compute_trend_direction(
        [verdict.at for verdict in verdicts], [verdict.accepted for verdict in verdicts]
    )
    return Trend(
        period.to_local_datetime(start),
        period.to_local_datetime(end),
        _compute_accept_rate(verdicts[midpoint:]),
        _compute_accept_rate(verdicts[:midpoint]),
        *test_result,
    )


def _compute_buckets(verdicts: Sequence[_VerdictRow], period: Period) -> tuple[Bucket, ...]:
    """Split `verdicts` into consecutive buckets of equal size, so that no point depends on a sparse or partial week."""
    if not (count := statistics.choose_bucket_count(len(verdicts))):
        return ()
    chunks = (
        verdicts[start:end] for start, end in pairwise(len(verdicts) * index // count for index in range(count + 1))
    )
    return tuple(
        Bucket(
            period.to_local_datetime(chunk[0].at).date(),
            period.to_local_datetime(chunk[-1].at).date(),
            _compute_accept_rate(chunk),
        )
        for chunk in chunks
    )


def _find_recent_start(verdicts: Sequence[_VerdictRow]) -> float:
    """Return the time of the first recent verdict, or 0 if `verdicts` is empty.

    The recent window is the `RECENT_SECONDS` before the last verdict or the last `RECENT_VERDICT_COUNT` verdicts,
    whichever is longer.
    """
    if not verdicts:
        return 0
    start = bisect_left(verdicts, verdicts[-1].at - RECENT_SECONDS, key=lambda verdict: verdict.at)
    return verdicts[max(0, min(start, len(verdicts) - RECENT_VERDICT_COUNT))].at


def _compute_weekly_rates(verdicts: Sequence[_VerdictRow], period: Period, now: float) -> tuple[Week, ...]:
    """Return the accept rate of each week from the first verdict to the end of `period`.

    Boundaries come from the calendar, because daylight saving time changes the length of a week.
    """
    if not verdicts:
        return ()
    times = [verdict.at for verdict in verdicts]
    first, last = period.get_week_start(min(times)), period.get_week_start(max(max(times), min(period.until - 1, now)))
    mondays = [first + timedelta(days) for days in range(0, (last - first).days + 1, 7)]
    week_ends = [period.get_midnight_timestamp(monday) for monday in mondays[1:]]
    counts = Counter((bisect_right(week_ends, verdict.at), verdict.accepted) for verdict in verdicts)
    return tuple(
        Week(f"{monday:%G-W%V}", monday, compute_rate(counts[index, True], counts[index, False]))
        for index, monday in enumerate(mondays)
    )


def _compute_groups(
    verdicts: Sequence[_VerdictRow], recent_since: float, get_label: Callable[[_VerdictRow], str]
) -> tuple[Group, ...]:
    """Group `verdicts` by `get_label`, and return each group's statistics, largest group first."""
    verdicts_by_label = defaultdict(list)
    for verdict in verdicts:
        verdicts_by_label[get_label(verdict)].append(verdict)
    groups = []
    for name, members in verdicts_by_label.items():
        group_rate, (helped, hurt, reverted) = _compute_accept_rate(members), _count_outcomes(members)
        recent, trust_level = (
            [verdict for verdict in members if verdict.at >= recent_since],
            statistics.classify_trust(group_rate, hurt),
        )
        groups.append(
            Group(
                mask_text(name),
                group_rate,
                trust_level,
                helped,
                hurt,
                reverted,
                _compute_accept_rate(recent),
                _count_outcomes(recent)[1],
            )
        )
    return tuple(sorted(groups, key=lambda group: (-group.rate.n, group.name)))


def _compute_latency(verdicts: Sequence[_VerdictRow]) -> VerdictLatency:
    """Return the median and 90th percentile of the time from filing to verdict."""
    latencies = sorted(max(0.0, verdict.at - verdict.filed_at) for verdict in verdicts if verdict.filed_at is not None)
    if not (count := len(latencies)):
        return VerdictLatency(0, None, None)
    return VerdictLatency(
        count, (latencies[(count - 1) // 2] + latencies[count // 2]) / 2, latencies[ceil(count * 9 / 10) - 1]
    )


def _compute_deepening_stats(verdicts: Sequence[_VerdictRow], first_deepened: Mapping[str, float]) -> DeepeningStats:
    """Return the count and accept rate of the proposals that were deepened before their verdict."""
    # Redirecting blocked work also records a deepening, but after the current approval, so it is excluded.
    deepened = [
        verdict for verdict in verdicts if verdict.id in first_deepened and first_deepened[verdict.id] <= verdict.at
    ]
    return DeepeningStats(len(deepened), len(verdicts), _compute_accept_rate(deepened))


def build_period_filter(column: ColumnElement[float], period: Period) -> ColumnElement[bool]:
    """Return a SQL condition that is true if the timestamp in `column` is in `period`."""
    since = column >= period.since if isfinite(period.since) else true()
    return and_(since, column < period.until) if isfinite(period.until) else since


def _read_verdicts(tx: Transaction, period: Period, by: str) -> list[_VerdictRow]:
    """Return the current verdicts that were given in `period`, oldest first, with the column `by` as `label`."""
    query = select(
        proposals.c.id,
        proposals.c.decided_at,
        proposals.c.accepted,
        proposals.c.filed_at,
        proposals.c.category,
        proposals.c[by].label("label"),
        proposals.c.helped,
        proposals.c.status == Status.REVERTED,
    ).where(_IS_PROPOSAL, proposals.c.accepted.is_not(None), build_period_filter(proposals.c.decided_at, period))
    return list(map(_VerdictRow._make, tx.db.execute(query.order_by(proposals.c.decided_at, proposals.c.seq)).all()))


def _read_first_deepened(tx: Transaction) -> dict[str, float]:
    """Return the time of each proposal's first `deepened` event, by proposal id."""
    query = (
        select(events.c.proposal_id, func.min(events.c.at))
        .where(events.c.type == "deepened")
        .group_by(events.c.proposal_id)
    )
    return {row[0]: row[1] for row in tx.db.execute(query)}


def _read_funnel(tx: Transaction, period: Period, min_sightings: int) -> tuple[Funnel, tuple[CodeCount, ...]]:
    """Return the funnel of the proposals created in `period`, and counts by status of those that have not left it.

    Rejections imported by `signoff adopt` are excluded.
    """
    below_min_sightings = (
        (proposals.c.status == Status.COLLECTING) & ~proposals.c.promote & (proposals.c.sightings < min_sightings)
    )
    status_code = case((below_min_sightings, "few_sightings"), else_=proposals.c.status).label("status_code")
    stages = (
        func.count(),
        func.count(proposals.c.filed_at),
        func.count(proposals.c.accepted),
        func.count().filter(proposals.c.accepted),
    )
    # A proposal whose revert failed is blocked, so it is recognised as applied by its `helped` value.
    applied = proposals.c.status.in_([Status.APPLIED, Status.REVERTED]) | proposals.c.helped.is_not(None)
    adopted = (proposals.c.status == Status.REJECTED) & proposals.c.accepted.is_(None)
    query = select(status_code, *stages, func.count().filter(applied)).where(_IS_PROPOSAL, ~adopted)
    rows = tx.db.execute(query.where(build_period_filter(proposals.c.created_at, period)).group_by("status_code")).all()
    remaining = [
        CodeCount(row[0], row[1])
        for row in rows
        if row[0] not in NEED_SATISFIED_STATUSES | REJECTED_STATUSES | {Status.REVERTED}
    ]
    return Funnel(*(sum(row[stage] for row in rows) for stage in range(1, 6))), _sort_by_count(remaining)


def _read_suppressed(tx: Transaction, period: Period) -> tuple[int, tuple[RepeatedProposal, ...]]:
    """Return the number of submissions suppressed in `period`, and the most repeated ideas still suppressed."""
    repeats = select(events.c.proposal_id, func.count().label("n")).where(
        events.c.type == "suppressed", build_period_filter(events.c.at, period)
    )
    counts = repeats.group_by(events.c.proposal_id).subquery()
    reason = func.coalesce(proposals.c.course["reason"].as_string(), "")
    still_suppressed = proposals.c.status.in_([*REJECTED_STATUSES, Status.DUPLICATE]) | proposals.c.helped.is_(False)
    query = select(proposals.c.id, _WHAT, counts.c.n, reason, func.sum(counts.c.n).over(), still_suppressed)
    query = query.join_from(counts, proposals, proposals.c.id == counts.c.proposal_id).where(_IS_PROPOSAL)
    rows = tx.db.execute(
        query.order_by(still_suppressed.desc(), counts.c.n.desc(), proposals.c.seq).limit(MAX_REPEATED_REJECTIONS)
    ).all()
    return int(rows[0][4]) if rows else 0, _build_repeated_proposals(tx, [row[:4] for row in rows if row[5]])


def _read_recurring(tx: Transaction, period: Period) -> tuple[int, tuple[RepeatedProposal, ...]]:
    """Return the number of applied ideas that were submitted again in `period`, and the most repeated of them.

    Each idea is represented by its first applied proposal, with the sightings of all later proposals summed.
    """
    later = proposals.alias("later")
    sighting_count = select(func.count()).where(
        events.c.proposal_id == later.c.id, events.c.type == "seen", build_period_filter(events.c.at, period)
    )
    recurrences = select(later.c.idea, later.c.seq, sighting_count.scalar_subquery().label("n"))
    recurrence_rows = recurrences.where(later.c.idea != later.c.id).subquery()
    first_applied = select(func.min(proposals.c.seq)).where(
        proposals.c.idea == recurrence_rows.c.idea,
        proposals.c.seq < recurrence_rows.c.seq,
        proposals.c.status.concat("") == Status.APPLIED,  # makes the query planner use the index on `idea`
    )
    attributed = (
        select(first_applied.scalar_subquery().label("seq"), recurrence_rows.c.n)
        .where(recurrence_rows.c.n > 0)
        .subquery()
    )
    counts = select(attributed.c.seq, func.sum(attributed.c.n).label("n")).group_by(attributed.c.seq).subquery()
    query = select(proposals.c.id, _WHAT, counts.c.n, func.count().over()).join_from(
        counts, proposals, proposals.c.seq == counts.c.seq
    )
    rows = tx.db.execute(query.order_by(counts.c.n.desc(), proposals.c.seq).limit(MAX_LISTED)).all()
    return rows[0][3] if rows else 0, _build_repeated_proposals(
        tx, [(id_, what, int(count), "") for id_, what, count, _ in rows]
    )


def _build_repeated_proposals(tx: Transaction, rows: Sequence[Sequence[Any]]) -> tuple[RepeatedProposal, ...]:
    """Convert (id, what, count, reason) `rows` to records with masked text and issue links."""
    links = _read_links(tx, [row[0] for row in rows])
    return tuple(
        RepeatedProposal(id_, mask_text(what), count, mask_text(reason), *links[id_])
        for id_, what, count, reason in rows
    )


def _read_links(tx: Transaction, ids: Sequence[str]) -> dict[str, tuple[str | None, str | None]]:
    """Return (issue identifier, URL) by proposal id. A proposal without its own issue uses the one in its receipt."""
    issue_records, links = tx.issues.get_proposal_issues(ids), {}
    for id_, receipt in tx.db.execute(
        select(proposals.c.id, proposals.c.course["receipt"]).where(proposals.c.id.in_(ids))
    ):
        issue = (issue_records[id_].get_link() if id_ in issue_records else receipt and receipt["issue"]) or {}
        links[id_] = issue.get("identifier"), issue.get("url")
    return links


def _read_tasks(tx: Transaction, period: Period, query: Select[*tuple[Any, ...]]) -> tuple[int, tuple[OwnerTask, ...]]:
    """Return the total number of rows of `query`, and the `MAX_LISTED` that have waited longest.

    The list is not limited to `period`, which supplies only the time zone.
    """
    query = query.add_columns(
        proposals.c.id, proposals.c.changed_at, proposals.c.helped, func.count().over().label("total")
    ).where(_IS_PROPOSAL)
    rows = tx.db.execute(query.order_by(proposals.c.changed_at, proposals.c.seq).limit(MAX_LISTED)).mappings().all()
    links, tasks = _read_links(tx, [row["id"] for row in rows]), []
    for row in rows:
        issue, url = (row["identifier"], row["url"]) if row.get("url") else links[row["id"]]
        # Omit a failed handler's output: it may contain the agent's state, and reports are shared.
        detail = "" if row["code"] == CauseCode.HANDLER_FAILED else row.get("detail") or ""
        since, is_revert = period.to_local_datetime(row["changed_at"]), row["helped"] is False and row["code"] != "hurt"
        tasks.append(
            OwnerTask(row["id"], mask_text(row["what"]), row["code"], since, mask_text(detail), issue, url, is_revert)
        )
    return rows[0]["total"] if rows else 0, tuple(tasks)


def _read_refused(tx: Transaction, period: Period) -> tuple[CodeCount, ...]:
    """Return the number of verdicts refused in `period`, by reason code."""
    query = select(events.c.data["code"].as_string().label("code"), func.count()).join_from(events, proposals)
    query = query.where(events.c.type == "refused", build_period_filter(events.c.at, period), _IS_PROPOSAL).group_by(
        "code"
    )
    return _sort_by_count([CodeCount(*row) for row in tx.db.execute(query)])


def _sort_by_count(counts: Sequence[CodeCount]) -> tuple[CodeCount, ...]:
    return tuple(sorted(counts, key=lambda entry: (-entry.count, entry.code)))
