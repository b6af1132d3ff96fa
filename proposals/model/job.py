"""The immutable job record and its state transitions. Each transition returns an updated copy."""

import secrets
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any, Self

from proposals.model.enums import CauseCode
from proposals.model.proposal import Cause, JobKind, Proposal

MAX_ATTEMPTS = 3  # per job, unless it has side effects
# Seconds. An unused claim marker must expire, because a backup taken after the marker includes it.
MARKER_MAX_AGE = 60
MAX_MARKERS = 5  # per job, so that a worker that repeatedly disconnects cannot flood the issue


class JobState(StrEnum):
    HOLDING = "holding"  # in the grace period: the verdict can be withdrawn until the daemon ends it
    GATED = "gated"  # the grace period has ended, but a human step or need is unmet
    READY = "ready"
    CLAIMED = "claimed"
    DONE = "done"
    FAILED = "failed"
    EXPIRED = "expired"
    DROPPED = "dropped"


LIVE_JOB_STATES = (JobState.HOLDING, JobState.GATED, JobState.READY, JobState.CLAIMED)


@dataclass(frozen=True, slots=True)
class JobPolicy:
    """The scheduling rules of one job kind. `lifecycle.record_job_failure` defines the effect of its failure."""

    # It delivers a verdict, with a receipt and the owner's notes, so a claim needs a recent poll. A job without one is
    # live beside the verdict's job, can be released unfinished, and is retried only after a lost lease.
    has_verdict: bool = True
    has_grace_period: bool = True  # it is created in state HOLDING, and not READY
    has_side_effects: bool = False  # it gets one attempt, and only the owner can retry it
    commits_verdict: bool = False  # its first claim makes the verdict irrevocable
    is_gated: bool = False  # it waits for the proposal's human steps and needs
    uses_latest_content: bool = False  # it carries a pending revision, which the owner has not been shown
    unclaimed_cause: CauseCode | None = None  # if set, it fails with this code after a day without a claim


JOB_POLICIES = {
    JobKind.APPROVE: JobPolicy(has_side_effects=True, commits_verdict=True, is_gated=True),
    JobKind.REVERT: JobPolicy(has_side_effects=True, commits_verdict=True, unclaimed_cause=CauseCode.REVERT_UNCLAIMED),
    JobKind.ANSWER: JobPolicy(commits_verdict=True),
    JobKind.DEEPEN: JobPolicy(uses_latest_content=True, unclaimed_cause=CauseCode.DEEPEN_UNCLAIMED),
    JobKind.SUPPRESS: JobPolicy(has_grace_period=False),
    JobKind.PREFLIGHT: JobPolicy(has_verdict=False, has_grace_period=False, uses_latest_content=True),
}


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    proposal_id: str
    kind: JobKind
    state: JobState
    created_at: float
    ready_at: float  # the end of the grace period or, in state READY, the time when it became ready
    content: dict[str, Any]
    receipt: dict[str, Any]  # empty unless the policy has `has_verdict`
    thread: str | None
    source: str
    attempt: int = 0
    lease_until: float | None = None
    tokens: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    output: str | None = None
    claim_requested: bool = False  # whether a claim is waiting for the daemon to read the issue
    verified_at: float | None = None  # when the issue was read for that claim
    marked_at: float | None = None  # when the last claim marker was written
    marker_count: int = 0
    base_commit: str | None = None  # that the worker passed with its claim

    @classmethod
    def from_verdict(cls, kind: JobKind, proposal: Proposal, hold_seconds: float, now: float) -> Self:
        """Create the job for the proposal's latest verdict, with a grace period of `hold_seconds`."""
        assert proposal.receipt is not None
        return cls._create(kind, proposal, asdict(proposal.receipt), hold_seconds, now)

    @classmethod
    def for_preflight(cls, proposal: Proposal, now: float) -> Self:
        return cls._create(JobKind.PREFLIGHT, proposal, {}, 0, now)

    @classmethod
    def _create(
        cls, kind: JobKind, proposal: Proposal, receipt: dict[str, Any], hold_seconds: float, now: float
    ) -> Self:
        content = proposal.latest_content if JOB_POLICIES[kind].uses_latest_content else proposal.content
        return cls(
            id=f"j-{secrets.token_hex(8)}",
            proposal_id=proposal.id,
            kind=kind,
            state=JobState.HOLDING if JOB_POLICIES[kind].has_grace_period else JobState.READY,
            created_at=now,
            ready_at=now + hold_seconds,
            content=content.to_json(),
            receipt=receipt,
            thread=content.thread,
            source=content.source.casefold(),
        )

    @property
    def policy(self) -> JobPolicy:
        return JOB_POLICIES[self.kind]

    @property
    def starts_work(self) -> bool:
        """Whether claiming this job makes its verdict irrevocable."""
        return self.policy.commits_verdict and (self.policy.has_side_effects or not self.attempt)

    def has_fresh_read(self, max_age: float, now: float) -> bool:
        """Return whether the issue was read for a claim within `max_age` seconds of `now`."""
        return self.verified_at is not None and abs(now - self.verified_at) <= max_age

    def needs_marker(self, now: float) -> bool:
        """Return whether the job has no unexpired claim marker and fewer than `MAX_MARKERS` were written."""
        is_marked = self.marked_at is not None and abs(now - self.marked_at) <= MARKER_MAX_AGE
        return not is_marked and self.marker_count < MAX_MARKERS

    def request_claim(self) -> Self:
        return replace(self, claim_requested=True, verified_at=None)

    def record_read(self, now: float) -> Self:
        return replace(self, verified_at=now, claim_requested=False)

    def record_marker(self, now: float) -> Self:
        return replace(self, marked_at=now, marker_count=self.marker_count + 1)

    def suspend(self) -> Self:
        """Return the job in state HOLDING if it is an unclaimed approval, revert or answer; otherwise unchanged.

        The owner may have withdrawn the verdict since the issue was last read.
        """
        if not self.starts_work or self.state == JobState.CLAIMED:
            return self
        return replace(self, state=JobState.HOLDING, claim_requested=False, verified_at=None)

    def extend_grace_period(self, until: float) -> Self:
        """Return an unclaimed approval's job in state HOLDING, with a grace period that lasts at least to `until`."""
        return replace(self.suspend(), ready_at=max(self.ready_at, until))

    def end_grace_period(self, polled_at: float) -> Self:
        """Move the job out of HOLDING if its grace period had ended when the poll started at `polled_at`."""
        if self.state != JobState.HOLDING or self.ready_at > max(polled_at, self.created_at):
            return self
        return replace(self, state=JobState.GATED if self.policy.is_gated else JobState.READY)

    def apply_gate_status(self, gates_met: bool, just_read: bool, now: float) -> Self:
        """Return an `approve` job in the state that matches `gates_met`: GATED, READY, or HOLDING for another read.

        `just_read` is true if the issue was just read, which verified the approval.
        """
        if self.state == JobState.HOLDING or gates_met == (self.state == JobState.READY):
            return self
        if not gates_met:
            return replace(self, state=JobState.GATED)
        if self.ready_at > self.created_at and not just_read:
            # It may have been gated for days, so the issue is read again, as after the grace period.
            return self.suspend()
        return replace(self, state=JobState.READY, ready_at=now)

    def grant_lease(self, until: float, notes: tuple[str, ...]) -> Self:
        """Return the job in state CLAIMED, with a new token and a lease that expires at `until`."""
        tokens = (*self.tokens, secrets.token_urlsafe(18))
        return replace(
            self, state=JobState.CLAIMED, attempt=self.attempt + 1, lease_until=until, tokens=tokens, notes=notes
        )

    def release_lease(self, now: float) -> Self:
        """Make a claimed job ready again. The next claim needs its own read and marker."""
        attempt = self.attempt if self.policy.has_verdict else self.attempt - 1  # a restart must not use up attempts
        return replace(self, state=JobState.READY, attempt=attempt, ready_at=now, verified_at=None, marked_at=None)

    def is_leased_by(self, token: str) -> bool:
        """Return whether `token` belongs to the job's current lease."""
        return self.state == JobState.CLAIMED and token == self.tokens[-1]

    def record_success(self, output: str) -> Self:
        return replace(self, state=JobState.DONE, output=output)

    def record_failure(self, cause: Cause, now: float) -> Self:
        """Record a failed attempt. The job becomes READY if it may be retried, and otherwise FAILED or EXPIRED."""
        expired = cause.code is CauseCode.LEASE_EXPIRED
        is_retryable = cause.code is not CauseCode.STUCK if self.policy.has_verdict else expired
        if is_retryable and not self.policy.has_side_effects and self.attempt < MAX_ATTEMPTS:
            return replace(self, state=JobState.READY, ready_at=now, output=cause.detail)
        return replace(self, state=JobState.EXPIRED if expired else JobState.FAILED, output=cause.detail)

    def mark_dropped(self) -> Self:
        return replace(self, state=JobState.DROPPED)
