"""Computes the reasons why a proposal is waiting, each formatted as "code: explanation". They are never stored."""

from collections.abc import Sequence
from functools import cached_property

from proposals.ledger import Transaction
from proposals.ledger.issues import IssueRecord
from proposals.ledger.metadata import MetadataKey
from proposals.masking import sanitize_line
from proposals.model import promotion
from proposals.model.enums import EventType
from proposals.model.job import Job, JobState
from proposals.model.policy import PromotionPolicy, RequestPolicy
from proposals.model.preflight_lifecycle import STALE_LIFETIME
from proposals.model.proposal import FINISHED_STATUSES, UNFILED_STATUSES, Proposal, Status
from proposals.model.replies import PREFLIGHT_FAILED_REASON, PREFLIGHT_WAIT_REASON
from proposals.times import format_iso_time
from proposals.workflow.gates import UnmetGates
from proposals.workflow.ideas import DependencyResolver
from proposals.workflow.preflight_gate import PreflightGate
from proposals.workflow.promotion import find_superseding_proposal, list_request_budget_reasons
from proposals.workflow.similarity import HELD_SUMMARY_LIFETIME, SimilarityGraph
from proposals.workflow.verification import has_recent_poll, is_daemon_stopped

_MAX_CAUSE_LENGTH = 500
_ISSUE_CAP_REASON = "issue_cap: the workspace is at its plan's limit on issues; archive some, or upgrade"
_NO_POLL_REASON = "daemon: no good poll in the last five minutes; is `signoff run` running?"
_DAEMON_STOPPED_REASON = "daemon: it has stopped; start `signoff run`, or run `signoff run --once`"


class WaitReasons:
    """Computes wait reasons for a batch of proposals, running each query at most once for the batch."""

    def __init__(
        self,
        tx: Transaction,
        proposals: Sequence[Proposal],
        lookalikes: SimilarityGraph,
        policy: PromotionPolicy,
        requests: RequestPolicy,
        now: float,
    ) -> None:
        self._tx, self._proposals, self._lookalikes, self._policy, self._now = tx, proposals, lookalikes, policy, now
        self._requests, self._needs = requests, DependencyResolver(lookalikes.ideas)
        self.preflight_gate = PreflightGate(tx, now)
        lookalikes.load(proposals)
        self._needs.load(proposal for proposal in proposals if proposal.status in UNFILED_STATUSES)

    @cached_property
    def _gates(self) -> UnmetGates:
        return UnmetGates(
            self._tx,
            [proposal for proposal in self._proposals if proposal.status not in UNFILED_STATUSES | FINISHED_STATUSES],
        )

    @cached_property
    def _request_budget_reasons(self) -> list[str]:
        return list_request_budget_reasons(self._tx, self._requests, self._now) + self._issue_cap_reasons

    @cached_property
    def proposal_issues(self) -> dict[str, IssueRecord]:
        return self._tx.issues.get_proposal_issues(
            proposal.id for proposal in self._proposals if proposal.status not in UNFILED_STATUSES
        )

    @cached_property
    def _live_jobs(self) -> dict[str, Job]:
        return self._tx.jobs.get_live_jobs(
            proposal.id
            for proposal in self._proposals
            if proposal.status not in UNFILED_STATUSES and (proposal.is_open or not proposal.is_settled)
        )

    @cached_property
    def _budget_reasons(self) -> list[str]:
        return (
            promotion.list_exceeded_limits(self._tx.proposals.get_budget_usage(self._now), self._policy)
            + self._issue_cap_reasons
        )

    @cached_property
    def _listed_ids(self) -> set[str]:
        return self._tx.events.get_proposal_ids(EventType.LISTED, self._now - HELD_SUMMARY_LIFETIME)

    @cached_property
    def _issue_cap_reasons(self) -> list[str]:
        return [_ISSUE_CAP_REASON] if self._tx.metadata.get(MetadataKey.ISSUE_CAP) else []

    @cached_property
    def _daemon_reasons(self) -> list[str]:
        if not has_recent_poll(self._tx, self._now):
            return [_NO_POLL_REASON]
        return [_DAEMON_STOPPED_REASON] if is_daemon_stopped(self._tx) else []

    def list_reasons(self, proposal: Proposal) -> list[str]:
        """Return every reason why `proposal` is waiting, or an empty list if nothing remains to be done."""
        if proposal.is_settled and not proposal.is_open:
            return []
        if proposal.status in UNFILED_STATUSES:
            return (
                self._list_unfiled_reasons(proposal) or self._daemon_reasons or ["filing: at the daemon's next cycle"]
            )
        issue = self.proposal_issues[proposal.id]
        write_errors = [f"write: {issue.error}"] if issue.error else []
        if issue.get_link() is None:
            return (
                self._issue_cap_reasons or write_errors or ["filing: its issue is being created"]
            ) + self._daemon_reasons
        gates = () if proposal.execution.is_reverting else self._gates.iter_for_proposal(proposal)
        return [
            *self._list_preflight_reasons(
                proposal, is_waiting=proposal.is_revision_withheld or proposal.status is Status.STALE
            ),
            *self._list_filed_reasons(proposal),
            *(gate.reason for gate in gates),
            *write_errors,
            *self._daemon_reasons,
        ]

    def _list_unfiled_reasons(self, proposal: Proposal) -> list[str]:
        obstacles = self._needs.list_filing_blockers(proposal)
        if not proposal.policy.is_idea:
            return obstacles + self._request_budget_reasons
        candidate = self._lookalikes.build_candidate(proposal)
        unmet = promotion.list_unmet_criteria(candidate, self._policy, self._now)
        unmet = (
            self._list_preflight_reasons(proposal, is_waiting=not unmet and proposal.status is not Status.HELD)
            + unmet
            + obstacles
        )
        if proposal.status is Status.HELD:
            held_reason = (
                f"held: looks like {candidate.rejection.id if candidate.rejection else 'an idea'}, which was rejected"
            )
            if proposal.id in self._listed_ids:
                return [f"{held_reason}; it is in a summary issue, where the owner can ask for it"]
            return [f"{held_reason}; once it qualifies for promotion, a weekly summary shows it to the owner", *unmet]
        if other := find_superseding_proposal(self._tx, proposal):
            unmet.append(f"earlier: the same idea, {other.id}, is {other.status}")
        if unfiled_need_ids := [
            need.id for need in self._needs.list_unfiled_needs(proposal) if need.status is Status.COLLECTING
        ]:
            unmet.append(f"needs: {sanitize_line(', '.join(unfiled_need_ids), 100)} must be filed first, or with it")
        return unmet + self._budget_reasons

    def _list_preflight_reasons(self, proposal: Proposal, is_waiting: bool) -> list[str]:
        """Return the cause of a failed preflight and, if `is_waiting` for a result, whether a worker is to give one."""
        reasons = []
        if proposal.preflight and proposal.has_failed_preflight:
            reasons.append(f"{PREFLIGHT_FAILED_REASON}: {sanitize_line(proposal.preflight.reason, _MAX_CAUSE_LENGTH)}")
        if is_waiting and self.preflight_gate.expects_result(proposal):
            reasons.append(PREFLIGHT_WAIT_REASON)
        return reasons

    def _list_filed_reasons(self, proposal: Proposal) -> list[str]:
        job = self._live_jobs.get(proposal.id)
        if proposal.status is Status.STALE and proposal.has_failed_preflight:
            lapse_time = format_iso_time(proposal.changed_at + STALE_LIFETIME)
            return [f"stale: it lapses at {lapse_time}, unless a revision or a recheck passes"]
        if proposal.is_revision_withheld and not job:
            return ["publishing: the new revision goes up once it passes its preflight"]
        if proposal.pending_content and not job:
            return ["publishing: the new revision is published at the daemon's next cycle"]
        if proposal.status is Status.BLOCKED and proposal.execution.failure:
            return [f"owner: blocked ({proposal.execution.failure.code}); retry, redirect or abandon"]
        if proposal.deferred_until is not None:
            return [f"deferred: until {format_iso_time(proposal.deferred_until)}"]
        if job is None and proposal.status is Status.APPROVED:
            return ["owner: a note canceled the job; `approve` creates it again, and `done` records it as applied"]
        if job is None:
            return ["owner: no verdict yet"]
        awaits_marker = job.state == JobState.READY and job.verified_at is not None and job.marked_at is None
        if job.claim_requested or awaits_marker or (job.state == JobState.HOLDING and job.ready_at < self._now):
            messages = self._tx.outbox.list_pending(self.proposal_issues[proposal.id].id)
            if error := next((message.error for message in messages if message.body.get("job")), None):
                return [f"claim: its marker cannot be written: {error}"]
        if job.state == JobState.HOLDING:
            return [f"hold: until {format_iso_time(job.ready_at)}, and one more good poll"]
        if job.state == JobState.GATED:
            return []
        if job.state == JobState.CLAIMED:
            return [f"handler: the {job.kind} job is running"]
        if job.claim_requested or awaits_marker:
            return ["claim: a worker waits for the daemon to read the issue and mark it"]
        return [f"worker: nothing has claimed the {job.kind} job; is `signoff work` running with that handler?"]
