"""Checks whether a ready job may be granted, since the owner may have revoked the verdict after the last read.

While a daemon runs, a claim requests a read of the issue and a claim marker on it, and waits for both. Otherwise it
relies on the poll of the last `run --once`.
"""

from enum import Enum, auto

from proposals.ledger import Transaction
from proposals.ledger.metadata import MetadataKey
from proposals.model.job import Job
from proposals.processes import get_process_id, is_process_alive
from proposals.times import MINUTE

POLL_MAX_AGE = 5 * MINUTE
VERIFICATION_TIMEOUT = 30  # seconds that a claim waits for the daemon, beyond its own `wait_seconds`
_MIN_READ_MAX_AGE = 2  # seconds; with a shorter limit, a read could expire before the claim sees it


class Verification(Enum):
    VERIFIED = auto()  # the job may be granted
    NEEDED = auto()  # the claim must request a read
    PENDING = auto()  # the daemon is serving that request
    UNAVAILABLE = auto()  # nothing can serve a request at present


def register_daemon(tx: Transaction, interval_seconds: float) -> None:
    """Record that this process polls continuously and serves claim requests."""
    daemon = {"process": get_process_id(), "interval_seconds": interval_seconds}
    if tx.metadata.get(MetadataKey.DAEMON) != daemon:
        tx.metadata.set(MetadataKey.DAEMON, daemon)


def unregister_daemon(tx: Transaction) -> None:
    """Record that the last poll was a single cycle."""
    if tx.metadata.get(MetadataKey.DAEMON):
        tx.metadata.set(MetadataKey.DAEMON, None)


def is_daemon_stopped(tx: Transaction) -> bool:
    """Return whether the last poll came from a daemon whose process is known to have ended."""
    daemon = tx.metadata.get(MetadataKey.DAEMON)
    return bool(daemon) and is_process_alive(daemon["process"]) is False


def has_recent_poll(tx: Transaction, now: float) -> bool:
    last_poll = tx.metadata.get(MetadataKey.LAST_GOOD_POLL)
    return last_poll is not None and abs(now - last_poll) <= POLL_MAX_AGE


def check_verification(tx: Transaction, job: Job, now: float) -> Verification:
    """Return whether `job` may be granted now and, if not, whether the claim must request a read or wait."""
    if not job.policy.has_verdict:
        return Verification.VERIFIED
    daemon, is_polled = tx.metadata.get(MetadataKey.DAEMON), has_recent_poll(tx, now)
    if not (daemon and job.starts_work):
        return Verification.VERIFIED if is_polled else Verification.UNAVAILABLE
    is_alive = is_process_alive(daemon["process"])
    if is_alive is False or (is_alive is None and not is_polled):
        return Verification.UNAVAILABLE
    is_read = job.has_fresh_read(max(_MIN_READ_MAX_AGE, 2 * daemon["interval_seconds"]), now)
    if is_read and is_polled and not job.needs_marker(now):
        return Verification.VERIFIED
    if not (is_read or job.claim_requested):
        return Verification.NEEDED
    return Verification.UNAVAILABLE if tx.metadata.get(MetadataKey.CYCLE_FAILURE) else Verification.PENDING
