"""Run the daemon: open the ledger, take the lock, start the agent server, and loop with backoff on errors."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from feedback.daemon.context import DaemonContext
from feedback.daemon.cycle import Daemon
from feedback.daemon.supervisor import Supervisor
from feedback.settings import Settings
from feedback.tracker import open_tracker
from feedback.tracker.protocol import RateLimitedError
from feedback.tracker.workspace_checks import require_workspace
from proposals.errors import LedgerError, LockLostError, SignoffError
from proposals.ledger import Ledger
from proposals.ledger.metadata import MetadataKey
from proposals.logs import log_event
from proposals.operations import Operations
from proposals.times import MINUTE
from proposals.workflow import callers
from proposals.workflow.matcher import Matcher

FAST_POLL_INTERVAL = 2
FAST_POLL_DURATION = 2 * MINUTE  # an owner who has just acted is likely to act again
MAX_BACKOFF = 2 * MINUTE
CATCH_UP_INTERVAL = 0.2
CATCH_UP_DELAY_FACTOR = 4  # multiplies the last catch-up's duration, so that a busy agent cannot monopolize the ledger

RETRY_SECONDS = 2
_DISK_FULL_MESSAGES = ("disk is full", "disk I/O error", "No space left")


class HealthRecorder:
    """Store consecutive cycle failures and the rate limit budget in the ledger, for `signoff status`."""

    def __init__(self, context: DaemonContext) -> None:
        self._context = context
        self._failure: dict[str, Any] | None = None
        self._success_stored_at = -math.inf  # when a success was last stored

    @property
    def failure_count(self) -> int:
        return int(self._failure["failures"]) if self._failure else 0

    def record_success(self) -> None:
        """Clear the failure state. Consecutive successes are stored at most once a minute."""
        self._failure = None
        now = self._context.clock()
        if abs(now - self._success_stored_at) >= MINUTE and self._store_health():
            self._success_stored_at = now

    def record_failure(self, error: SignoffError) -> None:
        since = self._failure["since"] if self._failure else self._context.clock()
        self._failure = {"error": str(error), "since": since, "failures": self.failure_count + 1}
        self._success_stored_at = -math.inf
        self._store_health()

    def _store_health(self) -> bool:
        # On a full disk this write fails, and `signoff status` falls back to the last successful poll.
        with suppress(LedgerError):
            with self._context.ledger.write() as tx:
                tx.metadata.set(MetadataKey.CYCLE_FAILURE, self._failure)
                budget = self._context.tracker.get_rate_budget()
                if budget.requests_left is not None:
                    tx.metadata.set(MetadataKey.RATE_BUDGET, asdict(budget))
            return True
        return False


@dataclass(frozen=True, slots=True)
class LoopHooks:
    """The event and the callbacks that connect the loop to the rest of the process."""

    changed: threading.Event = field(default_factory=threading.Event)  # set when an agent has submitted work
    check_lock: Callable[[], None] = lambda: None
    wake_claims: Callable[[], None] = lambda: None
    supervisor: Supervisor = field(default_factory=lambda: Supervisor({}))


def run_forever(daemon: Daemon, stop: threading.Event, hooks: LoopHooks | None = None) -> None:
    """Run cycles until `stop` is set. Raise LockLostError if the daemon lock is lost."""
    loop = _Loop(daemon, stop, hooks or LoopHooks())
    while not stop.is_set():
        loop.wait_until(loop.run_iteration())


def compute_retry_delay(error: SignoffError, failures: int, interval: float) -> float:
    """Return the retry delay in seconds: the tracker's rate limit delay, or else a capped exponential backoff."""
    if isinstance(error, RateLimitedError):
        return max(interval, error.wait_seconds)
    return min(max(MAX_BACKOFF, interval), interval * 2.0 ** min(failures - 1, 20))


class _Loop:
    def __init__(self, daemon: Daemon, stop: threading.Event, hooks: LoopHooks) -> None:
        self._daemon, self._stop, self._hooks = daemon, stop, hooks
        self._interval = daemon.context.tracker.traits.interval_seconds
        self._health = HealthRecorder(daemon.context)
        self._fast_poll_until = 0.0
        self._is_registered = False
        self._has_fresh_request = False  # an agent is waiting for the answer to a recent request

    def run_iteration(self) -> float:
        """Run one cycle, and return the monotonic time at which the next is due."""
        started = time.monotonic()
        if (retry_at := self._run_operation(self._run_cycle)) is not None:
            return retry_at
        if self._health.failure_count:
            log_event("cycle_recovered", failures=self._health.failure_count)
        self._health.record_success()
        self._hooks.supervisor.notify_status("Polling")
        return self._get_next_cycle_time(started)

    def _run_cycle(self) -> bool:
        if not self._is_registered:  # inside the retry loop, because the disk may be full
            self._daemon.serve_claims()
            self._is_registered = True
        return self._daemon.run_cycle()

    def _has_work(self) -> bool:
        """Return whether an agent has submitted work. A worker that opens the ledger directly cannot set `changed`."""
        with suppress(LedgerError):
            return self._hooks.changed.is_set() or self._daemon.has_claim_requests()
        return False

    def _get_next_cycle_time(self, started: float) -> float:
        interval = (
            min(self._interval, FAST_POLL_INTERVAL)
            if started < self._fast_poll_until or self._has_fresh_request
            else self._interval
        )
        return max(started + interval, time.monotonic() + self._daemon.context.tracker.compute_pause_seconds())

    def wait_until(self, deadline: float) -> None:
        """Wait until `deadline`, handling agents' submissions meanwhile unless the tracker is failing or throttled."""
        check_interval = CATCH_UP_INTERVAL
        while (remaining_seconds := deadline - time.monotonic()) > 0 and not self._stop.wait(
            min(remaining_seconds, check_interval)
        ):
            check_interval, started = CATCH_UP_INTERVAL, time.monotonic()
            if started >= deadline or not self._has_work():
                continue
            if not self._health.failure_count and not self._daemon.context.tracker.compute_pause_seconds():
                retry_at = self._run_operation(self._daemon.catch_up)
                deadline = max(deadline, retry_at) if retry_at else min(deadline, self._get_next_cycle_time(started))
                check_interval = max(check_interval, (time.monotonic() - started) * CATCH_UP_DELAY_FACTOR)

    def _run_operation(self, operation: Callable[[], bool | None]) -> float | None:
        """Run `operation`. Return the monotonic retry time if it fails, or None if it succeeds."""
        hooks = self._hooks
        hooks.changed.clear()
        try:
            with hooks.supervisor.track_operation():
                hooks.check_lock()
                if operation():
                    self._fast_poll_until = time.monotonic() + FAST_POLL_DURATION
                self._has_fresh_request = self._daemon.has_fresh_request()
        except LockLostError:
            raise
        except SignoffError as error:
            self._health.record_failure(error)
            delay = compute_retry_delay(error, self._health.failure_count, self._interval)
            log_event("cycle_failed", logging.WARNING, error=str(error), retry_in=round(delay, 1))
            hooks.supervisor.notify_status(f"Retrying: {error}")
            return time.monotonic() + delay
        finally:
            hooks.wake_claims()
        return None


@contextmanager
def _open_daemon(ledger: Ledger, settings: Settings, matcher: Matcher | None = None) -> Iterator[Daemon]:
    """Yield a daemon with a new tracker. Call this under the daemon lock, since an adapter caches stored state."""
    with open_tracker(settings, ledger) as tracker:
        yield Daemon(ledger, tracker, settings, matcher=matcher)


def run_once(ledger: Ledger, settings: Settings) -> None:
    """Run one cycle under the daemon lock. Raise SignoffError if an issue could not be read."""
    with ledger.backend.hold_daemon_lock(), _open_daemon(ledger, settings) as daemon:
        health = HealthRecorder(daemon.context)
        try:
            daemon.run_cycle()
        except SignoffError as error:
            health.record_failure(error)
            raise
        health.record_success()
    if daemon.context.unread_issue_count:
        raise SignoffError(f"{daemon.context.unread_issue_count} issue(s) could not be read; the log says why.")


def wait_for_ledger(settings: Settings, stop: threading.Event, supervisor: Supervisor) -> Ledger | None:
    """Open the ledger, retrying while the disk is full. Return None if `stop` is set first.

    Opening a SQLite database requires some free disk space.
    """
    is_logged = False
    while not stop.is_set():
        try:
            return Ledger.open(settings.database)
        except LedgerError as error:
            if not any(message in str(error) for message in _DISK_FULL_MESSAGES):
                raise
            if not is_logged:
                log_event("ledger_unavailable", logging.WARNING, error=str(error))
                supervisor.notify_ready(f"Retrying: {error}")
            is_logged = True
        stop.wait(RETRY_SECONDS)
    return None


def run_service(
    ledger: Ledger,
    settings: Settings,
    stop: threading.Event,
    supervisor: Supervisor,
    metrics: Callable[[], str] = str,
) -> None:
    """Run the agent server and the daemon loop until `stop` is set."""
    from feedback.server import run_server

    require_workspace(ledger, settings)
    backend, changed = ledger.backend, threading.Event()
    operations = Operations(ledger, settings)
    open_daemon = partial(_open_daemon, ledger, settings, operations.matcher)
    # Without standby support, take the lock first, so that a second daemon cannot replace the first one's socket.
    with ExitStack() as stack:
        check_lock = (lambda: None) if backend.supports_standby else stack.enter_context(backend.hold_daemon_lock())
        with suppress(LedgerError), ledger.write() as tx:
            # The ledger may be a restored backup, so its last poll time is not trusted. The error is ignored because a
            # full disk also prevents claims.
            tx.metadata.set(MetadataKey.LAST_GOOD_POLL, None)
            callers.extend_leases(tx, time.time())
        server = stack.enter_context(run_server(operations, settings, metrics=metrics, on_change=changed.set))
        hooks = LoopHooks(changed, check_lock, server.wake, supervisor)
        supervisor.notify_ready("Standing by" if backend.supports_standby else "Starting")
        log_event("daemon_started", ledger=ledger.name)
        if backend.supports_standby:
            _run_with_failover(ledger, open_daemon, stop, hooks)
        else:
            run_forever(stack.enter_context(open_daemon()), stop, hooks)


def _run_with_failover(
    ledger: Ledger, open_daemon: Callable[[], AbstractContextManager[Daemon]], stop: threading.Event, hooks: LoopHooks
) -> None:
    """Wait for the daemon lock and run the loop, returning to standby whenever the lock is lost."""
    while not stop.is_set():
        try:
            with ledger.backend.hold_daemon_lock(stop) as check_lock, open_daemon() as daemon:
                log_event("lock_taken")
                run_forever(daemon, stop, replace(hooks, check_lock=check_lock))
        except (LockLostError, LedgerError) as error:
            if not stop.is_set():
                log_event("standing_by", logging.WARNING, error=str(error))
                hooks.supervisor.notify_status("Standing by")
                stop.wait(RETRY_SECONDS)
