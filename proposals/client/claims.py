"""An agent's attempts to claim a job: any job, or the verdict on one request."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from proposals.client.caller_lease import CallerLease
from proposals.client.client import Client
from proposals.client.frameworks import get_completion_summary, is_suspension
from proposals.client.functions import create_failure_outcome, create_success_outcome
from proposals.client.results import AlreadyDoneError, Job, RefusedError, Reply, WaitTimeoutError, get_reference
from proposals.errors import InputError, SignoffError
from proposals.model.content import Content, Kind
from proposals.model.replies import PREFLIGHT_WAIT_REASON, ClaimFilter, ProposalDetails
from proposals.polling import Poller
from proposals.wire import UnreachableError
from proposals.worker.worker import WAIT_SECONDS, Lease, acquire_lease

DECISION_JOB_KINDS = ("approve", "answer", "suppress")
_REFUSED_STATUSES = {"rejected", "abandoned", "duplicate", "lapsed"}
_COMPLETED_STATUSES = {"applied", "answered", "reverted"}
_UNCLAIMED_JOB_STATES = {"holding", "gated", "ready"}
_LAPSE_VERDICTS = {"expired": "expired", "defer": "deferred"}  # from a receipt's verdict to RefusedError's
_RECHECK_SECONDS = 5

log = logging.getLogger("signoff.agent")


class OpenJob:
    """A claimed job, whose lease is renewed in the background until it is finished or abandoned."""

    def __init__(self, lease: Lease) -> None:
        self._lease, self.job = lease, Job.from_json(lease.job, lease.cancel_event)
        content = Content.extract_from(self.job.proposal)
        self._is_preflight = self.job.kind == "preflight"
        self._can_requeue = self._is_preflight or (
            self.job.approved and content.kind == Kind.CALL and content.is_reserved
        )

    def finish(self, error: BaseException | None = None) -> None:
        """Record the outcome of the code that ran under the job. `error` is the exception that it raised."""
        if error is None:
            self._lease.finish(create_success_outcome(self.job))
        elif summary := get_completion_summary(error):
            self._lease.finish(create_success_outcome(self.job, {"summary": summary}))
        elif self._should_requeue(error):
            self._lease.requeue_job()
        else:
            self._lease.finish(create_failure_outcome(error))

    def abandon(self, cause: BaseException) -> None:
        """Give up a job under which nothing ran. Only a preflight or a reserved call can then be claimed again."""
        if self._can_requeue:
            self._lease.requeue_job()
        else:
            self._lease.finish(create_failure_outcome(cause))

    def _should_requeue(self, error: BaseException) -> bool:
        """Return whether `error` suspends a reserved call, or is an interrupt or a cancellation during a preflight."""
        return not isinstance(error, Exception) if self._is_preflight else self._can_requeue and is_suspension(error)


class JobClaimer:
    """Claims the next job whose kind is in `kinds`."""

    def __init__(
        self,
        client: Client,
        kinds: Sequence[str],
        claim_filter: ClaimFilter,
        timeout: float | None,
        lease_seconds: float,
    ) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise InputError(f"'timeout' must be a non-negative number of seconds or None, not {timeout!r}.")
        if "deepen" in kinds:
            raise InputError("A 'deepen' job must return a revision, so pass a handler for it to `work`.")
        self._client, self._kinds, self._claim_filter, self._lease_seconds = client, kinds, claim_filter, lease_seconds
        self.poller, self._is_unreachable = Poller(timeout), False

    def try_claim(self, wait_seconds: float) -> OpenJob | None:
        """Make one attempt. A daemon that is restarting does not end the wait."""
        try:
            open_job = self._claim_job(min(wait_seconds, self.poller.get_remaining_seconds()))
        except UnreachableError as error:
            if self.poller.is_final_attempt:
                raise
            if not self._is_unreachable:
                log.warning("%s Still waiting.", error)
            self._is_unreachable = True
            return None
        self._is_unreachable = False
        return open_job

    def end_wait(self, error: BaseException | None) -> None:
        """Clean up after the last attempt. `error` is the exception that ended the wait."""

    def _claim_job(self, wait_seconds: float) -> OpenJob | None:
        lease = acquire_lease(self._client, self._kinds, self._lease_seconds, wait_seconds, None, self._claim_filter)
        return OpenJob(lease) if lease else None


class RequestClaimer(JobClaimer):
    """Claims one request's approval or answer. It raises on a refusal, so that the caller cannot act on one."""

    def __init__(
        self, client: Client, request: Reply | str | None, timeout: float | None, lease_seconds: float
    ) -> None:
        """With None for `request`, `_set_request` must be called before the first attempt."""
        super().__init__(client, DECISION_JOB_KINDS, {}, timeout, lease_seconds)
        self._caller_lease = CallerLease(client)
        self._details: ProposalDetails  # read before the first claim
        self._details_read_at = -math.inf
        if request is not None:
            self._set_request(request)

    def try_claim(self, wait_seconds: float) -> OpenJob | None:
        open_job = super().try_claim(wait_seconds)
        if open_job is None and self.poller.is_final_attempt:
            reasons = "; ".join(self._details["waiting_for"])
            raise WaitTimeoutError(f"No job for {self._reference} yet. It stays open. {reasons}".rstrip())
        return open_job

    def end_wait(self, error: BaseException | None) -> None:
        self._caller_lease.release()

    def _set_request(self, request: Reply | str) -> None:
        self._reference = get_reference(request)
        if isinstance(request, Reply) and request.suppressed:
            # Its id is the rejected proposal's, whose jobs belong to whoever sent that one.
            raise RefusedError(self._reference, "suppressed", request.reason)

    def _claim_job(self, wait_seconds: float) -> OpenJob | None:
        # The status is read first: if it is final and no job is then granted, none ever will be.
        if self.poller.is_final_attempt or time.monotonic() - self._details_read_at >= _RECHECK_SECONDS:
            self._read_details()
            if not is_finished(self._details):
                self._prepare_claim()
        proposal_id, finished = self._details["id"], is_finished(self._details)
        is_over = finished or has_failed_preflight(self._details)
        open_job = super()._claim_job(0 if is_over else min(wait_seconds, _RECHECK_SECONDS))
        if open_job and open_job.job.proposal_id != proposal_id:  # the caller would act on another's approval
            error = SignoffError(
                f"The daemon leased this job to an agent that waits for {proposal_id}. Nothing was done."
            )
            open_job.abandon(error)
            raise error
        if open_job and open_job.job.kind == "suppress":
            open_job.finish()
            self._read_details()
            raise _create_refusal(self._details)
        if open_job is None and has_failed_preflight(self._details):
            raise RefusedError(
                proposal_id, "preflight_failed", (self._details["preflight"] or {"reason": None})["reason"]
            )
        if open_job is None and finished:
            if (status := self._details["status"]) in _REFUSED_STATUSES:
                raise _create_refusal(self._details)
            raise AlreadyDoneError(f"{proposal_id} is already {status}, and its job can be claimed only once.")
        return open_job

    def _prepare_claim(self) -> None:
        """Called after each read that shows the request to be unfinished."""
        if self._caller_lease.proposal_id is None and Content.extract_from(self._details).kind == Kind.CALL:
            self._caller_lease.acquire(self._details["id"])

    def _read_details(self) -> None:
        self._details, self._details_read_at = self._client.show(self._reference), time.monotonic()
        self._claim_filter = {"proposal": self._details["id"]}


def is_finished(details: ProposalDetails) -> bool:
    """Return whether the request has nothing left to wait for. An answer in its grace period is not finished."""
    has_unclaimed_job = any(
        job["kind"] in DECISION_JOB_KINDS and job["state"] in _UNCLAIMED_JOB_STATES for job in details["jobs"]
    )
    return details["status"] in _REFUSED_STATUSES or (
        details["status"] in _COMPLETED_STATUSES and not has_unclaimed_job
    )


def has_failed_preflight(details: ProposalDetails) -> bool:
    """Return whether a failed preflight keeps the proposal from the owner, and no worker is to check it again."""
    preflight = details["preflight"]
    return (
        details["status"] in ("collecting", "stale")
        and preflight is not None
        and preflight["status"] == "failed"
        and PREFLIGHT_WAIT_REASON not in details["waiting_for"]
    )


def is_decided(details: ProposalDetails) -> bool:
    """Return whether a wait for the request would end at once, with a job or without one."""
    is_ready = any(job["state"] == "ready" and job["kind"] in DECISION_JOB_KINDS for job in details["jobs"])
    is_daemon_polling = not any(reason.startswith("daemon:") for reason in details["waiting_for"])
    return (is_ready and is_daemon_polling) or is_finished(details) or has_failed_preflight(details)


def _create_refusal(details: ProposalDetails) -> RefusedError:
    """Return the RefusedError for a refused request, with the specific cause if its status is `lapsed`."""
    verdict = details["status"]
    if verdict == "lapsed":
        codes = [event["data"].get("code") for event in details["events"] if event["type"] == "lapsed"]
        receipt_verdict = (details["receipt"] or {}).get("verdict", "")
        verdict = "withdrawn" if codes[-1:] == ["withdrawn"] else _LAPSE_VERDICTS.get(receipt_verdict, verdict)
    return RefusedError(details["id"], verdict, details["reason"])


class VerdictPoller:
    """Polls for the verdicts on several requests, and claims nothing."""

    def __init__(self, client: Client, requests: Iterable[Reply | str], timeout: float | None) -> None:
        self._client, self._pending_references = client, [get_reference(request) for request in requests]
        self.poller = Poller(timeout, interval=1)

    def check_verdicts(self) -> bool | None:
        """Return True if every request is decided, or None to poll again. Raise WaitTimeoutError at the deadline."""
        try:
            while self._pending_references and is_decided(self._client.show(self._pending_references[0])):
                self._pending_references.pop(0)
        except UnreachableError:
            if self.poller.is_final_attempt:
                raise
        if self._pending_references and self.poller.is_final_attempt:
            raise WaitTimeoutError(f"No verdict on {self._pending_references[0]} yet. It stays open.")
        return None if self._pending_references else True


@contextmanager
def hold_job(claimer: JobClaimer) -> Iterator[Job | None]:
    """Claim a job, hold it while the block runs, and finish it when the block ends."""
    open_job = None
    try:
        open_job = claimer.poller.poll(lambda: claimer.try_claim(WAIT_SECONDS))
        claimer.end_wait(None)
    except BaseException as error:
        abort_wait(claimer, open_job, error)
        raise
    if open_job is None:
        yield None
        return
    try:
        yield open_job.job
    except BaseException as error:
        open_job.finish(error)
        raise
    open_job.finish()


def abort_wait(claimer: JobClaimer, open_job: OpenJob | None, error: BaseException) -> None:
    """Clean up after `error` ended a wait. `open_job` is a job that was granted while the wait was cancelled."""
    try:
        if open_job:
            open_job.abandon(InterruptedError("the agent was cancelled before it started; nothing was done"))
    finally:
        claimer.end_wait(error)
