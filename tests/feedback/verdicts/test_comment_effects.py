"""The effects of inexact verdicts, of notes after an approval, and of completing an issue."""

import pytest

from proposals.times import DAY, HOUR, MINUTE

pytestmark = pytest.mark.slow

CALL = {"kind": "call", "tool": "deploy", "payload": {"env": "prod"}, "thread": "t1"}


@pytest.fixture(autouse=True)
def _default_grace_period(harness):
    harness.configure(verdicts={"hold_seconds": 30})


def post_comment(harness, issue, text, wait_seconds=1):
    """Post `text` as the owner, poll before and after `wait_seconds`, and return the daemon's new comments."""
    comment_count = len(harness.get_daemon_comments(issue))
    harness.owner.comment(issue, text)
    harness.poll()
    harness.advance_clock(wait_seconds)
    harness.poll()
    return harness.get_daemon_comments(issue)[comment_count:]


def file_issue(harness, *args, **fields):
    """File an issue, and poll so that its review request is posted."""
    issue = harness.file_issue(*args, **fields)
    harness.poll()
    return issue


def complete_issue(harness, issue):
    harness.owner.move(issue, "Done")
    harness.poll(2)


@pytest.mark.parametrize(("text", "expected_status"), [("no, too risky", "rejected"), ("not now", "deferred")])
def test_inexact_verdict_gets_one_reply_that_says_how_to_undo_it(harness, text, expected_status):
    issue = file_issue(harness)
    (reply,) = post_comment(harness, issue, text)
    assert harness.get_status(issue) == expected_status
    assert "`reopen`" in reply


@pytest.mark.parametrize("text", ["Rejected by mistake, please reopen", "I changed my mind", "undo"])
def test_retraction_reopens_a_rejection(harness, text):
    issue = file_issue(harness)
    post_comment(harness, issue, "reject too slow")
    assert len(post_comment(harness, issue, text)) == 1
    assert harness.get_status(issue) == "awaiting"
    assert harness.show(issue)["reason"] is None


def test_inexact_deferral_does_not_lift_a_rejection(harness):
    issue = file_issue(harness)
    post_comment(harness, issue, "reject")
    post_comment(harness, issue, "not now")
    assert harness.get_status(issue) == "rejected"
    assert harness.show(issue)["reason"] == "not now"


def test_inexact_rejection_after_a_revision_request_is_guidance(harness):
    issue = file_issue(harness)
    post_comment(harness, issue, "deepen")
    post_comment(harness, issue, "No, use a flag", wait_seconds=60)
    assert harness.claim_job("deepen")["notes"] == ["No, use a flag"]


@pytest.mark.parametrize(
    "text", ["We moved off Redis, so no reason to reopen this", "Not now, we can reopen it in May"]
)
def test_remark_that_mentions_reopening_is_the_reason_for_a_cancellation(harness, text):
    issue = file_issue(harness)
    post_comment(harness, issue, text)
    harness.owner.move(issue, "Canceled")
    harness.poll()
    assert harness.show(issue)["reason"] == text


@pytest.mark.parametrize("text", ["wait, not yet", "no, keep it", "Hold on", "never mind", "I changed my mind"])
def test_retraction_withdraws_a_revert_and_is_not_its_reason(harness, text):
    issue = file_issue(harness)
    post_comment(harness, issue, "approve now")
    harness.finish_job(harness.claim_job())
    post_comment(harness, issue, "revert: crashes after startup")
    (reply,) = post_comment(harness, issue, text, wait_seconds=60)
    assert "revert is withdrawn" in reply
    assert harness.claim_job("revert") is None
    assert harness.show(issue)["reason"] == "crashes after startup"


def test_early_note_withdraws_the_approval_and_the_reply_names_its_author(harness):
    harness.linear.second_owner.actor.name = "Grace Hopper"
    issue = file_issue(harness)
    post_comment(harness, issue, "approve", wait_seconds=10 * MINUTE)
    harness.linear.second_owner.comment(issue, "Is staging included?")
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert "Grace Hopper wrote" in harness.get_daemon_comments(issue)[-1]


def test_late_note_cancels_the_job_until_the_next_approval(harness):
    issue = file_issue(harness)
    post_comment(harness, issue, "approve", wait_seconds=11 * MINUTE)
    (reply,) = post_comment(harness, issue, "Picked up in a PR", wait_seconds=DAY)
    assert "approval stands" in reply
    assert post_comment(harness, issue, "The PR is in review") == []
    assert harness.get_status(issue) == "approved"
    assert "a note canceled the job" in harness.show(issue)["waiting_for"][0]
    assert harness.claim_job() is None
    post_comment(harness, issue, "approve")
    assert harness.claim_job() is None
    harness.advance_clock(30)
    harness.poll()
    assert harness.claim_job()["notes"] == ["Picked up in a PR", "The PR is in review"]
    assert harness.claim_job() is None


def test_late_note_cancels_the_job_of_an_approval_in_the_same_poll(harness):
    issue = file_issue(harness)
    harness.owner.comment(issue, "approve")
    harness.advance_clock(HOUR)
    assert len(post_comment(harness, issue, "Picked up in a PR", wait_seconds=60)) == 1
    assert harness.get_status(issue) == "approved"
    assert harness.claim_job() is None


@pytest.mark.parametrize("approval_age", [MINUTE, HOUR, 15 * DAY])
@pytest.mark.parametrize("uses_comment", [True, False])
def test_manual_work_after_an_approval_is_recorded_as_applied(harness, approval_age, uses_comment):
    issue = file_issue(harness)
    post_comment(harness, issue, "approve", wait_seconds=approval_age)
    post_comment(harness, issue, "Picked up in a PR")
    if uses_comment:
        post_comment(harness, issue, "done")
    else:
        complete_issue(harness, issue)
    assert harness.get_status(issue) == "applied"
    assert harness.linear.issue(issue).state.type == "completed"
    assert harness.claim_job() is None


def test_completion_after_a_late_objection_is_not_recorded_as_applied(harness):
    issue = file_issue(harness)
    post_comment(harness, issue, "approve", wait_seconds=HOUR)
    post_comment(harness, issue, "Wait, wrong database")
    complete_issue(harness, issue)
    assert harness.get_status(issue) == "awaiting"
    assert harness.linear.issue(issue).state.type != "canceled"


@pytest.mark.parametrize(
    "notes", [["Wait, wrong database"], ["Wait, wrong database", "Sorry"], ["actually this would delete customer data"]]
)
def test_completion_after_an_objection_lapses_the_proposal_and_keeps_the_state(harness, notes):
    issue = file_issue(harness)
    post_comment(harness, issue, "approve")
    for note in notes:
        post_comment(harness, issue, note)
    complete_issue(harness, issue)
    assert harness.get_status(issue) == "lapsed"
    assert harness.linear.issue(issue).state.type == "completed"


@pytest.mark.parametrize("poll_count", [0, 1])
@pytest.mark.parametrize(
    ("text", "expected_status"), [("approve", "approved"), ("defer 2 weeks", "deferred"), ("deepen", "deepening")]
)
def test_completion_does_not_undo_a_verdict_comment(harness, text, expected_status, poll_count):
    issue = file_issue(harness)
    harness.owner.comment(issue, text)
    harness.poll(poll_count)
    complete_issue(harness, issue)
    assert harness.get_status(issue) == expected_status
    assert harness.linear.issue(issue).state.type != "completed"
    assert any("stands" in reply for reply in harness.get_daemon_comments(issue))


def test_step_completion_has_a_grace_period(harness):
    issue = file_issue(harness, human_steps=["Take a backup"])
    post_comment(harness, issue, "approve", wait_seconds=HOUR)
    step = harness.linear.issues()[-1]
    post_comment(harness, step, "done", wait_seconds=20)
    assert harness.claim_job() is None
    post_comment(harness, step, "no, that was the wrong database", wait_seconds=60)
    assert harness.get_status(issue) == "approved"
    assert harness.claim_job() is None
    post_comment(harness, step, "done", wait_seconds=31)
    assert harness.claim_job()["kind"] == "approve"


@pytest.mark.parametrize(
    ("text", "expected_outcome"),
    [
        ("not yet, fix the import first", "new"),
        ("reject not yet", "new"),
        ("Reject: not now, the disk is full", "new"),
        ("no, not yet", "new"),
        ("reject not on a Friday", "suppressed"),
        ("nope", "suppressed"),
    ],
)
def test_postponed_call_is_filed_again(harness, text, expected_outcome):
    issue = file_issue(harness, "Deploy", **CALL)
    assert len(post_comment(harness, issue, text)) <= 1
    assert harness.claim_job()["kind"] == "suppress"
    assert harness.submit("Deploy", **CALL)["outcome"] == expected_outcome


@pytest.mark.parametrize(
    ("text", "expected_answer"),
    [
        ("No, use staging", "No, use staging"),
        ("not yet", "not yet"),
        ("later", "later"),
        (">= 5 replicas", ">= 5 replicas"),
        ("Use this:\n\n> Hello\n\nThanks,\nAda", "Use this:\n> Hello\nThanks,\nAda"),
        ("> Where?\n\nIn eu-west", "In eu-west"),
        ("eu-west\n\nOn Fri, Jan 8, 2027, signoff wrote:\n> Where?", "eu-west"),
    ],
)
def test_answer_is_verbatim_apart_from_the_quoted_question(harness, text, expected_answer):
    issue = file_issue(harness, "Where?", kind="question")
    post_comment(harness, issue, text, wait_seconds=31)
    assert harness.claim_job()["answer"] == expected_answer


@pytest.mark.parametrize("text", ["hmm, good question", "I am out of office until 18 January."])
def test_hesitation_or_automatic_reply_is_not_an_answer(harness, text):
    issue = file_issue(harness, "What is the limit?", kind="question")
    post_comment(harness, issue, text, wait_seconds=31)
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job() is None
