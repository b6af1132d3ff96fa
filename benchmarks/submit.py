"""Measure `signoff submit` on a large file, including startup and output."""

import json
import os
from collections.abc import Iterator

from benchmarks.harness import Figure, create_harness, make_proposal, time_call

LINE_COUNT = 10_000


def measure() -> Iterator[Figure]:
    elapsed, cpu_seconds = zip(*(_time_submit() for _ in range(3)), strict=True)
    yield Figure.from_timings(f"submit of {LINE_COUNT:,} lines", list(elapsed), limit_seconds=5)
    yield Figure.from_timings("the same, in processor time", list(cpu_seconds), limit_seconds=5)


def _time_submit() -> tuple[float, float]:
    """Submit `LINE_COUNT` lines to an empty ledger, and return the elapsed seconds and the CPU seconds."""
    with create_harness() as harness:
        (harness.directory / "ideas.jsonl").write_text(
            "".join(f"{json.dumps(make_proposal(n))}\n" for n in range(LINE_COUNT))
        )
        initial_cpu_seconds = _get_child_cpu_seconds()
        seconds = time_call(lambda: harness.run_cli_process("submit", "ideas.jsonl", "--json").check_returncode())
        assert len(harness.operations.list_proposals()) == LINE_COUNT
        return seconds, _get_child_cpu_seconds() - initial_cpu_seconds


def _get_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system
