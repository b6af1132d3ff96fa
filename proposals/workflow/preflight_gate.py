"""Decides whether filing or publication waits for a preflight worker."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from proposals.ledger import Transaction
from proposals.ledger.jobs import JobFilter
from proposals.model.job import Job
from proposals.model.lifecycle import Transition
from proposals.model.preflight_lifecycle import MAX_WAIT, needs_first_check
from proposals.model.proposal import JobKind, Proposal
from proposals.workflow.heartbeats import list_active_filters


class PreflightGate:
    """Answers for any number of proposals, running each query at most once."""

    def __init__(self, tx: Transaction, now: float) -> None:
        self._tx, self._now = tx, now

    @cached_property
    def _active_filters(self) -> list[JobFilter]:
        return list_active_filters(self._tx, JobKind.PREFLIGHT, self._now)

    @cached_property
    def _overdue_ids(self) -> set[str]:
        return self._tx.jobs.get_preflight_proposal_ids(created_before=self._now - MAX_WAIT)

    def expects_result(self, proposal: Proposal) -> bool:
        """Return whether an active worker would take the proposal's first check, and it is not overdue."""
        if not self._active_filters:  # fast path for a setup without preflight
            return False
        has_worker = any(job_filter.matches_proposal(proposal) for job_filter in self._active_filters)
        return has_worker and needs_first_check(proposal) and proposal.id not in self._overdue_ids

    def blocks_filing(self, proposal: Proposal) -> bool:
        return self.expects_result(proposal) or (proposal.preflight is not None and proposal.has_failed_preflight)


def queue_checks(tx: Transaction, proposals: Iterable[Proposal], now: float) -> None:
    """Create a preflight job for each of `proposals` that has no live one."""
    proposal_by_id = {proposal.id: proposal for proposal in proposals}
    queued_ids = tx.jobs.get_live_jobs(proposal_by_id, is_preflight=True).keys()
    for proposal in proposal_by_id.values():
        if proposal.id not in queued_ids:
            tx.jobs.add(Job.for_preflight(proposal, now))


def withhold_revision(tx: Transaction, staging: Transition, now: float) -> Transition:
    """Return `staging`, which stores a pending revision, so that publication waits if a worker will check it."""
    proposal = staging.proposal
    if job := tx.jobs.get_live_job(proposal.id, is_preflight=True):
        tx.jobs.save(job.mark_dropped())  # it has the previous content
    if must_wait := PreflightGate(tx, now).expects_result(proposal):
        queue_checks(tx, [proposal], now)
    return replace(staging, proposal=replace(proposal, preflight_deadline=now + MAX_WAIT if must_wait else None))
