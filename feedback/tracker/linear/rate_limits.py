"""Tracks Linear's rate limits, which are leaky buckets that refill at a constant rate over one hour.

The `Reset` headers are not used: they give the time at which a bucket is full, on the server's clock.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from feedback.tracker.protocol import RateBudget

REFILL_SECONDS = 3600
LOW_QUOTA_FRACTION = 0.1  # cycles are throttled when at most this fraction of a bucket remains
MAX_PAUSE_SECONDS = 120  # capped because claims require a recent poll


def _parse_number_header(headers: Mapping[str, str], name: str) -> float | None:
    try:
        value = float(headers.get(name, ""))
    except ValueError:
        return None
    return max(value, 0) if math.isfinite(value) else None


@dataclass(slots=True)
class LeakyBucket:
    """One rate limit, reported in the `x-ratelimit-<header>-*` response headers."""

    header: str
    remaining: int | None = None
    limit: int | None = None
    spent: float = 0  # in this cycle

    def record_response(self, headers: Mapping[str, str], cost: float) -> None:
        self.spent += cost
        remaining = _parse_number_header(headers, f"x-ratelimit-{self.header}-remaining")
        limit = _parse_number_header(headers, f"x-ratelimit-{self.header}-limit")
        self.remaining = self.remaining if remaining is None else int(remaining)
        self.limit = self.limit if limit is None else int(limit)

    def compute_refill_seconds(self, amount: float) -> float:
        return amount * REFILL_SECONDS / self.limit if self.limit else 0

    def compute_pause_seconds(self) -> float:
        """Return the time to regain the quota spent in this cycle, or 0 unless the remaining quota is low."""
        if self.remaining is None or not self.limit or self.remaining > self.limit * LOW_QUOTA_FRACTION:
            return 0
        return self.compute_refill_seconds(max(self.spent, 1))


class RateLimitTracker:
    def __init__(self) -> None:
        self._requests = LeakyBucket("requests")
        self._points = LeakyBucket("complexity")
        self._last_complexity = 0.0  # in points, from the last response that reported it

    def record_response(self, headers: Mapping[str, str]) -> None:
        """Update the request and complexity buckets from a response's `headers`."""
        cost = _parse_number_header(headers, "x-complexity") or 0
        self._last_complexity = cost or self._last_complexity
        self._requests.record_response(headers, 1)
        self._points.record_response(headers, cost)

    def start_cycle(self) -> None:
        self._requests.spent = self._points.spent = 0

    def get_rate_budget(self) -> RateBudget:
        return RateBudget(self._requests.remaining, self._requests.limit, self._points.remaining, self._points.limit)

    def compute_pause_seconds(self) -> float:
        """Return the time that a low bucket needs to regain this cycle's usage, at most `MAX_PAUSE_SECONDS`."""
        return min(max(self._requests.compute_pause_seconds(), self._points.compute_pause_seconds()), MAX_PAUSE_SECONDS)

    def compute_retry_delay(self, headers: Mapping[str, str]) -> float:
        """Return the delay before a retry, assuming that `headers` belong to a rate-limit response."""
        if retry_after := _parse_number_header(headers, "retry-after"):
            return min(retry_after, REFILL_SECONDS)
        endpoint = LeakyBucket("endpoint-requests")
        endpoint.record_response(headers, 1)
        costs = ((self._requests, 1), (self._points, max(self._last_complexity, 1)), (endpoint, 1))
        delays = [
            bucket.compute_refill_seconds(cost - bucket.remaining)
            for bucket, cost in costs
            if bucket.remaining is not None and bucket.remaining < cost
        ]
        return min(max(1, *delays), MAX_PAUSE_SECONDS) if delays else 5
