"""Count the tracker requests per daemon cycle against the sandbox."""

from collections.abc import Iterator

from benchmarks.harness import Figure, create_harness, make_proposal
from feedback.sandbox.linear.gateway import Request
from proposals.times import HOUR
from tests.harness import DaemonHarness

VERDICT_COUNT = 200
_ISSUES_PER_HOUR = 250  # stays within the sandbox's rate limits


def measure() -> Iterator[Figure]:
    yield _measure_idle_poll(10)
    yield _measure_verdict_burst()
    yield _measure_idle_poll(5000)


def _measure_idle_poll(issue_count: int) -> Figure:
    with create_harness() as harness:
        _file_issues(harness, issue_count)
        max_requests = max(len(record_cycle(harness)) for _ in range(10))
    return Figure(
        f"idle poll, {issue_count:,} open issues", f"{max_requests} request (most in 10 cycles)", "1", max_requests == 1
    )


def _measure_verdict_burst() -> Figure:
    with create_harness() as harness:
        _file_issues(harness, VERDICT_COUNT)
        verdict_cases = [
            (harness.owner.label, "Approved", "approved"),
            (harness.owner.comment, "approve", "approved"),
            (harness.owner.label, "Rejected", "rejected"),
            (harness.owner.comment, "reject not worth it", "rejected"),
        ]
        expected = {}
        for number, issue in enumerate(harness.linear.issues()):
            send_verdict, text, expected[issue.identifier] = verdict_cases[number % len(verdict_cases)]
            send_verdict(issue.identifier, text)
        requests = record_cycle(harness)
        processed_count = sum(harness.get_status(issue) == status for issue, status in expected.items())
    write_count = sum(request.is_write for request in requests)
    read_count = len(requests) - write_count
    return Figure(
        f"{VERDICT_COUNT} verdicts in one cycle",
        f"{processed_count} seen, {read_count} reads, {write_count / VERDICT_COUNT:.2g} writes each",
        "all seen, at most 20 reads and 2 writes each",
        processed_count == VERDICT_COUNT and read_count <= 20 and write_count <= 2 * VERDICT_COUNT,
    )


def _file_issues(harness: DaemonHarness, issue_count: int) -> None:
    """File `issue_count` issues through the daemon. Its clock is not advanced, so no hourly sweep rereads them."""
    harness.configure(promotion={"max_open": issue_count, "max_per_day": issue_count})
    for start in range(0, issue_count, _ISSUES_PER_HOUR):
        numbers = range(start, min(start + _ISSUES_PER_HOUR, issue_count))
        harness.operations.submit([("seed", make_proposal(n) | {"promote": True}) for n in numbers])
        harness.poll(2)
        harness.linear.advance(HOUR)
    harness.poll(2)
    assert len(harness.linear.issues()) == issue_count


def record_cycle(harness: DaemonHarness) -> list[Request]:
    """Advance the clock by 10 seconds, run one daemon cycle, and return the requests that it made."""
    start_index = len(harness.linear.requests)
    harness.advance_clock(10)
    harness.poll()
    return harness.linear.requests[start_index:]
