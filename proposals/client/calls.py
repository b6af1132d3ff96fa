"""One guarded tool call: submit it, wait for the verdict, and run the tool under its claim."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol, TypedDict

from proposals.client.claims import OpenJob, RequestClaimer, hold_job
from proposals.client.client import Client
from proposals.client.results import AlreadyDoneError, CallAborted, Job, NotRun, RefusedError, Reply, WaitTimeoutError
from proposals.client.titles import create_title
from proposals.errors import InputError, SignoffError
from proposals.model.content import RESERVED_STATE_MARKER
from proposals.model.replies import ProposalDetails
from proposals.wire import UnauthorizedError

_TIMED_OUT = (
    "Not run yet: it waits for the owner. Make exactly the same call again later, which picks up the same request. "
    "Do not do the same thing in another way."
)
_ALREADY_DONE = "This call has already been carried out, so it was not run again. Its result is not at hand."
_REJECTED = "Not run: the owner refused this call. Do not repeat it, or get round it unless they say how."
_REFUSAL_TEXTS = {
    "deferred": "Not run: the owner does not want this now. You may try the same call again later.",
    "applied": "Not run: the owner has done this by hand. Do not repeat it.",
    **{
        verdict: f"Not run: the owner gave no verdict, and the request is closed ({verdict})."
        for verdict in ("expired", "lapsed")
    },
}

log = logging.getLogger("signoff.agent")


class AnyAgent(Protocol):
    """An `Agent` or an `AsyncAgent`."""

    client: Client
    lease_seconds: float


class GuardFields(TypedDict, total=False):
    """The fields that a guard adds to each of its requests."""

    what: str
    why: str
    category: str
    scope: str
    source: str
    thread: str
    expires_in_seconds: float


class Call:
    """One invocation of a tool. It joins an open identical request that has no live caller, or else files one."""

    withdraw_on_loss = False  # whether the request is withdrawn if this process dies while it waits
    withdraw_on_cancel = True

    def __init__(
        self, agent: AnyAgent, tool: str, payload: Any, fields: Mapping[str, Any], label: str | None = None
    ) -> None:
        """`label` replaces `tool` in the default title."""
        self.agent = agent
        title = create_title(label or tool, payload)
        # The marker keeps the job from workers that have an `approve` handler.
        self.submission = {
            "what": title,
            "state": RESERVED_STATE_MARKER,
            **fields,
            "kind": "call",
            "tool": tool,
            "payload": payload,
        }

    def run(self, tool: Callable[[Job], Any], timeout: float | None = None) -> Any:
        """Return the result of `tool`, or NotRun. The claim spans `tool` alone, whose exceptions propagate."""
        try:
            with hold_job(_CallClaimer(self, timeout)) as job:
                assert job is not None
                return tool(job)
        except CallAborted as aborted:
            return aborted.result

    async def run_async(self, tool: Callable[[Job], Awaitable[Any]], timeout: float | None = None) -> Any:
        from proposals.client import async_claims  # asyncio is slow to import, and the hook does not need it

        try:
            async with async_claims.hold_job(_CallClaimer(self, timeout)) as job:
                assert job is not None
                return await tool(job)
        except CallAborted as aborted:
            return aborted.result

    def submit(self, caller_id: str | None) -> Reply | str:
        """File or join the request. Raise CallAborted, with the cause for the model, if intake refuses it."""
        try:
            [reply] = self.agent.client.submit(
                [("call", self.submission)], caller=caller_id, withdraw_on_loss=self.withdraw_on_loss
            )
        except UnauthorizedError:
            raise
        except InputError as error:
            raise CallAborted(NotRun(f"Not run: the owner could not be asked about this call. {error}")) from error
        return Reply.from_json(reply)

    def check_request(self, details: ProposalDetails) -> None:
        """Called with each read of the unfinished request. A subclass raises here to stop waiting."""

    def find_stale_reason(self, state: Any) -> str | None:
        """Return why the request that stored `state` must be withdrawn, if so. Called before and after the claim."""
        return None


class _CallClaimer(RequestClaimer):
    """Submits a call in the first attempt, and turns each outcome other than an approval into CallAborted."""

    def __init__(self, call: Call, timeout: float | None) -> None:
        super().__init__(call.agent.client, None, timeout, call.agent.lease_seconds)
        self._call = call

    def try_claim(self, wait_seconds: float) -> OpenJob | None:
        try:
            if self._caller_lease.proposal_id is None:
                self._set_request(self._call.submit(self._caller_lease.caller_id))
                self._caller_lease.start_renewal(self._reference)
            open_job = super().try_claim(wait_seconds)
        except WaitTimeoutError:
            raise CallAborted(NotRun(_TIMED_OUT)) from None
        except AlreadyDoneError:
            raise CallAborted(NotRun(_ALREADY_DONE)) from None
        except RefusedError as error:
            raise CallAborted(_describe_refusal(error)) from None
        if open_job:
            self._withdraw_if_stale(open_job.job.state, open_job)
        return open_job

    def end_wait(self, error: BaseException | None) -> None:
        is_cancelled = error is not None and not isinstance(error, Exception)
        if is_cancelled and self._call.withdraw_on_cancel:
            self._withdraw_request("The caller was cancelled while it waited.")
        super().end_wait(error)

    def _prepare_claim(self) -> None:
        self._call.check_request(self._details)
        self._withdraw_if_stale(self._details["state"])

    def _withdraw_if_stale(self, state: Any, open_job: OpenJob | None = None) -> None:
        if reason := self._call.find_stale_reason(state):
            if open_job:
                open_job.abandon(SignoffError(reason))
            self._withdraw_request(reason)
            advice = "The request is withdrawn. If the call is still right, make it again to file a new request."
            raise CallAborted(NotRun(f"Not run. {reason} {advice}"))

    def _withdraw_request(self, reason: str) -> None:
        if proposal_id := self._caller_lease.proposal_id:
            try:
                self._client.withdraw([proposal_id], reason=reason)
            except SignoffError as error:  # must not replace the cancellation or the denial
                log.warning("could not withdraw %s: %s", proposal_id, error)


def _describe_refusal(error: RefusedError) -> NotRun:
    if error.verdict == "withdrawn":  # its reason is the agent's, not the owner's
        return NotRun("Not run: the request was withdrawn.")
    text = _REFUSAL_TEXTS.get(error.verdict, _REJECTED)
    return NotRun(f"{text} The owner's words: {error.reason}" if error.reason else text)
