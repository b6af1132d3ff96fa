"""The JSON result types of the agent's operations."""

from typing import Any, NotRequired, TypedDict

# Entries of `waiting_for`. The second is a prefix, which the cause follows.
PREFLIGHT_WAIT_REASON = "preflight: waiting for a worker to check it"
PREFLIGHT_FAILED_REASON = "preflight: failed; `revise` it"


class Similar(TypedDict):
    id: str
    what: str
    status: str
    reason: str | None
    score: float
    alike: bool
    explanation: str


class MetricResult(TypedDict):
    before: float | None
    after: float
    lower_is_better: bool


class PreflightResult(TypedDict):
    """What a worker reported about the latest revision."""

    status: str  # pending, passed or failed
    reason: str | None
    base_commit: str | None
    metrics: dict[str, MetricResult]


class SubmitResult(TypedDict):
    """The outcome of one submission, and the status of its proposal."""

    id: str | None  # None only from `check`, for a new idea
    fingerprint: str
    outcome: str
    status: str
    sightings: int
    reason: str | None
    waiting_for: list[str]
    preflight: PreflightResult | None
    similar: list[Similar]
    differs: list[str]  # the submitted fields that were ignored because the content is frozen
    warnings: list[str]  # syntax errors in the submitted diff


class IssueLink(TypedDict):
    identifier: str
    url: str


class ReviseResult(TypedDict):
    id: str
    status: str
    revision: int  # the number of the revision that contains the changes
    changed: list[str]
    waiting_for: list[str]
    warnings: list[str]  # syntax errors in the revision's diff


class WithdrawResult(TypedDict):
    id: str
    status: str
    issue: IssueLink | None


class BlockCause(TypedDict):
    code: str
    detail: str


class ProposalSummary(TypedDict):
    """One entry in a list of proposals. It also has every `Content` field except `state`."""

    id: str
    status: str
    what: str
    fingerprint: str
    revision: int
    sightings: int
    waiting_for: list[str]
    preflight: PreflightResult | None
    issue: IssueLink | None
    reason: str | None
    blocked: BlockCause | None
    human_steps: list[str]
    answer: str | None
    helped: bool | None  # the owner's assessment of the applied change
    earlier: str | None
    original: str | None
    created_at: str


class EventRecord(TypedDict):
    at: str
    type: str
    data: dict[str, Any]


class JobRecord(TypedDict):
    job: str
    kind: str
    state: str
    output: str | None


class ProposalDetails(ProposalSummary):
    """A proposal with its receipt, similar proposals, jobs and events."""

    digest: str
    state: Any
    receipt: dict[str, Any] | None
    similar: list[Similar]
    jobs: list[JobRecord]
    events: list[EventRecord]


class RejectedWording(TypedDict):
    what: str
    why: str


class RejectedKey(TypedDict):
    key: str
    source: str | None  # None for a key that was submitted without a token


class Rejection(TypedDict):
    id: str
    status: str
    what: str
    reason: str | None
    category: str
    sightings: int
    at: str
    # Only without `max_chars`: what `adopt --file` needs to suppress the same submissions in another ledger.
    source: NotRequired[str]
    issue: NotRequired[IssueLink | None]
    wordings: NotRequired[list[RejectedWording]]
    keys: NotRequired[list[RejectedKey]]
    fingerprints: NotRequired[list[str]]  # of wordings whose text was lost in a restore from a backup


class RejectionsResult(TypedDict):
    """Rejections as `text` for a prompt, the `rejections` that it lists, and the number `left_out`."""

    text: str
    rejections: list[Rejection]
    left_out: int


class ClaimFilter(TypedDict, total=False):
    """A filter that limits a claim to the jobs of one thread, source or proposal."""

    thread: str | None
    source: str | None
    proposal: str | None
    calls: bool  # False leaves approved calls to other workers
    base_commit: str | None  # for preflight jobs: results for any other commit are checked again


class JobData(TypedDict):
    """The job data that is passed to a handler."""

    job: str
    kind: str
    attempt: int
    proposal: dict[str, Any]  # its id, fingerprint, revision and content
    receipt: Any  # the verdict's receipt as a dict, or None for a preflight job
    notes: list[str]
    answer: NotRequired[str | None]
    result: NotRequired[Any]  # for a revert: the output of the approval's handler
    first_commit: NotRequired[str]  # the commit on which this revision first passed preflight


class ClaimedJob(JobData):
    token: str
    waited_seconds: NotRequired[float]  # a lower bound on the time from the request to the start of the lease


class FinishResult(TypedDict):
    job: str
    id: str
    state: str
    status: str
    error: str | None  # the reason, if a reported success was not accepted
