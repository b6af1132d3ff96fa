"""Test crash recovery under seeded random kills, combined with lost responses, 502s, rate limits and a full disk."""

import logging
from collections.abc import Iterator
from random import Random

from benchmarks.harness import Figure, create_harness
from tests.crashes.fault_injector import FaultInjector
from tests.crashes.scenarios import SCENARIOS, CrashTrial, create_random_plan

KILL_COUNT = 1_000
PROPOSALS_PER_HARNESS = 25
MAX_RESTARTS = 4


def measure(target_kill_count: int = KILL_COUNT) -> Iterator[Figure]:
    random, kill_count, proposal_count, corrupted_count = Random(0), 0, 0, 0
    with FaultInjector() as fault_injector:
        while kill_count < target_kill_count:
            with create_harness() as harness:
                for _ in range(PROPOSALS_PER_HARNESS):
                    trial = CrashTrial(harness, fault_injector, random.choice(list(SCENARIOS.values())))
                    # Kill the restarted process too, until a run completes.
                    for _ in range(min(MAX_RESTARTS, target_kill_count - kill_count)):
                        run = trial.run_with_faults(create_random_plan(random))
                        kill_count += run.was_killed
                        if run.exit_code == 0:
                            break
                    deviations = trial.recover_and_verify()
                    for deviation in deviations:
                        logging.error(deviation)
                    proposal_count, corrupted_count = proposal_count + 1, corrupted_count + bool(deviations)
                    if kill_count == target_kill_count:
                        break
    measured = f"{corrupted_count} of {proposal_count:,} proposals with anything lost or doubled"
    yield Figure(f"{kill_count:,} random kills", measured, "0", corrupted_count == 0)
