"""Tests that run each script in docs/examples as a subprocess against the daemon's socket."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "docs/examples"


@pytest.fixture
def run_example(signoff_owner, tmp_path):
    def run_script(name, *args):
        command = [sys.executable, EXAMPLES_DIRECTORY / f"{name}.py", *args]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert result.stderr == ""
        assert result.returncode == 0
        return result.stdout.strip()

    return run_script


def test_improve_prompt_applies_approved_diff_and_refuses_stale_diff(run_example, signoff_owner, tmp_path):
    prompt_path = tmp_path / "prompt.txt"
    prompt_path.write_text("Be brief.")
    first_id, second_id = (
        run_example("improve_prompt", "propose", prompt_path, rule) for rule in ("Cite files.", "Use metres.")
    )
    assert run_example("improve_prompt", "apply", prompt_path) == ""
    for proposal_id in (first_id, second_id):
        signoff_owner.approve(proposal_id)
        run_example("improve_prompt", "apply", prompt_path)
    assert prompt_path.read_text() == "Be brief.\nCite files.\n"
    assert signoff_owner.status(first_id) == "applied"
    expected_cause = {"code": "stuck", "detail": "prompt.txt has changed since this diff was made."}
    assert signoff_owner.show(second_id)["blocked"] == expected_cause


def test_deploy_resumes_once_in_a_new_process(run_example, signoff_owner, tmp_path):
    call_id = run_example("deploy", "start", "1.4.2")
    assert run_example("deploy", "resume") == "No verdict yet."
    signoff_owner.let_pass(3 * 86_400)
    signoff_owner.approve(call_id)
    assert run_example("deploy", "resume") == "Deployed 1.4.2. Next: announce the release."
    assert (tmp_path / "production.version").read_text() == "1.4.2"
    assert run_example("deploy", "resume") == "No verdict yet."


def test_rejected_deploy_resumes_without_deploying(run_example, signoff_owner, tmp_path):
    signoff_owner.reject(run_example("deploy", "start", "1.4.2"), "Not on a Friday")
    assert run_example("deploy", "resume") == "Not deployed: reject."
    assert run_example("deploy", "start", "1.4.2") == "Already refused: Not on a Friday"
    assert not (tmp_path / "production.version").exists()


def test_gated_plan_waits_for_human_step_and_runs_in_order(run_example, signoff_owner, monkeypatch):
    connect_id, search_id = run_example("gated_plan", "propose").split()
    signoff_owner.approve(search_id)
    signoff_owner.approve(connect_id)
    monkeypatch.setenv("SEARCH_API_KEY", "made-up")
    assert run_example("gated_plan", "work") == ""
    signoff_owner.complete_step(connect_id, "Provision")
    assert run_example("gated_plan", "work").splitlines() == [
        "Applied: Connect to the search service",
        "Applied: Search before answering questions about prices",
    ]


@pytest.mark.parametrize("signoff_settings", [{"matching": {"lookalikes": True, "embeddings": False}}])
def test_spot_repeats_recognises_reworded_rejection(run_example, signoff_owner, signoff_settings):
    print_first_id_command = ["sh", "-c", "grep -o 'p-[0-9a-f]*' | head -n 1"]
    _, original_id = run_example("spot_repeats", "Cache the tool list", *print_first_id_command).split()
    signoff_owner.reject(original_id, "It changes too often")
    reworded = "Keep the tool list in memory"
    assert run_example("spot_repeats", reworded, *print_first_id_command) == "Already refused: It changes too often"
    assert run_example("spot_repeats", reworded, "echo", "none").startswith("new p-")
