"""Tests of the completion scripts in real shells."""

import os
import shutil

import pytest

from tests.docs.manual import run_bash


@pytest.mark.parametrize(
    ("partial_command", "expected_completions"),
    [
        ("re", ["rejections", "report", "revise"]),
        ("run --on", ["--once"]),
        ("submit --wh", ["--what", "--why"]),
        ("completion f", ["fish"]),
    ],
)
def test_bash_completes_commands_options_and_choices(partial_command, expected_completions, tmp_path):
    script = f"""
        eval "$(signoff completion bash)"
        function=$(complete -p signoff | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        COMP_WORDS=(signoff {partial_command}) COMP_CWORD={len(partial_command.split())}
        "$function" signoff
        echo "${{COMPREPLY[@]}}"
    """
    assert sorted(run_bash(script, tmp_path, dict(os.environ)).split()) == expected_completions


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_zsh_and_fish_scripts_are_valid(shell, tmp_path):
    script = run_bash(f"signoff completion {shell} | tee script", tmp_path, dict(os.environ))
    assert f"_SIGNOFF_COMPLETE={shell}_complete" in script
    if shutil.which(shell):
        run_bash(f"{shell} -n script", tmp_path, dict(os.environ))
