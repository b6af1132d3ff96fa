"""The declarations of the agent's operations. No operation creates, changes or removes a verdict.

Each method of `AgentOperations` defines an HTTP route, an MCP tool and a method of `Client`, and `Operations`
implements it. Its annotations validate the arguments, and its docstring is the tool description that a model reads.
Clients import this module without pydantic, so the annotations are deferred: see `model/field_types.py`.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from proposals.callers import CALLER_LEASE_SECONDS
from proposals.model.content import REVISABLE_FIELDS
from proposals.model.parsing import MAX_BYTES, MAX_SUBMISSIONS
from proposals.model.replies import (
    ClaimedJob,
    FinishResult,
    ProposalDetails,
    ProposalSummary,
    RejectionsResult,
    ReviseResult,
    SubmitResult,
    WithdrawResult,
)
from proposals.wire import MAX_WAIT_SECONDS

if TYPE_CHECKING:
    from pydantic import Field

    from proposals.model.field_types import AS_LIST, JobId, LeaseSeconds, LeaseToken, Name, Reference, Text, restrict_to
    from proposals.model.proposal import JobKind

PROMPT_CHARS = 4000
LEASE_SECONDS = 60

_SUBMISSIONS_HELP = "One proposal, or all the parts of a plan."
_OUTPUT_HELP = (
    'What happened, for the owner. For a "deepen" job, the revision: the text of a JSON object with any of '
    f"{', '.join(REVISABLE_FIELDS)}. "
    'For a "preflight" job, optionally the text of a JSON object with any of status ("passed" or "failed"), reason, '
    "base_commit, metrics and a repaired diff."
)


class Operation(NamedTuple):
    """The declaration of one operation."""

    function: Callable[..., Any]  # supplies the parameters and the description
    name: str  # the last segment of the HTTP route
    tool: str | None = None  # the MCP tool name, if it differs from `name`
    is_tool: bool = True  # whether it is exposed as an MCP tool
    result_key: str | None = None  # MCP results must be objects, so a list or null is wrapped under this key
    read_only: bool = False
    idempotent: bool = False  # whether a client may resend it although it is not `read_only`
    wakes_daemon: bool = False  # whether it creates work for the daemon


OperationRegistry = Mapping[str, Operation]
OPERATIONS: dict[str, Operation] = {}


def declare_operation[Function: Callable[..., Any]](name: str, **options: Any) -> Callable[[Function], Function]:
    """Return a decorator that adds a method to `OPERATIONS`. `options` are fields of `Operation`."""

    def register_method(method: Function) -> Function:
        OPERATIONS[name] = Operation(method, name, **options)
        return method

    return register_method


class AgentOperations:
    """The interface that `Client` and `Operations` implement.

    Parameters are sent as JSON arguments of the same name, with two exceptions. `stop` and `progress` are fields of
    `Call`. `submissions` holds (location, submission) pairs, and is sent as the arrays `places` and `submissions`.
    """

    @declare_operation("rejections", read_only=True)
    def list_rejections(
        self,
        about: Annotated[
            str | None, Field(max_length=10_000, description="A topic. The nearest rejections come first.")
        ] = None,
        max_chars: Annotated[int | None, Field(ge=1, description="The maximum number of characters.")] = PROMPT_CHARS,
    ) -> RejectionsResult:
        """List the owner's rejections and their reasons. Read this first, before `propose` or `request_call`: a
        rejection is permanent, and rewording the idea does not lift it."""

    @declare_operation("check", result_key="replies", read_only=True)
    def check(
        self,
        submissions: Annotated[
            Sequence[Any], AS_LIST, Field(max_length=MAX_SUBMISSIONS, description=_SUBMISSIONS_HELP)
        ],
    ) -> list[SubmitResult]:
        """Return the reply that `propose` would, without storing anything. Use it before each `propose`, and read
        `similar`: the nearest earlier ideas, with the owner's reasons. Judge them by meaning, whatever their `score`.
        If one is the same change to the same thing, propose yours with that id as `same_as`. A shared topic, the
        opposite change or another target is not a repeat; if in doubt, leave `same_as` out."""

    @declare_operation("submit", tool="propose", result_key="replies", wakes_daemon=True)
    def submit(
        self,
        submissions: Annotated[
            Sequence[Any], AS_LIST, Field(max_length=MAX_SUBMISSIONS, description=_SUBMISSIONS_HELP)
        ],
        progress: Callable[[int], None] | None = None,
        caller: Name | None = None,  # takes a lease on the one submitted call, as `attend` does
        withdraw_on_loss: bool = False,  # whether to withdraw the call if `caller` exits without ending its lease
    ) -> list[SubmitResult]:
        """Propose one change, or a plan whose parts name each other by `key` in `needs`, atomically. Read
        `rejections` first. Then `check`, read `similar`, and send `same_as` if yours rewords one of them. The outcome
        "suppressed" means that the owner has rejected it: drop the idea. A repeat of a filed proposal changes nothing:
        `differs` lists the fields that were ignored, and `revise` changes them. `waiting_for` says why a proposal is
        waiting, and `warnings` lists syntax errors in the payload's `diff`. The reply is never permission to act:
        use `claim`."""

    @declare_operation("revise", idempotent=True, wakes_daemon=True)
    def revise(
        self,
        reference: Reference,
        changes: Annotated[
            dict[str, Any], Field(description="The fields to replace. Gates can be added, but not removed.")
        ],
        diff: Annotated[
            str | None, Field(description="A unified diff that replaces the payload's `diff`. Its other keys stay.")
        ] = None,
    ) -> ReviseResult:
        """Correct your own proposal, call or question, unless it is running or finished. Use it when a reply's
        `differs` is not empty, or when blocked work needs a new payload. It cancels any approval, and the owner is
        asked again. You may revise three times between owner actions. The reply is never permission to act."""

    @declare_operation("withdraw", result_key="withdrawn", idempotent=True, wakes_daemon=True)
    def withdraw(
        self,
        references: Annotated[
            Sequence[Name], AS_LIST, Field(max_length=1000, description="Ids, or issues' identifiers.")
        ] = (),
        thread: Annotated[Name | None, Field(description="Withdraw this thread's unstarted proposals.")] = None,
        reason: Annotated[Text, Field(max_length=500, description="One line for the owner.")] = "",
    ) -> list[WithdrawResult]:
        """Atomically withdraw your own proposals, calls or questions that are no longer needed, unless they are running
        or finished. It is not a rejection, so you may propose the idea again. No job follows. When you abandon
        a task, withdraw its `thread`."""

    @declare_operation("claim", result_key="job")
    def claim(
        self,
        kinds: Annotated[
            Sequence[Annotated[str, restrict_to(JobKind)]],
            AS_LIST,
            Field(max_length=100, description="The kinds of job to take."),
        ],
        lease_seconds: LeaseSeconds = LEASE_SECONDS,
        wait_seconds: Annotated[
            float,
            Field(
                ge=0,
                le=MAX_WAIT_SECONDS,
                description="How long to wait for a job. Stay under your client's timeout for a tool call.",
            ),
        ] = 0,
        stop: threading.Event | None = None,
        *,
        thread: Annotated[Name | None, Field(description="Only the jobs of this thread.")] = None,
        source: Annotated[Name | None, Field(description="Only the jobs of this source.")] = None,
        proposal: Annotated[
            Name | None, Field(description="Only the jobs of the proposal, call or question with this id.")
        ] = None,
        calls: bool = True,  # False leaves approved calls to other workers
        base_commit: Annotated[
            Name | None,
            Field(description='For "preflight" jobs: the commit that you check against. Other results are rechecked.'),
        ] = None,
    ) -> ClaimedJob | None:
        """Take the next ready job; `job` is null if there is none. Only a claimed job of kind "approve" is permission
        to act: apply its `proposal` exactly as given, once, even if you remember it otherwise. "answer" carries the
        owner's `answer`. "suppress" means refused or expired: do not act. "deepen" asks for a revision, guided by
        `notes`. "preflight", which you get only if `kinds` names it, asks you to check a proposal without applying it.
        Then call `finish` with the job's `job` and `token`. If other agents share signoff, give `proposal`,
        `thread` or `source`, so that you take only your own jobs."""

    @declare_operation("attend", is_tool=False, idempotent=True)
    def attend(
        self,
        reference: Reference,
        caller: Name,  # a unique id of the invocation that waits for the call
        lease_seconds: Annotated[float, Field(ge=0, le=3600)] = CALLER_LEASE_SECONDS,
    ) -> None:
        """Take or renew the lease of `caller` on a call, so that an identical call gets its own request.

        A `lease_seconds` of 0 ends the lease.
        """

    @declare_operation("renew", idempotent=True)
    def renew(self, job: JobId, token: LeaseToken, lease_seconds: LeaseSeconds = LEASE_SECONDS) -> None:
        """Extend the lease on a claimed job. If this fails, the job is no longer yours: stop working on it."""

    @declare_operation("release", is_tool=False, idempotent=True, wakes_daemon=True)
    def release(self, job: JobId, token: LeaseToken) -> None:
        """End the lease on a reserved call whose tool was interrupted. Its approval stays valid for another claim.

        It also returns a preflight job to the queue.
        """

    @declare_operation("finish", idempotent=True, wakes_daemon=True)
    def finish(
        self,
        job: JobId,
        token: LeaseToken,
        ok: Annotated[bool, Field(description="Whether the work succeeded.")],
        output: Annotated[str, Field(max_length=MAX_BYTES, description=_OUTPUT_HELP)] = "",
        *,
        stuck: Annotated[
            bool,
            Field(
                description="You cannot go on without the owner's decision. "
                "Set `ok` to false, and give the reason in `output`."
            ),
        ] = False,
    ) -> FinishResult:
        """Report how a claimed job ended. A failed or stuck approval goes back to the owner; do not try it again unless
        you claim a new job for it."""

    @declare_operation("show", read_only=True)
    def show(self, reference: Reference) -> ProposalDetails:
        """One proposal, call or question: its status, what it waits for, and its history. Even the status "approved" is
        never permission to act: use `claim`."""

    @declare_operation("list", result_key="proposals", read_only=True)
    def list_proposals(
        self,
        statuses: Annotated[
            Sequence[Name], AS_LIST, Field(max_length=100, description='Only these, such as "awaiting" or "blocked".')
        ] = (),
        latest: Annotated[int | None, Field(ge=1, le=10**9, description="Only this many, the newest.")] = None,
    ) -> list[ProposalSummary]:
        """Proposals, calls and questions, with what each waits for. A status is never permission to act."""
