"""Claims and finishes jobs from asyncio code, so that a task's cancellation never leaks a claimed job."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial

from proposals.client.claims import JobClaimer, OpenJob, VerdictPoller, abort_wait
from proposals.client.client import Client
from proposals.client.results import Job, Reply


@asynccontextmanager
async def hold_job(claimer: JobClaimer) -> AsyncIterator[Job | None]:
    """Claim a job, hold it while the block runs, and finish it when the block ends."""
    open_job: OpenJob | None = None

    def attempt_claim() -> OpenJob | None:
        nonlocal open_job  # assigned in the thread, because a cancellation discards the return value
        # Not a long poll: that would occupy a thread for each wait, and delay a cancellation.
        open_job = claimer.try_claim(0)
        return open_job

    try:
        await claimer.poller.poll_async(partial(run_uncancellable, attempt_claim), asyncio.sleep)
        await run_uncancellable(partial(claimer.end_wait, None))
    except BaseException as error:
        await run_uncancellable(partial(abort_wait, claimer, open_job, error))
        raise
    if open_job is None:
        yield None
        return
    try:
        yield open_job.job
    except BaseException as error:
        await run_uncancellable(partial(open_job.finish, error))
        raise
    await run_uncancellable(open_job.finish)


async def wait_for_verdicts(client: Client, requests: Iterable[Reply | str], timeout: float | None) -> None:
    verdicts = VerdictPoller(client, requests, timeout)
    await verdicts.poller.poll_async(partial(asyncio.to_thread, verdicts.check_verdicts), asyncio.sleep)


async def run_uncancellable[Result](
    function: Callable[[], Result], on_cancel: Callable[[], None] = lambda: None
) -> Result:
    """Run `function` in a thread. A thread cannot be cancelled, so a cancellation takes effect once it has ended."""
    future = asyncio.get_running_loop().run_in_executor(None, function)
    try:
        await asyncio.wait([future])
    except asyncio.CancelledError:
        on_cancel()
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        future.exception()  # marks it as retrieved: the cancellation takes precedence
        raise
    return future.result()
