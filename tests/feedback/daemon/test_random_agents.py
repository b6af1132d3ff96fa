"""A seeded agent retries, revises and withdraws while an owner decides on the issue's current content."""

import random
import re
from contextlib import suppress

import pytest

from proposals.errors import InputError

pytestmark = pytest.mark.slow

ACTIONS = [
    *["submit_proposal"] * 3,
    *["revise_proposal"] * 3,
    *["approve_issue"] * 4,
    *["poll_tracker"] * 6,
    "withdraw_proposal",
    "reject_issue",
    "run_job",
    "run_job",
    "advance_clock",
]


class Simulation:
    def __init__(self, harness, rng, is_call):
        self.harness, self.rng, self.is_call = harness, rng, is_call
        self.latest_id = None
        self.payloads = iter(range(1000, 9999))
        self.approved_revisions, self.executed_revisions, self.is_rejected = set(), [], False

    def submit_proposal(self):
        fields = {"promote": True, "payload": next(self.payloads)}
        if self.is_call:
            fields = {"kind": "call", "tool": "deploy", "payload": 1000, "thread": "t", "expires_in_seconds": 900}
        retry_fields = {"request_id": str(fields["payload"])} if not self.is_call and self.rng.random() < 0.5 else {}
        for _ in range(self.rng.randint(1, 2)):
            self.latest_id = self.harness.submit(**fields, **retry_fields)["id"]

    def revise_proposal(self):
        changes = {"why": f"Reason {next(self.payloads)}"} if self.is_call else {"payload": next(self.payloads)}
        with suppress(InputError):
            self.harness.operations.revise(self.latest_id, changes)

    def withdraw_proposal(self):
        with suppress(InputError):
            self.harness.operations.withdraw([self.latest_id])

    def post_verdict(self, command):
        """Post `command` on the newest open issue, and return the `(proposal_id, revision)` that it shows."""
        issues = [issue for issue in self.harness.linear.issues() if issue.state.type in ("unstarted", "started")]
        if issues:
            self.harness.owner.comment(issues[-1], command)
            return re.search(r"`(p-\w+)` · revision (\d+)", issues[-1].description).groups()
        return None

    def approve_issue(self):
        self.approved_revisions.add(self.post_verdict("approve"))

    def reject_issue(self):
        shown_revision = self.post_verdict("reject")
        if shown_revision:  # a claim may precede the read of a rejection by one poll
            self.harness.daemon.catch_up()
            self.rng.choice([self.withdraw_proposal, self.revise_proposal, self.submit_proposal])()
            self.poll_tracker()
            self.is_rejected |= self.harness.get_status(shown_revision[0]) != "applied"

    def poll_tracker(self):
        self.harness.poll()

    def advance_clock(self):
        self.harness.advance_clock(self.rng.choice([5, 1000]))

    def run_job(self):
        if job := self.harness.claim_job("approve"):
            revision = job["proposal"]["id"], str(job["proposal"]["revision"])
            assert revision in self.approved_revisions, "an approval of one revision ran another"
            assert revision not in self.executed_revisions
            assert not self.is_rejected
            assert job["receipt"]["digest"] == self.harness.show(revision[0])["digest"]
            self.executed_revisions.append(revision)
            self.harness.finish_job(job)


@pytest.mark.parametrize("is_call", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_only_approved_revisions_run_and_a_rejection_persists(harness, seed, is_call):
    rng = random.Random(seed)
    simulation = Simulation(harness, rng, is_call)
    simulation.submit_proposal()
    for _ in range(45):
        getattr(simulation, rng.choice(ACTIONS))()
    harness.poll(2)
    simulation.run_job()
    if simulation.is_rejected:
        simulation.submit_proposal()
        assert harness.get_status(simulation.latest_id) == "rejected"
        assert not {proposal["status"] for proposal in harness.operations.list_proposals()} & {"awaiting", "approved"}
