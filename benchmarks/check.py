"""Measure an in-process, exact-match `check` against a ledger with many rejections."""

import random
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.harness import Figure, create_harness, make_proposal, time_call
from proposals.model.proposal import Status

REJECTION_COUNT = 100_000
CALL_COUNT = 1000


def measure() -> Iterator[Figure]:
    with create_harness() as harness:
        harness.operations.submit([("seed", make_proposal(n)) for n in range(REJECTION_COUNT)])
        with harness.ledger.write() as tx:  # write directly: filing and rejecting each would take nearly an hour
            tx.proposals.save(
                [replace(proposal, review_status=Status.REJECTED) for proposal in tx.proposals.list_all()]
            )
        for outcome, first_number in (("suppressed", 0), ("new", REJECTION_COUNT)):
            numbers = random.Random(0).sample(range(first_number, first_number + REJECTION_COUNT), CALL_COUNT)
            batches = [[("benchmark", make_proposal(n))] for n in numbers]
            seconds = [time_call(harness.operations.check, batch) for batch in batches]
            assert {harness.operations.check(batch)[0]["outcome"] for batch in batches} == {outcome}
            yield Figure.from_timings(
                f"check, {REJECTION_COUNT:,} rejections, answer '{outcome}'", seconds, limit_seconds=0.001
            )
