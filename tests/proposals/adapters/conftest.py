import gc

import pytest

from proposals import Agent


@pytest.fixture(autouse=True)
def freeze_existing_objects():
    """Exclude existing objects from the adapters' `gc.collect()`, which is slow with every framework imported."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def signoff(signoff_owner, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")
    with Agent() as agent:
        yield agent
