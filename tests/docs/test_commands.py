"""Tests that the commands in the manual and in `--help` are valid, and that the runnable ones succeed."""

import annotationlib
import inspect
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest
import tomlkit

from feedback.cli import main
from feedback.testing.owner import playing_owner
from tests.docs.manual import ROOT, list_code_blocks, list_pages_with_code, read_project_file, run_bash, split_commands

pytestmark = pytest.mark.slow

COMMAND_NAMES = main.list_commands(click.Context(main))
SOCKET_PATH = "/run/signoff/agent.sock"
RUNNABLE_PROGRAMS = {"signoff", "echo", "export", "eval", "gzip", "gunzip", "curl", "git", "python3", "cp", "cd", "sed"}
# These commands are parsed but not run, because they need root, an external server or user interaction.
PARSE_ONLY_PATTERN = re.compile(
    r"adopt --undo|-m venv|signoff (service|sandbox)|--live|postgresql:|/etc/|http://(?!localhost/v1/)"
)
# The reference is excluded because it is generated from the help texts.
PAGES_TO_RUN = [page for page in list_pages_with_code("sh") if page != "docs/reference.md"]


def validate_script(script):
    """Validate the signoff arguments, make targets and pip extras in `script`, and return its signoff command names."""
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    extras = tomllib.loads(read_project_file("pyproject.toml"))["project"]["optional-dependencies"]
    command_names = []
    for words in split_commands(script):
        if words[0] in ("runuser", "sudo"):
            words = words[words.index("--") + 1 :] if "--" in words else words[1:]
        program = words[0].rpartition("/")[2]
        if program == "signoff":
            root_context = click.Context(main)
            _, (name, *arguments), _ = main.make_parser(root_context).parse_args(words[1:])
            command = main.get_command(root_context, name)
            assert command, words
            context = click.Context(command, root_context)
            option_values, extra_arguments, _ = command.make_parser(context).parse_args(arguments)
            assert not extra_arguments, words
            for param in command.params:
                value = option_values.get(param.name)
                assert not param.required or isinstance(value, str | tuple), words
                if isinstance(value, str) and not isinstance(param.type, click.File | click.Path):
                    param.type.convert(value, param, context)
            command_names.append(name)
        elif program == "make":
            assert f"\n{words[1]}:" in read_project_file("Makefile"), words
        elif program == "pip" and (extras_match := re.search(r"\[(.*)\]", words[-1])):
            assert set(extras_match[1].split(",")) <= set(extras), words
    return command_names


def list_runnable_blocks(page):
    return [
        block
        for block in list_code_blocks(page, "sh")
        if {words[0] for words in split_commands(block)} <= RUNNABLE_PROGRAMS and not PARSE_ONLY_PATTERN.search(block)
    ]


@pytest.mark.parametrize("page", sorted({*list_pages_with_code("sh"), *list_pages_with_code("console")}))
def test_page_commands_are_valid(page):
    prompt_lines = re.findall(r"^\$ (.*)", "".join(list_code_blocks(page, "console")), re.MULTILINE)
    validate_script("\n".join(list_code_blocks(page, "sh") + prompt_lines))


@pytest.mark.parametrize(
    "invalid_command", ["signoff run --onse", "signoff completion csh", "signoff show", "make nothing"]
)
def test_validation_detects_invalid_command(invalid_command):
    with pytest.raises((click.UsageError, AssertionError)):
        validate_script(invalid_command)


@pytest.mark.parametrize("name", [None, *COMMAND_NAMES])
def test_help_has_valid_examples(name):
    command = main.get_command(click.Context(main), name) if name else main
    command_names = validate_script(command.help.partition("Examples:\n")[2])
    assert name in command_names if name else command_names


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_every_option_matches_a_parameter_of_its_command(name):
    command = main.get_command(click.Context(main), name)
    option_names = {param.name for param in command.params if param.expose_value}
    signature = inspect.signature(command.callback, annotation_format=annotationlib.Format.STRING)
    assert signature.bind(**dict.fromkeys(option_names))


@pytest.mark.parametrize(
    "page", [page for page in PAGES_TO_RUN if list_runnable_blocks(page) and page != "docs/quickstart.md"]
)
def test_page_commands_succeed(page, harness):
    harness.configure(matching={"embeddings": False})
    (harness.directory / "signoff.toml").chmod(0o600)
    harness.owner.create_project("Agent")
    harness.poll()
    script = "".join(list_runnable_blocks(page)).replace("curl ", "curl --fail ")
    with playing_owner() as owner:
        script = script.replace(SOCKET_PATH, owner.url.removeprefix("unix://"))
        run_bash(script, harness.directory, harness.build_environment())  # asserts that every command succeeds


def test_quick_start_evaluates_commits_and_reverts_a_diff(tmp_path, harness):
    page, linear, home_directory = "docs/quickstart.md", harness.linear, tmp_path / "home"
    home_directory.mkdir()
    settings = tomllib.loads(list_code_blocks(page, "toml")[0]) | {
        "linear": {"url": linear.url, "quiet_seconds": 0},
        "verdicts": {"hold_seconds": 0},
        "matching": {"embeddings": False},
    }
    (config_directory := Path(os.environ["XDG_CONFIG_HOME"], "signoff")).mkdir(parents=True)
    (config_directory / "config.toml").write_text(tomlkit.dumps(settings))
    environment = os.environ | {"HOME": str(home_directory)}
    *setup_blocks, worker_block, final_block = list_runnable_blocks(page)
    script = "".join(setup_blocks).replace("you@example.com", linear.owner.email)
    script = script.replace("your-id", linear.client_id).replace("your-secret", linear.client_secret)
    output = run_bash(f"cd {shlex.quote(str(ROOT))}\n{script}", home_directory, environment)
    assert "another commit changed line 4" in output
    assert "accuracy: 0.7 -> 0.9 (better)" in output
    assert "accuracy: 0.7 -> 0.5 (worse)" in output
    better_issue, worse_issue = linear.issues()
    assert "Route refunds" in better_issue.title

    linear.advance(200)
    linear.owner.comment(better_issue, "approve")
    linear.owner.comment(worse_issue, "reject")
    exports = "".join(line for line in script.splitlines(keepends=True) if line.startswith("export"))
    output = run_bash(f"{exports}signoff run\n{worker_block}signoff list", home_directory, environment)
    assert re.findall(r"^p-\w+ +(applied|rejected|collecting)", output, re.MULTILINE) == [
        "applied",
        "rejected",
        "collecting",
    ]
    prompt_path = home_directory / "signoff-quickstart/prompts/router.md"
    assert '"invoice" or "refund"' in prompt_path.read_text()

    run_bash(f"{exports}signoff run", home_directory, environment)
    assert any("Committed" in comment.body for comment in better_issue.comments)
    linear.owner.comment(better_issue, "revert: billing is overloaded")
    assert "Revert: Route refunds" in run_bash(
        f"{exports}signoff run\n{worker_block}{final_block}", home_directory, environment
    )
    assert "refund" not in prompt_path.read_text()


@pytest.mark.parametrize(
    ("page", "expected_output"),
    [("README.md", "applying {'retries"), ("docs/python.md", "deploying 1.4.2"), ("docs/tools.md", "deployed 1.4.2")],
)
def test_first_python_example_runs_after_approval(page, expected_output, signoff_owner):
    command = [sys.executable, "-c", list_code_blocks(page, "python")[0]]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as agent:
        try:
            signoff_owner.approve(signoff_owner.next_request(timeout=60))
            assert agent.communicate(timeout=60)[0].startswith(expected_output)
        finally:
            agent.kill()
