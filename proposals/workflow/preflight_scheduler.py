"""Creates preflight jobs when a worker asks for them, so that submissions and setups without one pay nothing."""

from contextlib import suppress
from dataclasses import replace

from proposals.errors import InputError
from proposals.ledger import Ledger, Transaction
from proposals.ledger.jobs import JobFilter
from proposals.model.policy import PromotionPolicy
from proposals.model.preflight_lifecycle import (
    CHECKED_FILED_STATUSES,
    RECHECKED_STATUSES,
    needs_first_check,
    needs_recheck,
)
from proposals.model.proposal import Proposal, Status
from proposals.times import MINUTE
from proposals.workflow.ideas import DependencyResolver
from proposals.workflow.preflight_gate import queue_checks
from proposals.workflow.promotion import MAX_QUEUED_CHECKS, list_qualified_candidates
from proposals.workflow.similarity import SimilarityGraph

_MAX_CACHED_SCANS = 1000


class PreflightScheduler:
    """Prepares the claims of preflight workers. An idle worker only reads."""

    def __init__(self, ledger: Ledger, policy: PromotionPolicy, is_matching_enabled: bool) -> None:
        self._ledger, self._policy, self._is_matching_enabled = ledger, policy, is_matching_enabled
        self._version_by_scan: dict[tuple[JobFilter, str | None], tuple[int, float]] = {}

    def prepare_claim(self, job_filter: JobFilter, base_commit: str | None, now: float) -> None:
        """Queue the first checks and the rechecks against `base_commit`."""
        scan_key = replace(job_filter, kinds=(), base_commit=None), base_commit
        with self._ledger.read() as tx:
            # Proposals become due only with new events, or slowly with time.
            version = tx.events.get_latest_sequence(), now // MINUTE
            is_scanned = self._version_by_scan.get(scan_key) == version
            due = [] if is_scanned else self._list_due_proposals(tx, job_filter, base_commit, now)
        if due:
            with self._ledger.write() as tx:
                queue_checks(tx, due, now)  # the claim validates a job, so a change since the read is harmless
        if len(self._version_by_scan) >= _MAX_CACHED_SCANS:
            self._version_by_scan.clear()
        self._version_by_scan[scan_key] = version

    def _list_due_proposals(
        self, tx: Transaction, job_filter: JobFilter, base_commit: str | None, now: float
    ) -> list[Proposal]:
        """Return the proposals in `job_filter` that need a preflight job."""
        due = [*filter(needs_first_check, tx.proposals.list_unchecked(CHECKED_FILED_STATUSES))]
        if base_commit:
            outdated = tx.proposals.list_checked_on_other_commit(RECHECKED_STATUSES, base_commit)
            due += (proposal for proposal in outdated if needs_recheck(proposal, base_commit))
        due = [*filter(job_filter.matches_proposal, due)]
        # Promotion is expensive to evaluate, so unfiled proposals are queued in batches.
        if not tx.jobs.has_ready_unfiled_check(job_filter):
            due += [*filter(job_filter.matches_proposal, self._list_promoted_proposals(tx, now))][:MAX_QUEUED_CHECKS]
        return due

    def _list_promoted_proposals(self, tx: Transaction, now: float) -> list[Proposal]:
        """Return the unchecked proposals that have earned promotion, and their unchecked, unfiled dependencies."""
        graph = SimilarityGraph(tx, now, enabled=self._is_matching_enabled)
        candidates = list_qualified_candidates(tx, graph, Status.COLLECTING, self._policy, now, only_unchecked=True)
        needs = DependencyResolver(graph.ideas)
        needs.load(candidate.proposal for candidate in candidates)
        promoted: list[Proposal] = []
        visited_ids: set[str] = set()
        for candidate in candidates:
            with suppress(InputError):  # a dependency cycle, which also prevents filing
                promoted += needs.iter_topologically(
                    candidate.proposal, lambda need: need.status is Status.COLLECTING, visited_ids
                )
        return [*filter(needs_first_check, promoted)]
