"""Measure `submit` over the socket of a daemon process, with a large ledger."""

import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import Figure, create_harness, make_proposal, time_call
from proposals.client.client import Client
from proposals.errors import SignoffError
from tests.harness import SIGNOFF

PROPOSAL_COUNT = 100_000
CLIENT_COUNT, SUBMITS_PER_CLIENT = 32, 25


def measure() -> Iterator[Figure]:
    with create_harness() as harness:
        socket_path = harness.directory / "agent.sock"
        harness.configure(server={"socket": str(socket_path)})
        harness.operations.submit([("stored", make_proposal(n)) for n in range(PROPOSAL_COUNT)])
        with subprocess.Popen([*SIGNOFF, "run"], env=harness.build_environment()) as daemon:
            try:
                while not socket_path.exists() and daemon.poll() is None:
                    time.sleep(0.1)
                url = f"unix://{socket_path}"
                client = Client.connect(url)
                seconds = [time_call(client.submit, [("new", make_proposal(PROPOSAL_COUNT + n))]) for n in range(500)]
                yield Figure.from_timings(
                    f"submit over the socket, {PROPOSAL_COUNT:,} stored", seconds, limit_seconds=0.005
                )

                def run_submit_command(n: int) -> None:
                    harness.run_cli_process("submit", "--what", f"Idea {n}", SIGNOFF_URL=url).check_returncode()

                yield Figure.from_timings(
                    "the same, as a whole command",
                    [time_call(run_submit_command, n) for n in range(9)],
                    limit_seconds=0.3,
                )
                with ThreadPoolExecutor(CLIENT_COUNT) as pool:
                    error_count = sum(pool.map(_count_submit_errors, [url] * CLIENT_COUNT, range(CLIENT_COUNT)))
                yield Figure(
                    f"{CLIENT_COUNT} clients at once, {SUBMITS_PER_CLIENT} submits each",
                    f"{error_count} errors",
                    "none",
                    not error_count,
                )
            finally:
                daemon.terminate()


def _count_submit_errors(url: str, client_index: int) -> int:
    """Submit `SUBMITS_PER_CLIENT` new proposals from one client, and return how many submissions failed."""
    error_count = 0
    with Client.connect(url) as client:
        for n in range(SUBMITS_PER_CLIENT):
            try:
                client.submit([("new", make_proposal(2 * PROPOSAL_COUNT + client_index * SUBMITS_PER_CLIENT + n))])
            except SignoffError:
                error_count += 1
    return error_count
