"""Measure a daemon process under the largest valid submissions while a job runs, and the refusal of oversized input."""

import json
import os
import random
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from benchmarks.harness import Figure, create_harness, make_proposal
from benchmarks.latency import run_in_background, wait_until
from benchmarks.lookalike_speed import check_embedding_runtime, generate_ideas
from feedback.sandbox import Quirks
from proposals.client.client import Client
from proposals.ledger.metadata import MetadataKey
from proposals.model.parsing import MAX_BYTES, MAX_SUBMISSIONS
from tests.harness import SIGNOFF, DaemonHarness

POLL_SECONDS, MAX_DELAY_SECONDS, MAX_DAEMON_MB = 0.5, 2, 400
PAYLOAD_BYTES, MAX_REFUSAL_MB, ADDRESS_SPACE_BYTES = 60_000_000, 200, 2**30
_OVERSIZED_SUBMIT_SCRIPT = f"""
from proposals import Agent, InputError
try:
    Agent().propose("Big", payload="x" * {PAYLOAD_BYTES})
except InputError as error:
    raise SystemExit(str(error))
"""
# A child's peak RSS includes its parent's memory, so the command is started from this small intermediate process.
_PEAK_MEMORY_SCRIPT = """
import os, subprocess, sys
usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[2]
print(usage.ru_maxrss)
"""


def measure() -> Iterator[Figure]:
    yield from measure_refusals()
    yield from measure_bulk_submit("near-copies", [make_proposal(n) for n in range(MAX_SUBMISSIONS)], embeddings=False)
    yield from measure_bulk_submit("long texts", generate_long_ideas(), embeddings=False)
    if check_embedding_runtime("largest"):
        yield from measure_bulk_submit("short texts with embeddings", generate_ideas(MAX_SUBMISSIONS), embeddings=True)
        yield from measure_bulk_submit("long texts with embeddings", generate_long_ideas(), embeddings=True)


def generate_long_ideas() -> list[dict[str, str]]:
    """Return `MAX_SUBMISSIONS` submissions whose total size is just within `MAX_BYTES`."""
    short_ideas, rng = generate_ideas(MAX_SUBMISSIONS), random.Random(0)
    max_length = MAX_BYTES // MAX_SUBMISSIONS - 30
    return [
        idea
        | {"why": " ".join(other["why"] for other in rng.choices(short_ideas, k=40))[: max_length - len(idea["what"])]}
        for idea in short_ideas
    ]


@contextmanager
def _start_daemon(embeddings: bool = False) -> Iterator[tuple[DaemonHarness, subprocess.Popen[bytes], str]]:
    """Yield the test environment, a running daemon with one approved proposal, and the daemon's socket URL."""
    with create_harness(Quirks(request_limit=10**9, complexity_limit=10**12)) as harness:
        socket_path = harness.directory / "agent.sock"
        harness.configure(
            matching={"lookalikes": True, "embeddings": embeddings},
            linear={"interval_seconds": POLL_SECONDS},
            server={"socket": str(socket_path)},
            promotion={"max_open": 10, "max_per_day": 5},
        )
        if embeddings:
            assert json.loads(harness.run_cli_process("setup", "--json").stdout)["model"]
        harness.owner.comment(harness.file_issue(age=0), "approve")
        with run_in_background(harness, "run") as daemon:
            wait_until(socket_path.exists, daemon)
            yield harness, daemon, f"unix://{socket_path}"


def measure_bulk_submit(name: str, lines: list, embeddings: bool) -> Iterator[Figure]:
    """Measure poll delay, lease renewal time and the daemon's peak memory while `lines` are submitted."""
    with _start_daemon(embeddings) as (harness, daemon, url), Client.connect(url) as client:
        (file := harness.directory / "ideas.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        job = client.claim(["approve"], 60, wait_seconds=60)
        assert job
        poll_times, renewal_seconds, env = {}, [], harness.build_environment(SIGNOFF_URL=url)
        with subprocess.Popen([*SIGNOFF, "submit", str(file)], env=env, stdout=subprocess.DEVNULL) as submit:
            end = float("inf")
            while (start := time.monotonic()) < end:
                client.renew(job["job"], job["token"], 60)
                renewal_seconds.append(time.monotonic() - start)
                with harness.ledger.read() as tx:
                    poll_times.setdefault(tx.metadata.get(MetadataKey.LAST_GOOD_POLL), time.monotonic())
                if submit.poll() is not None:
                    end = min(end, start + 5)  # keep measuring while the daemon processes the submissions
                time.sleep(0.1)
        assert submit.returncode == 0
        peak_mb = _read_peak_mb(daemon.pid)
    poll_delay = max(after - before for before, after in pairwise([*poll_times.values(), end])) - POLL_SECONDS
    yield Figure(
        f"during {len(lines):,} lines over the socket, {name}",
        f"polls {poll_delay:.2f} s late, renewals {max(renewal_seconds):.2f} s, the daemon {peak_mb:.0f} MB",
        f"at most {MAX_DELAY_SECONDS} s, and under {MAX_DAEMON_MB} MB",
        max(poll_delay, *renewal_seconds) <= MAX_DELAY_SECONDS and peak_mb < MAX_DAEMON_MB,
    )


def measure_refusals() -> Iterator[Figure]:
    """Measure the refusal of oversized submissions, both directly on the ledger and over the socket."""
    with _start_daemon() as (harness, daemon, url):
        oversized_file, many_values_file = harness.directory / "big.json", harness.directory / "crowded.json"
        oversized_file.write_text(json.dumps({"what": "Big", "payload": "x" * PAYLOAD_BYTES}))
        many_values_file.write_text(f'{{"what": "Big", "payload": [{"[]," * (MAX_BYTES // 4)}0]}}')
        for transport, env in (("on the ledger", {}), ("over the socket", {"SIGNOFF_URL": url})):
            for name, command in (
                ("a 60 MB payload in a file", [*SIGNOFF, "submit", str(oversized_file)]),
                ("millions of empty lists in a file", [*SIGNOFF, "submit", str(many_values_file)]),
                ("a 60 MB payload from Python", [sys.executable, "-c", _OVERSIZED_SUBMIT_SCRIPT]),
            ):
                yield _measure_refusal(f"{name}, {transport}", command, harness.build_environment(**env))
        peak_mb = _read_peak_mb(daemon.pid)
    yield Figure("the daemon after those", f"{peak_mb:.0f} MB", f"under {MAX_REFUSAL_MB} MB", peak_mb < MAX_REFUSAL_MB)


def _measure_refusal(name: str, command: list[str], env: dict[str, str]) -> Figure:
    """Run `command` with a limited address space, and check its time, peak memory and error message."""

    def limit_address_space() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_BYTES, ADDRESS_SPACE_BYTES))

    before, start = os.times(), time.monotonic()
    result = subprocess.run(
        [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, *command],
        env=env,
        preexec_fn=limit_address_space,
        capture_output=True,
    )
    seconds, peak_mb = time.monotonic() - start, int(result.stdout) * 1024 / 1e6
    cpu_seconds = sum(os.times()[2:4]) - sum(before[2:4])
    has_clear_error = b"split it" in result.stderr and b"Traceback" not in result.stderr
    return Figure(
        f"refusing {name}, under a 1 GiB cap",
        f"{seconds:.2f} s ({cpu_seconds:.2f} s of processor), {peak_mb:.0f} MB, "
        f"{'a' if has_clear_error else 'no'} clear error",
        f"under 1 s and {MAX_REFUSAL_MB} MB",
        has_clear_error and seconds < 1 and peak_mb < MAX_REFUSAL_MB,
    )


def _read_peak_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
