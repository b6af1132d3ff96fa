"""Shared benchmark support: the result type, a timer, and a temporary ledger with a sandbox tracker."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Self

from feedback.sandbox import Sandbox
from feedback.sandbox.linear.model import Quirks
from tests.harness import DaemonHarness


@dataclass(frozen=True)
class Figure:
    """One benchmark result: what was measured, its value and target as text, and whether it met the target."""

    label: str
    measured: str
    target: str
    passed: bool

    def __str__(self) -> str:
        return f"{'pass' if self.passed else 'MISS'}  {self.label}: {self.measured}; target {self.target}"

    @classmethod
    def from_timings(cls, label: str, seconds: list[float], limit_seconds: float) -> Self:
        """Return a figure that passes if the median of `seconds` is below `limit_seconds`.

        The minimum is also reported, to show how much background load added.
        """
        scale, unit = (1, "s") if limit_seconds >= 1 else (1000, "ms")
        scaled_median, scaled_minimum = median(seconds) * scale, min(seconds) * scale
        measured = f"{scaled_median:.3g} {unit} (median of {len(seconds):,}; minimum {scaled_minimum:.3g})"
        return cls(label, measured, f"under {limit_seconds * scale:g} {unit}", median(seconds) < limit_seconds)


def time_call(function: Callable[..., object], *args: object, **kwargs: object) -> float:
    """Call `function` with the given arguments, and return the elapsed seconds."""
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


@contextmanager
def create_harness(quirks: Quirks | None = None) -> Iterator[DaemonHarness]:
    """Yield a test environment with an empty ledger in a temporary directory, and a new sandbox tracker."""
    with (
        TemporaryDirectory() as directory,
        Sandbox(quirks=quirks) as linear,
        closing(DaemonHarness(linear, Path(directory))) as harness,
    ):
        yield harness


def make_proposal(number: int) -> dict[str, object]:
    """Return a typical submission whose fingerprint is unique to `number`."""
    return {
        "what": f"Cache the results of tool {number} between turns",
        "why": "The same call is made some forty times a run, and its answer seldom changes.",
        "category": f"category {number % 7}",
        "evidence": [f"run {number}: 41 identical calls"],
        "payload": {"tool": number, "ttl_seconds": 60},
    }
