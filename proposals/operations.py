"""Executes the agent's operations on the ledger. No operation creates, changes or removes a verdict."""

import copy
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any, Self, Unpack, cast

from proposals.callers import CALLER_LEASE_SECONDS
from proposals.declarations import LEASE_SECONDS, PROMPT_CHARS, AgentOperations
from proposals.errors import InputError, NotFoundError
from proposals.ledger import Ledger, Transaction
from proposals.ledger.buffered_connection import BufferedConnection
from proposals.ledger.callers import CallerLease
from proposals.ledger.claim_journal import ClaimJournal
from proposals.ledger.jobs import JobFilter
from proposals.logs import get_trace_id, log_event
from proposals.masking import sanitize_line
from proposals.matching.wording import Wording
from proposals.model.content import to_canonical_json
from proposals.model.parsing import LocatedSubmissions
from proposals.model.payload_diff import list_diff_warnings, merge_payload_diff
from proposals.model.proposal import JobKind, Outcome, Proposal, Status
from proposals.model.replies import (
    ClaimedJob,
    ClaimFilter,
    FinishResult,
    IssueLink,
    ProposalDetails,
    ProposalSummary,
    RejectionsResult,
    ReviseResult,
    SubmitResult,
    WithdrawResult,
)
from proposals.polling import Poller
from proposals.settings import Settings
from proposals.settings.matching import open_matcher
from proposals.settings.model import get_state_directory
from proposals.workflow import callers, heartbeats, leases, revisions, views
from proposals.workflow.intake import Intake, ValidatedSubmission
from proposals.workflow.matcher import EmbeddedWording, SimilaritySearch, embed_wordings, open_similarity_search
from proposals.workflow.preflight_scheduler import PreflightScheduler
from proposals.workflow.similarity import SimilarityGraph
from proposals.workflow.verification import VERIFICATION_TIMEOUT, Verification
from proposals.workflow.wait_reasons import WaitReasons

_BATCH_SIZE = 500  # the most submissions to process under the write lock; more would hold it too long
_MAX_DRAFT_ATTEMPTS = 3


class Operations(AgentOperations):
    """The implementation of the operations. `client/local.py` validates their arguments."""

    def __init__(self, ledger: Ledger, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self.ledger, self.clock, self.matcher = ledger, clock, open_matcher(settings)
        self.policy, self.gates = settings.promotion, settings.gates
        self.requests, self.verdicts = settings.requests, settings.verdicts
        self.source: str | None = None
        self._journal = ClaimJournal.for_ledger(ledger, get_state_directory())
        self._preflight_scheduler = PreflightScheduler(ledger, self.policy, self.matcher is not None)
        self._submit_lock = threading.Lock()  # so that concurrent submissions do not invalidate a draft

    def for_source(self, source: str | None) -> Self:
        """Return a copy that submits as `source`, and can claim and change only that source's proposals."""
        operations = copy.copy(self)
        operations.source = source
        return operations

    def submit(
        self,
        submissions: LocatedSubmissions,
        progress: Callable[[int], None] | None = None,
        caller: str | None = None,
        withdraw_on_loss: bool = False,
    ) -> list[SubmitResult]:
        """Store `submissions` atomically, and return one reply for each.

        `progress` receives submission counts: half of each batch after it is prepared, and the remainder after its
        intake. `caller` takes a lease on the single submitted call, in the same transaction.
        """
        if caller and len(submissions) != 1:
            raise InputError(f"submit: field 'caller' needs exactly one submission, not {len(submissions)}")
        report_progress = progress or (lambda _: None)
        entries: list[ValidatedSubmission] = []
        prepared: dict[Wording, EmbeddedWording] = {}
        # Validation and embedding are slow, so they precede the write lock.
        for batch in map(self._parse_submissions, batched(submissions, _BATCH_SIZE, strict=False)):
            prepared |= embed_wordings(self.matcher, [entry.wording for entry in batch if entry.is_idea])
            entries += (replace(entry, caller_id=caller) for entry in batch) if caller else batch
            report_progress(len(batch) // 2)
        remaining_counts = (len(batch) - len(batch) // 2 for batch in batched(entries, _BATCH_SIZE, strict=False))

        def on_batch_done() -> None:
            report_progress(next(remaining_counts, 0))  # reports 0 when a draft is retried

        with self._submit_lock:
            replies = self._store_via_draft(entries, prepared, on_batch_done) if len(entries) > _BATCH_SIZE else None
            if replies is None:
                with self.ledger.write() as tx, open_similarity_search(tx, self.matcher, write=True) as search:
                    search.embedded_wordings = prepared
                    if not all(entry.is_idea for entry in entries):
                        callers.expire_leases(tx, self.clock())
                    intake, build_replies = self._run_intake(tx, search, entries, on_batch_done)
                    replies = build_replies()
                    intake.flush()
                    if caller:
                        call = tx.proposals.get(replies[0]["id"] or "")
                        self._lease_call(tx, call, caller, CALLER_LEASE_SECONDS, withdraw_on_loss)
        for entry, reply in zip(entries, replies, strict=True):
            reply["warnings"] = list_diff_warnings(entry.content)  # parsed after the write lock is released
            if reply["outcome"] == "suppressed" and reply["id"]:
                log_event("proposal_suppressed", trace_id=get_trace_id(reply["id"]), fingerprint=reply["fingerprint"])
        return replies

    def check(self, submissions: LocatedSubmissions) -> list[SubmitResult]:
        """Return the replies that `submit` would return, without storing anything. A new proposal's id is None."""
        entries = self._parse_submissions(submissions)
        matcher = self.matcher.clone_with_new_index() if self.matcher and len(entries) > _BATCH_SIZE else self.matcher
        with self.ledger.read() as tx, open_similarity_search(tx, matcher, write=False) as search:
            intake, build_replies = self._run_intake(tx, search, entries)
            replies = build_replies()
        for entry, reply in zip(entries, replies, strict=True):
            reply["warnings"] = list_diff_warnings(entry.content)
            reply["similar"] = [other for other in reply["similar"] if not intake.ideas.is_new(other["id"])]
            if reply["id"] and intake.ideas.is_new(reply["id"]):
                reply["id"] = None
        return replies

    def list_proposals(self, statuses: Sequence[str] = (), latest: int | None = None) -> list[ProposalSummary]:
        """Return summaries of the proposals in `statuses` (all, if empty), limited to the `latest` newest."""
        if unknown := set(statuses) - set(Status):
            raise InputError(f"Unknown status '{sanitize_line(min(unknown), 40)}'. Choose from {', '.join(Status)}.")
        summaries: list[ProposalSummary] = []
        with self.ledger.read() as tx:
            now = self.clock()
            for page in tx.proposals.iter_pages([Status(status) for status in statuses], latest):
                waiting = self._load_waiting_reasons(tx, page, self._create_similarity_view(tx, now), now)
                pairs = ((proposal, views.build_proposal_summary(proposal, waiting)) for proposal in page)
                summaries += (
                    summary if self._is_own_proposal(proposal) else views.redact_for_other_source(summary)
                    for proposal, summary in pairs
                )
        return summaries

    def show(self, reference: str) -> ProposalDetails:
        """Return the details of one proposal. `reference` is its id, or its issue's identifier or id."""
        with self.ledger.read() as tx:
            proposal, lookalikes = (
                self._resolve_proposal(tx, reference),
                self._create_similarity_view(tx, now := self.clock()),
            )
            details = views.build_proposal_details(
                tx, proposal, lookalikes, self._load_waiting_reasons(tx, [proposal], lookalikes, now)
            )
            return details if self._is_own_proposal(proposal) else views.redact_for_other_source(details)

    def revise(self, reference: str, changes: Any, diff: str | None = None) -> ReviseResult:
        """Apply `changes` to an open proposal. This cancels any approval and requests a review of the revision."""
        with self.ledger.write() as tx:
            before, now = self._resolve_own_proposal(tx, reference), self.clock()
            if diff is not None:  # merged here, because a client cannot read the payload of a pending revision
                payload = changes.get("payload", before.latest_content.payload)
                changes = changes | {"payload": merge_payload_diff(payload, diff, revisions.REVISION_LOCATION)}
            after = revisions.apply_agent_revision(tx, before, changes, self.gates, now)
            revisions.match_revision(tx, self.matcher, after, now)
            old, new = before.latest_content.to_json(), after.latest_content.to_json()
            return {
                "id": after.id,
                "status": after.status.value,
                "revision": after.revision + bool(after.pending_content),
                "changed": [name for name in new if to_canonical_json(new[name]) != to_canonical_json(old[name])],
                "waiting_for": self._load_waiting_reasons(
                    tx, [after], self._create_similarity_view(tx, now), now
                ).list_reasons(after),
                "warnings": list_diff_warnings(after.latest_content),
            }

    def withdraw(
        self, references: Sequence[str] = (), thread: str | None = None, reason: str = ""
    ) -> list[WithdrawResult]:
        """Atomically close the proposals in `references`, and those of `thread` that have not started."""
        if not references and thread is None:
            raise InputError("withdraw: field 'references' or 'thread' is required")
        with self.ledger.write() as tx:
            ids = [self._resolve_own_proposal(tx, reference).id for reference in references]
            thread_proposals = tx.proposals.list_unfinished_on_thread(thread) if thread is not None else []
            ids += [
                proposal.id
                for proposal in thread_proposals
                if self._is_own_proposal(proposal)
                and not (proposal.status is Status.RUNNING or proposal.execution.is_reverting)
            ]
            closed = [
                revisions.withdraw_proposal(tx, tx.proposals.get(id_), reason, self.clock())
                for id_ in dict.fromkeys(ids)
            ]
            links = {
                id_: cast(IssueLink | None, issue.get_link())
                for id_, issue in tx.issues.get_proposal_issues(ids).items()
            }
            return [
                {"id": proposal.id, "status": proposal.status.value, "issue": links.get(proposal.id)}
                for proposal in closed
            ]

    def list_rejections(self, about: str | None = None, max_chars: int | None = PROMPT_CHARS) -> RejectionsResult:
        """Return the rejections as prompt text of at most `max_chars`, those most similar to `about` first."""
        return views.list_rejections(self.ledger, self.matcher, about, max_chars)

    def claim(
        self,
        kinds: Sequence[str],
        lease_seconds: float = LEASE_SECONDS,
        wait_seconds: float = 0,
        stop: threading.Event | None = None,
        **claim_filter: Unpack[ClaimFilter],
    ) -> ClaimedJob | None:
        """Lease the next job. Return None if none becomes ready within `wait_seconds` or before `stop` is set."""
        wait, stop = Poller(wait_seconds), stop or threading.Event()
        return wait.add_waited_seconds(
            wait.poll(lambda: self.try_claim(kinds, lease_seconds, wait, stop, claim_filter), stop)
        )

    def try_claim(
        self, kinds: Sequence[str], lease_seconds: float, wait: Poller, stop: threading.Event, claim_filter: ClaimFilter
    ) -> ClaimedJob | None:
        """Make one attempt to lease a job. While the daemon verifies one, extend the deadline of `wait`."""
        job_filter = self._build_job_filter(kinds, claim_filter)
        heartbeats.refresh_heartbeat(self.ledger, job_filter, self.clock())
        if JobKind.PREFLIGHT in kinds:
            # The base commit may be outdated later in a long poll.
            base_commit = job_filter.base_commit if wait.is_first_attempt else None
            self._preflight_scheduler.prepare_claim(job_filter, base_commit, self.clock())
        with self.ledger.read() as tx:
            result = leases.preview_claim(tx, job_filter, self.clock())
        if result is None:
            with self.ledger.write() as tx:
                if stop.is_set():  # the caller cancelled while this thread waited for the write lock
                    return None
                result = leases.claim_next_job(
                    tx, job_filter, lease_seconds, self.verdicts, self._journal, self.clock()
                )
        if result.job is None:
            wait.deadline_extension = VERIFICATION_TIMEOUT if result.verification is Verification.PENDING else 0
        elif result.journal_key:
            self._journal.record_claim(result.journal_key)  # after the commit, or a crash would look like a restore
        return result.job

    def attend(self, reference: str, caller: str, lease_seconds: float = CALLER_LEASE_SECONDS) -> None:
        with self.ledger.write() as tx:
            call = self._resolve_own_proposal(tx, reference)
            if lease_seconds:
                self._lease_call(tx, call, caller, lease_seconds)
            else:
                tx.callers.delete_leases(call.id, caller)

    def release(self, job: str, token: str) -> None:
        with self.ledger.write() as tx:
            leases.release_job_lease(tx, job, token, self.clock(), self.source)

    def renew(self, job: str, token: str, lease_seconds: float = LEASE_SECONDS) -> None:
        with self.ledger.write() as tx:
            leases.renew_job_lease(tx, job, token, lease_seconds, self.clock(), self.source)

    def finish(self, job: str, token: str, ok: bool, output: str = "", *, stuck: bool = False) -> FinishResult:
        with self.ledger.write() as tx:
            result = leases.finish_leased_job(
                tx, job, token, Outcome(ok, output, stuck), self.gates, now := self.clock(), self.source
            )
            revisions.match_revision(tx, self.matcher, tx.proposals.get(result["id"]), now)
            return cast(FinishResult, result)

    def _build_job_filter(self, kinds: Sequence[str], claim_filter: ClaimFilter) -> JobFilter:
        if unknown := claim_filter.keys() - ClaimFilter.__optional_keys__:  # ignoring a key would match more jobs
            raise TypeError(f"claim() got an unexpected keyword argument '{min(unknown)}'")
        source = claim_filter.get("source")
        if self.source is not None and (source or self.source).casefold() != self.source.casefold():
            raise InputError(f"claim: field 'source': this token claims only for '{sanitize_line(self.source, 60)}'")
        source = source if self.source is None else self.source
        return JobFilter(
            kinds,
            claim_filter.get("thread"),
            source,
            claim_filter.get("proposal"),
            claim_filter.get("calls", True),
            claim_filter.get("base_commit"),
        )

    def _lease_call(
        self, tx: Transaction, call: Proposal, caller: str, lease_seconds: float, withdraw_on_loss: bool = False
    ) -> None:
        callers.acquire_caller_lease(
            tx, call, CallerLease(call.id, caller, self.clock() + lease_seconds, withdraw_on_loss)
        )

    def _resolve_proposal(self, tx: Transaction, reference: str) -> Proposal:
        """Return the proposal with the id or issue `reference`, or raise `NotFoundError`."""
        reference = sanitize_line(reference, 200)
        issue = tx.issues.find_by_reference(reference)
        proposal_id = (issue and issue.proposal_id) or reference.lower()
        if (proposal := tx.proposals.get_by_ids([proposal_id]).get(proposal_id)) is None:
            raise NotFoundError(f"No proposal has the id or issue '{reference}'.")
        return proposal

    def _is_own_proposal(self, proposal: Proposal) -> bool:
        return self.source is None or proposal.content.source.casefold() == self.source.casefold()

    def _resolve_own_proposal(self, tx: Transaction, reference: str) -> Proposal:
        """Return the proposal for `reference`, or raise `InputError` if it belongs to another source."""
        if not self._is_own_proposal(proposal := self._resolve_proposal(tx, reference)):
            raise InputError(f"{proposal.id} belongs to another source. This token can change only its own proposals.")
        return proposal

    def _load_waiting_reasons(
        self, tx: Transaction, proposals: Sequence[Proposal], lookalikes: SimilarityGraph, now: float
    ) -> WaitReasons:
        return WaitReasons(tx, proposals, lookalikes, self.policy, self.requests, now)

    def _parse_submissions(self, submissions: LocatedSubmissions) -> list[ValidatedSubmission]:
        return [ValidatedSubmission.parse(location, value, self.gates, self.source) for location, value in submissions]

    def _create_similarity_view(self, tx: Transaction, now: float) -> SimilarityGraph:
        return SimilarityGraph(tx, now, enabled=self.matcher is not None)

    def _store_via_draft(
        self,
        entries: Sequence[ValidatedSubmission],
        prepared: dict[Wording, EmbeddedWording],
        on_batch_done: Callable[[], None],
    ) -> list[SubmitResult] | None:
        """Run the intake on a read snapshot, and take the write lock only to store the resulting draft.

        Return None, with nothing stored, if concurrent writes invalidated the draft on every attempt.
        """
        matcher = self.matcher and self.matcher.clone_with_new_index()
        for _ in range(_MAX_DRAFT_ATTEMPTS):
            with self.ledger.read() as snapshot:
                if matcher:
                    with matcher.open_session(snapshot, write=False):
                        pass  # stored wordings are immutable, so the draft need not track reading them
                draft = BufferedConnection(snapshot)
                with open_similarity_search(draft_tx := draft.create_transaction(), matcher, write=False) as search:
                    search.embedded_wordings = prepared
                    intake, build_replies = self._run_intake(draft_tx, search, entries, on_batch_done)
                    with draft.suspend_read_tracking():
                        replies = build_replies()
                    intake.flush()
            with self.ledger.write() as tx:
                if draft.try_apply_writes(tx):
                    return replies
        return None

    def _run_intake(
        self,
        tx: Transaction,
        search: SimilaritySearch,
        entries: Sequence[ValidatedSubmission],
        on_batch_done: Callable[[], None] = lambda: None,
    ) -> tuple[Intake, Callable[[], list[SubmitResult]]]:
        """Run the intake of `entries`. Return the unflushed `Intake` and a function that builds the replies."""
        lookalikes = self._create_similarity_view(tx, now := self.clock())
        intake = Intake(tx, lookalikes, search, self.gates, self.requests, now)
        results = []
        for batch in batched(entries, _BATCH_SIZE, strict=False):
            results += intake.process_submissions(batch)
            on_batch_done()

        def build_replies() -> list[SubmitResult]:
            waiting = self._load_waiting_reasons(tx, [result.proposal for result in results], lookalikes, now)
            pairs = ((result.proposal, views.build_submit_reply(result, lookalikes, waiting)) for result in results)
            return [
                reply if self._is_own_proposal(proposal) else views.redact_preflight(reply) for proposal, reply in pairs
            ]

        return intake, build_replies
