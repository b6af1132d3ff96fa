"""The asyncio agent API. Each method runs its blocking equivalent, which `Agent` documents, in a thread."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack

from proposals.client.agent import Agent
from proposals.client.async_claims import hold_job, run_uncancellable, wait_for_verdicts
from proposals.client.claims import DECISION_JOB_KINDS, JobClaimer, RequestClaimer
from proposals.client.functions import Function, bind_to_event_loop
from proposals.client.guard import Guard
from proposals.client.repeats import AsyncFindRepeat, ProposalDraft, suppress_find_repeat_errors
from proposals.client.results import CallFields, Job, ProposalFields, QuestionFields, Reply, RevisionFields
from proposals.declarations import LEASE_SECONDS, PROMPT_CHARS
from proposals.model.replies import ClaimFilter, ReviseResult, WithdrawResult


class AsyncAgent:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        config: str | Path | None = None,
        lease_seconds: float = LEASE_SECONDS,
        find_repeat: AsyncFindRepeat | None = None,
    ) -> None:
        self._find_repeat = find_repeat
        self._agent = Agent(url, token, config=config, lease_seconds=lease_seconds)
        self.client, self.lease_seconds = self._agent.client, lease_seconds

    async def propose(self, what: str, **fields: Unpack[ProposalFields]) -> Reply:
        draft = ProposalDraft(self.client, {"what": what, **fields})
        if self._find_repeat and (arguments := await asyncio.to_thread(draft.get_find_repeat_arguments)):
            with suppress_find_repeat_errors():
                # A sync function runs in the thread. An async one returns a coroutine, which runs on this loop.
                answer = await asyncio.to_thread(self._find_repeat, *arguments)
                draft.apply_answer(await answer if inspect.isawaitable(answer) else answer)
        return await asyncio.to_thread(draft.submit)

    async def propose_plan(self, parts: Iterable[Mapping[str, Any]]) -> list[Reply]:
        return await asyncio.to_thread(self._agent.propose_plan, parts)

    async def check(self, what: str, **fields: Unpack[ProposalFields]) -> Reply:
        return await asyncio.to_thread(self._agent.check, what, **fields)

    async def revise(self, request: Reply | str, **changes: Unpack[RevisionFields]) -> ReviseResult:
        return await asyncio.to_thread(self._agent.revise, request, **changes)

    async def withdraw(
        self, *requests: Reply | str, thread: str | None = None, reason: str = ""
    ) -> list[WithdrawResult]:
        return await asyncio.to_thread(self._agent.withdraw, *requests, thread=thread, reason=reason)

    async def rejections(self, about: str | None = None, max_chars: int | None = PROMPT_CHARS) -> str:
        return await asyncio.to_thread(self._agent.rejections, about, max_chars)

    async def request_call(
        self, tool: str, payload: Any, what: str | None = None, **fields: Unpack[CallFields]
    ) -> Reply:
        return await asyncio.to_thread(self._agent.request_call, tool, payload, what, **fields)

    async def ask(self, what: str, options: Sequence[str] = (), **fields: Unpack[QuestionFields]) -> Reply:
        return await asyncio.to_thread(self._agent.ask, what, options, **fields)

    @property
    def guard(self) -> Guard:
        """A decorator, used with or without options, that makes a function's calls require the owner's approval."""
        return Guard(self)

    async def wait_for_verdicts(self, *requests: Reply | str, timeout: float | None = None) -> None:
        await wait_for_verdicts(self.client, requests, timeout)

    @asynccontextmanager
    async def wait(self, request: Reply | str, timeout: float | None = None) -> AsyncIterator[Job]:
        async with hold_job(RequestClaimer(self.client, request, timeout, self.lease_seconds)) as job:
            assert job is not None
            yield job

    @asynccontextmanager
    async def claim(
        self,
        kinds: Sequence[str] = DECISION_JOB_KINDS,
        timeout: float | None = 0,
        **claim_filter: Unpack[ClaimFilter],
    ) -> AsyncIterator[Job | None]:
        async with hold_job(JobClaimer(self.client, kinds, claim_filter, timeout, self.lease_seconds)) as job:
            yield job

    async def work(
        self,
        handlers: Mapping[str, Function],
        *,
        once: bool = False,
        **claim_filter: Unpack[ClaimFilter],
    ) -> int:
        """Run jobs until cancelled or, if `once` is true, until no job is ready. Return the number of jobs run.

        Async handlers run on the caller's event loop.
        """
        stop, bound_handlers = threading.Event(), bind_to_event_loop(handlers, asyncio.get_running_loop())
        run = partial(self._agent.work, bound_handlers, once=once, stop=stop, **claim_filter)
        return await run_uncancellable(run, stop.set)

    async def close(self) -> None:
        await asyncio.to_thread(self._agent.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
