"""Measure the latency of tool-call requests, the client's import time, and the request cost of pending calls."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import Figure, create_harness, make_proposal, time_call
from benchmarks.latency import run_in_background, wait_until
from proposals.client.client import Client
from tests.harness import DaemonHarness

CALL_COUNT, GATED_COUNT = 15, 30
IMPORT_SCRIPT = "import proposals; from proposals.client.client import Client; Client.connect('unix:///absent.sock')"


def measure() -> Iterator[Figure]:
    yield Figure.from_timings("from a call's request to its issue and comment", _time_call_requests(), limit_seconds=1)
    yield Figure.from_timings(
        "from `approve now` on a call to its handler, on default settings", _time_approvals(), limit_seconds=2
    )
    runs = [time_call(subprocess.run, [sys.executable, "-c", IMPORT_SCRIPT], check=True) for _ in range(15)]
    yield Figure.from_timings("start Python, import the client and make one", runs, limit_seconds=0.3)
    yield _measure_idle_poll()


def _make_call(number: int) -> dict[str, object]:
    return {"kind": "call", "what": "Deploy", "tool": "deploy", "payload": {"version": f"build{number}x"}}


def _time_call_requests() -> list[float]:
    """Return the seconds from submitting each call until its comment is in the tracker."""
    with create_harness() as harness:
        socket_path = harness.directory / "agent.sock"
        harness.configure(server={"socket": str(socket_path)})
        with run_in_background(harness, "run") as daemon, Client.connect(f"unix://{socket_path}") as client:
            wait_until(socket_path.exists, daemon)

            def submit_and_wait(number: int) -> None:
                client.submit([("call", _make_call(number))])
                wait_until(lambda: _has_comment(harness, f"build{number}x"), daemon)

            seconds = []
            for number in range(CALL_COUNT):
                time.sleep(0.1 * number)  # vary the delay, in case the daemon throttles its work
                seconds.append(time_call(submit_and_wait, number))
            return seconds


def _time_approvals() -> list[float]:
    """Return the seconds from each `approve now` comment until the handler starts."""
    with create_harness() as harness:
        socket_path, marker_file = harness.directory / "agent.sock", harness.directory / "started"
        harness.configure(
            server={"socket": str(socket_path)},
            linear={"quiet_seconds": 190},
            verdicts={"hold_seconds": 30},
            handlers={"approve": ["touch", "started"]},
        )
        seconds = []
        with run_in_background(harness, "work"):
            for number in range(CALL_COUNT):  # restart the daemon each time: a verdict shortens its poll interval
                with run_in_background(harness, "run") as daemon, Client.connect(f"unix://{socket_path}") as client:
                    wait_until(socket_path.exists, daemon)
                    client.submit([("call", _make_call(number))])
                    wait_until(partial(_has_comment, harness, f"build{number}x"), daemon)
                    time.sleep(1 + 2 * number / CALL_COUNT)
                    issue, approved_at = harness.linear.issues()[-1], time.time()
                    harness.owner.comment(issue, "approve now")
                    wait_until(marker_file.exists, daemon)
                    seconds.append(marker_file.stat().st_mtime - approved_at)
                    marker_file.unlink()
                    wait_until(lambda issue=issue: harness.get_status(issue.id) == "applied", daemon)
                harness.poll(2)
        return seconds


def _has_comment(harness: DaemonHarness, text: str) -> bool:
    """Return whether any comment in the sandbox contains `text`."""
    return any(text in comment.body for issue in harness.linear.issues() for comment in issue.comments)


def _measure_idle_poll() -> Figure:
    """Count the requests of an idle cycle while human steps and calls are open."""
    with create_harness() as harness:
        gated = [make_proposal(n) | {"promote": True, "human_steps": ["Turn the valve"]} for n in range(GATED_COUNT)]
        harness.operations.submit([("seed", submission) for submission in gated])
        harness.poll(2)
        harness.advance_clock(200)
        for issue in harness.linear.issues():
            harness.owner.comment(issue.id, "approve")
        harness.operations.submit([("seed", _make_call(n)) for n in range(CALL_COUNT)])
        for _ in range(3):
            harness.poll()
            harness.advance_clock(200)
        assert len(harness.linear.issues()) == 2 * GATED_COUNT + CALL_COUNT
        request_counts = []
        for _ in range(10):
            harness.linear.requests.clear()
            harness.advance_clock(10)
            harness.poll()
            request_counts.append(len(harness.linear.requests))
    label = f"idle poll, {GATED_COUNT} open human steps and {CALL_COUNT} open calls"
    return Figure(label, f"{max(request_counts)} request (most in 10 cycles)", "1", max(request_counts) == 1)
