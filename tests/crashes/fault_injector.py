"""Runs a target process, counts its steps, and injects the planned fault at each."""

import os
import resource
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from multiprocessing import Pipe
from pathlib import Path

KILL, FULL_DISK = "kill", "full_disk"
NETWORK_FAULTS = ("lost_reply", "bad_gateway", "rate_limited")
_STEP_TIMEOUT_SECONDS = 60


@dataclass
class RunRecord:
    plan: dict[int, str]  # the fault to inject, by step index
    steps: list[str] = field(default_factory=list)
    pid: int = 0
    exit_code: int | None = None

    @property
    def was_killed(self):
        return self.exit_code == -signal.SIGKILL

    @property
    def ended_with_lease(self):
        """Whether the process ended between the commit of a claim and the commit of its result."""
        commit_steps = [step for step in self.steps if ": after commit" in step]
        return bool(commit_steps) and commit_steps[-1].endswith("with a lease")

    def __str__(self):
        injected = [
            f"{self.plan[index]} at step {index} ({name})"
            for index, name in enumerate(self.steps)
            if index in self.plan
        ]
        return ", ".join(injected) or "no faults"


class FaultInjector:
    def __enter__(self):
        self._pipe, child_pipe = Pipe()
        with child_pipe:
            self._fork_server = subprocess.Popen(
                [sys.executable, "-m", "tests.crashes.target_process", str(child_pipe.fileno())],
                pass_fds=[child_pipe.fileno()],
                cwd=Path(__file__).parents[2],
                start_new_session=True,
            )
        return self

    def __exit__(self, *_):
        os.killpg(self._fork_server.pid, signal.SIGKILL)
        self._fork_server.wait()
        self._pipe.close()

    def run_target(self, harness, plan, **arguments):
        """Run a target process on `harness`, inject the faults in `plan`, and return its `RunRecord`."""
        run, linear = RunRecord(plan), harness.linear

        def handle_step(step):
            """Record `step`, inject its fault, and return whether the target is still alive."""
            fault = plan.get(len(run.steps))
            run.steps.append(step)
            if fault == KILL:
                os.kill(run.pid, signal.SIGKILL)
            elif fault == FULL_DISK:
                resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (0, 0))
            elif fault:
                linear.fail(fault)
            return fault != KILL

        def before_request(request):
            if plan.get(len(run.steps)) == KILL:
                linear.fail("bad_gateway")  # so that the request takes no effect
                linear.after_request = None
                dropped_requests.append(request)
            handle_step(f"before {request.operation}")

        dropped_requests = []
        linear.before_request = before_request
        linear.after_request = lambda request: handle_step(f"after {request.operation}")
        harness.ledger.close()  # forces the next connection to recover the write-ahead log
        self._pipe.send(arguments | {"config": harness.config, "clock_offset_seconds": harness.clock_offset_seconds})
        error_traceback = self._wait_for_exit(run, handle_step)
        while any(request.fault is None for request in dropped_requests):
            time.sleep(0.001)
        linear.before_request = linear.after_request = None
        linear.clear_faults()
        assert not error_traceback, f"{run}: {error_traceback}"
        return run

    def _wait_for_exit(self, run, handle_step):
        """Serve the target's messages until it exits. Return the traceback of an unexpected error, if any."""
        error_traceback = None
        while run.exit_code is None:
            assert self._pipe.poll(_STEP_TIMEOUT_SECONDS), f"The target process timed out after {run.steps}."
            kind, value = self._pipe.recv()
            if kind == "pid":
                run.pid = value
                self._pipe.send("go")
            elif kind == "step" and handle_step(value):
                self._pipe.send("go")
            elif kind == "crash":
                error_traceback = value
            elif kind == "exit":
                run.exit_code = value
        return error_traceback
