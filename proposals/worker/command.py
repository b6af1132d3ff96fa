"""A job handler that runs a subprocess."""

import os
import re
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from proposals.errors import InputError
from proposals.masking import contains_own_secret, mask_text
from proposals.model.replies import JobData
from proposals.worker.worker import (
    MASKING_MARGIN_BYTES,
    MAX_OUTPUT_BYTES,
    MAX_REASON_LENGTH,
    Outcome,
    build_success_outcome,
    serialize_job,
)

STUCK_EXIT_STATUS = 75  # EX_TEMPFAIL

_POLL_INTERVAL_SECONDS = 0.05
_GRACE_SECONDS = 1.0
_PRIVATE_VARIABLES = re.compile(r"(?i:SIGNOFF_.*)|CREDENTIALS_DIRECTORY|NOTIFY_SOCKET")
# Paths, user names and locales. Programs need them, and a match with a password such as "python3" is coincidental.
_SYSTEM_VARIABLES = re.compile(r"\w*(PATH|HOME|DIRS?|DIRECTORY|USER)|VIRTUAL_ENV|PWD|SHELL|LOGNAME|LANG|LC_\w+|TERM|TZ")
# The watchdog leads the command's process group and kills it when the worker's pipe closes, even after SIGKILL.
# Linux's parent-death signal would not reach the command's children.
_WATCHDOG_SCRIPT = "import os, signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); os.read(0, 1); os.killpg(0, 9)"
_WATCHDOG_COMMAND = [sys.executable, "-I", "-S", "-c", _WATCHDOG_SCRIPT]


class CommandHandler:
    """Runs `argv` with the job as JSON on standard input, without a shell or signoff's secrets."""

    def __init__(self, argv: Sequence[str], *, timeout_seconds: float) -> None:
        if not argv or any("\0" in argument for argument in argv):
            raise InputError('a handler must be an argument list without NUL, such as ["./apply.sh"]')
        if shutil.which(argv[0]) is None:
            raise InputError(f"the handler {argv[0]!r} is missing or not executable; check [handlers]")
        self._argv = list(argv)
        self._timeout_seconds = timeout_seconds

    def __call__(self, job: JobData, stop: threading.Event) -> Outcome:
        # Background processes of a finished handler, such as a server, keep running.
        stdin = serialize_job(job) + b"\n"
        outcome = run_command(self._argv, self._timeout_seconds, stop, stdin=stdin, keep_children=True)
        return build_success_outcome(job, outcome.output) if outcome.ok else outcome


def run_command(
    argv: Sequence[str],
    timeout_seconds: float,
    stop: threading.Event,
    directory: Path | None = None,
    environment: Mapping[str, str] = os.environ,
    *,
    stdin: bytes = b"",
    keep_children: bool = False,
) -> Outcome:
    """Run `argv` in its own process group, without the secrets in `environment`, until it exits or must stop."""
    if stop.is_set():
        return Outcome(False, "stopped before it started")
    environment = _remove_secrets(environment)
    try:
        # A file instead of a pipe, so that a command that never reads its input cannot block the worker.
        with (
            tempfile.TemporaryFile() as stdin_file,
            subprocess.Popen(_WATCHDOG_COMMAND, stdin=subprocess.PIPE, env=environment, process_group=0) as watchdog,
        ):
            stdin_file.write(stdin)
            stdin_file.seek(0)
            process = subprocess.Popen(
                argv,
                stdin=stdin_file,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=directory,
                env=environment,
                process_group=watchdog.pid,
            )
            outcome = _wait_for_outcome(process, watchdog.pid, timeout_seconds, stop)
            if keep_children:
                watchdog.kill()
            return outcome
    except OSError as error:
        return Outcome(False, f"could not run {argv[0]}: {error.strerror}")


def _wait_for_outcome(
    process: subprocess.Popen[bytes], process_group_id: int, timeout_seconds: float, stop: threading.Event
) -> Outcome:
    """Wait for `process`, and convert its exit status and output to an outcome."""
    with process, selectors.DefaultSelector() as selector:
        stdout, stderr = _OutputBuffer(process.stdout, selector), _OutputBuffer(process.stderr, selector)
        deadline = time.monotonic() + timeout_seconds
        try:
            _read_until_exit(process, selector, lambda: stop.is_set() or time.monotonic() >= deadline)
        finally:
            if interrupted := process.poll() is None:
                _terminate_process_group(process, selector, process_group_id)
        # Bounded, because a child that outlives the command may go on writing.
        for _ in range(32):
            _read_ready_pipes(selector, 0)

    tails = [tail for stream in (stdout, stderr) if (tail := stream.get_masked_tail())]
    if interrupted:  # even with exit status 0: a command that exits cleanly on SIGTERM has not finished
        cause = "stopped" if stop.is_set() else f"timed out after {timeout_seconds:g} s"
    elif process.returncode == 0:
        return Outcome(True, stdout.head.decode(errors="replace"))
    elif process.returncode == STUCK_EXIT_STATUS:
        return Outcome(False, "\n".join(tails) or f"exit status {STUCK_EXIT_STATUS}, with no reason", stuck=True)
    elif process.returncode < 0:
        cause = f"killed by signal {-process.returncode}"
    else:
        cause = f"exit status {process.returncode}"
    return Outcome(False, "\n".join([cause, *tails]))


def _remove_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    """Return `environment` without signoff's own variables or those that contain its secrets."""
    return {
        name: value
        for name, value in environment.items()
        if not _PRIVATE_VARIABLES.fullmatch(name)
        and (_SYSTEM_VARIABLES.fullmatch(name) or not contains_own_secret(f"{name}={value}"))
    }


class _OutputBuffer:
    """Keeps the head and the tail of one output stream, in bounded memory."""

    def __init__(self, pipe: IO[bytes] | None, selector: selectors.BaseSelector) -> None:
        self.head = bytearray()
        self.tail = b""
        if pipe:
            selector.register(pipe, selectors.EVENT_READ, self)

    def append_chunk(self, chunk: bytes) -> None:
        self.head += chunk[: MAX_OUTPUT_BYTES + MASKING_MARGIN_BYTES - len(self.head)]
        self.tail = (self.tail + chunk)[-MASKING_MARGIN_BYTES:]

    def get_masked_tail(self) -> str:
        return mask_text(self.tail.decode(errors="replace")).strip()[-MAX_REASON_LENGTH:]


def _read_ready_pipes(selector: selectors.BaseSelector, timeout_seconds: float) -> None:
    """Read one chunk from each readable pipe into its buffer, and unregister pipes at end of file."""
    for key, _ in selector.select(timeout_seconds):
        if chunk := os.read(key.fd, 65536):
            key.data.append_chunk(chunk)
        else:
            selector.unregister(key.fileobj)


def _read_until_exit(
    process: subprocess.Popen[bytes], selector: selectors.BaseSelector, should_stop: Callable[[], bool]
) -> None:
    """Read the output of `process` until it exits or `should_stop` returns True."""
    while process.poll() is None and not should_stop():
        if selector.get_map():
            _read_ready_pipes(selector, _POLL_INTERVAL_SECONDS)
        else:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_INTERVAL_SECONDS)


def _terminate_process_group(
    process: subprocess.Popen[bytes], selector: selectors.BaseSelector, process_group_id: int
) -> None:
    """Send SIGTERM to the process group, and SIGKILL when `process` exits or `_GRACE_SECONDS` elapse."""
    deadline = time.monotonic() + _GRACE_SECONDS
    try:
        with suppress(ProcessLookupError):
            os.killpg(process_group_id, signal.SIGTERM)
        _read_until_exit(process, selector, lambda: time.monotonic() >= deadline)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process_group_id, signal.SIGKILL)
        process.kill()  # it may have left the group
