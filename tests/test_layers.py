"""Import rules: the dependencies between packages, and the modules that each entry point loads."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import proposals
from feedback.server import run_server

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
DAEMON_MODULES = ("feedback.daemon", "feedback.tracker.linear", "feedback.sandbox", "gql", "graphql")


def list_imported_packages(package):
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield node.module.partition(".")[0]


def list_modules_loaded_by_command(harness, *args, **env):
    result = harness.run_cli(*args, PYTHONPROFILEIMPORTTIME="1", **env)
    assert result.returncode == 0, result.stderr
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines() if line.startswith("import time")}


def test_proposals_never_imports_feedback():
    imported = set(list_imported_packages("proposals"))
    assert "sqlalchemy" in imported
    assert not imported & {"feedback", "gql", "graphql"}


@pytest.mark.parametrize("command", ["submit --what x", "check --what x", "list", "show {id}", "report", "work --once"])
def test_agent_commands_load_no_daemon_module(harness, command):
    harness.configure(handlers={"approve": ["true"]})
    loaded = list_modules_loaded_by_command(harness, *command.format(id=harness.submit()["id"]).split())
    assert "proposals.ledger" in loaded
    assert not loaded.intersection(DAEMON_MODULES)


def test_help_loads_no_heavy_library(harness):
    loaded = list_modules_loaded_by_command(harness, "--help")
    assert "click" in loaded
    assert not loaded & {"sqlalchemy", "pydantic", "httpx", *DAEMON_MODULES}


@pytest.mark.parametrize("command", ["submit --what x", "check --what x", "list", "show {id}", "report"])
def test_remote_commands_need_no_settings_and_no_heavy_library(harness, command):
    harness.configure(server={"listen": "127.0.0.1:0", "tokens": {"builder": "b" * 16}})
    with run_server(harness.operations, harness.settings) as server:
        env = {"SIGNOFF_URL": server.urls[0], "SIGNOFF_TOKEN": "b" * 16, "SIGNOFF_CONFIG": "absent.toml"}
        loaded = list_modules_loaded_by_command(harness, *command.format(id=harness.submit()["id"]).split(), **env)
    assert "proposals.client.remote" in loaded
    assert not loaded & {"sqlalchemy", "pydantic", "httpx", "aiohttp", *DAEMON_MODULES}


def list_modules_loaded_by_code(code):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_the_public_names_are_few_and_load_no_heavy_library():
    assert len(proposals.__all__) <= 12
    loaded = list_modules_loaded_by_code("from proposals import *")
    assert "proposals.client.async_agent" in loaded
    assert not loaded & {"sqlalchemy", "pydantic", "httpx", "feedback", "langgraph", "agents", "pydantic_ai"}


def test_a_submodule_does_not_load_the_api():
    assert "proposals.client" not in list_modules_loaded_by_code("import proposals.errors")


def test_the_pytest_plugin_loads_nothing_until_it_is_used():
    added = list_modules_loaded_by_code("import feedback.testing.plugin") - list_modules_loaded_by_code("import pytest")
    assert added == {"feedback", "feedback.testing", "feedback.testing.plugin"}


def get_package_name(module):
    return ".".join(module.split(".")[:2])


def build_package_graph():
    """Return the packages that each subpackage or module imports, including inside functions."""
    graph = {}
    for path in (path for root_package in ("proposals", "feedback") for path in (ROOT / root_package).rglob("*.py")):
        package = get_package_name(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(("proposals", "feedback")):
                graph.setdefault(package, set()).update(
                    {get_package_name(f"{node.module}.{name.name}") for name in node.names} - {package}
                )
    return graph


def test_there_is_no_import_cycle_between_packages():
    order = list(TopologicalSorter(build_package_graph()).static_order())
    assert order.index("proposals.model") < order.index("proposals.ledger") < order.index("feedback.daemon")


def build_module_graph():
    """Return the project modules that each module imports, including inside functions and for type checking."""
    paths = [path for root_package in ("proposals", "feedback") for path in (ROOT / root_package).rglob("*.py")]
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for path in paths}
    graph = {name: set() for name in modules}
    for name, path in modules.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module in modules:
                submodules = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name].update(submodule if submodule in modules else node.module for submodule in submodules)
    return graph


def test_there_is_no_import_cycle_between_modules():
    graph = build_module_graph()
    assert "proposals.errors" in graph["proposals.operations"]
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


def test_pure_packages_import_no_io_package():
    graph = build_package_graph()
    for pure_package in ("proposals.model", "proposals.matching", "feedback.verdicts", "feedback.rendering"):
        assert not graph[pure_package] & {"proposals.ledger", "proposals.workflow", "feedback.daemon"}, pure_package


def test_only_the_job_module_assigns_job_states():
    writers = [
        path.name
        for root_package in ("proposals", "feedback")
        for path in (ROOT / root_package).rglob("*.py")
        if re.search(r"""state(?: ?= ?|": )JobState\.""", path.read_text("utf-8"))
    ]
    assert writers == ["job.py"]


@pytest.mark.parametrize("package", ["forge", "linear"])
def test_adapters_do_not_import_the_ledger_or_open_transactions(package):
    imports = [names for module, names in build_module_graph().items() if f"tracker.{package}" in module]
    imported = set().union(*imports)
    assert "feedback.tracker.protocol" in imported
    assert [name for name in imported if "ledger" in name] == []
    for path in (ROOT / "feedback/tracker" / package).glob("*.py"):
        assert not re.search(r"\.(read|write)\(\)|\b(load|save)_workspace\b", path.read_text("utf-8")), path


@pytest.mark.parametrize("package", ["forge", "linear"])
def test_adapters_do_not_load_the_ledger_indirectly(package):
    loaded = list_modules_loaded_by_code(f"import feedback.tracker.{package}.adapter")
    assert "feedback.tracker.protocol" in loaded
    assert "proposals.ledger" not in loaded
