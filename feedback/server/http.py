"""The HTTP server for `POST /v1/OPERATION` and `GET /metrics`. Blocking work runs in threads, off the event loop."""

import asyncio
import hashlib
import logging
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, Unpack

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler
from pydantic import SecretStr

from feedback.server.declarations import OPERATIONS
from feedback.server.listeners import BACKLOG, Listener
from feedback.settings import ServerSettings
from proposals.client.local import execute_call, parse_call
from proposals.errors import InputError, LeaseLostError, NotFoundError, SignoffError
from proposals.model.replies import ClaimedJob, ClaimFilter
from proposals.operations import Operations
from proposals.polling import Poller
from proposals.wire import (
    BODY_TOO_LARGE_MESSAGE,
    MAX_BODY_BYTES,
    BusyError,
    Call,
    UnauthorizedError,
    encode_json,
    serialize_error,
)

MAX_CONCURRENT_REQUESTS = 256  # per caller, including long polls

THREAD_COUNT = 8
BODY_TIMEOUT_SECONDS = 60
LARGE_BODY_BYTES = 2**20  # larger bodies are processed one at a time, to limit memory
RECHECK_SECONDS = 1.0  # poll interval for jobs that another process makes ready without a wake-up
_STATUS_BY_ERROR = {UnauthorizedError: 401, NotFoundError: 404, LeaseLostError: 409, BusyError: 429, InputError: 400}

_SOURCE: ContextVar[str | None] = ContextVar("source")  # source of the request's token; None on a Unix socket

SHUTDOWN_TIMEOUT_SECONDS = 0.3  # for requests in progress; aiohttp may wait this long twice
KEEP_ALIVE_SECONDS = 75

_logger = logging.getLogger("signoff.server")
# The parser's errors quote the request, which may hold a token.
_logger.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


def authenticate_source(authorization: str, tokens: Mapping[str, SecretStr]) -> str:
    """Return the source that owns the bearer token in `authorization`, or raise UnauthorizedError.

    Every token's hash is compared in constant time, so that timing reveals nothing about any token.
    """
    scheme, _, token = authorization.partition(" ")
    token_hash = _hash_token(token.strip())
    sources = [
        name
        for name, expected in tokens.items()
        if secrets.compare_digest(token_hash, _hash_token(expected.get_secret_value()))
    ]
    if scheme.lower() != "bearer" or not sources:
        raise UnauthorizedError(
            "The bearer token is missing or invalid. Set SIGNOFF_TOKEN to one of the daemon's [server] tokens."
        )
    return sources[0]


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="backslashreplace")).digest()


class RateLimiter:
    """A token bucket for one caller, with a capacity of one second of requests."""

    def __init__(self, requests_per_second: int) -> None:
        self._rate = requests_per_second
        self._token_count, self._refilled_at, self._active_count = float(requests_per_second), 0.0, 0

    @contextmanager
    def acquire(self, now: float) -> Iterator[None]:
        """Count one request while the context is open. Raise BusyError above the rate or concurrency limit."""
        self._token_count, self._refilled_at = (
            min(self._rate, self._token_count + (now - self._refilled_at) * self._rate),
            now,
        )
        if self._token_count < 1:
            raise BusyError(f"More than {self._rate} requests per second (server.requests_per_second). Retry later.")
        if self._active_count >= MAX_CONCURRENT_REQUESTS:
            raise BusyError(
                f"More than {MAX_CONCURRENT_REQUESTS} requests are in progress. Retry when one has completed."
            )
        self._token_count -= 1
        self._active_count += 1
        try:
            yield
        finally:
            self._active_count -= 1


class Routes:
    """The request handlers, and the limits and long-poll state that all listeners share."""

    def __init__(
        self,
        operations: Operations,
        settings: ServerSettings,
        metrics: Callable[[], str],
        on_change: Callable[[], object],
    ) -> None:
        self._operations, self._tokens, self._metrics, self._on_change = operations, settings.tokens, metrics, on_change
        self._rate_limiters: dict[str | None, RateLimiter] = defaultdict(
            lambda: RateLimiter(settings.requests_per_second)
        )
        # Job operations have a separate thread limit, so that queued submissions cannot starve workers.
        self._thread_slots, self._job_thread_slots = asyncio.Semaphore(THREAD_COUNT), asyncio.Semaphore(THREAD_COUNT)
        self._large_body_lock = asyncio.Lock()
        self._wake_event = asyncio.Event()
        self._closing = False

    def wake(self) -> None:
        """Make waiting long polls retry their claims. Must be called on the event loop."""
        self._wake_event.set()
        self._wake_event = asyncio.Event()

    def close(self) -> None:
        """Make current and future long polls return no job."""
        self._closing = True
        self.wake()

    def build_application(self, needs_token: bool) -> web.Application:
        """Return the application, with rate limiting and, if `needs_token`, bearer authentication."""

        @web.middleware
        async def authorize_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            try:
                source = (
                    authenticate_source(request.headers.get("Authorization", ""), self._tokens) if needs_token else None
                )
                _SOURCE.set(source)
                with self._rate_limiters[source].acquire(time.monotonic()):
                    if request.match_info.http_exception:
                        raise NotFoundError("The routes are POST /v1/OPERATION and GET /metrics.")
                    return await handler(request)
            except SignoffError as error:
                return _build_error_response(
                    error,
                    next(
                        (status for error_type, status in _STATUS_BY_ERROR.items() if isinstance(error, error_type)),
                        503,
                    ),
                )

        application = web.Application(middlewares=[authorize_request])
        application.router.add_get("/metrics", self._handle_metrics, allow_head=False)
        application.router.add_post("/v1/{name:.*}", self._handle_operation, expect_handler=_defer_continue)
        return application

    async def _handle_metrics(self, _: web.Request) -> web.Response:
        text = await self._run_in_thread(self._thread_slots, self._metrics)
        return web.Response(text=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def _handle_operation(self, request: web.Request) -> web.Response:
        name, operations = request.match_info["name"], self._operations.for_source(_SOURCE.get())
        content_length = request.content_length
        if content_length is None and request.body_exists:
            return _build_error_response(InputError("The request needs a Content-Length."), 411)
        if (content_length or 0) > MAX_BODY_BYTES:
            return _build_error_response(InputError(BODY_TOO_LARGE_MESSAGE), 413)
        async with self._large_body_lock if (content_length or 0) > LARGE_BODY_BYTES else nullcontext():
            cancelled = threading.Event()
            try:
                reply = await self._execute_call(operations, Call(name, await _read_body(request), stop=cancelled))
            finally:
                cancelled.set()  # a client disconnect cancels this task, but not its thread
        return web.Response(body=reply, content_type="application/json")

    async def _execute_call(self, operations: Operations, call: Call) -> bytes:
        """Run the operation that `call` names, and return the JSON response body."""
        if call.name == "claim":
            _, arguments = await self._run_in_thread(self._job_thread_slots, parse_call, call, OPERATIONS)
            return encode_json({"result": await self._long_poll(operations, **arguments)})

        def run_operation() -> bytes:
            result = execute_call(operations, call, OPERATIONS)
            if OPERATIONS[call.name].wakes_daemon:
                self._on_change()
            return encode_json({"result": result})

        return await self._run_in_thread(
            self._job_thread_slots if call.name in ("renew", "finish") else self._thread_slots, run_operation
        )

    async def _long_poll(
        self,
        operations: Operations,
        kinds: Sequence[str],
        lease_seconds: float,
        wait_seconds: float,
        stop: threading.Event,
        **claim_filter: Unpack[ClaimFilter],
    ) -> ClaimedJob | None:
        """Run `Operations.claim` with the wait on the event loop, so that an idle worker occupies no thread."""
        poller, wake_event = Poller(wait_seconds, RECHECK_SECONDS), self._wake_event
        arguments = kinds, lease_seconds, poller, stop, claim_filter

        async def try_claim() -> ClaimedJob | None:
            nonlocal wake_event
            wake_event = self._wake_event  # read before the attempt, so that a wake-up during it is not missed
            job = (
                None
                if self._closing
                else await self._run_in_thread(self._job_thread_slots, operations.try_claim, *arguments)
            )
            if job is None and poller.deadline_extension:
                self._on_change()  # the daemon has a claim request to serve
            return job

        async def sleep(seconds: float) -> bool:
            if not self._closing:
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await wake_event.wait()
            return self._closing

        return poller.add_waited_seconds(await poller.poll_async(try_claim, sleep))

    async def _run_in_thread[Result](
        self, semaphore: asyncio.Semaphore, function: Callable[..., Result], *args: Any
    ) -> Result:
        """Run `function` in a daemon thread, once `semaphore` has a free slot.

        An executor is not used because Python joins its threads at exit, which would delay shutdown.
        """
        loop = asyncio.get_running_loop()
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(function(*args))
            except Exception as error:  # noqa: BLE001 - raised again in the request's task
                future.set_exception(error)
            finally:
                with suppress(RuntimeError):  # the server has stopped
                    loop.call_soon_threadsafe(semaphore.release)

        await semaphore.acquire()
        threading.Thread(target=run, daemon=True).start()
        return await asyncio.wrap_future(future)


async def _defer_continue(_: web.Request) -> None:
    """Defer "100 Continue" to `_read_body`, so that the client sends no body for a rejected request."""


async def _read_body(request: web.BaseRequest) -> bytes:
    if request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            return await request.content.read()
    except TimeoutError:
        raise InputError(f"The request's body did not arrive within {BODY_TIMEOUT_SECONDS} seconds.") from None


def _build_error_response(error: SignoffError, status: int) -> web.Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
    return web.Response(
        body=encode_json(serialize_error(error)), status=status, headers=headers, content_type="application/json"
    )


@contextmanager
def run_http_server(routes: Routes, listeners: Sequence[Listener]) -> Iterator[Callable[[], None]]:
    """Serve `routes` on `listeners` in a background thread. Yield a thread-safe function that wakes long polls."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="signoff-server", daemon=True)
    runners: list[web.AppRunner] = []

    def wake() -> None:
        with suppress(RuntimeError):  # the server has stopped
            loop.call_soon_threadsafe(routes.wake)

    async def start_sites() -> None:
        for listener in listeners:
            runner = web.AppRunner(
                routes.build_application(listener.needs_token),
                shutdown_timeout=SHUTDOWN_TIMEOUT_SECONDS,
                handler_cancellation=True,
                auto_decompress=False,  # decompression would bypass the body size limit
                keepalive_timeout=KEEP_ALIVE_SECONDS,
                access_log=None,
                logger=_logger,
            )
            await runner.setup()
            runners.append(runner)
            await web.SockSite(runner, listener.sock, ssl_context=listener.tls, backlog=BACKLOG).start()

    async def stop_sites() -> None:
        routes.close()
        await asyncio.gather(*(runner.cleanup() for runner in runners))

    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(start_sites(), loop).result()
        yield wake
    finally:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(stop_sites(), loop).result(timeout=3 * SHUTDOWN_TIMEOUT_SECONDS)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
