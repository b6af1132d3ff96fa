"""Caller leases: tracking of the callers that wait on a call, and withdrawal of calls whose caller was lost."""

from collections.abc import Iterable

from proposals.callers import CALLER_LEASE_SECONDS, is_caller_process_alive
from proposals.ledger import Transaction
from proposals.ledger.callers import CallerLease
from proposals.model import lifecycle
from proposals.model.enums import CauseCode
from proposals.model.proposal import FINISHED_STATUSES, Proposal, Status
from proposals.workflow.transitions import apply_transitions

_LOSS_REASON = "The process that waited for this call has ended."


def acquire_caller_lease(tx: Transaction, call: Proposal, lease: CallerLease) -> None:
    """Store or extend `lease`, if `call` is a call that a caller can still wait for."""
    if call.policy.has_caller and call.status not in FINISHED_STATUSES | {Status.RUNNING}:
        tx.callers.save_lease(lease)


def find_attended_calls(tx: Transaction, proposal_ids: Iterable[str], own_id: str | None, now: float) -> set[str]:
    """Return those of `proposal_ids` on which a live caller other than `own_id` is waiting."""
    leases = tx.callers.list_for(proposal_ids)
    return {lease.proposal_id for lease in leases if lease.caller_id != own_id and _is_waiting(lease, now)}


def extend_leases(tx: Transaction, now: float) -> None:
    """Extend every lease to at least `CALLER_LEASE_SECONDS` from `now`, after a period without a daemon."""
    for lease in tx.callers.list_all():
        tx.callers.save_lease(lease._replace(expires_at=max(lease.expires_at, now + CALLER_LEASE_SECONDS)))


def expire_leases(tx: Transaction, now: float) -> None:
    """Delete the leases of lost callers, and withdraw each call that such a caller asked to have withdrawn."""
    for lease in tx.callers.list_all():
        if not _is_lost(lease, now):
            continue
        tx.callers.delete_leases(lease.proposal_id, lease.caller_id)
        if lease.withdraw_on_loss and not find_attended_calls(tx, [lease.proposal_id], None, now):
            call = tx.proposals.get(lease.proposal_id)
            if lapse := lifecycle.mark_lapsed(call, CauseCode.WITHDRAWN, now, _LOSS_REASON):
                apply_transitions(tx, now, lapse)


def _is_waiting(lease: CallerLease, now: float) -> bool:
    return now <= lease.expires_at and is_caller_process_alive(lease.caller_id) is not False


def _is_lost(lease: CallerLease, now: float) -> bool:
    """Return whether the caller's process has ended or, if that is unknown, whether its lease has expired.

    A process known to be running is not lost when its lease expires, since the host may have been suspended.
    """
    is_alive = is_caller_process_alive(lease.caller_id)
    return now > lease.expires_at if is_alive is None else not is_alive
