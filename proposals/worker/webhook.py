"""A job handler that posts the job with a Standard Webhooks signature, and a size- and time-limited HTTP POST."""

import asyncio
import base64
import hmac
import os
import ssl
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

import httpx

from proposals.errors import InputError, SignoffError
from proposals.masking import mask_text, truncate_escaped
from proposals.model.proposal import JobKind
from proposals.model.replies import JobData
from proposals.settings.handlers import WebhookSettings, decode_signing_key
from proposals.wire import is_loopback
from proposals.worker.worker import (
    MASKING_MARGIN_BYTES,
    MAX_OUTPUT_BYTES,
    MAX_REASON_LENGTH,
    Outcome,
    build_success_outcome,
    serialize_job,
)

_POLL_INTERVAL_SECONDS = 0.05

STUCK_HTTP_STATUS = HTTPStatus.FAILED_DEPENDENCY


class NoResponseError(SignoffError):
    """The request did not receive a complete response."""


@dataclass(frozen=True, slots=True)
class HttpResponse:
    status: int
    text: str
    is_truncated: bool  # the body exceeded MAX_OUTPUT_BYTES

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def summary(self) -> str:
        return f"HTTP {self.status}" + (" (redirects are not followed)" if 300 <= self.status < 400 else "")


def post_json(
    url: str, body: bytes, headers: Mapping[str, str], deadline: float, stop: threading.Event
) -> HttpResponse:
    """Send one POST request and return its response, truncated if it is too large.

    Raise NoResponseError if the connection fails, `stop` is set, or `deadline` (on the monotonic clock) passes.
    """
    if stop.is_set():
        raise NoResponseError("stopped before it started")

    # httpx timeouts apply per read, so a slow response could exceed `deadline`. Use a task, which can be cancelled.
    async def await_response() -> HttpResponse:
        request_task = asyncio.create_task(_send_request(url, body, headers))
        while not (await asyncio.wait([request_task], timeout=_POLL_INTERVAL_SECONDS))[0]:
            if stop.is_set() or time.monotonic() >= deadline:
                cause = "stopped" if stop.is_set() else "timed out"
                raise NoResponseError(f"{cause}; the request may have arrived")  # asyncio.run cancels the task
        return request_task.result()

    try:
        return asyncio.run(await_response())
    except (httpx.ConnectError, httpx.InvalidURL, OSError) as error:
        raise NoResponseError(f"could not connect: {_describe_root_cause(error)}") from None
    except httpx.HTTPError as error:  # report only the class name: the message can quote the server's response
        raise NoResponseError(f"incomplete response ({type(error).__name__}); the request may have arrived") from None


async def _send_request(url: str, body: bytes, headers: Mapping[str, str]) -> HttpResponse:
    is_local = is_loopback(urlsplit(url).hostname or "")  # plain HTTP must not go through a proxy
    # Request an uncompressed response, so that the read limit also limits memory.
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "signoff", **headers}
    async with (
        httpx.AsyncClient(timeout=None, trust_env=not is_local, verify=httpx.create_ssl_context()) as client,
        client.stream("POST", url, content=body, headers=headers, follow_redirects=False) as response,
    ):
        data = bytearray()
        async for chunk in response.aiter_raw():
            data += chunk
            if len(data) > MAX_OUTPUT_BYTES + MASKING_MARGIN_BYTES:
                break
    return HttpResponse(response.status_code, data.decode(errors="replace"), is_truncated=len(data) > MAX_OUTPUT_BYTES)


def _describe_root_cause(error: BaseException) -> str:
    """Return a short description of the underlying cause of a connection error."""
    while cause := error.__cause__ or error.__context__:
        error = cause
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"the certificate is not trusted ({error.verify_message})"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return getattr(error, "strerror", None) or type(error).__name__


class WebhookHandler:
    """Sends one request per claim. The ledger decides whether the job is retried."""

    def __init__(self, settings: WebhookSettings) -> None:
        if not settings.url or not settings.secret:
            raise InputError(
                "the webhook needs handlers.webhook.url and handlers.webhook.secret (SIGNOFF_HANDLERS__WEBHOOK__SECRET)"
            )
        self._url = settings.url
        self._key = decode_signing_key(settings.secret)
        self._timeout_seconds = settings.timeout_seconds

    def __call__(self, job: JobData, stop: threading.Event) -> Outcome:
        body = serialize_job(job)
        is_preflight = job.get("kind") == JobKind.PREFLIGHT  # an outage of the webhook must not fail the proposal
        deadline = time.monotonic() + self._timeout_seconds
        try:
            response = post_json(self._url, body, self._build_signature_headers(job["job"], body), deadline, stop)
        except NoResponseError as error:
            return Outcome(False, f"webhook: {error}", stuck=is_preflight)
        if response.ok:
            return build_success_outcome(job, response.text)
        reason = truncate_escaped(mask_text(response.text.strip()[:MASKING_MARGIN_BYTES]), MAX_REASON_LENGTH)
        if response.status == STUCK_HTTP_STATUS:
            return Outcome(False, reason or f"webhook: {response.summary}, with no reason", stuck=True)
        is_outage = is_preflight and response.status >= HTTPStatus.INTERNAL_SERVER_ERROR
        return Outcome(False, f"webhook: {response.summary}\n{reason}".strip(), stuck=is_outage)

    def _build_signature_headers(self, job_id: str, body: bytes) -> dict[str, str]:
        timestamp = str(int(time.time()))
        signature = hmac.digest(self._key, f"{job_id}.{timestamp}.".encode() + body, "sha256")
        return {
            "webhook-id": job_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
