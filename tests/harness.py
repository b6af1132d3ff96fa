"""A real ledger, daemon and Linear sandbox, with a clock that tests advance."""

import json
import os
import threading

import tomlkit

from feedback.sandbox.harness import Harness
from proposals.polling import Poller
from proposals.workflow.verification import has_recent_poll, register_daemon, unregister_daemon
from tests import cli_runner

KINDS = ("approve", "suppress", "deepen", "answer")
MAX_CLAIM_CYCLES = 20
SIGNOFF = cli_runner.SIGNOFF


class DaemonHarness(Harness):
    def __init__(self, linear, directory, database=None, **sections):
        super().__init__(linear, directory, database, **sections)
        self.owner, self.non_owner, self.bot = linear.owner, linear.non_owner, linear.bot

    def configure(self, **sections):
        """Apply `sections`, and write the settings to the file that commands read."""
        super().configure(**sections)
        (self.directory / "signoff.toml").write_text(tomlkit.dumps(self.config))

    def submit(self, what="Cache the tool list between turns", **fields):
        return self.operations.submit([("test", {"what": what, **fields})])[0]

    def file_issue(self, what="Cache the tool list between turns", *, age=200, **fields):
        """File a proposal, advance the clock by `age` seconds, and return the issue's identifier."""
        proposal_id = self.submit(what, promote=True, **fields)["id"]
        self.poll()
        self.advance_clock(age)
        return self.operations.show(proposal_id)["issue"]["identifier"]

    def show(self, reference):
        return self.operations.show(reference)

    def get_status(self, reference):
        return self.show(reference)["status"]

    def claim_job(self, *kinds, **claim_filter):
        """Claim as under a running daemon: each request for a fresh read is served by one cycle."""
        wait, stop = Poller(0), threading.Event()
        for _ in range(MAX_CLAIM_CYCLES):
            with self.ledger.write() as tx:
                if has_recent_poll(tx, self.now()):
                    register_daemon(tx, self.tracker.traits.interval_seconds)
            job = self.operations.try_claim(kinds or KINDS, 60, wait, stop, claim_filter)
            with self.ledger.write() as tx:
                unregister_daemon(tx)  # commands in other processes must not wait for a daemon
            if job or not wait.deadline_extension:
                return job
            self.poll()
        return None

    def finish_job(self, job, ok=True, output=""):
        output = output if isinstance(output, str) else json.dumps(output)
        return self.operations.finish(job["job"], job["token"], ok, output)

    def get_daemon_comments(self, issue):
        """Return the bodies of the daemon's comments on `issue`, oldest first."""
        comments = self.linear.issue(issue).comments
        return [comment.body for comment in comments if comment.user.id == self.linear.member.id]

    def build_environment(self, **overrides):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("SIGNOFF_")}
        return inherited | {"SIGNOFF_CONFIG": str(self.directory / "signoff.toml")} | overrides

    def run_cli(self, *args, stdin="", **env):
        """Run a command on this ledger. It uses the system clock, without the harness's offset."""
        return cli_runner.run_cli(args, self.build_environment(**env), self.directory, stdin)

    def run_cli_process(self, *args, stdin="", **env):
        """Run a command like `run_cli`, but in a new interpreter."""
        return cli_runner.run_cli_process(args, self.build_environment(**env), self.directory, stdin)
