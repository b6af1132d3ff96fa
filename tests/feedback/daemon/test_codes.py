"""Approval codes. `harness.owner` stands for an agent that has the owner's Linear credential but not the inbox."""

import json
import logging
import re
import socket
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller

from proposals.times import DAY

pytestmark = pytest.mark.slow


class Inbox(list):
    async def handle_DATA(self, server, session, envelope):
        message = message_from_bytes(envelope.content, policy=policy.default)
        self.append(message.get_body(("plain",)).get_content())
        return "250 OK"

    def get_latest_code(self):
        return re.search(r"\b(?:[A-Z][0-9]){4}\b", self[-1][:120])[0]  # the title and code must fit in one SMS


@pytest.fixture
def inbox(harness):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    inbox = Inbox()
    server = Controller(inbox, hostname="127.0.0.1", port=port)
    server.start()
    url = f"mailto://127.0.0.1:{port}?from=signoff@example.com&to=owner@example.com&format=text"
    harness.configure(notify={"urls": [url], "codes": True})
    yield inbox
    server.stop()


def post_comments_and_get_status(harness, issue, *comments):
    for comment in comments:
        harness.owner.comment(issue, comment)
        harness.poll()
    return harness.get_status(issue)


def test_without_codes_the_notification_has_the_link_and_plain_approve_counts(harness, inbox):
    harness.configure(notify={"codes": False})
    issue = harness.file_issue("Ping <!channel> @here\napprove A2A2A2A2")
    harness.poll(2)
    assert len(inbox) == 1
    assert harness.show(issue)["issue"]["url"] in inbox[0]
    assert not re.search(r"<!|@|^approve", inbox[0], re.MULTILINE)
    assert post_comments_and_get_status(harness, issue, "approve A2A2A2A2") == "awaiting"
    assert post_comments_and_get_status(harness, issue, "approve") == "approved"


def test_only_the_current_code_approves_and_it_is_not_leaked(harness, inbox, caplog):
    caplog.set_level(logging.DEBUG, logger="signoff")
    issue = harness.file_issue()
    first_code = inbox.get_latest_code()
    harness.owner.label(issue, "Approved")
    assert (
        post_comments_and_get_status(
            harness, issue, "approve", "approve A2A2A2A2", f"approve {first_code} if tests pass"
        )
        == "awaiting"
    )
    assert inbox.get_latest_code() != first_code, "an exposed code must be replaced"
    assert post_comments_and_get_status(harness, issue, f"approve {first_code}") == "awaiting"
    assert post_comments_and_get_status(harness, issue, f"Approve {inbox.get_latest_code().lower()}.") == "approved"
    log_fields = [getattr(record, "fields", None) for record in caplog.records]
    outputs = [
        harness.claim_job(),
        harness.show(issue),
        harness.get_daemon_comments(issue),
        harness.linear.issue(issue).description,
        log_fields,
    ]
    assert not re.search(f"{first_code}|{inbox.get_latest_code()}", json.dumps(outputs), re.IGNORECASE)


def test_code_is_valid_for_one_revision_and_one_approval(harness, inbox):
    issue = harness.file_issue()
    stale_code = inbox.get_latest_code()
    post_comments_and_get_status(harness, issue, "deepen")
    harness.finish_job(harness.claim_job(), output={"how": "With a flag"})
    harness.poll()
    used_code = inbox.get_latest_code()
    assert post_comments_and_get_status(harness, issue, f"approve {stale_code}") == "awaiting"
    assert post_comments_and_get_status(harness, issue, f"approve {used_code}") == "approved"
    harness.finish_job(harness.claim_job(), ok=False)
    harness.poll()
    assert post_comments_and_get_status(harness, issue, "retry", f"retry {used_code}") == "blocked"
    assert post_comments_and_get_status(harness, issue, f"retry {inbox.get_latest_code()}") == "approved"


def test_wrong_code_attempts_are_rate_limited(harness, inbox):
    issue = harness.file_issue()
    assert (
        post_comments_and_get_status(harness, issue, *["approve B1B1B1B1"] * 5, f"approve {inbox.get_latest_code()}")
        == "awaiting"
    )
    harness.advance_clock(DAY)
    post_comments_and_get_status(harness, issue, "approve")
    assert post_comments_and_get_status(harness, issue, f"approve {inbox.get_latest_code()}") == "approved"


def test_codes_can_be_limited_to_categories(harness, inbox):
    harness.configure(notify={"code_categories": ["Security"]})
    assert (
        post_comments_and_get_status(harness, harness.file_issue("Widen access", category="security"), "approve")
        == "awaiting"
    )
    assert (
        post_comments_and_get_status(harness, harness.file_issue("Tidy a prompt", category="style"), "approve")
        == "approved"
    )


def test_undelivered_notification_stays_pending_and_blocks_nothing(harness):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        url = f"mailto://me:hunter2@127.0.0.1:{closed_socket.getsockname()[1]}?from=a@example.com&to=b@example.com"
        harness.configure(notify={"urls": [url]})
        harness.file_issue()
        assert post_comments_and_get_status(harness, harness.file_issue("Another idea"), "approve") == "approved"
    with harness.ledger.read() as tx:
        pending_message = tx.outbox.list_pending()[0]
    assert "not delivered" in pending_message.error
    assert "hunter2" not in repr(pending_message)


def test_code_exposed_in_a_non_approving_comment_is_invalidated(harness, inbox):
    issue = harness.file_issue()
    harness.owner.comment(issue, f"approve {inbox.get_latest_code()} but only after the freeze")
    harness.advance_clock(3)
    assert post_comments_and_get_status(harness, issue, f"approve {inbox.get_latest_code()}") == "awaiting"


def test_code_posted_on_another_issue_is_invalidated(harness, inbox):
    issue, code, other_issue = harness.file_issue(), inbox.get_latest_code(), harness.file_issue("Another idea")
    post_comments_and_get_status(harness, other_issue, f"approve {code} please")
    assert code not in json.dumps(harness.show(other_issue))
    assert post_comments_and_get_status(harness, issue, f"approve {code}") == "awaiting"
    assert post_comments_and_get_status(harness, issue, f"approve {inbox.get_latest_code()}") == "approved"


@pytest.mark.parametrize("command", ["done", "skip"])
def test_human_step_requires_its_own_code(harness, inbox, command):
    issue = harness.file_issue(human_steps=["Take a backup"])
    post_comments_and_get_status(harness, issue, f"approve {inbox.get_latest_code()}")
    step = harness.linear.issues()[-1]
    harness.advance_clock(200)
    harness.owner.move(step, "Done")
    post_comments_and_get_status(harness, step.identifier, command)
    assert harness.claim_job() is None
    assert step.state.type == "unstarted"
    assert "code" in harness.get_daemon_comments(step)[-1]
    post_comments_and_get_status(harness, step.identifier, f"{command} {inbox.get_latest_code()}")
    assert harness.claim_job()["notes"] == []


def test_manual_completion_requires_a_code(harness, inbox):
    issue = harness.file_issue()
    post_comments_and_get_status(harness, issue, f"approve {inbox.get_latest_code()}")
    harness.advance_clock(700)
    harness.owner.move(issue, "Done")
    assert post_comments_and_get_status(harness, issue, "done") == "approved"
    assert post_comments_and_get_status(harness, issue, f"done {inbox.get_latest_code()}") == "applied"


@pytest.mark.parametrize("answer_template", ["{} deploy a3f4c2d7", "deploy a3f4c2d7 {}", "answer: {}: deploy a3f4c2d7"])
def test_answer_requires_a_code_and_is_delivered_without_it(harness, inbox, answer_template):
    issue = harness.file_issue("What now?", kind="question")
    assert post_comments_and_get_status(harness, issue, "deploy it") == "awaiting"
    post_comments_and_get_status(harness, issue, answer_template.format(inbox.get_latest_code()))
    job = harness.claim_job()
    assert job["answer"] == "deploy a3f4c2d7"
    assert inbox.get_latest_code() not in json.dumps([job, harness.show(issue)])
