"""Applies the results of preflight jobs, and the time limits of waiting revisions and stale proposals."""

from contextlib import suppress
from dataclasses import replace

from proposals.errors import InputError
from proposals.ledger import Transaction
from proposals.model import preflight_lifecycle
from proposals.model.content import Content
from proposals.model.diff import get_payload_diff
from proposals.model.job import Job
from proposals.model.policy import GatePolicy
from proposals.model.preflight import Preflight, PreflightStatus
from proposals.model.preflight_report import MAX_REASON_LENGTH, PreflightReport, build_failure_report, parse_report
from proposals.model.proposal import FINISHED_STATUSES, UNFILED_STATUSES, Cause, Proposal, Status
from proposals.workflow.ideas import DependencyResolver, IdeaCache
from proposals.workflow.preflight_gate import PreflightGate
from proposals.workflow.revisions import REVISION_LOCATION, prepare_revised_content
from proposals.workflow.transitions import apply_transitions


def dequeue_if_obsolete(tx: Transaction, job: Job, proposal: Proposal, now: float) -> bool:
    """Drop a ready preflight job that is not needed or has outdated content, and return whether that happened."""
    is_needed = preflight_lifecycle.needs_first_check(proposal) or preflight_lifecycle.is_recheckable(proposal)
    if is_needed and _has_latest_content(job, proposal):
        return False
    tx.jobs.save(job.mark_dropped())
    _requeue_first_check(tx, job, proposal, now)
    return True


def record_success(tx: Transaction, job: Job, output: str, gate_rules: GatePolicy, now: float) -> None:
    """Apply the report in the `output` of a finished preflight job, including its repair of the diff."""
    if (proposal := _get_checked_proposal(tx, job, now)) is None:
        return
    report = parse_report(output, proposal.latest_content.digest)
    try:
        repaired = _prepare_repair(tx, proposal, report, gate_rules, now)
    except InputError as error:
        reason = f"The repaired diff was refused: {str(error).removeprefix(f'{REVISION_LOCATION}: ')}"
        result = replace(report.result, status=PreflightStatus.FAILED, reason=reason[:MAX_REASON_LENGTH])
        _record_result(tx, job, proposal, result, now)
        return
    if repaired is None or repaired.digest == proposal.latest_content.digest:
        _record_result(tx, job, proposal, report.result, now)
    elif proposal.status is not Status.DEFERRED:  # it is checked again when the deferral ends
        transitions = preflight_lifecycle.record_repair(proposal, repaired, report.result, job.base_commit, now)
        apply_transitions(tx, now, *transitions)


def record_failure(tx: Transaction, job: Job, cause: Cause, now: float) -> None:
    """Apply the result of a preflight job that ended with `cause`, and will not be attempted again."""
    if proposal := _get_checked_proposal(tx, job, now):
        _record_result(tx, job, proposal, build_failure_report(cause, proposal.latest_content.digest).result, now)


def release_overdue_revisions(tx: Transaction, now: float) -> None:
    """Allow the publication of each withheld revision whose deadline has passed or whose worker is inactive."""
    gate = PreflightGate(tx, now)
    for proposal in tx.proposals.list_awaiting_preflight():
        if now >= (proposal.preflight_deadline or 0) or not gate.expects_result(proposal):
            tx.proposals.save([replace(proposal, preflight_deadline=None)])
            tx.issues.schedule_proposal_sync(proposal.id)


def lapse_stale_proposals(tx: Transaction, now: float) -> None:
    for proposal in tx.proposals.list_unchanged_since(Status.STALE, now - preflight_lifecycle.STALE_LIFETIME):
        if lapse := preflight_lifecycle.lapse_if_stale(proposal, now):
            apply_transitions(tx, now, lapse)


def _has_latest_content(job: Job, proposal: Proposal) -> bool:
    return Content.from_json(job.content).digest == proposal.latest_content.digest


def _get_checked_proposal(tx: Transaction, job: Job, now: float) -> Proposal | None:
    """Return the proposal of a finished job, or None if the job's result must be discarded."""
    proposal = tx.proposals.get(job.proposal_id)
    if preflight_lifecycle.accepts_result(proposal) and _has_latest_content(job, proposal):
        return proposal
    _requeue_first_check(tx, job, proposal, now)
    return None


def _requeue_first_check(tx: Transaction, ended_job: Job, proposal: Proposal, now: float) -> None:
    """Replace `ended_job` if a check is due. It keeps `created_at`, so that frequent repeats cannot prevent filing."""
    if preflight_lifecycle.needs_first_check(proposal):
        tx.jobs.add(replace(Job.for_preflight(proposal, now), created_at=ended_job.created_at))


def _prepare_repair(
    tx: Transaction, proposal: Proposal, report: PreflightReport, gate_rules: GatePolicy, now: float
) -> Content | None:
    """Return the latest content with the report's diff, or None. Raise `InputError` if a required diff is invalid."""

    def prepare_content(diff: str) -> Content:
        payload = preflight_lifecycle.replace_diff(proposal.latest_content.payload, diff)
        return prepare_revised_content(tx, proposal, {"payload": payload}, gate_rules, now)

    if report.diff:
        return prepare_content(report.diff)
    if report.normalized_diff and proposal.status in UNFILED_STATUSES:
        with suppress(InputError):
            return prepare_content(report.normalized_diff)
    return None


def _record_result(tx: Transaction, job: Job, proposal: Proposal, result: Preflight, now: float) -> None:
    """Store `result`. A failure is inconclusive while a diff that this one may build on has not been applied."""
    if result.status is PreflightStatus.FAILED and (need := _find_unapplied_diff(tx, proposal)):
        reason = f"It needs {need.id}, whose diff is not applied yet. Without that diff: {result.reason}"
        result = Preflight(result.digest, PreflightStatus.PENDING, reason[:MAX_REASON_LENGTH], result.base_commit)
    apply_transitions(tx, now, preflight_lifecycle.record_result(proposal, result, job.base_commit, now))


def _find_unapplied_diff(tx: Transaction, proposal: Proposal) -> Proposal | None:
    """Return an unfinished dependency of `proposal` if both have a diff, and otherwise None."""
    content = proposal.latest_content
    if not get_payload_diff(content.payload):
        return None
    needs = DependencyResolver(IdeaCache(tx)).resolve_needs(replace(proposal, content=content)).values()
    unfinished = (need for need in needs if need and need.status not in FINISHED_STATUSES)
    return next((need for need in unfinished if get_payload_diff(need.latest_content.payload)), None)
