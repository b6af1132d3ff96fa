"""Measure the latency from the owner's approval to the start of the handler, with daemon and worker processes."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from benchmarks.harness import Figure, create_harness
from tests.harness import SIGNOFF, DaemonHarness

DEFAULT_INTERVAL, SHORT_INTERVAL = 10, 1
APPROVAL_COUNT = 9


@contextmanager
def run_in_background(harness: DaemonHarness, command: str) -> Iterator[subprocess.Popen[bytes]]:
    """Run `signoff COMMAND` as a subprocess that logs to COMMAND.log, and terminate it when the block exits."""
    with (harness.directory / f"{command}.log").open("ab") as log:
        process = subprocess.Popen(
            [*SIGNOFF, command], env=harness.build_environment(), cwd=harness.directory, stdout=log, stderr=log
        )
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def wait_until(condition: Callable[[], object], process: subprocess.Popen[bytes], timeout: float = 60) -> None:
    """Poll until `condition` is true. Raise `RuntimeError` if `process` exits or `timeout` seconds pass first."""
    deadline = time.monotonic() + timeout
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(
                f"{process.args!r} exited or timed out after {timeout} s (exit code {process.returncode})."
            )
        time.sleep(0.005)


def _time_approval(harness: DaemonHarness, issue: str, delay: float, daemon: subprocess.Popen[bytes]) -> float:
    """Add the Approved label `delay` seconds after the next poll, and return the seconds until the handler starts."""
    marker_file, requests = harness.directory / "started", harness.linear.requests
    marker_file.unlink(missing_ok=True)
    requests.clear()
    wait_until(lambda: any(request.operation == "Poll" for request in requests), daemon)
    time.sleep(delay)
    approved_at = time.time()
    harness.owner.label(issue, "Approved")
    wait_until(marker_file.exists, daemon)
    seconds = marker_file.stat().st_mtime - approved_at
    wait_until(lambda: harness.get_status(issue) == "applied", daemon)
    return seconds


def _time_approvals(interval: float) -> list[float]:
    """Return the latency of each of `APPROVAL_COUNT` approvals, polling every `interval` seconds."""
    with create_harness() as harness:
        harness.configure(linear={"interval_seconds": interval}, handlers={"approve": ["touch", "started"]})
        issues = [harness.file_issue(f"Cache tool {number}", age=0) for number in range(APPROVAL_COUNT)]
        harness.linear.advance(200)
        harness.poll(2)
        seconds = []
        with run_in_background(harness, "work"):
            # Spread approvals evenly over the interval. Restart the daemon for each: a verdict shortens its interval.
            for number, issue in enumerate(issues):
                harness.poll(2)
                with run_in_background(harness, "run") as daemon:
                    seconds.append(_time_approval(harness, issue, interval * (number + 0.5) / APPROVAL_COUNT, daemon))
        return seconds


def measure() -> Iterator[Figure]:
    for interval in (DEFAULT_INTERVAL, SHORT_INTERVAL):
        yield Figure.from_timings(
            f"tap to handler, polling every {interval} s", _time_approvals(interval), interval / 2 + 0.5
        )
