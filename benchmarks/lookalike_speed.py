"""Measure the cost of similarity matching: a bulk `signoff submit`, then single submissions to a daemon process."""

import json
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, create_harness, time_call
from proposals.client.client import Client
from proposals.matching.model_files import diagnose_runtime
from tests.harness import SIGNOFF, DaemonHarness

LINE_COUNT, CALL_COUNT = 10_000, 200
_VERBS = ["Add", "Remove", "Cache", "Retry", "Limit", "Log", "Split", "Check", "Raise", "Lower", "Batch", "Sort"]


def check_embedding_runtime(topic: str) -> bool:
    """Return whether embeddings can be computed. If not, print why `topic` skips its figures with embeddings."""
    if missing := diagnose_runtime():
        sys.stderr.write(f"skipped  {topic} with embeddings: {missing.cause}\n")
    return missing is None


def measure() -> Iterator[Figure]:
    for embeddings, limit_seconds in ((False, 15), (True, 60)):
        if embeddings and not check_embedding_runtime("lookalike_speed"):
            continue
        mode = "with embeddings" if embeddings else "words only"
        with create_harness() as harness:
            harness.configure(matching={"lookalikes": True, "embeddings": embeddings})
            assert bool(json.loads(harness.run_cli_process("setup", "--json").stdout)["model"]) == embeddings
            lines = generate_ideas(LINE_COUNT + CALL_COUNT)
            (harness.directory / "ideas.jsonl").write_text(
                "".join(f"{json.dumps(idea)}\n" for idea in lines[:LINE_COUNT])
            )
            command = [*SIGNOFF, "submit", str(harness.directory / "ideas.jsonl"), "--json"]
            elapsed = time_call(
                subprocess.run, command, env=harness.build_environment(), stdout=subprocess.DEVNULL, check=True
            )
            yield Figure.from_timings(f"submit of {LINE_COUNT:,} lines, {mode}", [elapsed], limit_seconds=limit_seconds)
            yield from _measure_socket_submits(harness, lines[LINE_COUNT:], mode)


def _measure_socket_submits(harness: DaemonHarness, lines: list[dict[str, str]], mode: str) -> Iterator[Figure]:
    socket_path = harness.directory / "agent.sock"
    harness.configure(server={"socket": str(socket_path)})
    with subprocess.Popen([*SIGNOFF, "run"], env=harness.build_environment(), stderr=subprocess.DEVNULL) as daemon:
        try:
            while not socket_path.exists() and daemon.poll() is None:
                time.sleep(0.1)
            with Client.connect(f"unix://{socket_path}") as client:
                seconds = [time_call(client.submit, [("new", idea)]) for idea in lines]
            status = Path(f"/proc/{daemon.pid}/status").read_text()
        finally:
            daemon.terminate()
    yield Figure.from_timings(f"submit over the socket, {LINE_COUNT:,} wordings, {mode}", seconds, limit_seconds=0.025)
    peak_mb = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    yield Figure(f"the daemon's peak memory, {mode}", f"{peak_mb:.0f} MB", "under 300 MB", peak_mb < 300)


def generate_ideas(count: int) -> list[dict[str, str]]:
    """Return `count` distinct submissions, so that no embedding is reused. Words are sampled from the docs."""
    manual = " ".join(path.read_text() for path in sorted((Path(__file__).parents[1] / "docs").glob("*.md")))
    words, rng = re.findall(r"\b[a-z]{2,}\b", manual), random.Random(0)
    return [
        {
            "what": " ".join([rng.choice(_VERBS), *rng.choices(words, k=8)]),
            "why": " ".join(rng.choices(words, k=14)),
        }
        for _ in range(count)
    ]
