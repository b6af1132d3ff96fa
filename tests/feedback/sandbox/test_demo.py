"""`signoff demo`, run as a subprocess."""

import json
import os
import re
import subprocess

import pytest

from tests.harness import SIGNOFF

pytestmark = pytest.mark.slow


def run_demo(directory, *args, **env):
    (directory / "tmp").mkdir()
    env = os.environ | {"TMPDIR": str(directory / "tmp")} | env
    result = subprocess.run(
        [*SIGNOFF, "demo", *args], cwd=directory, env=env, capture_output=True, text=True, timeout=120
    )
    assert not list((directory / "tmp").iterdir())
    return result


def assert_demo_completed(result, idea_count=4):
    assert result.returncode == 0
    assert result.stderr == ""
    remaining_output = " ".join(result.stdout.split())
    for step in (
        "only an owner can decide",
        "finds no job",
        "is awaiting at revision 2",
        "approve handler ran",
        "is applied",
        "is rejected",
        "again: suppressed",
        "new issues: 0",
        "revert handler ran",
        "is reverted",
        "67% (2 of 3" if idea_count >= 3 else "50% (1 of 2",
    ):
        assert step in remaining_output, result.stdout
        remaining_output = remaining_output.partition(step)[2]


def test_demo_completes_and_ignores_the_users_settings(tmp_path):
    (tmp_path / "signoff.toml").write_text("not toml")
    user_settings = {"SIGNOFF_DATABASE": f"sqlite:///{tmp_path}/mine.db", "SIGNOFF_PROMOTION__MAX_OPEN": "0"}
    result = run_demo(tmp_path, SIGNOFF_CONFIG="missing.toml", **user_settings)
    assert_demo_completed(result)
    assert re.findall(r"git log +\w+ (\w+:? \w+)", result.stdout) == [
        "Revert: Cache",
        "Apply: Cache",
        "Apply: Route",
        "Route password",
        "Start the",
    ]
    assert "+cache_seconds = 0" in result.stdout
    assert "accuracy: 0.7 → 0.9 (better)" in result.stdout
    assert "accuracy: 0.7 → 0.5 (worse)" in result.stdout
    assert "config/tools.toml is outside evaluation.paths" in result.stdout
    assert "does not file: Route locked-out users" in result.stdout
    assert "another commit changed line 4" in " ".join(result.stdout.split())
    assert {path.name for path in tmp_path.iterdir()} == {"signoff.toml", "tmp"}


@pytest.mark.parametrize(("idea_count", "repeat_count"), [(1, 1), (2, 1), (200, 3)])
def test_demo_completes_with_an_input_file_of_any_size(tmp_path, idea_count, repeat_count):
    lines = [
        {"what": f"Tune \x1b[2J knob {index % idea_count}", "request_id": str(index)}
        for index in range(idea_count * repeat_count)
    ]
    (tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, lines)))
    result = run_demo(tmp_path, "mine.jsonl")
    assert_demo_completed(result, idea_count)
    assert "knob" in result.stdout
    assert "\x1b" not in result.stdout


@pytest.mark.parametrize(
    ("text", "expected_error"), [("", "proposal"), ('{"what": "a"}\n{"wat": "b"}', "mine.jsonl, line 2")]
)
def test_invalid_input_file_is_reported_before_the_demo_starts(tmp_path, text, expected_error):
    (tmp_path / "mine.jsonl").write_text(text)
    result = run_demo(tmp_path, "mine.jsonl")
    assert result.returncode == 2
    assert result.stdout == ""
    assert expected_error in result.stderr
