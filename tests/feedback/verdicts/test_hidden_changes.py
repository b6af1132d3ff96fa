"""Tracker changes that are not visible in any single issue snapshot."""

import pytest

from proposals.times import DAY

pytestmark = pytest.mark.slow


def test_label_added_under_a_temporary_name_does_not_approve(harness):
    issue = harness.file_issue()
    renames = [("Approved", "Spare"), ("Rejected", "Approved"), ("Spare", "Rejected")]
    for old_name, new_name in renames:
        harness.non_owner.rename_label(old_name, new_name)
    harness.owner.label(issue, "Rejected")
    harness.advance_clock(5)
    for old_name, new_name in renames:
        harness.non_owner.rename_label(old_name, new_name)
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job() is None
    harness.advance_clock(100)
    harness.owner.label(issue, "Approved")
    harness.poll()
    assert harness.get_status(issue) == "approved"


def test_edit_reverted_before_history_starts_prevents_approval(harness):
    harness.configure(linear={"quiet_seconds": 190})
    issue = harness.file_issue(age=5)
    original_title = harness.linear.issue(issue).title
    harness.non_owner.edit(issue, title="Something harmless")
    harness.owner.comment(issue, "approve")
    harness.advance_clock(1)
    harness.non_owner.edit(issue, title=original_title)
    harness.poll()
    assert harness.get_status(issue) == "awaiting"
    assert "first three minutes" in harness.get_daemon_comments(issue)[0]


def test_lapsed_issue_cannot_be_reopened_while_its_successor_is_open(harness):
    lapsed_issue = harness.file_issue()
    harness.owner.move(lapsed_issue, "Done")
    harness.poll()
    successor = harness.file_issue()
    harness.owner.comment(lapsed_issue, "reopen")
    harness.poll()
    assert harness.get_status(lapsed_issue) == "lapsed"
    assert harness.get_status(successor) == "awaiting"
    assert "filed again" in harness.get_daemon_comments(lapsed_issue)[-1]


def test_deleted_approval_is_detected_while_its_job_is_unclaimed(harness):
    issue = harness.file_issue()
    comment_id = harness.owner.comment(issue, "approve")
    harness.poll(3)
    harness.owner.delete_comment(comment_id)
    harness.advance_clock(61)
    harness.poll()
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job() is None


def test_failed_label_restore_keeps_the_verdict_and_adds_no_replies(harness):
    issue = harness.file_issue()
    harness.owner.label(issue, "Approved")
    harness.poll(2)
    harness.non_owner.unlabel(issue, "Approved")
    harness.linear.fail("refused", operation="UpdateIssue", times=3)
    for _ in range(5):
        harness.poll()
        harness.advance_clock(40)
    assert harness.get_status(issue) == "approved"
    assert harness.linear.issue(issue).label_names == ["Approved"]
    assert len(harness.get_daemon_comments(issue)) == 3


def test_approval_survives_an_auto_close_during_an_outage(harness):
    issue = harness.file_issue()
    harness.owner.comment(issue, "approve")
    harness.advance_clock(40 * DAY)
    harness.linear.auto_close(issue)
    harness.poll()
    assert harness.claim_job()["kind"] == "approve"
    assert harness.linear.issue(issue).state.type == "started"


def test_unarchived_issue_is_not_archived_again_immediately(harness):
    issue = harness.file_issue()
    harness.owner.label(issue, "Rejected")
    harness.poll()
    harness.advance_clock(8 * DAY)
    harness.poll(2)
    harness.owner.unarchive(issue)
    harness.poll(2)
    harness.owner.unlabel(issue, "Rejected")
    harness.poll()
    assert harness.get_status(issue) == "awaiting"


def test_missing_issue_lapses_only_after_repeated_reads(harness):
    issue = harness.file_issue()
    harness.linear.purge(issue)
    harness.advance_clock(3600)
    harness.poll()
    assert harness.get_status(issue) == "awaiting"
    for _ in range(6):
        harness.advance_clock(100)
        harness.poll()
    assert harness.get_status(issue) == "lapsed"


def test_owner_cancel_counts_after_a_non_owner_cancel_and_a_lost_response(harness):
    issue = harness.file_issue()
    harness.non_owner.move(issue, "Canceled")
    harness.linear.fail("lost_reply", operation="UpdateIssue")
    harness.poll()
    harness.advance_clock(5)
    harness.owner.move(issue, "Canceled")
    harness.poll()
    assert harness.get_status(issue) == "rejected"
