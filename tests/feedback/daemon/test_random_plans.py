"""Random plans and user actions, checked by an oracle that tracks the actions and reads no gate from the ledger."""

import random
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

from proposals.client.local import create_local_client
from proposals.errors import InputError

pytestmark = pytest.mark.slow

NODE_COUNT, ACTION_COUNT = 5, 120


@dataclass(eq=False)
class PlanNode:
    key: str
    needs: list
    steps: list = field(default_factory=list)
    unpolled_steps: list = field(default_factory=list)  # added by the owner; effective from the next poll
    id: str = ""
    revision: int = 1
    is_approved: bool = False
    is_applied: bool = False
    is_rejected: bool = False

    def build_fields(self):
        return {"what": f"Build {self.key}", "key": self.key, "thread": f"t{self.key}", "source": f"s{self.key}"}

    def is_unreachable(self):
        return not self.is_applied and (self.is_rejected or any(need.is_unreachable() for need in self.needs))


class Simulation:
    def __init__(self, harness, seed):
        self.harness, self.random, self.agent = harness, random.Random(seed), create_local_client(harness.operations)
        self.nodes, self.completed_steps, self.jobs, self.step_count = [], set(), [], 0
        self.stale_issue_ids = set()  # sub-issues completed for an earlier revision
        for index in range(NODE_COUNT):
            node = PlanNode(f"part{index}", self.random.sample(self.nodes, min(index, self.random.randint(0, 2))))
            node.steps = [self.create_step() for _ in range(self.random.randint(0, 2))]
            self.nodes.append(node)
        shuffled_nodes = self.random.sample(self.nodes, NODE_COUNT)
        plan = [
            node.build_fields()
            | {
                "human_steps": node.steps,
                "needs": [need.key for need in node.needs],
                "promote": self.random.random() < 0.7,
            }
            for node in shuffled_nodes
        ]
        for node, reply in zip(
            shuffled_nodes, self.agent.submit([("plan", submission) for submission in plan]), strict=True
        ):
            node.id = reply["id"]

    def create_step(self):
        self.step_count += 1
        return f"Turn valve{self.step_count}x"

    def get_status(self, node):
        return self.harness.get_status(node.id)

    def get_issue_id(self, node):
        return (self.harness.show(node.id)["issue"] or {}).get("id")

    def get_step_issue_ids(self, node):
        """Return the id of the newest sub-issue of each step of `node`."""
        issue_id = self.get_issue_id(node)
        children = [issue for issue in self.harness.linear.issues() if issue.parent and issue.parent.id == issue_id]
        children = [issue for issue in children if issue.id not in self.stale_issue_ids]
        children.sort(key=lambda issue: issue.number)
        return {
            step: child.id for child in children for step in node.steps if step in f"{child.title} {child.description}"
        }

    def list_unmet_gates(self, node):
        return [step for step in node.steps if step not in self.completed_steps] + [
            need.key for need in node.needs if not need.is_applied
        ]

    def post_comment(self, node, text):
        print(f"  owner on {node.key} ({self.get_status(node)}): {text}")
        self.harness.owner.comment(self.get_issue_id(node), text)

    def poll_tracker(self, _=None):
        self.harness.poll()
        self.harness.advance_clock(200)  # a new issue records no history in its first three minutes
        for node in self.nodes:
            node.steps += node.unpolled_steps
            node.unpolled_steps = []
            if (revision := self.harness.show(node.id)["revision"]) != node.revision:
                node.revision = revision
                self.stale_issue_ids |= {
                    issue for step, issue in self.get_step_issue_ids(node).items() if step in self.completed_steps
                }
                self.completed_steps -= set(node.steps)

    def resubmit_proposal(self, node):
        if self.get_status(node) in ("applied", "lapsed"):  # a resubmission would create a new proposal
            return
        reworded = {"what": f"Make {node.key} anew", "thread": f"t{node.key}", "source": f"s{node.key}"}
        variants = [
            node.build_fields(),
            node.build_fields() | {"key": f"new{node.key}"},
            reworded | {"same_as": node.id},
            reworded | {"key": node.key},
            node.build_fields() | {"key": self.random.choice(self.nodes).key},
        ]
        fewer_gates = {"human_steps": node.steps[:-1][:1], "needs": [need.id for need in node.needs[1:]]}
        submission = (
            self.random.choice(variants)
            | self.random.choice([{}, fewer_gates])
            | {"promote": self.random.random() < 0.5}
        )
        print(f"  {submission}")
        with suppress(InputError):  # the submission refers to two ideas
            (reply,) = self.agent.submit([("again", submission)])
            if "needs" in submission and (reply["id"], reply["status"]) == (node.id, "collecting"):
                node.steps, node.needs = node.steps[:-1][:1], node.needs[1:]  # a repeat replaces the gates until filing

    def claim_with_random_filter(self, node):
        claim_filter = {"proposal": node.id, "thread": f"t{node.key}", "source": f"s{node.key}"}
        claim_filter = dict(self.random.sample(sorted(claim_filter.items()), self.random.randint(0, 2)))
        if job := self.claim_job(["approve", "deepen", "suppress"], **claim_filter):
            assert not claim_filter or job["proposal"]["id"] == node.id

    def claim_job(self, kinds, **claim_filter):
        if job := self.agent.claim(kinds, 86_400, **claim_filter):
            node = next(node for node in self.nodes if node.id == job["proposal"]["id"])
            print(f"  claimed {job['kind']} of {node.key}")
            if job["kind"] == "approve":
                assert node.is_approved
                assert not node.is_applied
                assert self.list_unmet_gates(node) == []
            self.jobs.append((node, job))
        return job

    def finish_job(self, _=None, outcome=None):
        if not self.jobs:
            return
        node, job = self.jobs.pop(0)
        outcome = outcome or self.random.choice(["ok", "ok", "ok", "failed", "stuck"])
        revision = f'{{"how": "As in {job["job"]}", "human_steps": [], "needs": []}}'
        print(f"  {job['kind']} of {node.key}: {outcome}")
        self.agent.finish(job["job"], job["token"], outcome == "ok", revision, stuck=outcome == "stuck")
        node.is_applied |= job["kind"] == "approve" and outcome == "ok"

    def approve_proposal(self, node):
        if self.get_status(node) in ("awaiting", "blocked"):
            self.post_comment(node, "approve")
            node.is_approved = True

    def post_objection(self, node):
        if self.get_status(node) not in ("awaiting", "approved"):
            return
        step = self.create_step()
        text = self.random.choice([f"human: {step}"] * 3 + ["deepen say more"] * 3 + ["reject"])
        self.post_comment(node, text)
        node.is_rejected |= text == "reject"
        node.unpolled_steps += [step] if step in text else []

    def resolve_step(self, node, variants=("done", "skip", "Done", "Done", "Canceled")):
        if open_steps := [
            (step, issue) for step, issue in self.get_step_issue_ids(node).items() if step not in self.completed_steps
        ]:
            (step, issue), variant = self.random.choice(open_steps), self.random.choice(variants)
            if variant == "Done" and self.harness.linear.issue(issue).state.name == variant:
                variant = "done"  # a non-owner already moved the issue to Done
            print(f"  owner on {step}: {variant}")
            (self.harness.owner.comment if variant.islower() else self.harness.owner.move)(issue, variant)
            if variant != "Canceled":
                self.completed_steps.add(step)
            if variant == "Done":
                self.poll_tracker()  # a later move by another user would hide the actor

    def perform_non_owner_action(self, node):
        if not (issue_id := self.get_issue_id(node)):
            return
        user = self.random.choice([self.harness.non_owner, self.harness.bot])
        open_steps = [
            step_issue_id
            for other_node in self.nodes
            for step, step_issue_id in self.get_step_issue_ids(other_node).items()
            if step not in self.completed_steps
        ]
        issue = self.random.choice([issue_id, *open_steps * 3])
        actions = [(user.comment, text) for text in ("done", "skip", "approve")] + [(user.label, "Approved")]
        action, text = self.random.choice([*actions, (user.move, "Done"), (user.move, "Done")])
        print(f"  {user.name} on {self.harness.linear.issue(issue).identifier}: {action.__name__} {text}")
        action(issue, text)

    def assert_ready_jobs_are_claimable(self, _=None):
        self.poll_tracker()
        self.poll_tracker()
        for node in self.nodes:
            if self.get_status(node) == "approved" and not self.list_unmet_gates(node):
                assert self.claim_job(["approve"], proposal=node.id), self.harness.show(node.id)["waiting_for"]

    def advance_all_nodes(self):
        """Run one round in which the agent and the owner perform every pending action."""
        for node in self.nodes:
            if node.is_unreachable():
                continue
            if self.get_status(node) == "collecting":
                self.agent.submit([("again", node.build_fields() | {"promote": True})])
            if self.get_status(node) == "lapsed":
                self.post_comment(node, "reopen")
            self.approve_proposal(node)
            for _ in node.steps:
                self.resolve_step(node, ["done"])
        self.assert_ready_jobs_are_claimable()
        self.claim_job(["deepen"])
        while self.jobs:
            self.finish_job(outcome="ok")


@pytest.mark.parametrize("seed", range(8))
def test_a_job_is_claimable_once_its_gates_are_met_and_never_before(harness, seed):
    simulation = Simulation(harness, seed)
    weights = {
        simulation.claim_with_random_filter: 6,
        simulation.poll_tracker: 3,
        simulation.approve_proposal: 4,
        simulation.resolve_step: 3,
        simulation.perform_non_owner_action: 4,
        simulation.resubmit_proposal: 3,
        simulation.finish_job: 2,
        simulation.post_objection: 1,
        simulation.assert_ready_jobs_are_claimable: 1,
    }
    for action in simulation.random.choices(list(weights), list(weights.values()), k=ACTION_COUNT):
        node = simulation.random.choice(simulation.nodes)
        print(action.__name__, node.key)  # captured output reproduces a failure
        action(node)
    for _ in range(4 * NODE_COUNT):
        if not (unfinished := [node for node in simulation.nodes if not node.is_applied and not node.is_unreachable()]):
            break
        simulation.advance_all_nodes()
    assert {node.key: (simulation.get_status(node), harness.show(node.id)["waiting_for"]) for node in unfinished} == {}
    assert [simulation.get_status(node) == "applied" for node in simulation.nodes] == [
        node.is_applied for node in simulation.nodes
    ]
