"""Adapts sync and async Python functions to the worker's handler interface."""

import inspect
import json
import logging
import threading
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from proposals.client.results import CallAborted, Job, Stuck
from proposals.errors import InputError
from proposals.model.proposal import MAX_RESULT_BYTES
from proposals.model.replies import JobData
from proposals.worker.worker import Handler, Outcome

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Function = Callable[[Job], object]
_STOP_POLL_SECONDS = 0.05
_MAX_ERROR_LENGTH = 1500  # the ledger keeps only the tail of a long output, but an error's head matters most

log = logging.getLogger("signoff.worker")


def create_success_outcome(job: Job, result: object = None) -> Outcome:
    """Return a successful outcome with `job.output`, merged with `result` if that is a dict.

    An output that cannot be serialized is omitted: the work is complete, so the job must not fail.
    """
    output = job.output | result if isinstance(result, dict) else job.output
    try:
        text = json.dumps(output, default=str, skipkeys=True, ensure_ascii=False) if output else ""
        # A lone surrogate becomes its JSON escape.
        return Outcome(True, text[:MAX_RESULT_BYTES].encode(errors="backslashreplace").decode())
    except ValueError, RecursionError:
        return Outcome(True)


def create_failure_outcome(error: BaseException) -> Outcome:
    """Return a failed outcome with the message of `error`, truncated and made storable."""
    text = str(error)[:_MAX_ERROR_LENGTH].replace("\0", "").encode(errors="replace").decode()
    if isinstance(error, Stuck):
        return Outcome(False, text, stuck=True)
    if isinstance(error, CallAborted):
        return Outcome(False, text)
    return Outcome(False, f"{type(error).__name__}: {text}".removesuffix(": "))


def create_handlers(functions: Mapping[str, Function]) -> dict[str, Handler]:
    return {
        kind: _copy_base_commit_method(function, _create_handler(function))
        for kind, function in _validate_functions(functions).items()
    }


def bind_to_event_loop(functions: Mapping[str, Function], loop: AbstractEventLoop) -> dict[str, Function]:
    """Wrap `functions` for a worker in another thread, so that their coroutines run on `loop`."""
    return {
        kind: _copy_base_commit_method(function, partial(_call_function, function, loop=loop), loop)
        for kind, function in _validate_functions(functions).items()
    }


def _copy_base_commit_method[Wrapper](
    function: Function, wrapper: Wrapper, loop: AbstractEventLoop | None = None
) -> Wrapper:
    """Give `wrapper` the sync or async `get_base_commit` of `function`, if it has one. An error in it is logged."""

    def get_base_commit() -> object:
        try:
            commit = function.get_base_commit()  # type: ignore[attr-defined]
            return _run_awaitable(commit, threading.Event(), loop) if inspect.isawaitable(commit) else commit
        except Exception:  # user code: rechecks are skipped, but the worker's other jobs must still run
            log.exception("get_base_commit failed")
            return None

    if hasattr(function, "get_base_commit"):
        wrapper.get_base_commit = get_base_commit  # type: ignore[attr-defined]
    return wrapper


def _validate_functions(functions: Mapping[str, Function]) -> Mapping[str, Function]:
    if not isinstance(functions, Mapping) or not functions or not all(map(callable, functions.values())):
        raise InputError('`handlers` must map job kinds to functions, such as {"approve": apply}.')
    return functions


def _create_handler(function: Function) -> Handler:
    """Return a handler that calls `function` and converts its result or exception to an outcome."""

    def handle_job(job_data: JobData, stop: threading.Event) -> Outcome:
        if stop.is_set():
            return Outcome(False, "stopped before it started")
        job = Job.from_json(job_data, stop)
        try:
            result = _call_function(function, job)
            return Outcome(True, json.dumps(result)) if job.kind == "deepen" else create_success_outcome(job, result)
        except Stuck as error:
            return create_failure_outcome(error)
        except Exception as error:  # user code: its exception is the job's result, like a command's exit status
            log.exception("the handler of job %s failed", job.id)
            return create_failure_outcome(error)

    return handle_job


def _call_function(function: Function, job: Job, loop: AbstractEventLoop | None = None) -> object:
    result = function(job)
    return _run_awaitable(result, job.stop, loop) if inspect.isawaitable(result) else result


def _run_awaitable(awaitable: Awaitable[object], stop: threading.Event, loop: AbstractEventLoop | None) -> object:
    """Run `awaitable` on `loop`, or on a new loop if that is None, and return its result.

    If `stop` is set first, cancel it and raise InterruptedError.
    """
    import asyncio

    async def await_until_stopped() -> object:
        task = asyncio.ensure_future(awaitable)
        while not (task.done() or stop.is_set()):
            await asyncio.wait([task], timeout=_STOP_POLL_SECONDS)
        task.cancel()
        await asyncio.wait([task])
        if task.cancelled():
            raise InterruptedError("the handler was stopped")
        return task.result()

    if loop is None:
        return asyncio.run(await_until_stopped())
    return asyncio.run_coroutine_threadsafe(await_until_stopped(), loop).result()
