"""The proposal record that the ledger stores, with its statuses, its execution record and related value types."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from proposals.model.content import Content
from proposals.model.enums import CauseCode, EventType, Verdict
from proposals.model.kinds import KIND_POLICIES, KindPolicy
from proposals.model.preflight import Preflight, PreflightStatus


class Status(StrEnum):
    COLLECTING = "collecting"
    HELD = "held"
    AWAITING = "awaiting"
    DEEPENING = "deepening"
    DEFERRED = "deferred"
    STALE = "stale"  # filed and undecided, but out of the owner's queue because its preflight failed
    APPROVED = "approved"
    RUNNING = "running"
    BLOCKED = "blocked"
    APPLIED = "applied"
    ANSWERED = "answered"
    REJECTED = "rejected"
    ABANDONED = "abandoned"
    DUPLICATE = "duplicate"
    LAPSED = "lapsed"
    REVERTED = "reverted"


UNFILED_STATUSES = frozenset({Status.COLLECTING, Status.HELD})
OPEN_STATUSES = frozenset({Status.AWAITING, Status.DEEPENING})  # these count towards `max_open`
UNDECIDED_STATUSES = OPEN_STATUSES | {Status.DEFERRED, Status.STALE}
WAITING_STATUSES = frozenset({Status.AWAITING, Status.BLOCKED})  # waiting for the owner
REJECTED_STATUSES = frozenset({Status.REJECTED, Status.ABANDONED})
# A resubmission after one of these starts a new proposal, unless the verdict was `hurt`.
RESUBMITTABLE_STATUSES = frozenset({Status.APPLIED, Status.LAPSED, Status.REVERTED})
NEED_SATISFIED_STATUSES = frozenset({Status.APPLIED, Status.ANSWERED})  # these satisfy another proposal's `needs`
FINISHED_STATUSES = REJECTED_STATUSES | RESUBMITTABLE_STATUSES | NEED_SATISFIED_STATUSES | {Status.DUPLICATE}


class StepState(StrEnum):
    OPEN = "open"
    DONE = "done"
    SKIPPED = "skipped"
    CANCELED = "canceled"


SATISFIED_STEP_STATES = (StepState.DONE, StepState.SKIPPED)


class JobKind(StrEnum):
    APPROVE = "approve"
    SUPPRESS = "suppress"
    DEEPEN = "deepen"
    ANSWER = "answer"
    REVERT = "revert"
    PREFLIGHT = "preflight"


@dataclass(frozen=True, slots=True)
class Receipt:
    """The record of a verdict: who gave it, when, by what means, and on which revision."""

    verdict: Verdict
    by: str
    name: str
    at: str
    means: str  # label, comment or state; the cause code if no owner acted
    issue: dict[str, str] | None
    revision: int
    digest: str


@dataclass(frozen=True, slots=True)
class Cause:
    """The reason that a proposal is blocked, closed, or returned to the owner for review."""

    code: CauseCode
    detail: str = ""


MAX_RESULT_BYTES = 2**20  # a shorter result is stored exactly; one of this size or more may be truncated


@dataclass(frozen=True, slots=True)
class Outcome:
    """The result that a worker reports for a job."""

    ok: bool
    output: str = ""
    stuck: bool = False  # the job cannot continue without the owner's decision


class ExecutionState(StrEnum):
    IDLE = "idle"  # no approval, revert or answer is in force
    PENDING = "pending"  # no worker has claimed the job, so the verdict can still be withdrawn
    CLAIMED = "claimed"
    FAILED = "failed"
    SUCCEEDED = "succeeded"


class ExecutionTransition(NamedTuple):
    """The effect of entering an execution state: the proposal's public status, and the event to record."""

    status: Status
    event: EventType


EXECUTION_TRANSITIONS = {
    (JobKind.APPROVE, ExecutionState.PENDING): ExecutionTransition(Status.APPROVED, EventType.APPROVED),
    (JobKind.APPROVE, ExecutionState.CLAIMED): ExecutionTransition(Status.RUNNING, EventType.STARTED),
    (JobKind.APPROVE, ExecutionState.FAILED): ExecutionTransition(Status.BLOCKED, EventType.BLOCKED),
    (JobKind.APPROVE, ExecutionState.SUCCEEDED): ExecutionTransition(Status.APPLIED, EventType.APPLIED),
    (JobKind.REVERT, ExecutionState.PENDING): ExecutionTransition(Status.APPLIED, EventType.REVERT_ASKED),
    (JobKind.REVERT, ExecutionState.CLAIMED): ExecutionTransition(Status.APPLIED, EventType.REVERT_STARTED),
    (JobKind.REVERT, ExecutionState.FAILED): ExecutionTransition(Status.BLOCKED, EventType.BLOCKED),
    (JobKind.REVERT, ExecutionState.SUCCEEDED): ExecutionTransition(Status.REVERTED, EventType.REVERTED),
    # The claim delivers an answer, so CLAIMED is its final state unless the job fails.
    (JobKind.ANSWER, ExecutionState.PENDING): ExecutionTransition(Status.ANSWERED, EventType.ANSWERED),
    (JobKind.ANSWER, ExecutionState.CLAIMED): ExecutionTransition(Status.ANSWERED, EventType.ANSWER_CLAIMED),
    (JobKind.ANSWER, ExecutionState.FAILED): ExecutionTransition(Status.BLOCKED, EventType.BLOCKED),
}


@dataclass(frozen=True, slots=True)
class Execution:
    """The progress of the verdict that starts work: an approval, a revert or an answer."""

    kind: JobKind = JobKind.APPROVE
    state: ExecutionState = ExecutionState.IDLE
    claim_count: int = 0  # over all the proposal's executions
    # Why the proposal is blocked. It persists during a redirect, a deferral, and the unclaimed retry of a revert.
    failure: Cause | None = None
    answer: str | None = None

    @property
    def transition(self) -> ExecutionTransition:
        """The entry of `EXECUTION_TRANSITIONS` for the current state, which must not be IDLE."""
        return EXECUTION_TRANSITIONS[self.kind, self.state]

    @property
    def is_pending(self) -> bool:
        """Whether the verdict is unclaimed, and can therefore still be withdrawn."""
        return self.state is ExecutionState.PENDING

    @property
    def is_claimed(self) -> bool:
        return self.state is ExecutionState.CLAIMED

    @property
    def is_reverting(self) -> bool:
        """Whether a revert is pending, claimed or failed."""
        return self.kind is JobKind.REVERT and self.state is not ExecutionState.SUCCEEDED

    @property
    def has_pending_revert(self) -> bool:
        return self.kind is JobKind.REVERT and self.is_pending

    @property
    def has_pending_answer(self) -> bool:
        return self.kind is JobKind.ANSWER and self.is_pending


@dataclass(frozen=True, slots=True)
class Proposal:
    """A proposed change, a call or a question, with its lifecycle state."""

    id: str
    idea_id: str  # the id of the idea's first proposal; fingerprints and keys map to this id
    fingerprint: str
    content: Content
    created_at: float
    changed_at: float  # when the status last changed
    review_status: Status | None = Status.COLLECTING  # None while `execution` determines the status
    execution: Execution = Execution()

    # Intake and promotion
    sightings: int = 0
    promote: bool = False
    count_from: float = 0  # sightings before this time no longer count towards promotion
    filed_at: float | None = None
    predecessor_id: str | None = None  # the applied or lapsed proposal that this one repeats
    deadline: float | None = None  # the expiry time of a call or question
    has_scoped_keys: bool = False  # submitted with a token, so its keys and needs are scoped to its source
    is_reserved: bool = False  # only a claim that names this proposal gets its jobs

    # Revisions
    revision: int = 1
    pending_content: Content | None = None  # a revision that the owner has not been shown yet
    has_agent_revision: bool = False  # `pending_content` is agent-initiated, which invalidates the displayed revision
    agent_revision_count: int = 0  # since the owner's last action
    deepen_count: int = 0  # the published revisions that count towards `max_deepen`

    # Preflight
    preflight: Preflight | None = None  # the latest result, which may be for an earlier or a pending revision
    is_preflight_requested: bool = False  # a check is due even if `preflight` is for the latest content
    preflight_deadline: float | None = None  # set while `pending_content` waits for a result
    checked_commit: str | None = None  # a claim with another base commit queues a recheck
    diff_repair: tuple[str, ...] = ()  # the hashes of the diff as submitted and as repaired

    # The owner's verdicts and comments
    receipt: Receipt | None = None  # of the latest verdict
    accepted: bool | None = None  # the current verdict, for reports: True if approved, False if rejected
    decided_at: float | None = None
    helped: bool | None = None  # the owner's latest assessment of the applied change; False is `hurt`
    reason: str = ""  # the owner's reason for a rejection or for `hurt`
    notes: tuple[str, ...] = ()  # the owner's comments that no finished job has delivered yet
    owner_steps: tuple[str, ...] = ()  # human steps that the owner added
    deferred_until: float | None = None
    original_id: str | None = None  # for a duplicate: the original's id, or None if it is not a signoff issue
    original_issue_id: str | None = None

    # Comments to post on the issue
    review_request_count: int = 0
    review_cause: Cause | None = None  # the reason for the latest review request, while the status is unchanged
    notice: Cause | None = None  # the explanation of the current status

    @property
    def status(self) -> Status:
        """The public status, which is derived from `execution` unless that is idle."""
        return self.review_status or self.execution.transition.status

    @property
    def policy(self) -> KindPolicy:
        """The capabilities of the content's kind."""
        return KIND_POLICIES[self.content.kind]

    @property
    def latest_content(self) -> Content:
        """The newest revision of the content, whether or not the issue shows it yet."""
        return self.pending_content or self.content

    def get_preflight(self, content: Content) -> Preflight | None:
        """Return the preflight record if it is for `content`, and otherwise None."""
        return self.preflight if self.preflight and self.preflight.digest == content.digest else None

    @property
    def is_checked(self) -> bool:
        """Whether a worker has reported on the latest content, and the agent has not requested another check."""
        return not self.is_preflight_requested and self.get_preflight(self.latest_content) is not None

    @property
    def has_failed_preflight(self) -> bool:
        """Whether the latest content failed its last preflight."""
        preflight = self.get_preflight(self.latest_content)
        return preflight is not None and preflight.status is PreflightStatus.FAILED

    @property
    def is_revision_withheld(self) -> bool:
        """Whether `pending_content` must not be published, because its preflight is outstanding or has failed.

        A sync of the issue is scheduled whenever this becomes false. An owner who reopens a stale proposal makes it
        `awaiting`, and is shown the revision despite the failure.
        """
        return self.pending_content is not None and (
            self.preflight_deadline is not None or (self.has_failed_preflight and self.status is not Status.AWAITING)
        )

    @property
    def was_applied(self) -> bool:
        """Whether the change was applied, even if a revert has followed."""
        return self.status is Status.APPLIED or self.execution.kind is JobKind.REVERT

    @property
    def is_open(self) -> bool:
        """Whether it is unfinished, or has a verdict that no worker has claimed."""
        return self.status not in FINISHED_STATUSES or self.execution.is_pending

    @property
    def is_settled(self) -> bool:
        """Whether it is finished, with no revert outstanding."""
        return self.status in FINISHED_STATUSES and not self.execution.is_reverting

    @property
    def is_manually_applied(self) -> bool:
        """Whether the owner applied it manually."""
        return self.status is Status.APPLIED and self.receipt is not None and self.receipt.verdict is Verdict.DONE

    @property
    def has_interrupted_approval(self) -> bool:
        """Whether an approval was withdrawn for a cause that is consistent with a person doing the work."""
        causes = (CauseCode.OBJECTION, CauseCode.COMPLETED, CauseCode.AGED)
        is_awaiting_idea = self.status is Status.AWAITING and self.policy.is_idea
        return is_awaiting_idea and self.review_cause is not None and self.review_cause.code in causes

    @property
    def human_steps(self) -> tuple[str, ...]:
        """The steps in the content, followed by those that the owner added, without duplicates."""
        return tuple(dict.fromkeys(self.content.human_steps + self.owner_steps))

    @property
    def suppresses_resubmission(self) -> bool:
        """Whether resubmissions are suppressed: after a rejection, `hurt`, or as a duplicate of an external issue."""
        is_external_duplicate = self.status is Status.DUPLICATE and self.original_id is None
        return self.status in REJECTED_STATUSES or is_external_duplicate or self.helped is False
