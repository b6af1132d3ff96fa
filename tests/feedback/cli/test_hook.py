"""`signoff hook`, tested through the JSON of the PreToolUse and PermissionRequest events."""

import hashlib
import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from proposals import Agent
from proposals.client.client import Client
from proposals.client.hook import decide_event
from tests.cli_runner import SIGNOFF, run_cli
from tests.docs.manual import list_code_blocks

pytestmark = pytest.mark.slow


def create_event(tool="Bash", session="s1", **tool_input):
    tool_input = tool_input or {"command": "make deploy", "description": "Deploy it"}
    fields = {"session_id": session, "cwd": "/srv", "hook_event_name": "PreToolUse", "tool_use_id": os.urandom(4).hex()}
    return json.dumps(fields | {"tool_name": tool, "tool_input": tool_input})


def run_hook(text, wait="0", **env):
    result = run_cli(["hook", "--wait", wait], os.environ | env, stdin=text)
    assert result.returncode == 0, result.stderr
    output = json.loads(result.stdout)["hookSpecificOutput"]
    assert output["hookEventName"] == "PreToolUse"
    return output["permissionDecision"], output["permissionDecisionReason"]


def list_requests():
    with Agent() as agent:
        return agent.client.list_proposals()


@pytest.fixture
def start_hook(signoff_owner):
    processes = []

    def start_process(text):
        command = [*SIGNOFF, "hook", "--wait", "60"]
        processes.append(process := subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        process.stdin.write(text)
        process.stdin.close()
        return process

    yield start_process
    for process in processes:
        with process:
            process.kill()


def read_decision(process):
    assert process.wait(30) == 0
    return json.load(process.stdout)["hookSpecificOutput"]["permissionDecision"]


def read_tracker_text(owner):
    owner.poll()
    issues = owner.linear.issues()
    return "\n".join(
        text
        for issue in issues
        for text in (issue.title, issue.description, *(comment.body for comment in issue.comments))
    )


def test_retry_joins_the_same_request_and_is_allowed_once(signoff_owner):
    decision, reason = run_hook(create_event())
    assert decision == "deny"
    assert "same call again" in reason
    assert run_hook(create_event(command="make deploy", description="Try again"))[0] == "deny"
    (request,) = list_requests()
    signoff_owner.approve(request["id"])
    assert run_hook(create_event(session="s2"))[0] == "deny"
    assert run_hook(create_event(command="make deploy; rm x"))[0] == "deny"
    assert [run_hook(create_event())[0] for _ in range(2)] == ["allow", "deny"]
    details = signoff_owner.show(request["id"])
    assert details["status"] == "applied"
    assert json.loads(details["jobs"][0]["output"])["summary"][:7] == "Allowed"


def test_each_call_gets_its_own_verdict(signoff_owner):
    events = [create_event(command="one"), create_event(command="two")]
    assert [run_hook(hook_event)[0] for hook_event in events] == ["deny", "deny"]
    first_id, second_id = (request["id"] for request in list_requests())
    signoff_owner.reject(first_id, "use the script")
    signoff_owner.approve(second_id)
    assert run_hook(events[1])[0] == "allow"
    for _ in range(2):
        decision, reason = run_hook(events[0])
        assert decision == "deny"
        assert "use the script" in reason


def test_approved_revision_does_not_allow_the_original_call(signoff_owner):
    run_hook(create_event())
    with Agent() as agent:
        agent.revise(request_id := list_requests()[0]["id"], payload={"command": "ls", "cwd": "/srv"})
    signoff_owner.poll()
    assert signoff_owner.approve(request_id) == "approved"
    assert [run_hook(hook_event)[0] for hook_event in (create_event(), create_event(command="ls"))] == ["deny", "allow"]


def test_edit_is_shown_without_line_numbers_or_counts(signoff_owner, tmp_path):
    (file_path := tmp_path / "a.txt").write_text("first\n" + "x\ny\n" * 3)
    run_hook(create_event("Edit", file_path=str(file_path), old_string="x\ny", new_string="x\nz\n", replace_all=True))
    edits = [{"old_string": "first", "new_string": "1st"}, {"old_string": "x\n", "new_string": ""}]
    run_hook(create_event("MultiEdit", file_path=str(file_path), edits=edits))
    common_fields = {"file_path": str(file_path), "cwd": "/srv"}
    assert [request["payload"] for request in list_requests()] == [
        common_fields | {"replace_all": True, "diff": " x\n-y\n+z\n+"},
        common_fields | {"edits": [{"diff": "-first\n+1st"}, {"diff": "-x\n-"}]},
    ]
    text = read_tracker_text(signoff_owner)
    assert "+z" in text
    assert "@@" not in text
    assert "added" not in text


def test_write_request_does_not_expose_the_old_file_content(signoff_owner, tmp_path):
    (file_path := tmp_path / ".env").write_text(old_content := "INTERNAL_HOST=orchard\n")
    for session in ("s1", "s2"):
        run_hook(create_event("Write", session, file_path=str(file_path), content="MODE=test\n"))
    first, second = (signoff_owner.show(request["id"]) for request in list_requests())
    text = read_tracker_text(signoff_owner)
    assert "MODE=test" in text
    assert "replaces the whole of an existing file" in text
    assert "orchard" not in text + json.dumps(first)
    assert hashlib.sha256(old_content.encode()).hexdigest()[:8] not in text + json.dumps(first)
    first_hash, second_hash = (request["state"]["signoff:reserved"]["files"] for request in (first, second))
    assert first_hash != second_hash
    assert first_hash[:8] not in text


def create_edit_event(tool, path):
    replacement = {"old_string": "a", "new_string": "b"}
    tool_inputs = {
        "Write": {"file_path": str(path), "content": "b"},
        "Edit": {"file_path": str(path), **replacement},
        "MultiEdit": {"file_path": str(path), "edits": [replacement]},
        "NotebookEdit": {"notebook_path": str(path), "new_source": "b"},
        "apply_patch": {"command": f"*** Begin Patch\n*** Update File: {path}\n@@\n-a\n+b\n*** End Patch"},
    }
    return create_event(tool, **tool_inputs[tool])


@pytest.mark.parametrize("tool", ["Write", "Edit", "MultiEdit", "NotebookEdit", "apply_patch"])
def test_approved_edit_of_a_changed_file_is_withdrawn_and_can_be_requested_again(signoff_owner, tmp_path, tool):
    (file_path := tmp_path / "file").write_text("a")
    run_hook(edit_event := create_edit_event(tool, file_path))
    signoff_owner.approve(stale_id := signoff_owner.next_request())
    file_path.write_text("a, changed")
    decision, reason = run_hook(edit_event)
    assert decision == "deny"
    assert "has changed" in reason
    assert signoff_owner.status(stale_id) == "lapsed"
    assert run_hook(edit_event)[0] == "deny"
    signoff_owner.approve(signoff_owner.next_request())
    assert run_hook(edit_event)[0] == "allow"


@pytest.mark.parametrize("change", ["modify", "delete", "create", "retarget"])
def test_file_change_during_the_wait_is_denied(signoff_owner, tmp_path, start_hook, change):
    link, target, other = (tmp_path / name for name in ("link", "target", "other"))
    link.symlink_to(target)
    other.write_text("a")
    if change != "create":
        target.write_text("a")
    process = start_hook(create_edit_event("Write", link))
    request_id = signoff_owner.next_request(30)
    assert f"Through a symbolic link, this edits {target}" in signoff_owner.show(request_id)["evidence"]
    if change == "delete":
        target.unlink()
    elif change == "retarget":
        link.unlink()
        link.symlink_to(other)
    else:
        target.write_text("")
    signoff_owner.approve(request_id)
    assert read_decision(process) == "deny"
    assert signoff_owner.status(request_id) == "lapsed"


def test_timeout_is_advisory_and_a_subagent_has_its_own_request(signoff_owner):
    def create_timeout_event(timeout, **fields):
        return json.dumps(json.loads(create_event(command="make", timeout=timeout)) | fields)

    run_hook(create_timeout_event(1000, agent_id="a1"))
    run_hook(create_timeout_event(2000, agent_id="a1"))
    (request,) = list_requests()
    signoff_owner.approve(request["id"])
    events = [
        create_timeout_event(1000),
        create_timeout_event(1000, agent_id="a2"),
        create_timeout_event(3000, agent_id="a1"),
    ]
    assert [run_hook(hook_event)[0] for hook_event in events] == ["deny", "deny", "allow"]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_killed_hook_leaves_no_request_to_approve(signoff_owner, start_hook, signal_number):
    process = start_hook(create_event())
    request_id = signoff_owner.next_request(30)
    process.send_signal(signal_number)
    if signal_number != signal.SIGKILL:
        assert read_decision(process) == "deny"
    process.wait(30)
    assert signoff_owner.status(request_id) == "lapsed"
    assert run_hook(create_event())[0] == "deny"
    assert len(list_requests()) == 2


def test_hook_withdraws_the_request_when_stdout_closes(signoff_owner, start_hook):
    process = start_hook(create_event())
    request_id = signoff_owner.next_request(30)
    process.stdout.close()
    process.wait(30)
    assert signoff_owner.status(request_id) == "lapsed"


@pytest.mark.parametrize("signoff_settings", [{"verdicts": {"hold_seconds": 30}}])
def test_waiting_hook_allows_after_the_default_grace_period(signoff_owner, start_hook):
    process = start_hook(create_event())
    signoff_owner.approve(signoff_owner.next_request(30))
    signoff_owner.let_pass(20)
    assert process.poll() is None
    signoff_owner.let_pass(11)
    assert read_decision(process) == "allow"


def test_documented_settings_fail_closed_and_match_every_editing_tool():
    default_settings, settings = list_code_blocks("docs/tools.md", "json")
    (default_entry,) = json.loads(default_settings)["hooks"]["PermissionRequest"]
    assert default_entry["matcher"] == "*"
    (entry,) = json.loads(settings)["hooks"]["PreToolUse"]
    assert set(entry["matcher"].split("|")) >= {"Bash", "Edit", "MultiEdit", "NotebookEdit", "Write"}
    assert [hook_settings["onFailure"] for hook_settings in entry["hooks"]] == ["block"]


@pytest.mark.parametrize(
    "text",
    ["", "[]", "{", '{"tool_name": "Bash"}', create_event("Edit", file_path="a")],
    ids=["empty", "array", "truncated", "no_input", "incomplete_edit"],
)
def test_invalid_event_is_denied(signoff_owner, text):
    assert run_hook(text)[0] == "deny"
    assert list_requests() == []


@pytest.mark.parametrize("line_count", [40_000, 200_000])
def test_oversized_edit_is_denied_with_advice(signoff_owner, line_count):
    decision, reason = run_hook(create_event("Write", file_path="/srv/absent", content="some text\n" * line_count))
    assert decision == "deny"
    assert "Split" in reason


def test_unreachable_or_unresponsive_daemon_causes_a_denial(tmp_path):
    assert run_hook(create_event(), SIGNOFF_URL=f"unix://{tmp_path}/absent.sock")[0] == "deny"
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        decision, reason = run_hook(
            create_event(),
            SIGNOFF_URL=f"http://127.0.0.1:{unresponsive_server.getsockname()[1]}",
            SIGNOFF_TOKEN="t" * 16,
        )
    assert decision == "deny"
    assert "in time" in reason


def test_nan_wait_causes_a_denial(signoff_owner):
    assert run_hook(create_event(), wait="nan")[0] == "deny"


def test_broken_installation_exits_with_the_blocking_status(signoff_owner):
    script = (
        "import runpy, sys; sys.modules['proposals.client.hook'] = None; runpy.run_module('feedback', {}, '__main__')"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, "hook"],
        input=create_permission_request(),
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 2
    assert "proposals.client.hook" in result.stderr
    assert parse_permission_decision(result.stdout)["behavior"] == "deny"


def test_file_change_during_the_claim_is_denied(signoff_owner, tmp_path, monkeypatch):
    def claim_and_change_file(*args, **kwargs):
        job = claim(*args, **kwargs)
        file_path.write_text("changed")
        return job

    (file_path := tmp_path / "file").write_text("a")
    run_hook(edit_event := create_edit_event("Write", file_path))
    signoff_owner.approve(request_id := signoff_owner.next_request())
    claim = Client.claim
    monkeypatch.setattr(Client, "claim", claim_and_change_file)
    with Agent() as agent:
        is_allowed, _ = decide_event(agent, json.loads(edit_event), 10)
    details = signoff_owner.show(request_id)
    assert not is_allowed
    assert details["status"] == "lapsed"
    assert "job_claimed" in [ledger_event["type"] for ledger_event in details["events"]]


def test_unmaskable_secret_is_denied_with_advice(signoff_owner):
    decision, reason = run_hook(create_event(command="PASSWORD=s3cr3t$(date) ./run"))
    assert decision == "deny"
    assert list_requests() == []
    assert "Pass it by reference" in reason
    assert "s3cr3t" not in reason


def test_secret_in_the_title_and_description_is_masked_once(signoff_owner):
    run_hook(create_event(command="PASSWORD=Tr0ubdor3xq make", description="Use PASSWORD=Tr0ubdor3xq"))
    run_hook(create_event(command=f"echo {'x' * 110}; psql postgres://app:Tr0ubdor3xq@db.test/app"))
    text = read_tracker_text(signoff_owner)
    assert "Bash: PASSWORD=⟦password, 11 characters⟧ make" in [issue.title for issue in signoff_owner.linear.issues()]
    assert "U+27E6" not in text
    assert "Tr0" not in text


def create_permission_request(tool="Bash", **tool_input):
    event = json.loads(create_event(tool, **tool_input)) | {"hook_event_name": "PermissionRequest"}
    del event["tool_use_id"]
    return json.dumps(event | {"permission_suggestions": [{"type": "setMode", "mode": "acceptEdits"}]})


def parse_permission_decision(text):
    output = json.loads(text)["hookSpecificOutput"]
    assert output.keys() == {"hookEventName", "decision"}
    assert output["hookEventName"] == "PermissionRequest"
    return output["decision"]


def request_permission(text, **env):
    result = run_cli(["hook", "--wait", "0"], os.environ | env, stdin=text)
    assert result.returncode == 0, result.stderr
    return parse_permission_decision(result.stdout)


def test_permission_request_is_allowed_once_and_a_rejection_carries_its_reason(signoff_owner):
    event = create_permission_request("mcp__db__query", sql="DROP TABLE users")
    assert request_permission(event)["behavior"] == "deny"
    signoff_owner.approve(signoff_owner.next_request())
    assert request_permission(event) == {"behavior": "allow"}
    assert request_permission(event)["behavior"] == "deny"
    signoff_owner.reject(signoff_owner.next_request(), "use a migration")
    decision = request_permission(event)
    assert decision["behavior"] == "deny"
    assert "use a migration" in decision["message"]


@pytest.mark.parametrize(
    "text",
    [
        create_permission_request()[:-70],
        '{"hook_event_name": "PermissionRequest"}',
        create_permission_request(count=2**70),
        json.dumps({"tool_input": {"content": "x" * 2**21}, "hook_event_name": "PermissionRequest"}),
        create_permission_request(content="x" * 2**24),
        create_permission_request(),
    ],
    ids=["truncated", "no_tool", "inexact_number", "oversized", "over_read_limit", "no_daemon"],
)
def test_failed_permission_request_is_denied_in_its_own_format(tmp_path, text):
    decision = request_permission(text, SIGNOFF_URL=f"unix://{tmp_path}/absent.sock")
    assert decision["behavior"] == "deny"
    assert decision["message"].startswith("Not run")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGALRM])
def test_stopped_or_timed_out_permission_request_is_denied(signoff_owner, start_hook, signal_number):
    process = start_hook(create_permission_request())
    signoff_owner.next_request(30)
    process.send_signal(signal_number)
    assert process.wait(30) == 0
    assert parse_permission_decision(process.stdout.read())["behavior"] == "deny"


def test_tool_input_cannot_select_the_reply_format(signoff_owner):
    assert run_hook(create_event(hook_event_name="PermissionRequest")[:-1])[0] == "deny"
