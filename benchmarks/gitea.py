"""Measure requests per cycle (counted by a proxy) and approval-to-handler latency against a real Gitea server."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.harness import Figure, make_proposal
from benchmarks.latency import DEFAULT_INTERVAL, SHORT_INTERVAL, run_in_background, wait_until
from feedback.settings import GiteaSettings
from tests.gitea import Gitea, GiteaHarness, Proxy, Request, find_binary

MAX_ISSUE_COUNT, FILING_TIMEOUT_SECONDS = 5000, 60
APPROVAL_COUNT = 5
_BATCH_SIZE = 50


def measure() -> Iterator[Figure]:
    if not (binary := find_binary()):
        click.echo("skip  Gitea is not installed; GITEA may name its program", err=True)
        return
    with Gitea(binary) as gitea, Proxy(gitea) as proxy:
        with _create_gitea_harness(gitea, proxy) as harness:
            yield _measure_idle_poll(harness, proxy, 10)
            yield from _measure_verdict_reads(harness, proxy)
        for interval in (DEFAULT_INTERVAL, SHORT_INTERVAL):
            with _create_gitea_harness(gitea, proxy) as harness:
                seconds = _time_approvals(harness, proxy, interval)
            yield Figure.from_timings(f"Gitea, tap to handler, polling every {interval} s", seconds, interval / 2 + 0.5)
        with _create_gitea_harness(gitea, proxy) as harness:
            yield _measure_idle_poll(harness, proxy, MAX_ISSUE_COUNT)


@contextmanager
def _create_gitea_harness(gitea: Gitea, proxy: Proxy) -> Iterator[GiteaHarness]:
    proxy.clock_offset_seconds = 0
    with TemporaryDirectory() as directory, closing(GiteaHarness(gitea, Path(directory), url=proxy.url)) as harness:
        yield harness


def _record_cycle(harness: GiteaHarness, proxy: Proxy) -> list[Request]:
    """Run one daemon cycle, and return the requests that it made."""
    proxy.requests.clear()
    harness.poll()
    return list(proxy.requests)


def _measure_idle_poll(harness: GiteaHarness, proxy: Proxy, issue_count: int) -> Figure:
    """Count the requests of an idle cycle, after filing up to `issue_count` issues within the filing timeout."""
    harness.configure(promotion={"max_open": issue_count, "max_per_day": issue_count})
    filed_count, deadline = 0, time.monotonic() + FILING_TIMEOUT_SECONDS
    while filed_count < issue_count and time.monotonic() < deadline:
        numbers = range(filed_count, filed_count := min(filed_count + _BATCH_SIZE, issue_count))
        harness.operations.submit([("seed", make_proposal(n) | {"promote": True}) for n in numbers])
        harness.poll()
    harness.poll(2)
    assert harness.owner.call("GET", "")["open_issues_count"] == filed_count
    time.sleep(1)
    proxy.clock_offset_seconds += GiteaSettings.lag_seconds + 1  # within the lag, recent changes are listed again
    harness.poll(2)
    max_requests = max(len(_record_cycle(harness, proxy)) for _ in range(10))
    return Figure(
        f"Gitea, idle poll, {filed_count:,} open issues",
        f"{max_requests} requests (most in 10 cycles)",
        "2",
        max_requests <= 2,
    )


def _measure_verdict_reads(harness: GiteaHarness, proxy: Proxy) -> Iterator[Figure]:
    """Count the read requests that each kind of verdict adds to those of an idle cycle."""
    proxy.clock_offset_seconds = 0
    for issue, send_verdict, text, status in (
        ("#1", harness.owner.label, "Approved", "approved"),
        ("#2", harness.owner.comment, "approve", "approved"),
        ("#3", harness.owner.label, "Rejected", "rejected"),
        ("#4", harness.owner.comment, "reject", "rejected"),
    ):
        idle_count = len(_record_cycle(harness, proxy))
        send_verdict(issue, text)
        cycles = []
        for delay in (0, 2, 2):  # so that a delayed reread is not attributed to the next verdict
            time.sleep(delay)
            cycles.append([each for each in _record_cycle(harness, proxy) if not each.is_write])
        first_cycle, *later_cycles = cycles
        assert harness.get_status(issue) == status
        read_count, issue_read_count = (
            len(first_cycle) - idle_count,
            sum(f"/issues/{issue[1:]}" in each.path for each in first_cycle),
        )
        yield Figure(
            f"Gitea, one verdict ({send_verdict.__name__} {text})",
            f"{read_count} reads ({issue_read_count} of the issue, {read_count - issue_read_count} others), "
            f"then {sum(len(each) - idle_count for each in later_cycles)} in the next two cycles",
            "2 reads",
            read_count <= 2,
        )


def _time_approvals(harness: GiteaHarness, proxy: Proxy, interval: float) -> list[float]:
    """Return the seconds from each Approved label until the handler starts, polling every `interval` seconds."""
    harness.configure(gitea={"interval_seconds": interval}, handlers={"approve": ["touch", "started"]})
    issues = [harness.file_issue(f"Cache tool {number}", age=0) for number in range(APPROVAL_COUNT)]
    marker_file, seconds = harness.directory / "started", []
    with run_in_background(harness, "work"):
        # Spread approvals evenly over the interval. Restart the daemon for each, as a verdict shortens its interval.
        for number, issue in enumerate(issues):
            harness.poll(2)
            marker_file.unlink(missing_ok=True)
            proxy.requests.clear()
            with run_in_background(harness, "run") as daemon:
                wait_until(lambda: any("/issues?" in each.path for each in proxy.requests), daemon)
                time.sleep(interval * (number + 0.5) / APPROVAL_COUNT)
                approved_at = time.time()
                harness.owner.call("POST", f"issues/{issue[1:]}/labels", {"labels": ["Approved"]})
                wait_until(marker_file.exists, daemon)
                seconds.append(marker_file.stat().st_mtime - approved_at)
                wait_until(lambda issue=issue: harness.get_status(issue) == "applied", daemon)
    return seconds
