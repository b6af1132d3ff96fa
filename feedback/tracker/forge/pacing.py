"""Spacing, hourly limit and exponential back-off for writes to a forge. Reads do not depend on them."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace

from feedback.settings import ForgeSettings
from feedback.tracker.id_store import IdStore
from feedback.tracker.protocol import WriteDeferredError
from proposals.times import HOUR, MINUTE

MAX_SLEEP_SECONDS_PER_POLL = 15
NEW_ISSUE_SHARE = 0.8  # of `writes_per_hour`; the remainder is reserved for replies and claim markers


def compute_backoff(refusal_count: int) -> float:
    """Return the delay in seconds after `refusal_count` consecutive rate-limit responses without `Retry-After`."""
    return min(HOUR, MINUTE * 2.0 ** min(refusal_count - 1, 10))


@dataclass(frozen=True, slots=True)
class PacingState:
    """The persisted write history and back-off state. Times are local epoch seconds."""

    write_times: list[float] = field(default_factory=list)  # within the last hour, oldest first
    refusal_count: int = 0
    refused_at: float = 0


class WritePacer:
    """Decides when the next write may be sent. With a `store`, the state persists across `run --once` calls."""

    def __init__(self, settings: ForgeSettings, sleep: Callable[[float], None], store: IdStore | None) -> None:
        self._settings, self._sleep, self._store = settings, sleep, store
        self._slept_seconds = 0.0
        self._state = PacingState(**(store and store.get_metadata("write_pacing")) or {})

    def reset_sleep_budget(self) -> None:
        self._slept_seconds = 0

    def compute_blocked_seconds(self, creates_issue: bool = False) -> float:
        """Return how long the back-off or the hourly limit forbids a write."""
        state, now, blocked_until = self._state, time.time(), 0.0
        if state.refusal_count and state.refused_at <= now:
            blocked_until = state.refused_at + compute_backoff(state.refusal_count)
        if hourly_limit := self._settings.writes_per_hour:
            limit = int(hourly_limit * NEW_ISSUE_SHARE) if creates_issue else hourly_limit
            if len(recent := self._list_recent_writes(now)) >= limit:
                blocked_until = max(blocked_until, recent[-limit] + HOUR)
        return max(0, blocked_until - now)

    def wait_for_slot(self, creates_issue: bool) -> None:
        """Sleep until `write_interval_seconds` has passed. Raise `WriteDeferredError` if a longer delay is required."""
        name, now = self._settings.name, time.time()
        if blocked_seconds := self.compute_blocked_seconds(creates_issue):
            raise WriteDeferredError(f"{name}'s rate limit defers writes for {blocked_seconds:.0f} s.", blocked_seconds)
        recent = self._list_recent_writes(now)
        if recent and (delay := recent[-1] + self._settings.write_interval_seconds - now) > 0:
            if self._slept_seconds >= MAX_SLEEP_SECONDS_PER_POLL:
                raise WriteDeferredError(f"The remaining writes to {name} are sent after the next poll.", 0)
            self._sleep(delay)
            self._slept_seconds += time.time() - now

    def record_write(self, succeeded: bool) -> None:
        """Count a write that has ended. Success resets the back-off."""
        now = time.time()
        write_times = [*self._list_recent_writes(now), now] if self._settings.writes_per_hour else []
        self._save_state(PacingState(write_times) if succeeded else replace(self._state, write_times=write_times))

    def record_refusal(self) -> float:
        """Double the back-off, and return it in seconds."""
        self._save_state(replace(self._state, refusal_count=self._state.refusal_count + 1, refused_at=time.time()))
        return compute_backoff(self._state.refusal_count)

    def _list_recent_writes(self, now: float) -> list[float]:
        return [written_at for written_at in self._state.write_times if 0 <= now - written_at < HOUR]

    def _save_state(self, state: PacingState) -> None:
        changed, self._state = state != self._state, state
        if changed and self._store:
            self._store.set_metadata("write_pacing", asdict(state))
