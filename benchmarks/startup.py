"""Measure the startup time of the `signoff` command."""

import subprocess
from collections.abc import Iterator

from benchmarks.harness import Figure, time_call
from tests.harness import SIGNOFF


def measure() -> Iterator[Figure]:
    runs = [time_call(subprocess.run, [*SIGNOFF, "--help"], check=True, capture_output=True) for _ in range(15)]
    yield Figure.from_timings("signoff --help", runs, limit_seconds=0.15)
