"""Parts of a proposal's lifecycle to run under injected faults, and the expected state after recovery."""

from collections import Counter
from dataclasses import dataclass
from uuid import uuid4

from sqlalchemy import select

from proposals.ledger.tables import events
from proposals.workflow.heartbeats import WORKER_TIMEOUT
from tests.crashes.fault_injector import FULL_DISK, KILL, NETWORK_FAULTS
from tests.crashes.target_process import LEASE_SECONDS, REVISED_TEXT, run_ready_jobs
from tests.preflight import count_events, make_diff


@dataclass(frozen=True)
class Scenario:
    phases: tuple[str, ...]
    status: str
    state: str
    label: str | None = None  # the owner's initial action is this label or `comment`
    comment: str | None = None
    job_kind: str | None = None
    comment_count: int = 1  # the daemon's comments, including the review request
    revision: int = 1
    preflight_report: dict | None = None  # the output of preflight jobs; with None, the worker does not claim them


_JOB_PHASES = ("cycle", "work", "cycle")
SCENARIOS = {
    "filing": Scenario(("submit", "cycle"), "awaiting", "unstarted"),
    "rejection": Scenario(("cycle",), "rejected", "canceled", comment="reject too risky", job_kind="suppress"),
    "revision": Scenario(
        _JOB_PHASES, "awaiting", "unstarted", label="Re-evaluate", job_kind="deepen", comment_count=2, revision=2
    ),
    "approval": Scenario(_JOB_PHASES, "applied", "completed", label="Approved", job_kind="approve", comment_count=2),
    "preflight": Scenario(("submit", "work", "cycle"), "awaiting", "unstarted", preflight_report={}),
    "repair_after_approval": Scenario(
        _JOB_PHASES,
        "awaiting",
        "unstarted",
        label="Approved",
        comment_count=3,
        revision=2,
        preflight_report={"diff": make_diff(REVISED_TEXT)},
    ),
}


def create_random_plan(random):
    """Return a plan with up to two non-fatal faults, followed within six steps by a kill."""
    kill_step = random.randrange(30)
    fault_steps = random.sample(range(max(0, kill_step - 6), kill_step), min(kill_step, random.randrange(3)))
    return {step: random.choice((*NETWORK_FAULTS, FULL_DISK)) for step in fault_steps} | {kill_step: KILL}


class CrashTrial:
    """One run of a scenario on a new proposal."""

    def __init__(self, harness, fault_injector, scenario):
        self.harness, self.fault_injector, self.scenario, self.runs = harness, fault_injector, scenario, []
        self.execution_directory = harness.directory / "handled"
        self.execution_directory.mkdir(exist_ok=True)
        self.unique_id = uuid4().hex
        self.submission = {"what": f"Cache tool {self.unique_id}", "promote": True, "request_id": self.unique_id}
        if "submit" not in scenario.phases:
            if scenario.preflight_report is not None:
                harness.advance_clock(WORKER_TIMEOUT + 1)  # so that filing does not wait for the last trial's worker
            issue = harness.file_issue(self.submission["what"], request_id=self.unique_id)
            if scenario.label:
                harness.owner.label(issue, scenario.label)
            else:
                harness.owner.comment(issue, scenario.comment)

    def run_with_faults(self, plan):
        if self.runs and self.scenario.preflight_report is not None:
            self.harness.advance_clock(LEASE_SECONDS + 1)  # an approval does not wait for a leased preflight job
        arguments = {
            "phases": self.scenario.phases,
            "execution_directory": str(self.execution_directory),
            "submission": self.submission,
            "preflight_report": self.scenario.preflight_report,
        }
        self.runs.append(self.fault_injector.run_target(self.harness, plan, **arguments))
        return self.runs[-1]

    def recover_and_verify(self):
        """Restart the daemon and the worker, and return a description of each deviation from the expected state."""
        harness = self.harness
        proposal_id = harness.submit(**self.submission)["id"]  # an agent without a response retries
        harness.configure()
        harness.advance_clock(LEASE_SECONDS + 1)
        harness.poll()
        run_ready_jobs(harness.operations, self.execution_directory, self.scenario.preflight_report)
        harness.poll(2)
        proposal = harness.show(proposal_id)
        actual = self._read_actual_state(proposal)
        expected = self._build_expected_state(actual)
        fault_history = "; then ".join(map(str, self.runs))
        return [
            f"{fault_history}: {key} is {actual[key]!r}, not {value!r}"
            for key, value in expected.items()
            if actual[key] != value
        ]

    def _read_actual_state(self, proposal):
        harness = self.harness
        issues = [issue for issue in harness.linear.issues() if self.unique_id in issue.title]
        with harness.ledger.read() as tx:
            restored = tx.db.execute(select(events.c.seq).where(events.c.type == "restored")).all()
            unsent = tx.outbox.list_pending()
        actual = Counter(
            issues=len(issues),
            status=proposal["status"],
            revision=proposal["revision"],
            sightings=proposal["sightings"],
            refusals=sum(event["type"] == "refused" for event in proposal["events"]),
            restores=len(restored),
            unsent=len(unsent),
            runs=len(list(self.execution_directory.glob(f"{proposal['id']}.approve.*"))),
            preflight_results=count_events(harness, proposal["id"], "preflight_passed"),
        )
        for issue in issues:
            actual["state"] = issue.state.type
            actual["comments"] += len(harness.get_daemon_comments(issue))
            actual["reactions"] += sum(len(comment.reactions) for comment in issue.comments)
            actual["markers"] += sum(
                len(comment.reactions) for comment in issue.comments if comment.user.id != harness.owner.id
            )
            actual["has_revised_body"] = REVISED_TEXT in issue.description
        return actual

    def _build_expected_state(self, actual):
        scenario = self.scenario
        expected = {
            "issues": 1,
            "status": scenario.status,
            "state": scenario.state,
            "revision": scenario.revision,
            "has_revised_body": scenario.revision > 1,
            "sightings": 1,
            "comments": scenario.comment_count,
            "reactions": int(bool(scenario.comment)),
            "refusals": 0,
            "restores": 0,
            "unsent": 0,
            "runs": 0,
            "preflight_results": int(scenario.preflight_report is not None),
        }
        if scenario.job_kind != "approve":
            return expected
        # A marker precedes every lease, and is never written twice. A kill before the lease may leave one or none.
        was_leased = any(step.endswith("with a lease") for run in self.runs for step in run.steps)
        marker_count = 1 if was_leased else min(1, actual["markers"])
        expected |= {"markers": marker_count, "reactions": marker_count}
        if not any(run.ended_with_lease for run in self.runs):
            return expected | {"runs": 1}
        # The outcome of the job is unknown, so the proposal is blocked and the job is not run again.
        handler_ran = any("work: after handler" in run.steps for run in self.runs)
        return expected | {"status": "blocked", "state": "unstarted", "comments": 3, "runs": int(handler_ran)}
