"""Behaviour that is specific to forges, on a real Gitea."""

import json
import time
from datetime import datetime

import pytest

from feedback.admin.smoke_test import OperatorConsole, run_smoke_test
from feedback.admin.status import assess_health
from feedback.tracker.workspace_checks import load_workspace
from proposals.errors import InputError

pytestmark = pytest.mark.slow


def get_problems(harness):
    return " ".join(assess_health(harness.ledger, harness.settings, harness.now()).problems)


def test_closing_is_not_a_verdict_and_completes_no_step(harness):
    lapsing, gated = harness.file_issue(), harness.file_issue("Drop the table", human_steps=["Take a backup"])
    harness.owner.edit(lapsing, state="closed")
    harness.owner.comment(gated, "approve")
    harness.poll(2)
    harness.owner.edit("#3", state="closed")
    harness.poll(3)
    assert harness.get_status(lapsing) == "lapsed"
    assert harness.submit()["outcome"] == "new"
    assert harness.claim_job() is None
    assert harness.issue("#3")["state"] == "open"
    assert "`done`" in harness.get_daemon_comments("#3")[-1]


@pytest.mark.parametrize(
    ("comments", "expected_status", "expected_state"),
    [
        (["approve"], "approved", "open"),
        (["defer 2 weeks"], "deferred", "open"),
        (["approve", "Picked up in a PR"], "applied", "closed"),
    ],
)
def test_close_with_comment(harness, comments, expected_status, expected_state):
    issue = harness.file_issue()
    for comment in comments:
        harness.poll()
        time.sleep(1)  # timestamps are whole seconds
        harness.owner.comment(issue, comment)
    harness.owner.edit(issue, state="closed")
    harness.poll(2)
    assert harness.get_status(issue) == expected_status
    assert harness.issue(issue)["state"] == expected_state


def test_duplicate_accepts_only_a_url_in_the_same_repository(harness):
    original, duplicate = harness.file_issue(), harness.file_issue("Drop the table")
    harness.owner.comment(duplicate, "duplicate https://example.com/other/repository/issues/1")
    harness.poll(2)
    assert harness.get_status(duplicate) == "awaiting"
    harness.owner.comment(duplicate, f"duplicate {harness.issue(original)['html_url']}")
    harness.poll(2)
    assert harness.get_status(duplicate) == "duplicate"


@pytest.mark.parametrize(
    ("method", "path", "granting", "revoking", "reason"),
    [
        ("PATCH", "", {"private": False}, {"private": True}, "is not private"),
        ("PUT", "collaborators/stranger", {"permission": "write"}, {"permission": "read"}, "stranger can write"),
    ],
)
def test_nothing_is_approved_while_non_owners_have_access(harness, method, path, granting, revoking, reason):
    harness.configure(verdicts={"hold_seconds": 30})
    issue = harness.file_issue()
    harness.owner.comment(issue, "approve")
    harness.poll(2)
    harness.owner.call(method, path, granting)
    harness.advance_clock(31)
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job() is None
    assert reason in get_problems(harness)
    with pytest.raises(InputError, match=reason):
        harness.tracker.pin_workspace(["owner"], "", None)
    harness.owner.comment(issue, "approve now")
    harness.owner.call(method, path, revoking)
    harness.poll(2)
    assert harness.claim_job() is None
    assert get_problems(harness) == ""
    harness.owner.comment(issue, "approve now")
    harness.poll()
    assert harness.claim_job()


def test_edited_issue_body_or_comment_approves_nothing(harness):
    issue = harness.file_issue(payload="safe")
    comment = harness.owner.comment(issue, "hm")
    harness.owner.edit(issue, body=harness.issue(issue)["body"].replace("safe", "other"))
    harness.owner.call("PATCH", f"issues/comments/{comment['id']}", {"body": "approve"})
    harness.owner.label(issue, "Approved")
    harness.poll(3)
    assert harness.claim_job() is None
    assert "safe" in harness.issue(issue)["body"]
    assert [label["name"] for label in harness.issue(issue)["labels"]] == ["your turn: verdict"]


def test_issue_with_copied_marker_is_ignored(harness):
    issue = harness.file_issue()
    harness.non_owner.call("POST", "issues", {"title": "Copy", "body": harness.issue(issue)["body"]})
    harness.owner.comment("#2", "approve")
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job() is None
    assert harness.get_daemon_comments("#2") == []


def test_comments_in_same_second_are_read_on_long_timeline(harness):
    issue = harness.file_issue()
    for number in range(120):
        harness.non_owner.call("POST", "issues/1/comments", {"body": f"chatter {number}"})
    harness.owner.comment(issue, "note: looking")
    harness.poll()
    harness.owner.call("POST", "issues/1/comments", {"body": "reject"})
    harness.poll()
    assert harness.get_status(issue) == "rejected"


def test_agent_text_stays_text(harness):
    first = harness.file_issue()
    text = f"Fixes {first} !1 {harness.owner.repository}{first} @stranger <b>x</b> "
    text += "[[a|hidden]] [[[x.png]]] "
    text += ":smile: ![i](http://a.test/i.png) $x^2$ $$y$$ \\(z\\)"
    issue = harness.file_issue(
        f"{harness.issue(first)['html_url']} {text}",
        why=f"{text}\n```math\nx\n```\n> [!NOTE]",
        payload={"diff": f"--- a\n+++ a\n> {text}\n"},
    )
    shown = harness.issue(issue)
    fields = {"Text": shown["body"], "Mode": "comment", "Context": f"/{harness.owner.repository}"}
    headers = {"Authorization": f"token {harness.gitea.tokens['owner']}"}
    html = harness.gitea._http.post("/markdown", json=fields, headers=headers).text
    assert "Fixes" in html
    assert [markup for markup in ("<a ", "<img", "<b>", "language-math", "attention", "emoji") if markup in html] == []
    assert f"> Fixes {first} !1" in shown["body"].replace("\n> Fixes ＃", "")
    assert [item for item in harness.owner.call("GET", "issues/1/timeline") if item["type"].endswith("_ref")] == []


def test_setup_doctor_and_adopt(harness):
    harness.owner.call("POST", "issues", {"title": "Use a bigger model"})
    harness.owner.comment("#1", "Too costly")
    harness.owner.label("#1", "Rejected")
    for command in (["setup"], ["run", "--once"], ["status"], ["adopt", "--yes"]):
        result = harness.run_cli(*command)
        assert result.returncode == 0, result.stdout + result.stderr
    assert harness.submit("Use a bigger model")["reason"] == "Too costly"
    findings = {
        item["check"]: item["level"]
        for item in map(json.loads, harness.run_cli("doctor", "--json").stdout.splitlines())
    }
    assert [findings[check] for check in ("api", "identity", "owners", "repository", "labels")] == ["ok"] * 5


def test_doctor_smoke_test_passes(harness):
    def print_line(line):
        if "on your phone" in line:
            harness.owner.label("#1", "Approved")
            harness.owner.comment("#1", "/approve")

    findings = list(
        run_smoke_test(
            harness.settings, load_workspace(harness.ledger), 30, OperatorConsole(print_line, lambda _: None)
        )
    )
    passed = [finding.check for finding in findings if finding.level == "ok"]
    assert passed == ["filing", "mention", "tap", "comment", "tamper", "clean-up"], findings
    assert harness.issue("#1")["state"] == "closed"


def test_label_added_under_another_name_is_not_a_verdict(harness):
    issue = harness.file_issue()
    (path,) = (f"labels/{item['id']}" for item in harness.owner.call("GET", "labels") if item["name"] == "Approved")
    harness.owner.call("PATCH", path, {"name": "Later"})
    harness.poll()
    harness.owner.label(issue, "Later")
    harness.owner.call("PATCH", path, {"name": "Approved"})
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job() is None


def test_label_counts_only_if_it_is_added_in_a_later_second_than_the_revision(harness, proxy):
    def approve_in_the_second_of_the_revision(request):
        response = proxy.forward(request)
        if request.method == "PATCH" and "body" in json.loads(request.body):
            path = f"issues/{response.json()['number']}"
            harness.owner.call("POST", f"{path}/labels", {"labels": ["Approved"]})
            revised_at = int(datetime.fromisoformat(response.json()["updated_at"]).timestamp())
            harness.gitea.set_entry_time(harness.owner.call("GET", f"{path}/timeline")[-1]["id"], revised_at)
        return response

    issue = harness.file_issue(payload=1)
    proxy.handle = approve_in_the_second_of_the_revision
    harness.operations.revise(issue, {"payload": 2})
    harness.poll(3)
    assert harness.get_status(issue) == "awaiting"
    assert any("did not count" in comment for comment in harness.get_daemon_comments(issue))
    harness.owner.label(issue, "Approved")
    harness.poll(2)
    assert harness.get_status(issue) == "approved"


def test_setup_reports_read_only_access_and_repository_url(harness):
    harness.owner.call("PUT", "collaborators/signoff", {"permission": "read"})
    assert "can only read" in harness.run_cli("setup").stderr
    pasted = f"{harness.gitea.url}/{harness.owner.repository}"
    assert "server's own address" in harness.run_cli("setup", SIGNOFF_GITEA__URL=pasted).stderr
