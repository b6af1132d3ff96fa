"""Measure `signoff report` and `signoff audit` end to end, on 100,000 events and on ten times as many."""

from collections.abc import Iterator
from statistics import median

from benchmarks.harness import Figure, create_harness, time_call
from tests.feedback.reports.ledgers import populate_ledger
from tests.harness import DaemonHarness

VERDICT_COUNT = 12_000  # a little over 100,000 events
COMMANDS = [
    *(f"report --format {output_format}" for output_format in ("text", "json", "csv", "html")),
    "audit",
    "audit --format csv",
]


def _run_command(harness: DaemonHarness, command: str) -> None:
    harness.run_cli_process(*command.split(), "--output", "out").check_returncode()


def _time_commands(verdict_count: int, run_count: int) -> tuple[int, dict[str, list[float]]]:
    """Return the event count of a ledger with `verdict_count` verdicts, and the timings of each command on it."""
    with create_harness() as harness:
        event_count = sum(
            len(history.events)
            for history in populate_ledger(harness.ledger, verdict_count, now=harness.now(), days=730)
        )
        return event_count, {
            command: [time_call(_run_command, harness, command) for _ in range(run_count)] for command in COMMANDS
        }


def measure() -> Iterator[Figure]:
    small_event_count, small_timings = _time_commands(VERDICT_COUNT, run_count=5)
    for command, seconds in small_timings.items():
        yield Figure.from_timings(f"signoff {command}, {small_event_count:,} events", seconds, limit_seconds=1)
    large_event_count, large_timings = _time_commands(10 * VERDICT_COUNT, run_count=3)
    for command, seconds in large_timings.items():
        growth = median(seconds) / median(small_timings[command])
        measured = f"{median(seconds):.3g} s, {growth:.1f} times as long"
        yield Figure(
            f"signoff {command}, {large_event_count:,} events",
            measured,
            "no worse than linear",
            growth <= large_event_count / small_event_count,
        )
