from pathlib import Path
from tempfile import TemporaryDirectory

import pytest


@pytest.fixture
def socket_directory():
    """A world-readable directory whose path is short enough for a Unix socket."""
    with TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture
def socket_url(harness, socket_directory):
    harness.configure(server={"socket": str(socket_directory / "agent.sock")})
    return f"unix://{socket_directory}/agent.sock"
