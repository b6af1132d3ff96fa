"""The worker loop: claim jobs, renew their leases, run their handlers and record the outcomes."""

import json
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol, Unpack, cast

from tenacity import (
    Retrying,
    retry_if_exception,
    sleep_using_event,
    stop_after_delay,
    stop_when_event_set,
    wait_exponential,
)

from proposals.errors import InputError, LeaseLostError, SignoffError
from proposals.masking import mask_own_secrets
from proposals.model.job import JOB_POLICIES
from proposals.model.proposal import MAX_RESULT_BYTES, JobKind, Outcome
from proposals.model.replies import ClaimedJob, ClaimFilter, FinishResult, JobData
from proposals.polling import Poller

__all__ = ["Handler", "JobSource", "Lease", "Outcome", "acquire_lease", "run_worker"]

MAX_OUTPUT_BYTES = MAX_RESULT_BYTES
MAX_REASON_LENGTH = 2000
MASKING_MARGIN_BYTES = 32 * 1024  # read beyond each size limit, so that a secret that spans the limit is still detected
WAIT_SECONDS = 20.0  # timeout of one long poll
FINISH_SECONDS = 60.0
_POLL_INTERVAL_SECONDS = 0.02

log = logging.getLogger("signoff.worker")


Handler = Callable[[JobData, threading.Event], Outcome]
"""A callable that runs a job. It must stop when the event is set.

A preflight handler may also have a method `get_base_commit()`, which returns the commit that it checks against, or
None. Open proposals that were checked against another commit are then checked again.
"""


def build_success_outcome(job: JobData, output: str) -> Outcome:
    """Return a successful outcome with `output`, masking only the worker's secrets, which the daemon does not know.

    The output of a deepen job is not masked.
    """
    return Outcome(True, output if job.get("kind") == "deepen" else mask_own_secrets(output))


def serialize_job(job: JobData) -> bytes:
    """Serialize `job` as JSON for a handler, without the lease fields."""
    return json.dumps(_strip_lease_fields(job)).encode()


def _strip_lease_fields(job: JobData) -> JobData:
    """Return `job` without `token` and `waited_seconds`. Only the worker may control the lease."""
    return cast(JobData, {key: value for key, value in job.items() if key not in ("token", "waited_seconds")})


class JobSource(Protocol):
    """The job operations that a worker needs.

    `renew` is called from another thread. Methods raise SignoffError if the source is unreachable.
    """

    def claim(
        self,
        kinds: Sequence[str],
        lease_seconds: float,
        wait_seconds: float,
        stop: threading.Event | None,
        **only: Unpack[ClaimFilter],
    ) -> ClaimedJob | None:
        """Return a job with its lease token, or None if `wait_seconds` elapse or `stop` is set first."""

    def renew(self, job: str, token: str, lease_seconds: float) -> None:
        """Extend the lease. Raise LeaseLostError if the caller no longer holds it."""

    def release(self, job: str, token: str) -> None:
        """Return a preflight job, or the job of a reserved call, to the queue unfinished."""

    def finish(self, job: str, token: str, ok: bool, output: str = "", *, stuck: bool = False) -> FinishResult:
        """Record the job's outcome. A success is recorded even after the lease has expired."""


def run_worker(
    job_source: JobSource,
    handlers: Mapping[str, Handler],
    *,
    once: bool,
    lease_seconds: float,
    stop: threading.Event,
    only: ClaimFilter | None = None,
    on_done: Callable[[JobData, Outcome], None] | None = None,
) -> int:
    """Run jobs until `stop` is set or, with `once`, until none is ready. Return the number of jobs run."""
    job_count, last_error = 0, ""

    def run_next_job() -> Lease | None:
        nonlocal job_count, last_error
        lease = None
        try:
            claim_filter = _add_base_commit(only or {}, handlers.get(JobKind.PREFLIGHT))
            if lease := acquire_lease(
                job_source, list(handlers), lease_seconds, 0 if once else WAIT_SECONDS, stop, claim_filter
            ):
                outcome = _run_handler(handlers[lease.job["kind"]], lease)
                is_interrupted = not outcome.ok and (stop.is_set() or lease.cancel_event.is_set())
                if is_interrupted and not JOB_POLICIES[JobKind(lease.job["kind"])].has_verdict:
                    lease.requeue_job()  # a failure would be attributed to the proposal
                    return lease
                job_count += 1
                lease.finish(outcome)
                if on_done:
                    on_done(lease.job, outcome)
            last_error = ""
        except SignoffError as error:
            if once or (lease is None and isinstance(error, InputError)):
                raise
            if str(error) != last_error:  # log a repeated error once, not on every retry
                log.warning("%s; the worker continues", error)
            last_error = str(error)
        return lease

    while not stop.is_set():
        if Poller(0 if once else None).poll(run_next_job, stop) is None:
            break
    return job_count


def _add_base_commit(claim_filter: ClaimFilter, preflight_handler: Handler | None) -> ClaimFilter:
    """Return `claim_filter` with the result of the handler's `get_base_commit()`, if it has that method."""
    get_base_commit = getattr(preflight_handler, "get_base_commit", None)
    base_commit = get_base_commit() if get_base_commit else None
    return claim_filter | {"base_commit": base_commit} if base_commit else claim_filter


def acquire_lease(
    job_source: JobSource,
    kinds: Sequence[str],
    lease_seconds: float,
    wait_seconds: float,
    stop: threading.Event | None,
    claim_filter: ClaimFilter,
) -> Lease | None:
    """Claim a job and start renewing its lease. Return None if none is ready within `wait_seconds`."""
    requested_at = time.monotonic()
    if (job := job_source.claim(kinds, lease_seconds, wait_seconds, stop, **claim_filter)) is None:
        return None
    return Lease(job_source, job, lease_seconds, requested_at + job.get("waited_seconds", 0), stop or threading.Event())


class Lease:
    """Renews a claimed job's lease in the background.

    A second thread watches for expiry, so that a blocked renewal cannot delay cancelling the handler.
    """

    def __init__(
        self, job_source: JobSource, job: ClaimedJob, lease_seconds: float, requested_at: float, stop: threading.Event
    ) -> None:
        self.job = _strip_lease_fields(job)
        self.cancel_event = threading.Event()  # set when the lease is lost or `stop` is set
        self._job_source, self._token, self._lease_seconds, self._stop = job_source, job["token"], lease_seconds, stop
        # Taken before the request, so the local expiry is never later than the ledger's.
        self._renewed_at = requested_at
        self._released = threading.Event()
        threading.Thread(target=self._renew_periodically, daemon=True).start()
        threading.Thread(target=self._watch_expiry, daemon=True).start()

    def stop_renewing(self) -> None:
        """Stop the background threads, without recording an outcome."""
        self._released.set()

    def finish(self, outcome: Outcome) -> None:
        """Stop renewing and record `outcome`, retrying transient errors."""
        stuck = {"stuck": True} if outcome.stuck else {}
        finish = partial(self._job_source.finish, self.job["job"], self._token, outcome.ok, outcome.output, **stuck)
        self._end_lease(finish, "succeeded" if outcome.ok else "failed")

    def requeue_job(self) -> None:
        """Stop renewing, and return the job to the queue unfinished."""
        self._end_lease(partial(self._job_source.release, self.job["job"], self._token), "was interrupted")

    def _end_lease(self, operation: Callable[[], object], result_description: str) -> None:
        """Stop renewing and call `operation`, retrying transient errors for up to `FINISH_SECONDS`."""
        self.stop_renewing()
        job_id = self.job["job"]
        retrying = Retrying(
            retry=retry_if_exception(_is_transient),
            stop=stop_after_delay(FINISH_SECONDS) | stop_when_event_set(self._stop),
            wait=wait_exponential(0.1, max=5),
            sleep=sleep_using_event(self._stop),
            reraise=True,
        )
        try:
            retrying(operation)
        except LeaseLostError as error:
            log.warning("job %s ended after its lease was lost: %s", job_id, error)
        except SignoffError as error:
            raise SignoffError(
                f"job {job_id} {result_description}, but the outcome was not recorded: {error}"
            ) from error

    def _renew_periodically(self) -> None:
        """Renew after each third of the lease duration, or after a tenth if the last renewal failed."""
        next_renewal_at = self._renewed_at + self._lease_seconds / 3
        while not self._released.wait(max(0, next_renewal_at - time.monotonic())):
            requested_at = time.monotonic()
            try:
                self._job_source.renew(self.job["job"], self._token, self._lease_seconds)
            except LeaseLostError:
                self.cancel_event.set()
                return
            except SignoffError as error:
                log.warning("could not renew job %s: %s", self.job["job"], error)
                next_renewal_at = requested_at + self._lease_seconds / 10
            else:
                self._renewed_at, next_renewal_at = requested_at, requested_at + self._lease_seconds / 3

    def _watch_expiry(self) -> None:
        """Cancel the handler when the lease expires or the worker stops."""
        while not self._released.wait(_POLL_INTERVAL_SECONDS):
            if self._stop.is_set() or time.monotonic() >= self._renewed_at + self._lease_seconds:
                self.cancel_event.set()
                return


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, SignoffError) and not isinstance(error, InputError | LeaseLostError)


def _run_handler(handler: Handler, lease: Lease) -> Outcome:
    """Run `handler` on the leased job, converting a SignoffError to a failed outcome."""
    try:
        return handler(lease.job.copy(), lease.cancel_event)
    except SignoffError as error:
        return Outcome(False, str(error))
    finally:
        lease.stop_renewing()
