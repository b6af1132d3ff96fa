"""The synchronous agent API."""

import inspect
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self, Unpack

from proposals.client.claims import DECISION_JOB_KINDS, JobClaimer, RequestClaimer, VerdictPoller, hold_job
from proposals.client.connection import connect
from proposals.client.functions import Function, create_handlers
from proposals.client.guard import Guard
from proposals.client.repeats import FindRepeat, ProposalDraft, suppress_find_repeat_errors
from proposals.client.results import (
    CallFields,
    Job,
    ProposalFields,
    QuestionFields,
    Reply,
    RevisionFields,
    get_reference,
)
from proposals.declarations import LEASE_SECONDS, PROMPT_CHARS
from proposals.errors import InputError
from proposals.model.replies import ClaimFilter, ReviseResult, WithdrawResult
from proposals.worker import worker


class Agent:
    """A thread-safe client of the daemon at `url` or SIGNOFF_URL or, if neither is set, of the configured ledger.

    `find_repeat(idea, similar)` returns the id of the earlier idea that a new one duplicates, or None. `propose`
    sends that id as `same_as`.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        config: str | Path | None = None,
        lease_seconds: float = LEASE_SECONDS,
        find_repeat: FindRepeat | None = None,
    ) -> None:
        if inspect.iscoroutinefunction(find_repeat):
            raise InputError("An async 'find_repeat' needs AsyncAgent.")
        self.lease_seconds, self._find_repeat = lease_seconds, find_repeat
        self._exit_stack = ExitStack()
        self.client = self._exit_stack.enter_context(connect(url, token, Path(config) if config else None))

    def propose(self, what: str, **fields: Unpack[ProposalFields]) -> Reply:
        """Record a sighting of the idea, and return without waiting for a verdict."""
        draft = ProposalDraft(self.client, {"what": what, **fields})
        if self._find_repeat and (arguments := draft.get_find_repeat_arguments()):
            with suppress_find_repeat_errors():
                draft.apply_answer(self._find_repeat(*arguments))
        return draft.submit()

    def propose_plan(self, parts: Iterable[Mapping[str, Any]]) -> list[Reply]:
        """Submit all of `parts` atomically. A part's `needs` may refer to the `key` of any other part."""
        submissions = [
            (f"part {number}", dict(part) if isinstance(part, Mapping) else part)
            for number, part in enumerate(parts, 1)
        ]
        return [Reply.from_json(reply) for reply in self.client.submit(submissions)]

    def check(self, what: str, **fields: Unpack[ProposalFields]) -> Reply:
        """Return the reply that `propose` would return, without recording anything."""
        return Reply.from_json(self.client.check([("proposal", {"what": what, **fields})])[0])

    def revise(self, request: Reply | str, **changes: Unpack[RevisionFields]) -> ReviseResult:
        """Replace the fields in `changes`. This cancels any approval, and the owner must review the new revision."""
        return self.client.revise(get_reference(request), dict(changes))

    def withdraw(self, *requests: Reply | str, thread: str | None = None, reason: str = "") -> list[WithdrawResult]:
        """Atomically withdraw `requests` and all unstarted requests of `thread`. This records no rejection."""
        return self.client.withdraw([get_reference(request) for request in requests], thread, reason)

    def rejections(self, about: str | None = None, max_chars: int | None = PROMPT_CHARS) -> str:
        """Return the rejected proposals and the owner's reasons, as text for a prompt."""
        return self.client.list_rejections(about, max_chars)["text"]

    def request_call(self, tool: str, payload: Any, what: str | None = None, **fields: Unpack[CallFields]) -> Reply:
        """Request approval to call `tool` with the arguments in `payload`, and return without waiting."""
        what = f"Call {tool}" if what is None else what
        return self._submit_request({"kind": "call", "what": what, "tool": tool, "payload": payload, **fields})

    def ask(self, what: str, options: Sequence[str] = (), **fields: Unpack[QuestionFields]) -> Reply:
        """Submit a question for the owner, and return without waiting for the answer."""
        return self._submit_request({"kind": "question", "what": what, "options": options, **fields})

    @property
    def guard(self) -> Guard:
        """A decorator, used with or without options, that makes a function's calls require the owner's approval."""
        return Guard(self)

    def wait_for_verdicts(self, *requests: Reply | str, timeout: float | None = None) -> None:
        """Block until `wait` would not block for any of `requests`, or raise WaitTimeoutError. No job is claimed."""
        verdicts = VerdictPoller(self.client, requests, timeout)
        verdicts.poller.poll(verdicts.check_verdicts)

    @contextmanager
    def wait(self, request: Reply | str, timeout: float | None = None) -> Iterator[Job]:
        """Claim the approval or answer job of `request` for the `with` block. An exception in it fails the job.

        If there is no such job, raise RefusedError or WaitTimeoutError without entering the block.
        """
        with hold_job(RequestClaimer(self.client, request, timeout, self.lease_seconds)) as job:
            assert job is not None
            yield job

    @contextmanager
    def claim(
        self,
        kinds: Sequence[str] = DECISION_JOB_KINDS,
        timeout: float | None = 0,
        **claim_filter: Unpack[ClaimFilter],
    ) -> Iterator[Job | None]:
        """Claim the next job as `wait` does, or yield None if no job is ready within `timeout`.

        The job may be a refusal, so the caller must check its `kind`.
        """
        with hold_job(JobClaimer(self.client, kinds, claim_filter, timeout, self.lease_seconds)) as job:
            yield job

    def work(
        self,
        handlers: Mapping[str, Function],
        *,
        once: bool = False,
        stop: threading.Event | None = None,
        **claim_filter: Unpack[ClaimFilter],
    ) -> int:
        """Run each job with the function in `handlers` for its kind, and return the number of jobs run.

        The loop ends when `stop` is set or, if `once` is true, when no job is ready.
        """
        return worker.run_worker(
            self.client,
            create_handlers(handlers),
            once=once,
            lease_seconds=self.lease_seconds,
            stop=stop or threading.Event(),
            only=claim_filter,
        )

    def close(self) -> None:
        self._exit_stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _submit_request(self, submission: dict[str, Any]) -> Reply:
        return Reply.from_json(self.client.submit([(submission["kind"], submission)])[0])
