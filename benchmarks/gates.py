"""Measure job claims among many gated proposals, and the submission of large plans."""

from collections.abc import Iterator

from benchmarks.harness import Figure, create_harness, make_proposal, time_call
from proposals.client.local import create_local_client
from proposals.model import lifecycle
from proposals.model.proposal import Receipt, Status
from proposals.times import format_iso_time
from proposals.workflow.transitions import apply_transitions, end_grace_period
from tests.harness import DaemonHarness

GATED_COUNT, READY_COUNT, PART_COUNT = 10_000, 50, 1000
DEPENDENCY_SHAPES = {
    "chain": lambda n: [f"part {n - 1}"] if n else [],
    "fan": lambda n: ["part 0"] if n else [],
}


def measure() -> Iterator[Figure]:
    for shape in DEPENDENCY_SHAPES:
        yield Figure.from_timings(
            f"submit a {PART_COUNT:,}-part plan, as a {shape}",
            [_time_plan_submission(shape) for _ in range(3)],
            limit_seconds=2,
        )
    yield from _measure_claims()


def _time_plan_submission(shape: str) -> float:
    """Return the seconds to submit a plan of `shape` in reverse order, so that every need is a forward reference."""
    parts = [
        make_proposal(n) | {"key": f"part {n}", "needs": DEPENDENCY_SHAPES[shape](n), "promote": True}
        for n in range(PART_COUNT)
    ]
    with create_harness() as harness:
        return time_call(create_local_client(harness.operations).submit, [("plan", part) for part in reversed(parts)])


def _measure_claims() -> Iterator[Figure]:
    with create_harness() as harness:
        client = create_local_client(harness.operations)
        base_id = harness.submit("Build the base")["id"]  # never applied
        harness.poll()
        _seed_approved_proposals(harness, range(GATED_COUNT), needs=[base_id])
        assert _count_proposals(harness, Status.APPROVED) == GATED_COUNT
        empty_claim_seconds = [time_call(client.claim, ["approve"], 600) for _ in range(200)]
        assert _count_proposals(harness, Status.RUNNING) == 0
        yield Figure.from_timings(
            f"claim, {GATED_COUNT:,} approved and gated, none ready", empty_claim_seconds, limit_seconds=0.005
        )
        _seed_approved_proposals(harness, range(GATED_COUNT, GATED_COUNT + READY_COUNT))
        successful_claim_seconds = [time_call(client.claim, ["approve"], 600) for _ in range(READY_COUNT)]
        assert _count_proposals(harness, Status.RUNNING) == READY_COUNT
        yield Figure.from_timings(
            "the same, taking a job that is newer than all of them", successful_claim_seconds, limit_seconds=0.005
        )


def _seed_approved_proposals(harness: DaemonHarness, numbers: range, **fields: object) -> None:
    """Submit and approve a proposal for each of `numbers`, with the extra `fields`.

    This applies the daemon's transitions directly and creates no issues, because filing them would take minutes.
    """
    replies, now = harness.operations.submit([("seed", make_proposal(n) | fields) for n in numbers]), harness.now()
    with harness.ledger.write() as tx:
        for proposal in tx.proposals.get_by_ids([reply["id"] for reply in replies]).values():
            filed = apply_transitions(tx, now, lifecycle.mark_filed(proposal, now, 1))
            receipt = Receipt(
                "approve", "owner", "Owner", format_iso_time(now), "comment", None, 1, filed.content.digest
            )
            approved = apply_transitions(tx, now, lifecycle.record_approval(filed, receipt, now, 0))
            end_grace_period(tx, approved, now, now)


def _count_proposals(harness: DaemonHarness, status: Status) -> int:
    with harness.ledger.read() as tx:
        return len(tx.proposals.list_all([status]))
