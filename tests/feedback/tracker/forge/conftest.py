from contextlib import ExitStack, closing

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from feedback.settings import GitHubSettings
from feedback.tracker.forge.adapter import ForgeTracker
from feedback.tracker.ledger_id_store import LedgerIdStore
from proposals.ledger import Ledger


@pytest.fixture(scope="session")
def app_key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture(scope="session")
def app_credentials(app_key):
    key_format = (
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    return {"token": None, "app_id": 7, "private_key": app_key.private_bytes(*key_format).decode()}


@pytest.fixture
def open_github(tmp_path):
    """Yield a factory of adapters for the reserved host `github.test`. The default credential is a user's token."""

    def open_adapter(sleep=lambda _: None, **overrides):
        defaults = {"url": "https://github.test", "repository": "you/approvals", "token": "a-machine-users-token"}
        return stack.enter_context(ForgeTracker(GitHubSettings(**defaults | overrides), LedgerIdStore(ledger), sleep))

    with ExitStack() as stack, closing(Ledger.create(f"sqlite:///{tmp_path}/ledger.db")) as ledger:
        yield open_adapter
