"""The daemon's main loop: backoff, recovery and wake-ups."""

import threading

import pytest
from sqlalchemy import event

from feedback.admin.status import assess_health
from feedback.daemon.main_loop import MAX_BACKOFF, LoopHooks, compute_retry_delay, run_forever
from feedback.tracker.protocol import RateLimitedError, UnavailableError
from proposals.errors import LockLostError


def run_loop(harness, *callbacks):
    """Run the loop, call one of `callbacks` after each iteration, and stop when none is left."""
    stop, remaining_callbacks = threading.Event(), iter(callbacks)
    hooks = LoopHooks(wake_claims=lambda: next(remaining_callbacks, lambda _: stop.set())(hooks))
    run_forever(harness.daemon, stop, hooks)


def test_retry_delay_grows_to_a_limit_and_honours_rate_limits():
    assert [compute_retry_delay(UnavailableError(), failure_count, 10) for failure_count in (1, 2, 3, 10**6)] == [
        10,
        20,
        40,
        MAX_BACKOFF,
    ]
    assert compute_retry_delay(RateLimitedError("", 900), 1, 10) == 900


def test_an_outage_shows_in_status_until_it_ends(harness):
    harness.configure(linear={"interval_seconds": 0.01})
    harness.linear.revoke()
    health_reports = []

    def record_health(_):
        health_reports.append(assess_health(harness.ledger, harness.settings, harness.now()))

    run_loop(harness, record_health, record_health, lambda _: harness.linear.restore())
    record_health(None)
    assert [(health.failed_cycles, health.healthy) for health in health_reports] == [(1, False), (2, False), (0, True)]
    assert health_reports[-1].rate_budget["requests_left"] > 0


def test_loop_recovers_from_a_read_only_ledger(harness):
    harness.configure(linear={"interval_seconds": 0.01})
    harness.submit(promote=True)
    read_only_flag, issues_while_read_only = [True], []
    event.listen(
        harness.ledger.backend.engine, "checkout", lambda db, *_: db.execute(f"PRAGMA query_only={len(read_only_flag)}")
    )
    run_loop(
        harness, lambda _: issues_while_read_only.extend(harness.linear.issues()), lambda _: read_only_flag.clear()
    )
    assert issues_while_read_only == []
    assert len(harness.linear.issues()) == 1


def test_ledger_change_is_processed_before_the_next_poll(harness):
    harness.configure(linear={"interval_seconds": 3600})
    run_loop(harness, lambda hooks: (harness.submit(promote=True), hooks.changed.set()))
    assert len(harness.linear.issues()) == 1


def test_nothing_is_written_after_the_lock_is_lost(harness):
    def raise_lock_lost():
        raise LockLostError("gone")

    harness.submit(promote=True)
    with pytest.raises(LockLostError):
        run_forever(harness.daemon, threading.Event(), LoopHooks(check_lock=raise_lock_lost))
    assert harness.linear.issues() == []
