"""Claiming, renewing and finishing jobs."""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, NamedTuple, cast

from proposals.errors import InputError, LeaseLostError, NotFoundError
from proposals.ledger import Transaction
from proposals.ledger.claim_journal import ClaimJournal, format_claim_key
from proposals.ledger.events import Event
from proposals.ledger.jobs import JobFilter
from proposals.masking import mask_text, sanitize_line
from proposals.model import lifecycle
from proposals.model.content import Content
from proposals.model.enums import CauseCode, EventType
from proposals.model.job import JOB_POLICIES, Job, JobState
from proposals.model.parsing import parse_json
from proposals.model.policy import GatePolicy, VerdictPolicy
from proposals.model.proposal import (
    MAX_RESULT_BYTES,
    UNDECIDED_STATUSES,
    Cause,
    JobKind,
    Outcome,
    Proposal,
    Status,
)
from proposals.model.replies import ClaimedJob
from proposals.times import DAY
from proposals.workflow import callers, gates, heartbeats, preflight, preflight_gate
from proposals.workflow.promotion import expire_approval
from proposals.workflow.revisions import REVISION_LOCATION, prepare_revised_content
from proposals.workflow.transitions import apply_transitions, evaluate_gates
from proposals.workflow.verification import Verification, check_verification

MAX_EXCERPT_LENGTH = 2000  # characters kept from the end of a failure's output, or the start of a summary
_RESULT_TOO_LARGE = (
    f"The result of applying this change reached the limit of {MAX_RESULT_BYTES // 2**20} MiB, so it was not stored "
    "whole. `retry` runs the revert without it."
)


class ClaimResult(NamedTuple):
    verification: Verification
    job: ClaimedJob | None = None
    journal_key: bytes | None = None  # set only for a claim that starts work


def preview_claim(tx: Transaction, job_filter: JobFilter, now: float) -> ClaimResult | None:
    """Return the result of a claim if it would write nothing, or else None, so idle workers need no write lock."""
    _, verification = _find_next_job(tx, job_filter, now)
    is_read_only = verification in (Verification.PENDING, Verification.UNAVAILABLE) and not tx.jobs.list_expired_leases(
        now
    )
    return ClaimResult(verification) if is_read_only else None


def claim_next_job(
    tx: Transaction,
    job_filter: JobFilter,
    lease_seconds: float,
    policy: VerdictPolicy,
    journal: ClaimJournal,
    now: float,
) -> ClaimResult:
    """Lease the next ready job if it is verified, or else ask the daemon to verify it."""
    expire_job_leases(tx, now)
    callers.expire_leases(tx, now)
    while True:
        job, verification = _find_next_job(tx, job_filter, now)
        if job is None or verification in (Verification.PENDING, Verification.UNAVAILABLE):
            return ClaimResult(verification)
        proposal = tx.proposals.get(job.proposal_id)
        if (
            _dequeue_if_invalid(tx, job, proposal, policy, journal, now)
            if job.policy.has_verdict
            else preflight.dequeue_if_obsolete(tx, job, proposal, now)
        ):
            continue
        if verification is Verification.NEEDED:
            tx.jobs.save(job.request_claim())
            return ClaimResult(Verification.PENDING)
        heartbeats.record_heartbeat(tx, job_filter, now, job.id)
        job = replace(job, base_commit=job_filter.base_commit)
        claimed_job = cast(ClaimedJob, _grant_lease(tx, job, proposal, lease_seconds, now))
        return ClaimResult(verification, claimed_job, format_claim_key(proposal) if job.starts_work else None)


def _find_next_job(tx: Transaction, job_filter: JobFilter, now: float) -> tuple[Job | None, Verification]:
    """Return the next ready job and its verification. A job that cannot be verified does not delay a preflight."""
    if (job := tx.jobs.find_next_ready(job_filter, now)) is None:
        return None, Verification.UNAVAILABLE
    verification = check_verification(tx, job, now)
    if verification is Verification.UNAVAILABLE and JobKind.PREFLIGHT in job_filter.kinds:
        return _find_next_job(tx, replace(job_filter, kinds=[JobKind.PREFLIGHT]), now)
    return job, verification


def _dequeue_if_invalid(
    tx: Transaction, job: Job, proposal: Proposal, policy: VerdictPolicy, journal: ClaimJournal, now: float
) -> bool:
    """Take a ready job out of the queue if it must not run, and return whether that happened."""
    is_approval, transition = job.kind == JobKind.APPROVE, None
    if job.policy.is_gated and any(gates.UnmetGates(tx, [proposal]).iter_for_proposal(proposal)):
        evaluate_gates(tx, proposal, now)
        return True
    if job.starts_work and journal.has_claim(format_claim_key(proposal)):
        transition = lifecycle.mark_blocked(proposal, Cause(CauseCode.RESTORED_BACKUP), now)
    elif is_approval and now - job.ready_at >= policy.approval_days * DAY:
        transition = lifecycle.withdraw_verdict(proposal, CauseCode.AGED, now)
    elif job.kind == JobKind.REVERT and not proposal.execution.failure and _get_approval_output(tx, proposal) is None:
        transition = lifecycle.mark_blocked(proposal, Cause(CauseCode.STUCK, _RESULT_TOO_LARGE), now)
    if transition:
        apply_transitions(tx, now, transition)
    return transition is not None or (is_approval and expire_approval(tx, proposal, job, now))


def _grant_lease(tx: Transaction, job: Job, proposal: Proposal, lease_seconds: float, now: float) -> dict[str, Any]:
    """Lease `job` for `lease_seconds`, start `proposal` if it is unclaimed, and return the reply for the worker."""
    has_verdict = job.policy.has_verdict
    tx.jobs.save(job := job.grant_lease(now + lease_seconds, proposal.notes if has_verdict else ()))
    _add_job_event(tx, job, EventType.JOB_CLAIMED, now)
    if has_verdict and proposal.execution.is_pending:
        tx.callers.delete_leases(proposal.id)
        apply_transitions(tx, now, lifecycle.record_job_start(proposal, now))
    revision = job.receipt["revision"] if has_verdict else proposal.revision + bool(proposal.pending_content)
    identifiers = {"id": proposal.id, "fingerprint": proposal.fingerprint, "revision": revision}
    preflight = proposal.get_preflight(proposal.content if has_verdict else proposal.latest_content)
    return {
        "job": job.id,
        "kind": job.kind,
        "attempt": job.attempt,
        "proposal": identifiers | job.content,
        "receipt": job.receipt or None,
        "notes": list(job.notes),
        **({"answer": proposal.execution.answer} if job.kind == JobKind.ANSWER else {}),
        **({"result": _get_approval_result(tx, proposal)} if job.kind == JobKind.REVERT else {}),
        **({"first_commit": preflight.first_commit} if preflight and preflight.first_commit else {}),
        "token": job.tokens[-1],
    }


def _get_approval_result(tx: Transaction, proposal: Proposal) -> Any:
    """Return the output of the successful approval job: its JSON object, or else its text, or None if empty."""
    output = _get_approval_output(tx, proposal) or ""
    return _parse_json_object(output) or output or None


def _get_approval_output(tx: Transaction, proposal: Proposal) -> str | None:
    """Return the exact output of the approval: empty if it was applied by hand, and None if it was truncated."""
    successful_jobs = _list_successful_jobs(tx, proposal, JobKind.APPROVE)
    output = (successful_jobs[-1].output or "") if successful_jobs else ""
    return output if len(output.encode()) < MAX_RESULT_BYTES else None


def _list_successful_jobs(tx: Transaction, proposal: Proposal, kind: JobKind) -> list[Job]:
    return [job for job in tx.jobs.list_for_proposal(proposal.id) if job.kind == kind and job.state == JobState.DONE]


def _parse_json_object(output: str) -> dict[str, Any]:
    """Return `output` parsed as a JSON object, or an empty dict if it is not one."""
    with suppress(InputError):
        if isinstance(value := parse_json(output.removeprefix("\ufeff"), "the output"), dict):
            return value
    return {}


def _extract_summary(output: str) -> str:
    """Return the masked `summary` and `url` of a JSON output. The rest may contain `state`, so it is not shown."""
    summary, url = map(_parse_json_object(output).get, ("summary", "url"))
    if not isinstance(summary, str) or not summary.strip():
        return ""
    return "\n".join(mask_text(text.strip())[:MAX_EXCERPT_LENGTH] for text in (summary, url) if isinstance(text, str))


def renew_job_lease(
    tx: Transaction, job_id: str, token: str, lease_seconds: float, now: float, source: str | None = None
) -> None:
    """Extend the lease to `lease_seconds` from `now`, or raise `LeaseLostError` if it has ended."""
    job = _get_job_for_token(tx, job_id, token, source)
    if not job.is_leased_by(token) or (job.lease_until or 0) < now:
        raise LeaseLostError(f"The lease on job {job.id} has ended. Stop its handler.")
    tx.jobs.save(replace(job, lease_until=now + lease_seconds))
    heartbeats.record_lease_activity(tx, job.id, now)


def release_job_lease(tx: Transaction, job_id: str, token: str, now: float, source: str | None = None) -> None:
    """Return a preflight job or a reserved call's job to the queue unfinished. Does nothing after the lease ends."""
    job = _get_job_for_token(tx, job_id, token, source)
    proposal = tx.proposals.get(job.proposal_id)
    is_reserved_call = job.kind == JobKind.APPROVE and proposal.is_reserved and proposal.policy.has_caller
    if job.policy.has_verdict and not is_reserved_call:
        raise InputError(f"Job {job.id} is not the approval of a reserved call, so it cannot be released. Finish it.")
    if job.is_leased_by(token):
        tx.jobs.save(job.release_lease(now))
        if is_reserved_call:
            apply_transitions(tx, now, lifecycle.pause_call(proposal, now))
        else:
            _add_job_event(tx, job, EventType.JOB_RELEASED, now)


def finish_leased_job(
    tx: Transaction,
    job_id: str,
    token: str,
    outcome: Outcome,
    gate_rules: GatePolicy,
    now: float,
    source: str | None = None,
) -> dict[str, Any]:
    """Record the job's `outcome`. Idempotent. The `error` of the reply says why a success was not accepted."""
    job = _get_job_for_token(tx, job_id, token, source)
    holds_lease = job.is_leased_by(token)
    heartbeats.record_lease_activity(tx, job.id, now)
    error, is_success = None, outcome.ok and not outcome.stuck
    if is_success and job.state not in (JobState.DONE, JobState.FAILED):
        try:
            job = _record_success(tx, job, outcome.output, gate_rules, now)
        except InputError as input_error:
            error = str(input_error)
    if holds_lease and (error or not is_success):
        failure = Cause(CauseCode.STUCK if outcome.stuck else CauseCode.HANDLER_FAILED, outcome.output)
        job = _record_failure(tx, job, Cause(CauseCode.BAD_REVISION, error) if error else failure, now)
    status = tx.proposals.get(job.proposal_id).status
    return {"job": job.id, "id": job.proposal_id, "state": str(job.state), "status": status.value, "error": error}


def expire_job_leases(tx: Transaction, now: float) -> None:
    """Record a failed attempt for every job whose lease has expired."""
    for job in tx.jobs.list_expired_leases(now):
        _record_failure(tx, job, Cause(CauseCode.LEASE_EXPIRED), now)


def iter_unhandled_jobs(tx: Transaction, min_age: float, now: float) -> Iterator[tuple[Job, Proposal]]:
    """Yield each job with an `unclaimed_cause` that was ready for over `min_age` and matches no active worker."""
    for kind, policy in JOB_POLICIES.items():
        if policy.unclaimed_cause and (jobs := tx.jobs.list_unclaimed(kind, now - min_age)):
            active_filters = heartbeats.list_active_filters(tx, kind, now)
            for job in jobs:
                proposal = tx.proposals.get(job.proposal_id)
                if not any(job_filter.matches_proposal(proposal) for job_filter in active_filters):
                    yield job, proposal


def fail_unclaimed_jobs(tx: Transaction, now: float) -> None:
    """Fail the jobs with an `unclaimed_cause` that were not claimed for a day, unless their worker is active."""
    for job, proposal in iter_unhandled_jobs(tx, DAY, now):
        if code := job.policy.unclaimed_cause:
            apply_transitions(tx, now, lifecycle.record_job_failure(proposal, job.kind, Cause(code), now))


def withdraw_aged_approvals(tx: Transaction, policy: VerdictPolicy, now: float) -> bool:
    """Withdraw each approval whose job has been ready for `approval_days`, and return whether there was one."""
    jobs = tx.jobs.list_unclaimed(JobKind.APPROVE, now - policy.approval_days * DAY)
    for job in jobs:
        if withdrawal := lifecycle.withdraw_verdict(tx.proposals.get(job.proposal_id), CauseCode.AGED, now):
            apply_transitions(tx, now, withdrawal)
    return bool(jobs)


def _get_job_for_token(tx: Transaction, job_id: str, token: str, source: str | None) -> Job:
    """Return the job, checking that it belongs to `source`, if given, and that `token` was issued for it."""
    if (job := tx.jobs.get(job_id)) is None or (source is not None and job.source != source.casefold()):
        raise NotFoundError(f"No job has the id '{sanitize_line(job_id, 60)}'.")
    if not any(secrets.compare_digest(token.encode(), issued_token.encode()) for issued_token in job.tokens):
        raise LeaseLostError(f"The token was not issued for a lease on job {job.id}.")
    return job


def _record_success(tx: Transaction, job: Job, output: str, gate_rules: GatePolicy, now: float) -> Job:
    """Mark `job` as done and apply the resulting transition. Raise `InputError` for an invalid revision."""
    proposal = tx.proposals.get(job.proposal_id)
    is_expected = job.state in (JobState.CLAIMED, JobState.READY)
    revision = (
        _parse_revision(tx, proposal, output, gate_rules, now) if is_expected and job.kind == JobKind.DEEPEN else None
    )
    tx.jobs.save(job := job.record_success(output[:MAX_RESULT_BYTES]))
    _add_job_event(tx, job, EventType.JOB_DONE, now, late=not is_expected)
    if not job.policy.has_verdict:
        if is_expected:
            preflight.record_success(tx, job, output, gate_rules, now)
        return job
    if is_expected:
        proposal = replace(proposal, notes=proposal.notes[len(job.notes) :])
        tx.proposals.save([proposal])
    if revision:
        staging = lifecycle.stage_requested_revision(proposal, revision)
        apply_transitions(tx, now, preflight_gate.withhold_revision(tx, staging, now))
    elif job.policy.has_side_effects and (is_expected or _accepts_late_success(proposal, job)):
        apply_transitions(tx, now, lifecycle.record_job_success(proposal, job.kind, now, _extract_summary(output)))
    elif job.kind == JobKind.ANSWER and proposal.status is Status.BLOCKED and _is_current(proposal, job):
        apply_transitions(tx, now, lifecycle.complete_answer(proposal, now))
    return job


def _is_current(proposal: Proposal, job: Job) -> bool:
    """Return whether `job` carries the proposal's latest verdict."""
    return proposal.receipt is not None and asdict(proposal.receipt) == job.receipt


def _parse_revision(tx: Transaction, proposal: Proposal, output: str, gate_rules: GatePolicy, now: float) -> Content:
    """Return the content that a `deepen` job's `output` produces. Raise `InputError` if invalid or unchanged."""
    content = prepare_revised_content(
        tx, proposal, parse_json(output.removeprefix("\ufeff"), REVISION_LOCATION), gate_rules, now
    )
    if content.digest == proposal.content.digest:
        raise InputError(f"{REVISION_LOCATION}: it changes nothing")
    return content


def _accepts_late_success(proposal: Proposal, job: Job) -> bool:
    """Return whether a late success completes `proposal`: it applied the current revision, which is not closed.

    A late revert completes any proposal that is not reverted yet.
    """
    if job.kind == JobKind.REVERT or proposal.was_applied:
        return job.kind == JobKind.REVERT and proposal.status is not Status.REVERTED
    open_statuses = UNDECIDED_STATUSES | {Status.BLOCKED, Status.APPROVED}
    return proposal.status in open_statuses and proposal.revision == job.receipt["revision"]


def _record_failure(tx: Transaction, job: Job, cause: Cause, now: float) -> Job:
    """Record a failed attempt of `job` and, if it will not be retried, apply the resulting transition."""
    cause = replace(cause, detail=mask_text(cause.detail)[-MAX_EXCERPT_LENGTH:])
    tx.jobs.save(job := job.record_failure(cause, now))
    _add_job_event(tx, job, EventType.JOB_FAILED, now, code=cause.code, output=cause.detail)
    if job.state == JobState.READY:
        return job
    if job.policy.has_verdict:
        apply_transitions(tx, now, _build_exhausted_transition(tx, tx.proposals.get(job.proposal_id), job, cause, now))
    else:
        preflight.record_failure(tx, job, cause, now)
    return job


def _build_exhausted_transition(
    tx: Transaction, proposal: Proposal, job: Job, cause: Cause, now: float
) -> lifecycle.Transition:
    """Return the transition that brings a job with no attempts left to the owner's attention."""
    # An earlier run may have succeeded after all, while this one was running.
    successes = _list_successful_jobs(tx, proposal, job.kind) if job.policy.has_side_effects else []
    if late_successes := [success for success in successes if success.receipt["revision"] == job.receipt["revision"]]:
        return lifecycle.record_job_success(proposal, job.kind, now, _extract_summary(late_successes[-1].output or ""))
    return lifecycle.record_job_failure(proposal, job.kind, cause, now)


def _add_job_event(tx: Transaction, job: Job, event: EventType, now: float, **data: Any) -> None:
    identifiers = {"job": job.id, "kind": job.kind, "attempt": job.attempt}
    tx.events.add([Event(job.proposal_id, now, event, identifiers | data)])
