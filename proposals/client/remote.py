"""The HTTP transport to the daemon. It uses http.client, because importing httpx would slow every command's start."""

import json
import re
import select
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from proposals.errors import InputError
from proposals.wire import MAX_WAIT_SECONDS, BusyError, Call, UnreachableError, deserialize_error, is_loopback

CONNECT_TIMEOUT_SECONDS = 10
_INVALID_URL_MESSAGE = (
    "SIGNOFF_URL must look like unix:///run/signoff/agent.sock or https://host:port, with no password or query."
)

RESPONSE_TIMEOUT_SECONDS = MAX_WAIT_SECONDS + 300
MAX_IDLE_SECONDS = 10  # far below both the server's keep-alive timeout and its host's reboot time
BUSY_RETRY_DELAYS = (0.05, 0.2, 0.5, 1.0, 2.0)
_HINTS_BY_ERROR_TYPE: dict[type, str] = {
    FileNotFoundError: " Is the daemon running, with [server] socket set?",
    ConnectionRefusedError: " Is the daemon running?",
    PermissionError: " This user must be in the socket's group.",
}


class _UnixConnection(HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("localhost")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(CONNECT_TIMEOUT_SECONDS)
        self.sock.connect(self._path)


def _parse_endpoint(url: str, token: str | None) -> tuple[Callable[[], HTTPConnection], str, dict[str, str]]:
    """Validate `url` and `token`, and return a connection factory, the path prefix and the request headers."""
    headers = {"Content-Type": "application/json"}
    if url.startswith("unix:///"):
        return partial(_UnixConnection, unquote(url.removeprefix("unix://"))), "/v1/", headers
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
        (host or "").encode("idna")
    except ValueError:
        raise InputError(_INVALID_URL_MESSAGE) from None
    if parts.scheme not in ("http", "https") or not host or not re.fullmatch(r"[!-~]+", url) or set("@?#") & set(url):
        raise InputError(_INVALID_URL_MESSAGE)
    if parts.scheme == "http" and not is_loopback(host):
        raise InputError("SIGNOFF_URL must use https: plain http is allowed only on loopback.")
    if not re.fullmatch(r"[!-~]+", token := (token or "").strip()):
        raise InputError("SIGNOFF_TOKEN must be one of the daemon's [server] tokens, in ASCII without whitespace.")
    connection_class = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    connect = partial(connection_class, host, port or connection_class.default_port, timeout=CONNECT_TIMEOUT_SECONDS)
    return connect, f"{parts.path.rstrip('/')}/v1/", headers | {"Authorization": f"Bearer {token}"}


class _CachedConnection:
    """One thread's keep-alive connection, which is closed when the thread ends."""

    def __init__(self, connection: HTTPConnection) -> None:
        self.connection, self.last_used_at = connection, 0.0
        weakref.finalize(self, connection.close)

    def is_reusable(self) -> bool:
        """Return whether the connection can be reused. An idle socket that is readable was closed by the daemon."""
        if self.connection.sock is None or time.monotonic() - self.last_used_at > MAX_IDLE_SECONDS:
            return False
        poll = select.poll()
        poll.register(self.connection.sock, select.POLLIN)
        return not poll.poll(0)


class RemoteTransport:
    def __init__(self, url: str, token: str | None) -> None:
        self._connect, self._prefix, self._headers = _parse_endpoint(url, token)
        self._url = url
        self._local = threading.local()

    def send(self, call: Call) -> Any:
        """Send `call` and return its result, retrying with backoff while the daemon is busy."""
        for delay in BUSY_RETRY_DELAYS:
            with suppress(BusyError):
                return self._send_request(call)
            time.sleep(delay)
        return self._send_request(call)

    def close(self) -> None:
        self._local = threading.local()

    def _send_request(self, call: Call) -> Any:
        """Send `call` on this thread's connection, and return its result, or None if `call.stop` interrupted it.

        If a reused connection fails, resend the call on a new one when that is safe.
        """
        cached = self._local.cached = getattr(self._local, "cached", None) or _CachedConnection(self._connect())
        connection, reused, sent = cached.connection, cached.is_reusable(), False
        cached.last_used_at = 0.0  # prevents reuse until the response has been read completely
        try:
            if not reused:
                connection.close()
                connection.connect()
                connection.sock.settimeout(RESPONSE_TIMEOUT_SECONDS)
            with _disconnect_on_stop(connection.sock, call.stop):
                connection.request("POST", self._prefix + quote(call.name, safe=""), call.body, self._headers)
                sent = True
                response = connection.getresponse()
                body = response.read()
        except (OSError, HTTPException) as error:
            connection.close()
            if call.stop and call.stop.is_set():
                return None
            # The daemon ignores an incomplete request, so a partially sent one is safe to resend.
            if reused and (call.repeatable or not sent):
                return self._send_request(call)
            cause = getattr(error, "strerror", None) or type(error).__name__
            delivery_warning = f" The {call.name} may have been recorded." if sent and not call.repeatable else ""
            hint = _HINTS_BY_ERROR_TYPE.get(type(error), delivery_warning)
            raise UnreachableError(f"No response from the daemon at {self._url}: {cause}.{hint}") from None
        cached.last_used_at = time.monotonic()
        return self._parse_response(call, response.status, body)

    def _parse_response(self, call: Call, status: int, body: bytes) -> Any:
        """Return the result in the response `body`, or raise the error that it contains."""
        try:
            reply = json.loads(body)
            if status != 200:
                raise deserialize_error(reply["error"])
            result = reply["result"]
        except ValueError, KeyError, TypeError:
            raise UnreachableError(
                f"{self._url} returned HTTP {status} with a body that is not a signoff response."
            ) from None
        if call.progress:
            call.progress(len(result))
        return result


@contextmanager
def _disconnect_on_stop(sock: socket.socket, stop: threading.Event | None) -> Iterator[None]:
    """Shut down `sock` if `stop` is set during the block, which ends a long poll.

    The daemon claims no job for a client that has disconnected.
    """
    done = threading.Event()

    def watch_stop_event(stop: threading.Event) -> None:
        while not done.wait(0.05):
            if stop.is_set():
                with suppress(OSError):
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)  # bypasses the TLS layer, which is in use
                return

    if stop:
        threading.Thread(target=watch_stop_event, args=(stop,), daemon=True).start()
    try:
        yield
    finally:
        done.set()
