"""Packaging checks that need no package index. `.ci/installs` tests real installations."""

import re
import subprocess
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from proposals.matching.model_files import FIRST_PYTHON_WITHOUT_RUNTIME
from tests.harness import SIGNOFF

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_every_dependency_is_pinned_to_a_version_that_it_allows():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in lines)
    pins = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    for group in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()):
        for requirement in map(Requirement, group):
            if requirement.name != "signoff":
                assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement


def test_the_changelog_has_this_version():
    assert f"## {PROJECT['version']}" in (ROOT / "CHANGELOG.md").read_text()


def test_the_version_option_prints_the_version_of_pyproject():
    result = subprocess.run([*SIGNOFF, "--version"], capture_output=True, text=True, check=True)
    assert result.stdout.split()[-1] == PROJECT["version"]


def test_the_version_is_later_than_every_earlier_release():
    newest, *earlier = map(Version, re.findall(r"^## (\d\S*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE))
    assert newest == Version(PROJECT["version"])
    assert newest > max(earlier)


def test_python_version_file_pyproject_and_makefile_agree():
    version, makefile = (ROOT / ".python-version").read_text().strip(), (ROOT / "Makefile").read_text()
    major, minor = version.split(".")
    assert PROJECT["requires-python"] == f">={version}"
    assert f"sys.version_info >= ({major}, {minor})" in makefile
    assert f"needs Python {version} or later" in makefile


def test_the_semantic_extra_installs_exactly_where_the_code_expects_it():
    for requirement in map(Requirement, PROJECT["optional-dependencies"]["semantic"]):
        for minor in range(14, 18):
            is_installed = requirement.marker.evaluate({"python_version": f"3.{minor}"})
            assert is_installed == ((3, minor) < FIRST_PYTHON_WITHOUT_RUNTIME), (requirement, minor)
