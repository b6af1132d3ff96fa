"""Calls and questions."""

import pytest

from feedback.server.declarations import OPERATIONS
from proposals.client.local import create_local_client

pytestmark = pytest.mark.slow

CALL = {"kind": "call", "tool": "deploy", "payload": {"env": "prod", "force": True}, "thread": "t1", "state": [7]}


@pytest.fixture(autouse=True)
def _disable_proposal_filing(harness):
    harness.configure(linear={"quiet_seconds": 190}, promotion={"max_open": 0})


def file_request(harness, what="Deploy", **fields):
    proposal_id = harness.submit(what, **fields)["id"]
    harness.poll()
    return harness.show(proposal_id)["issue"]["identifier"]


def post_comment_and_claim(harness, issue, text):
    harness.owner.comment(issue, text)
    harness.poll()
    return harness.claim_job()


def test_call_is_shown_in_a_comment_and_its_approval_covers_no_other_call(harness):
    first, second = file_request(harness, **CALL), file_request(harness, **CALL, request_id="second")
    (call_comment,) = harness.get_daemon_comments(first)
    assert all(text in call_comment for text in ("deploy", '"env": "prod"', '"force": true', harness.owner.url))
    job = post_comment_and_claim(harness, first, "approve")
    assert {name: job["proposal"][name] for name in CALL} == CALL
    assert harness.get_status(second) == "awaiting"
    assert harness.claim_job() is None
    assert create_local_client(harness.operations, OPERATIONS).call("report", {})["approved"] == 0


def test_rejected_call_creates_a_suppress_job_and_stays_suppressed(harness):
    job = post_comment_and_claim(harness, file_request(harness, **CALL), "reject not on a Friday")
    assert job["kind"] == "suppress"
    assert job["notes"] == ["not on a Friday"]
    assert job["proposal"]["state"] == [7]
    assert harness.submit("Ship it", **CALL)["outcome"] == "suppressed"
    assert harness.submit("Deploy", **CALL | {"thread": "t2"})["outcome"] == "new"


def test_call_cannot_bypass_the_rejection_of_an_idea(harness):
    harness.configure(promotion={"max_open": 1})
    post_comment_and_claim(harness, harness.file_issue("Skip the tests"), "reject")
    assert harness.submit("skip the tests.", **CALL)["outcome"] == "suppressed"


def test_expiry_creates_a_suppress_job_and_a_late_approval_is_refused(harness):
    issue = file_request(harness, **CALL, expires_in_seconds=60)
    harness.advance_clock(61)
    job = post_comment_and_claim(harness, issue, "approve")
    assert job["kind"] == "suppress"
    assert job["receipt"]["verdict"] == "expired"
    assert harness.claim_job() is None
    harness.poll()
    refusal, expiry_notice = harness.get_daemon_comments(issue)[1:]
    assert "Too late" in refusal
    assert "expired" in expiry_notice
    assert harness.linear.issue(issue).state.type == "canceled"


def test_approval_requires_the_comment_that_shows_the_call(harness):
    issue = file_request(harness, **CALL)
    harness.poll()
    harness.non_owner.delete_comment(harness.linear.issue(issue).comments[0].id)
    assert post_comment_and_claim(harness, issue, "approve") is None
    assert '"env": "prod"' in harness.get_daemon_comments(issue)[-1]
    assert post_comment_and_claim(harness, issue, "approve")["kind"] == "approve"


def test_requests_have_their_own_open_limit(harness):
    harness.configure(requests={"max_open": 1})
    issue, queued_reply = file_request(harness, **CALL), harness.submit("Later", **CALL, request_id="later")
    harness.poll()
    assert harness.show(queued_reply["id"])["waiting_for"][0].startswith("requests.max_open")
    post_comment_and_claim(harness, issue, "approve")
    assert harness.get_status(queued_reply["id"]) == "awaiting"


@pytest.mark.parametrize(
    ("options", "comment", "expected_answer"),
    [
        ([], "Use **staging**,\nplease", "Use staging,\nplease"),
        ([], "approve", "approve"),
        ([], "Reject duplicates", "Reject duplicates"),
        (["Staging", "Prod"], "Prod?", None),
        (["Staging", "Reject"], "reject.", "Reject"),
        (["Staging", "Prod"], "2", "Prod"),
        (["2", "1"], "1", "1"),
        (["2", "3", "5"], "2", "2"),
        (["2", "3", "5"], "b", "3"),
        (["2", "3", "5"], "Option 2", None),
        (["3 retries", "5 retries"], "2", None),
        (["Staging", "Prod"], "Option 2", "Prod"),
        (["Staging", "Prod"], "prod please", "Prod"),
        (["Staging", "Prod"], "answer: neither", "neither"),
        (["Yes", "No"], "no", "No"),
        ([], "no", "no"),
        ([], "42.", "42."),
        (["eu", "us"], "2. us", "us"),
        (["eu", "us"], "1)", "eu"),
        ([], "rm __init__.py 2*3*4", "rm __init__.py 2*3*4"),
        ([], "hold on let me think", None),
        ([], "deploy a3f4c2d7", "deploy a3f4c2d7"),
        ([], "What do you mean?", None),
        ([], "what do you mean", None),
        ([], "answer: Why not?", "Why not?"),
        ([], "note: back on Monday", None),
        (["Staging", "Prod"], "either", None),
    ],
)
def test_an_owners_comment_answers_a_question(harness, options, comment, expected_answer):
    issue = file_request(harness, "Where?", kind="question", options=options)
    harness.non_owner.comment(issue, "1")
    job = post_comment_and_claim(harness, issue, comment)
    assert (job and job["answer"]) == expected_answer
    assert harness.get_status(issue) == ("answered" if expected_answer else "awaiting")


def test_claim_can_be_filtered_by_proposal_thread_or_source(harness):
    issues = [
        file_request(harness, **CALL | {"thread": thread, "source": source}) for thread, source in ("aX", "bY", "cY")
    ]
    for issue in issues:
        harness.owner.comment(issue, "approve")
    harness.poll()
    claim_filters = [{"proposal": harness.show(issues[2])["id"]}, {"thread": "c"}, {"source": "y"}, {"thread": "a"}]
    jobs = [harness.operations.claim(["approve"], 60, **claim_filter) for claim_filter in claim_filters]
    assert [job and job["proposal"]["thread"] for job in jobs] == ["c", None, "b", "a"]


@pytest.mark.parametrize(("comment", "expected_status"), [("approve", "running"), ("reject", "rejected")])
def test_verdict_before_the_deadline_survives_an_outage(harness, comment, expected_status):
    issue = file_request(harness, **CALL, expires_in_seconds=3600)
    harness.owner.comment(issue, comment)
    harness.advance_clock(7200)
    harness.poll()
    assert harness.claim_job()["receipt"]["verdict"] == comment
    assert harness.get_status(issue) == expected_status


def test_job_is_created_when_a_call_is_done_manually_or_its_duplicate_is_rejected(harness):
    harness.configure(requests={"max_open": 1})
    issue, duplicate_id = file_request(harness, **CALL), harness.submit("Deploy", **CALL, request_id="twin")["id"]
    post_comment_and_claim(harness, issue, "reject")
    assert harness.claim_job()["proposal"]["id"] == duplicate_id
    assert harness.get_status(duplicate_id) == "lapsed"
    other_issue = file_request(harness, **CALL | {"thread": "t2"})
    harness.owner.comment(other_issue, "approve")
    assert post_comment_and_claim(harness, other_issue, "done")["receipt"]["verdict"] == "done"


@pytest.mark.parametrize(
    ("second_comment", "expected_answer"),
    [
        ("answer: us", "us"),
        ("thanks", "eu"),
        ("note: the cheaper one", "eu"),
        *((text, None) for text in ("us", "Wait, stop", "yes", "no", "Sure, go ahead", "Which account?", "reopen")),
    ],
)
def test_a_second_comment_withdraws_a_free_text_answer_unless_it_is_prefixed(harness, second_comment, expected_answer):
    harness.configure(verdicts={"hold_seconds": 30})
    issue = file_request(harness, "Where?", kind="question")
    assert post_comment_and_claim(harness, issue, "eu") is None
    assert post_comment_and_claim(harness, issue, second_comment) is None
    harness.advance_clock(31)
    harness.poll()
    job = harness.claim_job()
    assert (job and job["answer"]) == expected_answer
    assert harness.claim_job() is None
    if expected_answer:
        assert post_comment_and_claim(harness, issue, "ap") is None
        assert "Too late" in harness.get_daemon_comments(issue)[-1]
