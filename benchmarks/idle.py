"""Measure the memory and CPU use of an idle daemon process that has its socket enabled and ten open issues."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import Figure, create_harness
from benchmarks.latency import DEFAULT_INTERVAL, run_in_background, wait_until
from feedback.sandbox import Quirks
from tests.harness import DaemonHarness

CYCLE_COUNT = 10_000
WARM_UP_CYCLES = 3_000  # memory grows by about 2 MB during these cycles, then is constant
SAMPLE_SECONDS = 60
MAX_MEMORY_MB, MAX_GROWTH_MB = 90, 1


@contextmanager
def _start_idle_daemon(interval: float) -> Iterator[tuple[DaemonHarness, subprocess.Popen[bytes]]]:
    with create_harness(Quirks(request_limit=10**9, complexity_limit=10**12)) as harness:
        socket_path = harness.directory / "agent.sock"
        harness.configure(linear={"interval_seconds": interval}, server={"socket": str(socket_path)})
        for number in range(10):
            harness.file_issue(f"Cache tool {number}", age=0)
        harness.poll(2)
        harness.linear.requests.clear()
        with run_in_background(harness, "run") as daemon:
            wait_until(lambda: socket_path.exists() and harness.linear.requests, daemon)
            yield harness, daemon


def _read_resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def _read_cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _count_file_descriptors(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def measure_idle_usage() -> Iterator[Figure]:
    with _start_idle_daemon(DEFAULT_INTERVAL) as (_, daemon):
        time.sleep(DEFAULT_INTERVAL / 2)  # exclude startup
        initial_cpu_seconds = _read_cpu_seconds(daemon.pid)
        time.sleep(SAMPLE_SECONDS)
        cpu_fraction, memory_mb = (
            (_read_cpu_seconds(daemon.pid) - initial_cpu_seconds) / SAMPLE_SECONDS,
            _read_resident_mb(daemon.pid),
        )
    yield Figure(
        "idle daemon, resident memory", f"{memory_mb:.1f} MB", f"under {MAX_MEMORY_MB} MB", memory_mb < MAX_MEMORY_MB
    )
    yield Figure(
        "idle daemon, processor",
        f"{cpu_fraction:.2%} of a core over {SAMPLE_SECONDS} s",
        "under 1%",
        cpu_fraction < 0.01,
    )


def measure_resource_growth() -> Iterator[Figure]:
    with _start_idle_daemon(0.001) as (harness, daemon):
        requests = harness.linear.requests  # one for each idle cycle
        wait_until(lambda: len(requests) >= WARM_UP_CYCLES, daemon)
        initial_mb, initial_fd_count = _read_resident_mb(daemon.pid), _count_file_descriptors(daemon.pid)
        wait_until(lambda: len(requests) >= WARM_UP_CYCLES + CYCLE_COUNT, daemon, timeout=900)
        final_mb, final_fd_count = _read_resident_mb(daemon.pid), _count_file_descriptors(daemon.pid)
    yield Figure(
        f"idle daemon over {CYCLE_COUNT:,} cycles, after {WARM_UP_CYCLES:,} to warm up",
        f"{initial_mb:.1f} to {final_mb:.1f} MB, {initial_fd_count} to {final_fd_count} open files",
        f"under {MAX_GROWTH_MB} MB of growth, and no leaked files",
        final_mb - initial_mb < MAX_GROWTH_MB and final_fd_count <= initial_fd_count + 2,  # a cycle may be in progress
    )


def measure() -> Iterator[Figure]:
    yield from measure_idle_usage()
    yield from measure_resource_growth()
