from contextlib import closing

import pytest

from tests.gitea import GiteaHarness, Proxy


@pytest.fixture
def proxy(gitea):
    with Proxy(gitea) as server:
        yield server


@pytest.fixture
def harness(gitea, proxy, tmp_path):
    """A ledger and daemon that reach a real Gitea through `proxy`."""
    with closing(GiteaHarness(gitea, tmp_path, url=proxy.url)) as harness:
        yield harness
