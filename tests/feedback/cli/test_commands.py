"""End-to-end tests of the CLI commands."""

import json
import os
import pty
import select
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.harness import SIGNOFF

pytestmark = pytest.mark.slow


def parse_json_lines(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@contextmanager
def run_in_terminal(harness, *args, **env):
    """Run the CLI on a pseudo-terminal and yield its master descriptor. Assert that the process exits with 0."""
    terminal, device = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
    process = subprocess.Popen(
        [*SIGNOFF, *args],
        env=harness.build_environment(**env),
        cwd=harness.directory,
        start_new_session=True,
        **streams,
    )
    os.close(device)
    try:
        yield terminal
        assert process.wait(60) == 0
    finally:
        process.kill()
        process.wait()
        os.close(terminal)


def read_until(terminal, text):
    output = b""
    with suppress(OSError):  # reading raises EIO after the process exits
        while text.encode() not in output and select.select([terminal], [], [], 60)[0]:
            output += os.read(terminal, 65536)
    assert text.encode() in output, output
    return output.decode(errors="replace")


def test_proposal_goes_from_submit_through_work_to_report(harness):
    harness.configure(handlers={"approve": ["sh", "-c", "cat > job.json; env > env.txt"]})
    [reply] = parse_json_lines(
        harness.run_cli("submit", "--what", "Cache", "--payload", '{"ttl": 60}', "--promote", "--json")
    )
    assert parse_json_lines(harness.run_cli("run", "--once")) == []
    [listed] = parse_json_lines(harness.run_cli("list", "--json"))
    assert listed["id"] == reply["id"]
    assert listed["status"] == "awaiting"
    issue = listed["issue"]["identifier"]

    harness.linear.advance(200)
    harness.owner.label(issue, "Approved")
    assert "feedback_polled" in harness.run_cli("run", "--once").stderr
    [job_result] = parse_json_lines(
        harness.run_cli("work", "--once", "--json", SIGNOFF_LINEAR__API_KEY=harness.linear.api_key)
    )
    assert job_result["ok"]
    assert json.loads((harness.directory / "job.json").read_text())["proposal"]["payload"] == {"ttl": 60}
    assert harness.linear.api_key not in (harness.directory / "env.txt").read_text()
    assert f"{reply['id']}  applied" in harness.run_cli("show", issue).stdout
    [report] = parse_json_lines(harness.run_cli("report", "--format", "json"))
    assert report["approved"] == 1
    assert report["rejected"] == 0
    assert report["accept_rate"] == 1
    [checked] = parse_json_lines(harness.run_cli("check", "-", "--json", stdin='{"what": "cache."}'))
    assert checked["outcome"] == "new"
    assert checked["id"] is None


def test_invalid_input_error_names_file_line_and_field_and_stores_nothing(harness):
    (harness.directory / "ideas.jsonl").write_text('{"what": "Fine"}\n{"what": "Bad", "evidence": 3}\n')
    result = harness.run_cli("submit", "ideas.jsonl")
    assert result.returncode == 2
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert result.stderr.startswith("Error: ideas.jsonl, line 2: field 'evidence'")
    assert harness.operations.list_proposals() == []


def test_invalid_settings_error_names_file_line_and_field(harness):
    (harness.directory / "bad.toml").write_text('[promotion]\nmax_open = "many"\n')
    result = harness.run_cli("list", "--config", "bad.toml")
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    assert all(part in result.stderr for part in ("bad.toml", "line 2", "max_open"))


def test_run_once_fails_while_the_daemon_lock_is_held(harness):
    with harness.ledger.backend.hold_daemon_lock():
        result = harness.run_cli("run", "--once")
    assert result.returncode == 1
    assert "Another daemon" in result.stderr


def test_setup_prompts_for_missing_settings_and_is_idempotent(harness):
    linear, config = harness.linear, harness.directory / "new" / "config.toml"
    env = {"SIGNOFF_CONFIG": str(config), "SIGNOFF_LINEAR__URL": linear.url, "SIGNOFF_MATCHING__EMBEDDINGS": "false"}
    answers = {"several): ": harness.owner.email, "ENG: ": "ENG", "Client id: ": linear.client_id}
    with run_in_terminal(harness, "setup", **env) as terminal:
        for prompt, answer in (answers | {"Client secret: ": linear.client_secret}).items():
            read_until(terminal, prompt)
            os.write(terminal, f"{answer}\n".encode())
        assert linear.client_secret not in read_until(terminal, "[y/N]: ")
        os.write(terminal, b"y\n")
        read_until(terminal, "Apprise address: ")
        os.write(terminal, b"json://127.0.0.1:9/never-called\n")
        read_until(terminal, "Ready.")
    assert "codes = true" in config.read_text()
    assert config.stat().st_mode & 0o777 == 0o600
    request_count = len(linear.requests)
    assert parse_json_lines(harness.run_cli("setup", "--json", **env))[0]["ledger"].startswith(
        str(harness.directory / "state")
    )
    assert not any(request.is_write for request in linear.requests[request_count:])


def test_large_submission_shows_progress_on_a_terminal(harness):
    (harness.directory / "ideas.jsonl").write_text("".join(f'{{"what": "Idea {n}"}}\n' for n in range(1000)))
    with run_in_terminal(harness, "submit", "ideas.jsonl") as terminal:
        output = b""
        with suppress(OSError):
            while chunk := os.read(terminal, 65536):
                output += chunk
    assert all(step in output for step in (b"25%", b"75%", b"100%"))


def test_list_truncates_text_output_but_not_json(harness):
    harness.operations.submit([("test", {"what": f"Idea {n}"}) for n in range(501)])
    page = harness.run_cli("list").stdout
    assert "Idea 0 " not in page
    assert "Idea 500 " in page
    assert "--all" in page
    assert len(parse_json_lines(harness.run_cli("list", "--json"))) == 501


def test_misspelled_command_gets_a_suggestion(harness):
    assert "'status'" in harness.run_cli("stauts").stderr


def test_report_never_overwrites_the_ledger(harness):
    result = harness.run_cli("report", "--output", harness.ledger.name)
    assert result.returncode == 2
    assert "another file" in result.stderr
    assert harness.run_cli("list").returncode == 0


def test_setup_prompts_for_gitea_settings(harness, gitea):
    config = harness.directory / "new" / "config.toml"
    answers = {
        "[linear]: ": "gitea",
        "several): ": "owner",
        ".com: ": gitea.url,
        "Repository: ": gitea.new_repository(),
    }
    with run_in_terminal(
        harness, "setup", SIGNOFF_CONFIG=str(config), SIGNOFF_MATCHING__EMBEDDINGS="false"
    ) as terminal:
        for prompt, answer in (answers | {"Token: ": gitea.tokens["signoff"], "[y/N]: ": "n"}).items():
            assert gitea.tokens["signoff"] not in read_until(terminal, prompt)
            os.write(terminal, f"{answer}\n".encode())
        assert "Approved, Rejected" in read_until(terminal, "Ready.")
