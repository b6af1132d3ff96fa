"""The argument, result and exception types of the agent API."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, TypedDict

from proposals.errors import InputError, SignoffError
from proposals.model.replies import PreflightResult, Similar


class SubmissionFields(TypedDict, total=False):
    """The optional fields of every submission."""

    why: str
    how: str
    category: str
    scope: str
    source: str
    evidence: Sequence[str]
    request_id: str
    thread: str
    state: Any


class ProposalFields(SubmissionFields, total=False):
    payload: Any
    key: str
    same_as: str | None  # None declares that it is not a duplicate, so `find_repeat` is not called
    promote: bool
    human_steps: Sequence[str]
    needs: Sequence[str]


class QuestionFields(SubmissionFields, total=False):
    expires_in_seconds: float


class CallFields(QuestionFields, total=False):
    human_steps: Sequence[str]
    needs: Sequence[str]


class RevisionFields(TypedDict, total=False):
    """The fields that a revision may replace."""

    what: str
    why: str
    how: str
    evidence: Sequence[str]
    payload: Any
    human_steps: Sequence[str]
    needs: Sequence[str]


@dataclass(frozen=True, slots=True)
class Reply:
    """The status of a submission. It never authorizes an action; only a claimed job does."""

    id: str | None  # None only from `check`, for an idea that is new
    fingerprint: str
    outcome: Literal["new", "repeat", "suppressed"]
    status: str
    sightings: int
    reason: str | None
    waiting_for: list[str]
    similar: list[Similar]
    differs: list[str] = field(default_factory=list)  # a resubmission's ignored field changes: see `revise`
    warnings: list[str] = field(default_factory=list)  # syntax errors in the submitted diff
    preflight: PreflightResult | None = None

    @property
    def suppressed(self) -> bool:
        return self.outcome == "suppressed"

    @classmethod
    def from_json(cls, reply: Mapping[str, Any]) -> Self:
        return cls(**{each.name: reply[each.name] for each in fields(cls)})


def get_reference(request: Reply | str) -> str:
    """Return the proposal id or issue identifier that operations accept for `request`."""
    if not (reference := request.id if isinstance(request, Reply) else request):
        raise InputError("The reply has no id, because `check` records nothing. Call `propose` first.")
    return reference


@dataclass(frozen=True, slots=True)
class Job:
    """A claimed job. Its content is the revision that the owner reviewed or, for a preflight, the latest one."""

    id: str
    kind: Literal["approve", "suppress", "deepen", "answer", "revert", "preflight"]
    attempt: int
    proposal_id: str
    what: str
    tool: str | None
    payload: Any
    thread: str | None
    state: Any
    answer: str | None
    notes: list[str]
    receipt: Any  # the verdict's receipt as a dict, or None for a preflight job
    proposal: dict[str, Any] = field(repr=False)  # all fields of the proposal
    stop: threading.Event = field(repr=False, compare=False)  # set once the lease is lost or the worker stops
    result: Any = None  # for a revert job, the output of the approval that it undoes
    output: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def report(self, summary: str, **extra_output: Any) -> None:
        """Set the job's output. `summary` and `url` are posted on the issue, and a revert job receives every key."""
        self.output.update(summary=summary, **extra_output)

    @property
    def approved(self) -> bool:
        return self.kind == "approve"

    @classmethod
    def from_json(cls, job: Mapping[str, Any], stop: threading.Event) -> Self:
        proposal = job["proposal"]
        return cls(
            id=job["job"],
            proposal_id=proposal["id"],
            answer=job.get("answer"),
            result=job.get("result"),
            stop=stop,
            **{name: job[name] for name in ("kind", "attempt", "notes", "receipt", "proposal")},
            **{name: proposal.get(name) for name in ("what", "tool", "payload", "thread", "state")},
        )


class NotRun(str):
    """A falsy string that a guarded tool returns instead of its result, to tell the model why it did not run."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return False


class CallAborted(Exception):
    """Makes `Call.run` return `result`. If the tool raises it, the job also fails with `message`."""

    def __init__(self, result: Any, message: str = "") -> None:
        super().__init__(message)
        self.result = result


class Stuck(SignoffError):
    """Raise this with a reason while holding a job, to return the proposal to the owner as blocked."""


class RefusedError(SignoffError):
    """The awaited request will not be approved or answered.

    With the verdict `preflight_failed` it is still open, and `revise` can correct it.
    """

    def __init__(self, proposal_id: str, verdict: str, reason: str | None = None) -> None:
        super().__init__(proposal_id, verdict, reason)
        self.proposal_id, self.verdict, self.reason = proposal_id, verdict, reason

    def __str__(self) -> str:
        return f"{self.proposal_id} will not go ahead ({self.verdict}). {self.reason or ''}".rstrip()


class AlreadyDoneError(InputError):
    """The awaited request is already applied or answered, so its job cannot be claimed again."""


class WaitTimeoutError(SignoffError, TimeoutError):
    """No job became ready before the timeout. The request stays open, and can be waited for again."""
