"""Random interleavings of user actions and polls, checked by an oracle that tracks only the actions."""

import os
import random

import pytest

pytestmark = pytest.mark.slow

SEED_COUNT = int(os.environ.get("INTERLEAVINGS", "12"))
COMMAND_BY_LABEL = {"Approved": "approve", "Rejected": "reject", "Re-evaluate": "deepen", "Defer": "defer"}
NOTES = ["Picked up in a PR", "no, too risky", "not now", "> approve", "ok approve if it is cheap"]


class Simulation:
    def __init__(self, harness, seed):
        self.harness, self.random, self.trace = harness, random.Random(seed), []
        quirks, choose = harness.linear.quirks, self.random.choice
        quirks.add_then_remove, quirks.merge_seconds = choose(["cancel", "delete", "keep"]), choose([0, 60, 600])
        quirks.merge_over_others, quirks.comment_bumps_issue = choose([True, False]), choose([True, False])
        quirks.history_lag = choose([0, 0, 5])
        harness.configure(verdicts={"hold_seconds": choose([0, 10]), "max_deepen": 9})
        self.identifier = harness.file_issue("Version 0", age=choose([1, 200, 200]))
        self.issue = harness.linear.issue(self.identifier)
        self.approved_titles = set()  # titles that the owner approved since the last run
        self.has_objection = False  # an owner's comment, which cannot be hidden, follows the last approval
        self.is_approved_by_comment = False  # if false, removing the label withdraws every approval
        self.trace.append((quirks, harness.settings.verdicts))

    def perform_user_action(self):
        role = self.random.choice(["owner", "owner", "owner", "non_owner", "non_owner", "bot"])
        user, issue = getattr(self.harness, role), self.issue
        method = self.random.choice(
            ["label", "label", "label", "comment", "comment", "unlabel", "edit", "move", "note", "complete"]
        )
        label = self.random.choice(["Approved", "Approved", *COMMAND_BY_LABEL])
        self.trace.append((role, method, label))
        if method == "unlabel":
            for name in issue.label_names:
                user.unlabel(issue, name)
                if role == "owner" and name == "Approved" and not self.is_approved_by_comment:
                    self.approved_titles.clear()
        elif method == "edit":
            user.edit(issue, title=self.random.choice(["Version 0", "Something harmless"]))
        elif method == "note":
            user.comment(issue, self.random.choice(NOTES))
            self.has_objection |= role == "owner"
        elif method == "complete":
            user.move(issue, "Done")
        elif method == "move":
            user.move(issue, "Canceled" if label == "Rejected" else "In Progress")
        elif method == "comment" or label not in issue.label_names:
            getattr(user, method)(issue, label if method == "label" else COMMAND_BY_LABEL[label])
            if role == "owner" and label == "Approved":
                self.approved_titles.add(issue.title)
                self.has_objection = False
                self.is_approved_by_comment |= method == "comment"
            elif role == "owner" and method == "comment":
                self.has_objection = True

    def poll_and_run_job(self):
        self.harness.poll()
        job = self.harness.claim_job()
        self.trace.append(("poll and claim", job and job["kind"]))
        if job and job["kind"] == "approve":
            assert job["proposal"]["what"] in self.approved_titles, self.trace
            assert not self.has_objection, self.trace
            assert job["receipt"]["by"] == self.harness.owner.id
            self.approved_titles.clear()
            self.harness.finish_job(job, ok=False)
        elif job:
            self.harness.finish_job(job, output={"what": f"Version {len(self.trace)}"})

    def advance_clock(self):
        seconds = self.random.choice([1, 11, 40, 250, 700])
        self.trace.append(("wait", seconds))
        self.harness.advance_clock(seconds)

    def inject_lost_response(self):
        operation = self.random.choice(["UpdateIssue", "CreateComment"])
        self.trace.append(("lose", operation))
        self.harness.linear.clear_faults()
        self.harness.linear.fail("lost_reply", operation=operation)

    def poll_until_stable(self):
        self.harness.linear.clear_faults()
        for _ in range(3):
            self.harness.advance_clock(250)
            self.harness.poll()


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_only_approved_revisions_run_and_the_last_verdict_takes_effect(harness, seed):
    simulation = Simulation(harness, seed)
    for action in simulation.random.choices(
        [
            simulation.perform_user_action,
            simulation.poll_and_run_job,
            simulation.advance_clock,
            simulation.inject_lost_response,
        ],
        [9, 6, 4, 1],
        k=40,
    ):
        action()
    simulation.poll_until_stable()
    if harness.get_status(simulation.identifier) in ("lapsed", "applied"):  # by a completion
        harness.owner.comment(simulation.issue, "reopen")
        simulation.poll_until_stable()
    if harness.get_status(simulation.identifier) == "applied":  # after an assessment, it cannot be reopened
        assert harness.show(simulation.identifier)["helped"] is False, simulation.trace
        assert harness.claim_job("approve") is None, simulation.trace
        return
    command, expected_statuses = simulation.random.choice(
        [("approve", {"approved"}), ("reject", {"rejected", "abandoned"})]
    )
    harness.owner.comment(simulation.issue, command)
    harness.poll()
    if (
        command == "approve"
        and "issue was edited" in harness.get_daemon_comments(simulation.issue)[-1]
        and simulation.issue.state.type == "canceled"
    ):
        harness.owner.comment(simulation.issue, command)  # a closed issue is restored only on an approval attempt
        harness.poll()
    assert harness.get_status(simulation.identifier) in expected_statuses, simulation.trace
