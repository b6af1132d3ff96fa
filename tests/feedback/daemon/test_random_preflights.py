"""A seeded preflight worker passes, fails, repairs and disappears while an agent revises and an owner approves."""

import random
import re
from contextlib import suppress
from itertools import count

import pytest

from proposals.errors import InputError
from tests.preflight import count_events, make_diff

pytestmark = pytest.mark.slow

ACTIONS = [
    *["poll_tracker"] * 6,
    *["claim_check", "finish_check"] * 4,
    *["approve_issue"] * 3,
    *["submit_proposal", "revise_proposal", "run_approval", "advance_clock"] * 2,
    "move_branch",
    "release_check",
]
RESULT_EVENTS = ("preflight_passed", "preflight_failed", "preflight_incomplete")


class Simulation:
    def __init__(self, harness, rng):
        self.harness, self.rng, self.numbers = harness, rng, count(1000)
        self.proposal_ids, self.claimed_checks, self.base_commit = [], [], "c0"
        self.approved_lines, self.executed_ids = set(), []

    def create_diff(self):
        return make_diff(f"value{next(self.numbers)}")

    def submit_proposal(self):
        what = self.rng.choice(["Shorten the prompt", "Raise the timeout"])
        self.proposal_ids.append(self.harness.submit(what, promote=True, payload={"diff": self.create_diff()})["id"])

    def revise_proposal(self):
        with suppress(InputError):
            self.harness.operations.revise(self.rng.choice(self.proposal_ids), {}, self.create_diff())

    def poll_tracker(self):
        self.harness.poll()

    def advance_clock(self):
        self.harness.advance_clock(self.rng.choice([5, 70, 700]))

    def move_branch(self):
        self.base_commit = f"c{next(self.numbers)}"

    def claim_check(self):
        if job := self.harness.claim_job("preflight", base_commit=self.base_commit):
            self.claimed_checks.append(job)
        return job

    def finish_check(self):
        """Finish the oldest claim, whose lease may have expired, and repeat the request as after a lost response."""
        if self.claimed_checks:
            job = self.claimed_checks.pop(0)
            report = self.rng.choice([{}, {"status": "failed"}, {"diff": self.create_diff()}, {"status": "unknown"}])
            self.harness.finish_job(job, output=report | {"base_commit": self.base_commit})
            events = self.harness.show(job["proposal"]["id"])["events"]
            self.harness.finish_job(job, output=report)
            assert self.harness.show(job["proposal"]["id"])["events"] == events

    def release_check(self):
        if self.claimed_checks:
            job = self.claimed_checks.pop()
            self.harness.operations.release(job["job"], job["token"])

    def approve_issue(self):
        if issues := [issue for issue in self.harness.linear.issues() if issue.state.type != "completed"]:
            self.post_approval(self.rng.choice(issues))

    def post_approval(self, issue):
        self.harness.owner.comment(issue, "approve")
        self.approved_lines.add(re.search(r"\+value\d+", issue.description)[0])

    def run_approval(self):
        if job := self.harness.claim_job("approve"):
            added_line = job["proposal"]["payload"]["diff"].splitlines()[-1]
            assert added_line in self.approved_lines, "a diff ran that the owner did not see"
            assert job["proposal"]["id"] not in self.executed_ids
            self.executed_ids.append(job["proposal"]["id"])
            self.harness.finish_job(job)

    def pass_remaining_checks(self):
        """Abandon the claims, request a check of every failure, and pass each job."""
        self.harness.advance_clock(61)
        for proposal in self.harness.operations.list_proposals(["collecting", "stale"]):
            self.harness.operations.revise(proposal["id"], {})
        while job := self.claim_check():
            self.harness.finish_job(job)
        self.harness.poll(2)


@pytest.mark.parametrize("seed", range(10))
def test_only_displayed_diffs_run_and_no_proposal_is_lost(harness, seed):
    rng = random.Random(seed)
    simulation = Simulation(harness, rng)
    simulation.submit_proposal()
    for _ in range(70):
        getattr(simulation, rng.choice(ACTIONS))()
    simulation.pass_remaining_checks()
    harness.advance_clock(200)
    for proposal in harness.operations.list_proposals(["awaiting"]):
        simulation.post_approval(harness.linear.issue(proposal["issue"]["identifier"]))
    harness.poll(2)
    proposal_ids = set(simulation.proposal_ids)
    for _ in proposal_ids:
        simulation.run_approval()
    assert set(simulation.executed_ids) == proposal_ids
    assert len(harness.linear.issues()) == len(proposal_ids)
    assert any(count_events(harness, proposal_id, event) for proposal_id in proposal_ids for event in RESULT_EVENTS)
