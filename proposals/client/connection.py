"""Selects the transport of a client: the daemon at SIGNOFF_URL, or the ledger itself."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from proposals.client.client import Client


def get_daemon_url() -> str | None:
    return os.environ.get("SIGNOFF_URL") or None


def connect(
    url: str | None = None, token: str | None = None, config: Path | None = None
) -> AbstractContextManager[Client]:
    """Return a client of the daemon at `url` or SIGNOFF_URL or, if neither is set, of the configured ledger."""
    if url := url or get_daemon_url():
        return Client.connect(url, token or os.environ.get("SIGNOFF_TOKEN"))
    from proposals.client.local import open_client  # loads the database and validation libraries

    return open_client(config)
