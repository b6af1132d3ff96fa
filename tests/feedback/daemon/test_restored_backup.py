"""Recovery after the ledger is restored from an older backup."""

import sqlite3
from contextlib import closing, contextmanager

import pytest

from proposals.times import DAY
from tests.harness import DaemonHarness

pytestmark = pytest.mark.slow


@contextmanager
def restore_backup_afterwards(harness):
    """Back up the ledger on entry and restore it on exit, discarding the changes made in the block."""
    with closing(sqlite3.connect(harness.ledger.name)) as live, closing(sqlite3.connect(":memory:")) as backup:
        live.backup(backup)
        yield
        harness.poll(2)
        backup.backup(live)
    harness.configure()
    harness.advance_clock(100)


def poll_until_idle(harness):
    harness.poll(3)
    harness.linear.requests.clear()
    harness.poll()
    assert len(harness.linear.requests) == 1


@pytest.mark.parametrize("method", ["label", "comment"])
@pytest.mark.parametrize("backup_status", ["collecting", "awaiting", "approved"])
def test_proposal_applied_after_the_backup_is_not_applied_again(harness, backup_status, method):
    def file_issue():
        harness.poll()
        harness.advance_clock(200)

    def approve_issue():
        getattr(harness.owner, method)("ENG-1", "Approved")
        harness.poll()

    proposal_id = harness.submit(promote=True)["id"]
    steps = [file_issue, approve_issue, lambda: harness.finish_job(harness.claim_job())]
    completed_count = ["collecting", "awaiting", "approved"].index(backup_status)
    for step in steps[:completed_count]:
        step()
    with restore_backup_afterwards(harness):
        for step in steps[completed_count:]:
            step()
    harness.poll()
    assert harness.get_status(proposal_id) == "blocked"
    assert harness.claim_job() is None
    assert len(harness.linear.issues()) == 1
    poll_until_idle(harness)
    assert "restored_backup" in harness.get_daemon_comments("ENG-1")[-1]
    harness.owner.comment("ENG-1", "retry")
    harness.poll()
    assert harness.claim_job()["proposal"]["id"] == proposal_id


def test_rejections_are_recovered_and_every_open_approval_is_blocked(harness):
    known, approved = harness.file_issue("Known idea"), harness.file_issue("Approved idea")
    harness.owner.label(approved, "Approved")
    harness.poll(2)
    with restore_backup_afterwards(harness):
        by_label, by_deleted_comment, undecided = (
            harness.file_issue(f"Lost idea {index} " + "long " * 60) for index in range(3)
        )
        harness.owner.comment(known, "reject")
        harness.owner.label(by_label, "Rejected")
        comment_id = harness.owner.comment(by_deleted_comment, "reject")
        harness.poll()
        harness.owner.delete_comment(comment_id)
        harness.advance_clock(8 * DAY)
    poll_until_idle(harness)
    ideas = ["Known idea", *(f"Lost idea {index} " + "long " * 60 for index in range(3))]
    assert [harness.submit(what)["outcome"] for what in ideas] == ["suppressed"] * 3 + ["new"]
    assert harness.get_status(approved) == "blocked"
    assert harness.claim_job("approve") is None
    assert "cannot be applied" in harness.get_daemon_comments(undecided)[-1]


def test_issue_created_manually_by_the_daemons_user_is_ignored(harness):
    issue = harness.file_issue()
    harness.owner.label(issue, "Approved")
    other_issue = harness.linear.member.create_issue("Order more coffee")
    poll_until_idle(harness)
    assert harness.get_status(issue) == "approved"
    assert other_issue.comments == []


def test_nothing_is_filed_until_an_unknown_issue_has_been_read(harness):
    proposal_id = harness.submit(promote=True)["id"]
    with restore_backup_afterwards(harness):
        harness.poll()
        harness.advance_clock(200)
        harness.owner.comment("ENG-1", "reject")
    harness.linear.fail("bad_gateway", operation="Read", times=3)
    poll_until_idle(harness)
    assert harness.get_status(proposal_id) == "rejected"
    assert len(harness.linear.issues()) == 1


def test_verdict_after_a_lost_rejection_takes_effect(harness):
    issue = harness.file_issue()
    with restore_backup_afterwards(harness):
        harness.owner.comment(issue, "reject")
    harness.owner.comment(issue, "reopen")
    poll_until_idle(harness)
    assert harness.get_status(issue) == "awaiting"


def test_retried_write_does_not_hide_a_lost_write(harness):
    issue = harness.file_issue()
    harness.owner.label(issue, "Approved")
    harness.linear.fail("bad_gateway", operation="UpdateIssue")
    harness.poll(3)
    harness.advance_clock(100)
    harness.finish_job(harness.claim_job(), ok=False)
    harness.poll(2)
    harness.advance_clock(100)
    with restore_backup_afterwards(harness):
        harness.owner.label(issue, "Approved")
        harness.poll()
        assert harness.claim_job()
    poll_until_idle(harness)
    assert harness.get_status(issue) == "blocked"
    assert harness.claim_job() is None


def test_claim_marker_is_detected_after_a_restore(harness):
    issue = harness.file_issue()
    harness.owner.label(issue, "Approved")
    harness.poll(3)
    with restore_backup_afterwards(harness):
        assert harness.claim_job()
    assert len(harness.get_daemon_comments(issue)) == 2  # the review request and the acknowledgement
    harness.poll()
    assert harness.get_status(issue) == "blocked"
    assert harness.claim_job() is None


@pytest.mark.parametrize("is_answered_before_backup", [False, True])
def test_an_answer_is_not_sent_twice(harness, is_answered_before_backup):
    issue = harness.file_issue("Where?", kind="question")

    def post_answer():
        harness.owner.comment(issue, "eu")
        harness.poll(2)

    if is_answered_before_backup:
        post_answer()
    with restore_backup_afterwards(harness):
        if not is_answered_before_backup:
            post_answer()
        harness.finish_job(harness.claim_job())
    poll_until_idle(harness)
    assert harness.get_status(issue) == "blocked"
    assert harness.claim_job() is None
    harness.owner.comment(issue, "retry")
    harness.poll()
    assert harness.claim_job()["answer"] == "eu"


def test_a_lost_lapse_is_not_recovered_as_a_rejection(harness):
    issue = harness.file_issue()
    with restore_backup_afterwards(harness):
        harness.owner.move(issue, "Done")
    poll_until_idle(harness)
    assert harness.get_status(issue) == "lapsed"
    assert harness.submit()["outcome"] == "new"
    assert len(harness.get_daemon_comments(issue)) == 2


@pytest.mark.parametrize("team", ["ENG", "OPS"])
def test_two_ledgers_with_one_tracker_identity_are_isolated(harness, tmp_path, team):
    harness.linear.add_team("OPS")
    issue = harness.file_issue(human_steps=["Take a backup"])
    harness.linear.team_key = team
    (tmp_path / "staging").mkdir()
    with closing(DaemonHarness(harness.linear, tmp_path / "staging")) as staging:
        staging.clock_offset_seconds = harness.clock_offset_seconds
        other_issue = staging.file_issue()
        for identifier in (issue, other_issue):
            harness.owner.label(identifier, "Approved")
        for _ in range(3):
            staging.poll()
            harness.poll()
        for instance in (harness, staging):
            assert [proposal["status"] for proposal in instance.operations.list_proposals()] == ["approved"]
        for tracker_issue in harness.linear.issues()[::2]:
            assert f"ledger `{harness.daemon.context.ledger_name}`" in tracker_issue.description


@pytest.mark.parametrize(("comment", "expected_status"), [("hurt: slow", "applied"), ("revert: slow", "blocked")])
def test_hurt_verdict_survives_a_backup_from_before_application(harness, comment, expected_status):
    issue = harness.file_issue()
    with restore_backup_afterwards(harness):
        harness.owner.comment(issue, "approve")
        harness.poll()
        harness.finish_job(harness.claim_job())
        harness.poll()
        harness.owner.comment(issue, comment)
    harness.poll(3)
    assert harness.get_status(issue) == expected_status
    assert harness.claim_job("approve", "revert") is None
    assert harness.submit()["outcome"] == "suppressed"
    assert harness.show(issue)["reason"] == "slow"
