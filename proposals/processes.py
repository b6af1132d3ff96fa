"""Process identifiers that another process on the same Linux host can check. Loads only the standard library."""

import os
from contextlib import suppress
from pathlib import Path


def get_process_id() -> str:
    """Return `boot/namespace/pid/start time` for this process, or an empty string without /proc."""
    try:
        return f"{_get_namespace_id()}/{os.getpid()}/{_read_start_time(os.getpid())}"
    except OSError:
        return ""


def is_process_alive(process_id: str) -> bool | None:
    """Return whether the process runs, or None if it is on another host or in another namespace."""
    try:
        boot_id, namespace, pid_text, start_time = process_id.split("/")
        pid = int(pid_text)
        if pid <= 0 or f"{boot_id}/{namespace}" != _get_namespace_id():
            return None
        try:
            return _read_start_time(pid) == start_time
        except FileNotFoundError:
            with suppress(PermissionError):
                os.kill(pid, 0)  # sends nothing, and tells a missing process from one that /proc hides
            return True
    except ProcessLookupError:
        return False
    except OSError, ValueError, OverflowError:
        return None


def _get_namespace_id() -> str:
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot_id}/{Path('/proc/self/ns/pid').stat().st_ino}"


def _read_start_time(pid: int) -> str | None:
    """Return the start time in clock ticks, which tells a reused `pid` apart, or None for a zombie."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    return None if fields[0] in "ZX" else fields[19]
