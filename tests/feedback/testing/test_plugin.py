import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from proposals import Agent, InputError

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
MANUAL_PATH = ROOT / "docs/python.md"


@pytest.fixture
def signoff_settings():
    return {"promotion": {"min_sightings": 2}}


def test_settings_can_be_overridden_and_the_owner_sees_only_filed_proposals(signoff_owner):
    with Agent() as agent:
        with pytest.raises(InputError, match="not before the owner"):
            signoff_owner.approve(agent.propose("Trim the logs"))
        assert signoff_owner.approve(agent.propose("Trim the logs")) == "approved"


def test_documented_example_passes_in_another_project(tmp_path):
    (tmp_path / "test_mine.py").write_text(re.findall(r"```python\n(.*?)```", MANUAL_PATH.read_text(), re.DOTALL)[-1])
    result = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert "1 passed" in result.stdout, result.stdout


@pytest.fixture
def plugin_environment(tmp_path):
    """Environment variables under which pytest finds the plugin at the location where the wheel installs it."""
    project, site_directory = tomllib.loads((ROOT / "pyproject.toml").read_text()), tmp_path / "site"
    module = project["project"]["entry-points"]["pytest11"]["signoff"]
    (dist_info := site_directory / "signoff-0.dist-info").mkdir(parents=True)
    (dist_info / "METADATA").write_text("Name: signoff\nVersion: 0\n")
    (dist_info / "entry_points.txt").write_text(f"[pytest11]\nsignoff = {module}\n")
    for source, target in project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"].items():
        if "/" not in target:
            shutil.copy(ROOT / source, site_directory / target)
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(site_directory), str(ROOT)])}


@pytest.mark.parametrize("module_name", ["feedback", "proposals"])
@pytest.mark.parametrize(
    "python_arguments", [["-m", "pytest"], ["-P", "-m", "pytest"]], ids=["python -m pytest", "pytest"]
)
def test_plugin_does_not_shadow_a_project_module_of_the_same_name(
    tmp_path, plugin_environment, module_name, python_arguments
):
    (project := tmp_path / "project").mkdir()
    (project / f"{module_name}.py").write_text("MINE = True")
    (project / "test_mine.py").write_text(
        f"import {module_name}\ndef test_own(signoff_settings): assert {module_name}.MINE\n"
        "def test_ours(signoff_owner): pass"
    )
    command = [sys.executable, *python_arguments]
    result = subprocess.run(command, cwd=project, env=plugin_environment, capture_output=True, text=True, timeout=120)
    assert "1 passed, 1 error" in result.stdout, result.stdout + result.stderr
    assert f"which {project / module_name}.py hides" in result.stdout
