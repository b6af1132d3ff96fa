"""Caller ids. A caller is one invocation that waits for a call's verdict, under a lease that it renews."""

import secrets

from proposals.processes import get_process_id, is_process_alive

CALLER_LEASE_SECONDS = 30


def create_caller_id() -> str:
    return f"{secrets.token_hex(8)}@{get_process_id()}"


def is_caller_process_alive(caller_id: str) -> bool | None:
    """Return whether the process that created `caller_id` runs, or None if that cannot be checked from here."""
    return is_process_alive(caller_id.partition("@")[2])
