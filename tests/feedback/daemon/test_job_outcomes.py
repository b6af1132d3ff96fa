"""Replies to answers, reports of jobs that exhaust their attempts, and the input of a revert job."""

import json
from types import SimpleNamespace

import pytest

from proposals.client.functions import create_success_outcome
from proposals.model.job import MAX_ATTEMPTS
from proposals.model.proposal import MAX_RESULT_BYTES

pytestmark = pytest.mark.slow

PASSWORD_URL = "postgres://app:" + "Vq7mZx2LpR9" + "@db/app"


def ask_question(harness, **fields):
    question_id = harness.submit("Which region?", kind="question", **fields)["id"]
    harness.poll()
    return harness.show(question_id)["issue"]["identifier"]


def post_comments_and_poll(harness, issue, *texts):
    for text in texts:
        harness.owner.comment(issue, text)
    harness.poll()


def fail_every_attempt(harness):
    for _ in range(MAX_ATTEMPTS):
        harness.finish_job(harness.claim_job(), ok=False, output="ImportError: no module named resume")
    harness.poll(2)


def request_revert(harness, output):
    issue = harness.file_issue()
    post_comments_and_poll(harness, issue, "approve")
    harness.finish_job(harness.claim_job(), output=output)
    harness.poll()
    post_comments_and_poll(harness, issue, "revert")
    return issue


def test_an_answer_that_fails_every_attempt_blocks_its_question_until_the_owner_retries(harness):
    issue = ask_question(harness)
    post_comments_and_poll(harness, issue, "eu")
    fail_every_attempt(harness)
    assert harness.get_status(issue) == "blocked"
    assert harness.owner.url in harness.get_daemon_comments(issue)[-1]
    assert "no module named resume" in harness.get_daemon_comments(issue)[-1]
    post_comments_and_poll(harness, issue, "retry")
    assert harness.claim_job()["answer"] == "eu"


def test_a_late_success_unblocks_the_question(harness):
    issue = ask_question(harness)
    post_comments_and_poll(harness, issue, "eu")
    for _ in range(MAX_ATTEMPTS):
        job = harness.claim_job()
        harness.advance_clock(61)
        harness.poll()
    assert harness.get_status(issue) == "blocked"
    assert harness.finish_job(job)["status"] == "answered"


@pytest.mark.parametrize(("kind", "verdict"), [("proposal", "reject"), ("call", "reject"), ("call", "not now")])
def test_a_suppress_job_that_fails_every_attempt_is_reported_once(harness, kind, verdict):
    issue = harness.file_issue(kind=kind, tool="deploy" if kind == "call" else None)
    post_comments_and_poll(harness, issue, verdict)
    status = harness.get_status(issue)
    fail_every_attempt(harness)
    assert sum("`suppress` handler" in comment for comment in harness.get_daemon_comments(issue)) == 1
    assert harness.get_status(issue) == status


def test_a_comment_after_an_objection_is_no_answer_until_the_owner_is_asked_again(harness):
    issue = ask_question(harness)
    post_comments_and_poll(harness, issue, "eu", "Wait, stop", "I need to check")
    assert harness.claim_job() is None
    assert "your answer is withdrawn" in harness.get_daemon_comments(issue)[-1]
    post_comments_and_poll(harness, issue, "us")
    assert harness.claim_job()["answer"] == "us"


def test_the_reply_to_an_option_names_the_option(harness):
    issue = ask_question(harness, options=["Frankfurt", "Virginia"])
    post_comments_and_poll(harness, issue, "1", "2")
    (reply,) = [comment for comment in harness.get_daemon_comments(issue) if comment.startswith("Your answer")]
    assert "Virginia" in reply
    assert "Frankfurt" not in reply


@pytest.mark.parametrize(
    "result",
    [{"previous": PASSWORD_URL, "summary": PASSWORD_URL}, {"backup": "x" * 70_000}, "é" * 400_000 + PASSWORD_URL],
    ids=["password", "large object", "large text"],
)
def test_a_revert_job_receives_the_exact_result_and_displays_mask_it(harness, result):
    issue = request_revert(harness, result)
    assert harness.claim_job("revert")["result"] == result
    assert "Vq7mZx2LpR9" not in json.dumps([harness.show(issue), harness.get_daemon_comments(issue)])


def test_a_revert_never_receives_a_truncated_result(harness):
    issue = request_revert(harness, "x" * (MAX_RESULT_BYTES + 1))
    assert harness.claim_job("revert") is None
    assert "1 MiB" in harness.show(issue)["blocked"]["detail"]
    harness.poll()
    post_comments_and_poll(harness, issue, "retry")
    assert harness.claim_job("revert")["result"] is None


def test_a_python_handlers_result_is_not_inflated_by_escapes():
    result = {"backup": "é" * 400_000 + "\ud800"}
    output = create_success_outcome(SimpleNamespace(output={}), result).output
    assert len(output.encode()) < MAX_RESULT_BYTES
    assert json.loads(output) == result
