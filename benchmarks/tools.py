"""Measure the overhead of the `guard` decorator on an approved call, and the time that the hook takes to deny one."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import Figure, create_harness, time_call
from benchmarks.latency import run_in_background, wait_until
from proposals import Agent
from tests.harness import DaemonHarness

CALL_COUNT = 15
POLL_SECONDS = 0.5


def measure() -> Iterator[Figure]:
    with create_harness() as harness:
        url = f"unix://{(socket_path := harness.directory / 'agent.sock')}"
        harness.configure(server={"socket": str(socket_path)}, linear={"interval_seconds": POLL_SECONDS})
        with run_in_background(harness, "run") as daemon, Agent(url) as agent:
            wait_until(socket_path.exists, daemon)
            deploy, seconds = agent.guard(timeout=0)(lambda version: version), []
            for number in range(CALL_COUNT):
                deploy(number)
                wait_until(partial(_is_call_shown, harness, number), daemon)
                harness.owner.comment(issue := harness.linear.issues()[-1], "approve")
                wait_until(lambda issue=issue: harness.get_status(issue.id) == "approved", daemon)
                time.sleep(0.2)
                seconds.append(time_call(deploy, number))
                wait_until(lambda issue=issue: harness.get_status(issue.id) == "applied", daemon)
            # The claim waits for the daemon's read and marker, which must take less than one poll interval.
            yield Figure.from_timings(
                "a guarded call that is approved: ask, verified claim and finish", seconds, limit_seconds=POLL_SECONDS
            )
            for name, hook_url in (("with no verdict yet", url), ("with a dead daemon", "unix:///absent.sock")):
                yield Figure.from_timings(
                    f"the hook starts and denies, {name}",
                    [_time_hook(hook_url) for _ in range(CALL_COUNT)],
                    limit_seconds=0.3,
                )


def _is_call_shown(harness: DaemonHarness, index: int) -> bool:
    return any(issue.comments for issue in harness.linear.issues()[index:])


def _time_hook(url: str) -> float:
    """Return the seconds that `signoff hook --wait 0` takes for one tool call, with the daemon at `url`."""
    event = json.dumps({"session_id": "s", "tool_name": "Bash", "tool_input": {"command": "ls"}}).encode()
    command, env = [sys.executable, "-m", "feedback", "hook", "--wait", "0"], os.environ | {"SIGNOFF_URL": url}
    return time_call(subprocess.run, command, input=event, env=env, capture_output=True, check=True)
