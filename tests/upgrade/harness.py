"""The current daemon on a released ledger, for any tracker."""

from feedback.tracker.display_labels import DisplayLabel
from proposals.ledger import Ledger
from proposals.ledger.jobs import JobFilter
from proposals.ledger.transfer import export_ledger
from proposals.workflow.heartbeats import refresh_heartbeat
from tests.harness import DaemonHarness
from tests.upgrade.snapshots import parse_tables

# By kind for an awaiting proposal, and otherwise by status.
OPEN_ISSUE_LABELS = {
    "proposal": DisplayLabel.VERDICT,
    "call": DisplayLabel.CALL,
    "question": DisplayLabel.QUESTION,
    "blocked": DisplayLabel.BLOCKED,
    "deferred": DisplayLabel.DEFERRED,
}
FINISHED_ISSUE_LABELS = {
    "applied": DisplayLabel.APPLIED,
    "rejected": DisplayLabel.REJECTED,
    "abandoned": DisplayLabel.REJECTED,
    "reverted": DisplayLabel.REVERTED,
}


class UpgradeHarness(DaemonHarness):
    """Its methods take a proposal's name in `scene.json`. A subclass sets up the tracker, then calls `resume`."""

    def resume(self, snapshot, database):
        """Replace the ledger of the initial setup with `database`, and set the clock to the snapshot's time."""
        self.snapshot = snapshot
        self.ledger.close()
        self.advance_clock(snapshot.scene["now"] - self.now())
        self.ledger = Ledger.open(database)
        self.configure(database=database, **snapshot.scene["settings"])

    def show(self, name):
        return super().show(self.snapshot.ids.get(name, name))

    def get_statuses(self):
        return {name: self.get_status(name) for name in self.snapshot.ids}

    def get_identifier(self, name):
        return self.show(name)["issue"]["identifier"]

    def post_comment(self, name, text):
        """Comment as the owner, and run one cycle."""
        self.owner.comment(self.get_identifier(name), text)
        self.poll()

    def claim_job(self, name, kind="approve"):
        return self.operations.claim([kind], 60, proposal=self.snapshot.ids[name])

    def advance_and_poll(self, seconds):
        self.advance_clock(seconds)
        self.poll(2)

    def add_expected_labels(self, issues):
        """Return `issues`, a result of `read_tracker`, with the display label that each open issue must receive."""
        labels = {step["identifier"]: DisplayLabel.STEP for step in self._list_open_step_issues()}
        for proposal in map(self.show, self.snapshot.ids):
            key = proposal["kind"] if proposal["status"] == "awaiting" else proposal["status"]
            if key in OPEN_ISSUE_LABELS:
                labels[proposal["issue"]["identifier"]] = OPEN_ISSUE_LABELS[key]
        return issues | {
            identifier: issues[identifier] | {"labels": sorted([*issues[identifier]["labels"], label])}
            for identifier, label in labels.items()
        }

    def read_tracker_without_outcome_labels(self):
        """Return `read_tracker()` without each finished issue's correct label, which it receives only if it is read."""
        issues = self.read_tracker()
        for proposal in map(self.show, self.snapshot.ids):
            if proposal["issue"] and (label := FINISHED_ISSUE_LABELS.get(proposal["status"])):
                issue = issues.get(proposal["issue"]["identifier"], {"labels": []})
                issue["labels"] = [name for name in issue["labels"] if name != label]
        return issues

    def poll_with_active_worker(self):
        """Run two cycles while a worker handles every job kind, so that no missing worker is reported."""
        refresh_heartbeat(self.ledger, JobFilter(["approve", "deepen", "revert"]), self.now())
        self.poll(2)

    def _list_open_step_issues(self):
        issue_ids = {step["issue_id"] for step in self.snapshot.tables["steps"] if step["state"] == "open"}
        return [row for row in self.snapshot.tables["issues"] if row["id"] in issue_ids]

    def export_tables(self):
        lines = []
        export_ledger(self.ledger, lines.append)
        return parse_tables(lines)

    def list_restore_events(self):
        return [row for row in self.export_tables()["events"] if row["type"] == "restored"]
