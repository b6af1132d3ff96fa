"""systemd's notify protocol, with one datagram per message. Nothing is sent if NOTIFY_SOCKET is unset."""

import os
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Self

from proposals.times import MINUTE

STALL_SECONDS = 30 * MINUTE  # much longer than a sync of thousands of issues


class Supervisor:
    """Report status to systemd, and send watchdog keepalives unless an operation exceeds `stall_seconds`."""

    def __init__(self, environment: Mapping[str, str] = os.environ, stall_seconds: float = STALL_SECONDS) -> None:
        address = environment.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watchdog_microseconds = environment.get("WATCHDOG_USEC", "")
        is_watched_process = environment.get("WATCHDOG_PID") in (None, str(os.getpid()))
        self._keepalive_interval = (
            int(watchdog_microseconds) / 3e6 if is_watched_process and watchdog_microseconds.isdecimal() else 0
        )
        self._stall_seconds = stall_seconds
        self._busy_since: float | None = None
        self._status = ""
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        if self._address and self._keepalive_interval:
            threading.Thread(target=self._send_keepalives, name="watchdog", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def notify_ready(self, status: str) -> None:
        self._send_message("READY=1")
        self.notify_status(status)

    def notify_status(self, text: str) -> None:
        if text != self._status:
            self._status = text
            self._send_message(f"STATUS={' '.join(text.split())[:500]}")  # a line break would start another field

    def notify_stopping(self) -> None:
        self._send_message("STOPPING=1")

    @contextmanager
    def track_operation(self) -> Iterator[None]:
        """Time the enclosed operation, so that keepalives stop if it stalls."""
        self._busy_since = time.monotonic()
        try:
            yield
        finally:
            self._busy_since = None

    def _send_keepalives(self) -> None:
        while not self._closed.wait(self._keepalive_interval):
            busy_since = self._busy_since
            if busy_since is None or time.monotonic() - busy_since < self._stall_seconds:
                self._send_message("WATCHDOG=1")

    def _send_message(self, message: str) -> None:
        if self._address:
            # The daemon continues to run if systemd is not listening.
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.settimeout(0.2)
                sender.sendto(message.encode(errors="replace"), self._address)
