import gc
import itertools
import os
import re
import shutil
import sys
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest

from feedback.sandbox import Sandbox
from proposals.ledger import Ledger
from proposals.matching.model_files import FIRST_PYTHON_WITHOUT_RUNTIME, diagnose_runtime, download_model
from tests.gitea import Gitea, GiteaHarness, find_binary
from tests.harness import DaemonHarness
from tests.postgres import Postgres, find_binaries

DATABASES = ("sqlite", "postgresql")
# Tests in these paths that use `database` or `harness` run on every database; the rest use the --database option.
MULTI_DATABASE_PATHS = (
    "tests/proposals/ledger/",
    "tests/proposals/workflow/test_intake.py",
    "tests/proposals/workflow/test_leases.py",
)


def pytest_addoption(parser):
    parser.addoption("--database", choices=DATABASES, default="sqlite", help="the ledger behind `harness`")


def pytest_generate_tests(metafunc):
    if "database_kind" in metafunc.fixturenames and metafunc.definition.nodeid.startswith(MULTI_DATABASE_PATHS):
        metafunc.parametrize("database_kind", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])


def pytest_ignore_collect(collection_path, config):
    """Under `-m "not slow"`, do not even import a slow module: some take seconds to load their frameworks."""
    if config.getoption("markexpr") == "not slow" and collection_path.match("test_*.py"):
        return (
            bool(re.search(r"^pytestmark = \[?\s*pytest\.mark\.slow", collection_path.read_text(), re.MULTILINE))
            or None
        )
    return None


def pytest_collection_finish():
    gc.freeze()  # otherwise each full collection traverses every imported framework


@pytest.fixture(autouse=True)
def _isolate_settings(monkeypatch, tmp_path):
    """Hide the settings and credentials of the user who runs the tests."""
    for name in [name for name in os.environ if name.startswith("SIGNOFF_")]:
        monkeypatch.delenv(name)
    for name in ("CREDENTIALS_DIRECTORY", "STATE_DIRECTORY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def postgres():
    if not (binaries := find_binaries()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL's initdb is not installed")
    with Postgres(binaries) as server:
        yield server


@pytest.fixture(scope="session")
def embedding_runtime():
    """Skip on a Python for which onnxruntime has no build. On any other, fail if the extra is missing."""
    if missing := diagnose_runtime():
        (pytest.skip if sys.version_info >= FIRST_PYTHON_WITHOUT_RUNTIME else pytest.fail)(missing.cause)


@pytest.fixture(scope="session")
def model(embedding_runtime, tmp_path_factory):
    """The directory of the pinned embedding model. Tests that change it must copy it first."""
    download_model(directory := tmp_path_factory.mktemp("model"))
    return directory


@pytest.fixture(scope="session")
def gitea_binary():
    if not (binary := find_binary()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Gitea is not installed; GITEA may name its program")
    return binary


@pytest.fixture(scope="session")
def gitea(gitea_binary):
    with Gitea(gitea_binary) as server:
        yield server


@pytest.fixture
def gitea_harness(gitea, tmp_path):
    with closing(GiteaHarness(gitea, tmp_path)) as harness:
        yield harness


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium. Per module: while Playwright runs, its event loop makes asyncio.run fail."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Chromium refuses to start its own sandbox as root.
        browser = playwright.chromium.launch(executable_path=chromium, chromium_sandbox=os.geteuid() != 0)
        yield browser
        browser.close()


@pytest.fixture(scope="session")
def get_template(request, tmp_path_factory):
    """A function that returns the URL of a database that `populate` has filled, once per kind and function."""

    @cache
    def create_template(kind, populate):
        if kind == "sqlite":
            url = f"sqlite:///{tmp_path_factory.mktemp('template')}/ledger.db"
        else:
            url = request.getfixturevalue("postgres").create_database()
        populate(url)
        return url

    return create_template


def create_empty_ledger(url):
    Ledger.create(url).close()


@pytest.fixture(scope="session")
def template_ledger(get_template):
    """The path of a migrated, empty SQLite ledger."""
    return Path(get_template("sqlite", create_empty_ledger).removeprefix("sqlite:///"))


@pytest.fixture
def new_database(request, tmp_path, get_template):
    """A function that returns the URL of a new database: empty, or a copy of the template that `populate` fills."""
    numbers = itertools.count()

    def create_database(kind, populate=None):
        server = request.getfixturevalue("postgres") if kind == "postgresql" else None
        template_url = populate and get_template(kind, populate)
        if server:
            url = server.create_database(template_url)
            request.addfinalizer(lambda: server.drop_database(url))
            return url
        path = tmp_path / f"ledger{next(numbers) or ''}.db"
        if template_url:
            shutil.copy(template_url.removeprefix("sqlite:///"), path)
        return f"sqlite:///{path}"

    return create_database


@pytest.fixture
def database_kind(request):
    return request.config.getoption("--database")


@pytest.fixture
def database(request, new_database, database_kind):
    """The URL of the harness's database or, in a test without a harness, of an empty one."""
    return new_database(database_kind, create_empty_ledger if "linear_harness" in request.fixturenames else None)


@pytest.fixture
def linear_harness(tmp_path, database):
    with Sandbox() as linear, closing(DaemonHarness(linear, tmp_path, database)) as harness:
        yield harness


@pytest.fixture
def harness(linear_harness):
    """A harness on the Linear sandbox, unless a module or a directory overrides this fixture."""
    return linear_harness
