"""Without onnxruntime, `setup` and `doctor` report why embeddings are disabled, and words are still matched."""

import json
import sys

import pytest

from proposals.ledger.wordings import Wordings
from proposals.matching.model_files import FIRST_PYTHON_WITHOUT_RUNTIME
from proposals.matching.wording import Wording

pytestmark = pytest.mark.slow

if sys.version_info >= FIRST_PYTHON_WITHOUT_RUNTIME:
    CAUSE = f"onnxruntime, which computes embeddings, has no build for Python 3.{sys.version_info.minor}"
    REMEDY = "Install signoff[semantic] on Python 3.14"
else:
    CAUSE, REMEDY = "the extra `semantic` is not installed", "Install signoff[semantic]"


@pytest.fixture
def run_command(harness, tmp_path):
    """Run the CLI with lookalikes on. Where onnxruntime can be installed, hide it from the command."""
    harness.configure(matching={"lookalikes": True})
    (harness.directory / "signoff.toml").chmod(0o600)
    environment = {}
    if sys.version_info < FIRST_PYTHON_WITHOUT_RUNTIME:
        (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['onnxruntime'] = None\n")
        environment["PYTHONPATH"] = f"{tmp_path}:{harness.build_environment().get('PYTHONPATH', '')}"
    return lambda *arguments: harness.run_cli(*arguments, **environment)


def test_setup_succeeds_and_reports_why_embeddings_are_disabled(run_command):
    result = run_command("setup", "--json")
    assert result.returncode == 0
    assert json.loads(result.stdout)["model"] is None
    assert f"Embeddings are off: {CAUSE}. {REMEDY} to turn them on." in result.stderr


def test_doctor_warns_with_the_cause_and_the_remedy(run_command):
    result = run_command("doctor", "--json")
    (finding,) = (entry for entry in map(json.loads, result.stdout.splitlines()) if entry["check"] == "lookalikes")
    assert result.returncode == 0
    assert finding["level"] == "warning"
    assert CAUSE in finding["detail"]
    assert finding["fix"].startswith(REMEDY)


def test_setup_does_not_warn_if_the_settings_disable_embeddings(harness, run_command):
    harness.configure(matching={"embeddings": False})
    result = run_command("setup")
    assert result.returncode == 0
    assert "Embeddings" not in result.stderr


def test_a_ledger_with_vectors_is_matched_by_words_and_keeps_them(harness, run_command):
    idea_id, vector = harness.submit("Rotate the log files")["id"], bytes(1536)
    with harness.ledger.write() as tx:
        Wordings(tx.db).add_missing(
            [(idea_id, Wording("a", "Cache the tool list between turns", ""))], "model", [vector]
        )
    assert run_command("setup").returncode == 0
    result = run_command("submit", "--what", "Between turns, cache the tool list", "--json")
    assert [match["id"] for match in json.loads(result.stdout)["similar"]] == [idea_id]
    with harness.ledger.read() as tx:
        assert vector in [row.vector for row in Wordings(tx.db).list_after(0, 10)]
