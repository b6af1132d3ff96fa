"""Owner comments that are not exact commands, with the default grace period."""

import pytest

from proposals.times import DAY, MINUTE

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _default_grace_period(harness):
    harness.configure(verdicts={"hold_seconds": 30})


def post_comments_and_poll(harness, issue, *comments, wait_seconds=0):
    """Post each comment as the owner and poll, then advance the clock by `wait_seconds` and poll again."""
    for comment in comments:
        harness.owner.comment(issue, comment)
        harness.poll()
        harness.advance_clock(1)
    harness.advance_clock(wait_seconds)
    harness.poll()


@pytest.mark.parametrize("in_same_poll", [True, False])
@pytest.mark.parametrize(
    "objection",
    [
        "Wait, stop! Wrong database.",
        "no",
        "Oops, reject",
        "Reopen please",
        "Halt, falsche Datenbank",
        "等等",
        "👎",
        "...",
    ],
)
def test_objection_withdraws_approval_and_gets_a_reply(harness, objection, in_same_poll):
    issue = harness.file_issue()
    harness.owner.comment(issue, "approve")
    harness.poll(0 if in_same_poll else 1)
    post_comments_and_poll(harness, issue, objection, wait_seconds=60)
    assert harness.claim_job("approve") is None
    (reply,) = harness.get_daemon_comments(issue)[1 if in_same_poll else 2 :]  # after the acknowledgement
    assert "nothing will run" in reply or "will not run" in reply


def test_approval_after_an_objection_carries_the_objection_as_a_note(harness):
    issue = harness.file_issue()
    post_comments_and_poll(harness, issue, "I approve", "Is staging included?", "approve it", wait_seconds=60)
    assert harness.claim_job()["notes"] == ["Is staging included?"]


@pytest.mark.parametrize("comments", [["approve now"], ["approve", "approve now"]])
def test_approve_now_skips_the_grace_period(harness, comments):
    issue = harness.file_issue()
    post_comments_and_poll(harness, issue, *comments)
    assert harness.claim_job()["kind"] == "approve"


@pytest.mark.parametrize(("mentioned_name", "expected_status"), [("Gatekeeper", "approved"), ("Stranger", "awaiting")])
def test_only_a_mention_of_signoff_may_precede_a_verdict(harness, mentioned_name, expected_status):
    harness.linear.member.actor.name = "Gatekeeper"
    issue = harness.file_issue()
    post_comments_and_poll(harness, issue, f"@{mentioned_name} approve")
    assert harness.get_status(issue) == expected_status


def test_guidance_can_follow_a_label_and_a_later_revision_keeps_its_grace_period(harness):
    issue = harness.file_issue()
    harness.owner.label(issue, "Re-evaluate")
    harness.poll()
    assert harness.claim_job() is None
    post_comments_and_poll(harness, issue, "Use a flag instead", wait_seconds=30)
    job = harness.claim_job()
    assert job["notes"] == ["Use a flag instead"]
    assert len(harness.get_daemon_comments(issue)) == 1
    harness.finish_job(job, output={"how": "With a flag"})
    harness.poll()
    post_comments_and_poll(harness, issue, "approve now", wait_seconds=500)
    assert harness.get_status(issue) == "approved"
    assert harness.claim_job() is None


@pytest.mark.parametrize(
    ("note", "gap_seconds", "verdict", "expected_reason"),
    [
        ("Nice idea", 40 * DAY, "reject", None),
        ("Too slow for us", 11 * MINUTE, "reject", None),
        ("Too slow for us", 9 * MINUTE, "reject", "Too slow for us"),
        ("Too slow for us", MINUTE, "reject: too risky", "too risky"),
        ("Oops, reject", MINUTE, "reject", None),
        ("approve if it is cheap", MINUTE, "no", None),
        ("yes", MINUTE, "reject", None),
    ],
)
def test_recent_note_becomes_the_rejection_reason(harness, note, gap_seconds, verdict, expected_reason):
    issue = harness.file_issue()
    harness.owner.comment(issue, note)
    harness.advance_clock(gap_seconds)  # no poll in between, as during a daemon outage
    post_comments_and_poll(harness, issue, verdict)
    assert harness.show(issue)["reason"] == expected_reason
    assert harness.claim_job()["notes"] == ([expected_reason] if expected_reason else [])


def test_note_by_another_owner_is_not_the_rejection_reason(harness):
    issue = harness.file_issue()
    harness.linear.second_owner.comment(issue, "Too slow for us")
    post_comments_and_poll(harness, issue, "reject")
    assert harness.show(issue)["reason"] is None


def test_notes_within_a_day_extend_the_rejection_reason_and_reopen_clears_it(harness):
    issue = harness.file_issue()
    post_comments_and_poll(harness, issue, "reject too slow", "And it costs too much", wait_seconds=2 * DAY)
    post_comments_and_poll(harness, issue, "Unrelated")
    assert harness.show(issue)["reason"] == "too slow\nAnd it costs too much"
    post_comments_and_poll(harness, issue, "reopen", "approve", wait_seconds=60)
    assert harness.show(issue)["reason"] is None
    assert harness.claim_job()["notes"] == []


def test_prefixed_note_gets_only_a_reaction_and_reaches_the_job_verbatim(harness):
    issue = harness.file_issue()
    post_comments_and_poll(harness, issue, "note: deploy a3f4c2d7", "approve", wait_seconds=60)
    note = next(c for c in harness.linear.issue(issue).comments if c.body.startswith("note:"))
    assert len(note.reactions) == 1
    assert len(harness.get_daemon_comments(issue)) == 2  # the review request and the approval's acknowledgement
    assert harness.claim_job()["notes"] == ["deploy a3f4c2d7"]


def test_approval_unclaimed_for_two_weeks_expires(harness):
    issue = harness.file_issue()
    post_comments_and_poll(harness, issue, "approve", wait_seconds=60)
    post_comments_and_poll(harness, issue, wait_seconds=14 * DAY)
    assert harness.claim_job() is None
    assert harness.get_status(issue) == "awaiting"
    post_comments_and_poll(harness, issue, "approve", wait_seconds=60)  # before the new review request is posted
    assert harness.claim_job()["kind"] == "approve"


def test_multipart_issue_body_is_approvable_only_while_all_parts_exist(harness):
    diff = "--- a/x\n+++ b/x\n@@ -0,0 +1,3000 @@\n" + "".join(f"+line {n} of a long new file\n" for n in range(3000))
    issue = harness.file_issue(payload={"diff": diff})
    tracker_issue = harness.linear.issue(issue)
    assert "+line 2999 " in "".join(harness.get_daemon_comments(issue))
    comment_count = len(harness.get_daemon_comments(issue))
    post_comments_and_poll(harness, issue, "approve")
    harness.non_owner.delete_comment(tracker_issue.comments[0].id)
    post_comments_and_poll(harness, issue, wait_seconds=60)
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job() is None
    assert len(harness.get_daemon_comments(issue)) == 2 * comment_count  # with one acknowledgement of the approval
    post_comments_and_poll(harness, issue, "approve", wait_seconds=60)
    assert harness.claim_job()["proposal"]["payload"] == {"diff": diff}
