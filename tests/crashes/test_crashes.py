"""Real processes are killed at every step, and nothing is lost or duplicated."""

from itertools import count
from random import Random

import pytest

from tests.crashes.fault_injector import FULL_DISK, KILL, FaultInjector
from tests.crashes.scenarios import SCENARIOS, CrashTrial, create_random_plan

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fault_injector():
    with FaultInjector() as injector:
        yield injector


@pytest.mark.parametrize("name", SCENARIOS)
def test_kill_at_any_step_loses_and_duplicates_nothing(harness, fault_injector, name):
    deviations = []
    for step in count():
        trial = CrashTrial(harness, fault_injector, SCENARIOS[name])
        run = trial.run_with_faults({step: KILL})
        deviations += trial.recover_and_verify()
        if not run.was_killed:
            break
    assert not deviations, "\n".join(deviations)
    assert run.exit_code == 0
    assert {"cycle: after commit", "after UpdateIssue"} <= set(run.steps)


def test_full_disk_at_any_commit_loses_and_duplicates_nothing(harness, fault_injector):
    baseline = CrashTrial(harness, fault_injector, SCENARIOS["approval"])
    commit_steps = [
        index for index, step in enumerate(baseline.run_with_faults({}).steps) if step.endswith("before commit")
    ]
    deviations, exit_codes = baseline.recover_and_verify(), set()
    for step in commit_steps:
        trial = CrashTrial(harness, fault_injector, SCENARIOS["approval"])
        # A worker keeps trying to record its result, so only a kill ends it.
        exit_codes.add(trial.run_with_faults({step: FULL_DISK, step + 2: KILL}).exit_code)
        deviations += trial.recover_and_verify()
    assert not deviations, "\n".join(deviations)
    assert 1 in exit_codes


@pytest.mark.parametrize("name", SCENARIOS)
def test_repeated_kills_with_other_faults_lose_and_duplicate_nothing(harness, fault_injector, name):
    random, deviations, kill_count = Random(name), [], 0
    for _ in range(3):
        trial = CrashTrial(harness, fault_injector, SCENARIOS[name])
        kill_count += sum(trial.run_with_faults(create_random_plan(random)).was_killed for _ in range(2))
        deviations += trial.recover_and_verify()
    assert not deviations, "\n".join(deviations)
    assert kill_count
