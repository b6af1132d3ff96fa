"""Verdict flows that must behave identically on the Linear sandbox and on a real Gitea."""

import re
import socket
import sqlite3
from contextlib import closing, contextmanager
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller

from proposals.times import DAY

pytestmark = pytest.mark.slow

CALL = {"kind": "call", "tool": "refund", "payload": {"order": 7}}


@pytest.fixture(params=["linear_harness", "gitea_harness"], ids=["linear", "gitea"])
def harness(request):
    return request.getfixturevalue(request.param)


def post_comment_and_poll(harness, issue, text):
    harness.owner.comment(issue, text)
    harness.poll(2)


def add_label_and_poll(harness, issue, label):
    harness.owner.label(issue, label)
    harness.poll(2)


def test_label_approves_and_change_is_applied_once_then_reverted(harness):
    issue = harness.file_issue(payload={"retries": 2})
    assert harness.get_daemon_comments(issue)[0].startswith(harness.owner.url)
    add_label_and_poll(harness, issue, "Approved")
    job = harness.claim_job()
    assert job["proposal"]["payload"] == {"retries": 2}
    assert job["receipt"]["means"] == "label"
    assert harness.claim_job() is None
    harness.poll()
    harness.finish_job(job, output={"summary": "Committed abc1234"})
    harness.poll(2)
    assert "abc1234" in harness.get_daemon_comments(issue)[-1]
    post_comment_and_poll(harness, issue, "revert: too slow")
    harness.finish_job(harness.claim_job("revert"))
    harness.poll(2)
    assert harness.get_status(issue) == "reverted"
    assert harness.submit()["outcome"] == "suppressed"


def test_rejection_persists_until_reopened(harness):
    issue = harness.file_issue()
    post_comment_and_poll(harness, issue, "reject: too risky")
    assert harness.submit()["outcome"] == "suppressed"
    assert harness.submit()["reason"] == "too risky"
    post_comment_and_poll(harness, issue, "reopen")
    assert harness.get_status(issue) == "awaiting"
    add_label_and_poll(harness, issue, "Rejected")
    assert harness.get_status(issue) == "rejected"


def test_non_owner_comment_is_not_a_verdict(harness):
    issue = harness.file_issue()
    harness.non_owner.comment(issue, "approve")
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job() is None
    assert "only an owner" in harness.get_daemon_comments(issue)[-1]


def test_objection_or_label_removal_withdraws_approval(harness):
    issue = harness.file_issue()
    post_comment_and_poll(harness, issue, "approve")
    post_comment_and_poll(harness, issue, "wait, let me check")
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job() is None
    add_label_and_poll(harness, issue, "Approved")
    assert harness.get_status(issue) == "approved"
    harness.owner.unlabel(issue, "Approved")
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job() is None


def test_revision_requires_new_approval(harness):
    issue = harness.file_issue(payload=1)
    post_comment_and_poll(harness, issue, "deepen: make it two")
    harness.finish_job(harness.claim_job("deepen"), output={"payload": 2})
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert harness.show(issue)["revision"] == 2
    assert harness.claim_job() is None
    add_label_and_poll(harness, issue, "Approved")
    assert harness.claim_job()["proposal"]["payload"] == 2


def test_duplicate_references_its_original(harness):
    first, second = harness.file_issue(), harness.file_issue("Keep the list of tools")
    post_comment_and_poll(harness, second, f"duplicate of {first}")
    assert harness.show(second)["original"] == harness.show(first)["id"]


def test_job_waits_for_human_step(harness):
    issue = harness.file_issue(human_steps=["Take a backup"])
    post_comment_and_poll(harness, issue, "approve")
    assert harness.claim_job() is None
    post_comment_and_poll(harness, f"{issue[:-1]}2", "done")
    assert harness.claim_job()["kind"] == "approve"


def test_call_is_approved_and_question_is_answered(harness):
    call, question = (
        harness.file_issue(**CALL),
        harness.file_issue("Which region?", kind="question", options=["east", "west"]),
    )
    harness.owner.comment(call, "approve")
    post_comment_and_poll(harness, question, "west")
    assert harness.claim_job("approve")["proposal"]["payload"] == {"order": 7}
    assert harness.claim_job("answer")["answer"] == "west"


def test_failed_job_blocks_proposal_until_retried(harness):
    issue = harness.file_issue()
    add_label_and_poll(harness, issue, "Approved")
    harness.finish_job(harness.claim_job(), ok=False, output="no space left")
    harness.poll(2)
    assert harness.get_status(issue) == "blocked"
    assert "no space left" in harness.get_daemon_comments(issue)[-1]
    add_label_and_poll(harness, issue, "Approved")
    assert harness.claim_job()["kind"] == "approve"


def test_held_proposal_is_listed_in_summary_and_filed_on_request(harness):
    harness.configure(matching={"lookalikes": True, "embeddings": False})
    first = harness.file_issue("Cache web_search results for fifteen minutes, keyed on the normalised query")
    post_comment_and_poll(harness, first, "reject: results go stale")
    held = harness.submit("For fifteen minutes, cache web_search results keyed on their normalised query", promote=True)
    harness.poll(2)
    summary_issue = f"{first[:-1]}2"
    harness.non_owner.comment(summary_issue, "ask 1")
    harness.poll(2)
    assert harness.get_status(held["id"]) == "held"
    post_comment_and_poll(harness, summary_issue, "ask 1")
    assert harness.get_status(f"{first[:-1]}3") == harness.get_status(held["id"]) == "awaiting"


def test_owner_is_reminded_weekly_of_awaiting_proposal(harness):
    issue, mentions = harness.file_issue(), []
    harness.poll()
    for _ in range(8):
        harness.advance_clock(DAY)
        harness.poll()
        mentions.append(sum(harness.owner.url in body for body in harness.get_daemon_comments(issue)))
    assert mentions == [1] * 6 + [2] * 2


class Inbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(message_from_bytes(envelope.content, policy=policy.default).get_body(("plain",)).get_content())
        return "250 OK"


@pytest.fixture
def inbox(harness):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Controller(mail := Inbox(), hostname="127.0.0.1", port=port)
    server.start()
    url = f"mailto://127.0.0.1:{port}?from=signoff@example.com&to=owner@example.com&format=text"
    harness.configure(notify={"urls": [url], "codes": True})
    yield mail
    server.stop()


def test_approval_requires_emailed_code_when_codes_are_enabled(harness, inbox):
    issue = harness.file_issue()
    harness.poll()
    add_label_and_poll(harness, issue, "Approved")
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job() is None
    code = re.search(r"\b(?:[A-Z][0-9]){4}\b", inbox[-1])[0]
    assert code not in "".join(harness.get_daemon_comments(issue))
    post_comment_and_poll(harness, issue, f"approve {code}")
    assert harness.claim_job()["kind"] == "approve"


@contextmanager
def restore_backup_afterwards(harness):
    """Back up the ledger, and restore the backup when the block exits."""
    if not harness.config["database"].startswith("sqlite"):
        pytest.skip("The backup is SQLite's")
    with closing(sqlite3.connect(harness.ledger.name)) as live, closing(sqlite3.connect(":memory:")) as backup:
        live.backup(backup)
        yield
        harness.poll(2)
        backup.backup(live)
    harness.configure()
    harness.advance_clock(100)
    harness.poll(3)


@pytest.mark.parametrize("backed_up", ["collecting", "awaiting", "approved"])
def test_restored_backup_repeats_no_job_and_keeps_rejections(harness, backed_up):
    proposal = harness.submit(promote=True)["id"]

    def file_proposal():
        harness.poll()
        harness.advance_clock(200)

    def approve_proposal():
        add_label_and_poll(harness, harness.show(proposal)["issue"]["identifier"], "Approved")

    steps, step_count = [file_proposal, approve_proposal], ["collecting", "awaiting", "approved"].index(backed_up)
    for step in steps[:step_count]:
        step()
    with restore_backup_afterwards(harness):
        for step in steps[step_count:]:
            step()
        harness.finish_job(harness.claim_job())
        issue = harness.show(proposal)["issue"]["identifier"]
        post_comment_and_poll(harness, harness.file_issue("Drop the old tables"), "reject")
    assert harness.get_status(issue) == "blocked"
    assert harness.get_status(proposal) == "blocked"
    assert harness.claim_job("approve") is None
    assert harness.submit("Drop the old tables")["outcome"] == "suppressed"
    post_comment_and_poll(harness, issue, "retry")
    assert harness.claim_job("approve")["proposal"]["id"] == proposal
