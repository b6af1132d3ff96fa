"""The pytest plugin, installed as the top-level module `pytest_signoff`.

Every pytest run in the environment loads it, even in projects that have their own `feedback` or `proposals` module. It
is therefore installed outside both packages, and imports them only when a test requests `signoff_owner`.
"""

from __future__ import annotations

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from feedback.testing.owner import Owner


@pytest.fixture
def signoff_settings() -> dict[str, Any]:
    """Return the settings for `signoff_owner`. Override it to return e.g. {"promotion": {"min_sightings": 3}}."""
    return {}


@pytest.fixture
def signoff_owner(signoff_settings: dict[str, Any], monkeypatch: pytest.MonkeyPatch) -> Iterator[Owner]:
    """Start a sandbox and a daemon, set SIGNOFF_URL to the daemon's address, and yield a simulated owner."""
    _require_not_shadowed("feedback", "testing/owner.py")
    _require_not_shadowed("proposals", "model/proposal.py")
    from feedback.testing.owner import playing_owner

    with playing_owner(signoff_settings) as owner:
        monkeypatch.setenv("SIGNOFF_URL", owner.url)
        monkeypatch.delenv("SIGNOFF_TOKEN", raising=False)
        yield owner


def _require_not_shadowed(package: str, module_path: str) -> None:
    """Fail the test if `package` is shadowed by another module, which is detected by the absence of `module_path`."""
    spec = find_spec(package)
    if spec and not any(Path(directory, module_path).exists() for directory in spec.submodule_search_locations or ()):
        shadowing_module = spec.origin or package
        pytest.fail(
            f"signoff_owner needs signoff's package `{package}`, which {shadowing_module} hides. Rename it.",
            pytrace=False,
        )
