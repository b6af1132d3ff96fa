"""Applies lifecycle transitions and their side effects. No other module applies one."""

from contextlib import suppress
from dataclasses import replace

from proposals.ledger import Transaction
from proposals.ledger.events import Event
from proposals.ledger.metadata import MetadataKey
from proposals.model import lifecycle
from proposals.model.enums import CauseCode, EventType
from proposals.model.job import Job, JobState
from proposals.model.lifecycle import NotAllowedError, Transition
from proposals.model.proposal import FINISHED_STATUSES, RESUBMITTABLE_STATUSES, Cause, Proposal, Status
from proposals.workflow.gates import UnmetGates
from proposals.workflow.similarity import update_similar_held_statuses


def apply_transitions(tx: Transaction, now: float, *transitions: Transition) -> Proposal:
    """Store successive `transitions` of one proposal, update related proposals, and return its final state."""
    before, after = tx.proposals.get(transitions[0].proposal.id), transitions[-1].proposal
    for transition in transitions:
        _record_transition(tx, transition, now)
    tx.proposals.save([after])
    if any(transition.affects_issue for transition in transitions):
        tx.issues.schedule_proposal_sync(after.id)
    if before.original_id != after.original_id:
        _update_original(tx, before, after, now)
    if (before.suppresses_resubmission, before.original_id) != (after.suppresses_resubmission, after.original_id):
        update_similar_held_statuses(tx, after, now, bool(tx.metadata.get(MetadataKey.LOOKALIKES)))
    if before.status in RESUBMITTABLE_STATUSES and after.suppresses_resubmission and not before.suppresses_resubmission:
        _lapse_successors(tx, after, now)
    if after.status is Status.LAPSED and before.owner_steps != after.owner_steps:
        for successor in tx.proposals.list_related(after):
            if successor.created_at >= after.created_at and successor.id != after.id:
                _copy_owner_steps(tx, after, successor.id, str(transitions[-1].data.get("by", "")), now)
    if (after.status, after.execution) != (before.status, before.execution) and after.status in FINISHED_STATUSES:
        for dependant in tx.dependants.list_dependant_ids(after.id):
            evaluate_gates(tx, tx.proposals.get(dependant), now)
    return after


def evaluate_gates(tx: Transaction, proposal: Proposal, now: float, just_read: bool = False) -> Proposal:
    """Evaluate an approved proposal's gates: block it if one has failed, or else update its job's state.

    `just_read` means that its issue has just been read, so the approval is known to be still valid.
    """
    if proposal.status is not Status.APPROVED:
        return proposal
    unmet_gates = list(UnmetGates(tx, [proposal]).iter_for_proposal(proposal))
    if failures := [(gate.failure, gate.reason) for gate in unmet_gates if gate.failure]:
        cause = Cause(failures[0][0], "\n".join(reason for _, reason in failures[:5]))
        return apply_transitions(tx, now, lifecycle.mark_blocked(proposal, cause, now))
    job = tx.jobs.get_live_job(proposal.id)  # None if an owner's note has canceled it
    if job and (updated_job := job.apply_gate_status(not unmet_gates, just_read, now)) != job:
        tx.jobs.save(updated_job)
        if updated_job.state == JobState.HOLDING:
            tx.issues.schedule_proposal_sync(proposal.id)
    return proposal


def suspend_job(tx: Transaction, proposal_id: str) -> None:
    """Make an unclaimed approval, revert or answer job unclaimable until its issue has been read again."""
    if job := tx.jobs.get_live_job(proposal_id):
        tx.jobs.save(job.suspend())


def extend_grace_period(tx: Transaction, proposal: Proposal, until: float) -> None:
    """Make an approved proposal's job unclaimable until a read of its issue at or after `until`."""
    if proposal.status is Status.APPROVED and (job := tx.jobs.get_live_job(proposal.id)):
        tx.jobs.save(job.extend_grace_period(until))
        tx.issues.schedule_proposal_sync(proposal.id)


def end_grace_period(tx: Transaction, proposal: Proposal, polled_at: float, now: float) -> Proposal:
    """End the job's grace period if it was over at `polled_at`, the time of the poll before the issue was read."""
    if (job := tx.jobs.get_live_job(proposal.id)) and (cleared := job.end_grace_period(polled_at)) != job:
        tx.jobs.save(cleared)
    return evaluate_gates(tx, proposal, now, just_read=True)


def _record_transition(tx: Transaction, transition: Transition, now: float) -> None:
    """Store the transition's event, and its changes to dependencies, steps and jobs."""
    proposal = transition.proposal
    tx.events.add([Event(proposal.id, now, transition.event, transition.data)])
    if proposal.content.needs and transition.event in (EventType.FILED, EventType.PUBLISHED):
        tx.dependants.set_dependencies(proposal.id, proposal.content.needs)
    if transition.event is EventType.PUBLISHED:
        tx.steps.delete_met(proposal.id)  # they were completed for an earlier revision
    if transition.drop_job and (job := tx.jobs.get_live_job(proposal.id)):
        tx.jobs.save(job.mark_dropped())
    if transition.job:
        tx.jobs.add(Job.from_verdict(transition.job, proposal, transition.hold_seconds, now))


def _lapse_successors(tx: Transaction, rejected: Proposal, now: float) -> None:
    """Lapse the related proposals submitted since `rejected`, so that resubmitting cannot evade the rejection."""
    for other in tx.proposals.list_related(rejected):
        if other.created_at >= rejected.created_at and (lapse := lifecycle.mark_lapsed(other, CauseCode.REFUSED, now)):
            apply_transitions(tx, now, lapse)


def _update_original(tx: Transaction, before: Proposal, after: Proposal, now: float) -> None:
    """Add a duplicate's sightings to its original, or subtract them if it was reopened.

    The owner's steps are copied to the original, and remain there after a reopening.
    """
    for proposal_id, sign in ((before.original_id, -1), (after.original_id, 1)):
        if proposal_id:
            original = tx.proposals.get(proposal_id)
            tx.proposals.save([replace(original, sightings=original.sightings + sign * after.sightings)])
    if after.original_id and after.receipt:
        _copy_owner_steps(tx, after, after.original_id, after.receipt.by, now)


def _copy_owner_steps(tx: Transaction, source: Proposal, target_id: str, by: str, now: float) -> None:
    """Add the owner's steps of `source` to the proposal `target_id`, where its status allows that."""
    for text in source.owner_steps:
        with suppress(NotAllowedError):
            if transition := lifecycle.add_step(tx.proposals.get(target_id), text, by):
                evaluate_gates(tx, apply_transitions(tx, now, transition), now)
