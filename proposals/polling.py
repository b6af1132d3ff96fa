"""The polling loop that every wait for a job uses, in blocking and async forms."""

import math
import threading
import time
from collections.abc import Awaitable, Callable

from proposals.model.replies import ClaimedJob

_EXTENSION_POLL_INTERVAL = 0.02


class Poller:
    """A polling loop with a deadline. It makes at least one attempt, and a final attempt at the deadline.

    `timeout` and the interval between attempts are in seconds. A `timeout` of None means no deadline.
    """

    def __init__(self, timeout: float | None, interval: float = 0.2) -> None:
        self._timeout, self._interval = math.inf if timeout is None else timeout, interval
        self._started_at = time.monotonic()
        self._elapsed_seconds = 0.0  # seconds from the start of the wait to the start of the current attempt
        self.is_first_attempt = True
        self.deadline_extension = 0.0  # seconds added to the deadline while the daemon verifies a job for this wait

    @property
    def is_final_attempt(self) -> bool:
        """Whether the current attempt started at or after the deadline."""
        return self._elapsed_seconds >= self._timeout + self.deadline_extension

    def get_remaining_seconds(self) -> float:
        """Return the seconds until the deadline, or 0 if it has passed."""
        return max(0, self._started_at + self._timeout + self.deadline_extension - time.monotonic())

    def poll[Result](self, attempt: Callable[[], Result | None], stop: threading.Event | None = None) -> Result | None:
        """Call `attempt` until it returns a value other than None. Return None at the deadline or on `stop`."""
        stop = stop or threading.Event()
        while True:
            self._elapsed_seconds = time.monotonic() - self._started_at
            result = attempt()
            interval = min(
                self.get_remaining_seconds(), _EXTENSION_POLL_INTERVAL if self.deadline_extension else self._interval
            )
            if result is not None or self.is_final_attempt or stop.wait(interval):
                return result
            self.is_first_attempt = False

    async def poll_async[Result](
        self, attempt: Callable[[], Awaitable[Result | None]], sleep: Callable[[float], Awaitable[bool | None]]
    ) -> Result | None:
        """Await `attempt` until it returns a value. Return None at the deadline, or if `sleep` returns True."""
        while True:
            self._elapsed_seconds = time.monotonic() - self._started_at
            if (
                (result := await attempt()) is not None
                or self.is_final_attempt
                or await sleep(min(self.get_remaining_seconds(), self._interval))
            ):
                return result
            self.is_first_attempt = False

    def add_waited_seconds(self, job: ClaimedJob | None) -> ClaimedJob | None:
        """Return `job`, with `waited_seconds` set to the time before its lease began if a wait was allowed."""
        if job and (self._timeout or self.deadline_extension):
            job["waited_seconds"] = self._elapsed_seconds
        return job
