"""A job that starts work is granted only after a fresh read of its issue and a claim marker on it."""

import json
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from unittest.mock import Mock

import pytest

from feedback.tracker.protocol import DeclinedError, WriteDeferredError
from proposals.model.job import MARKER_MAX_AGE, MAX_MARKERS
from proposals.polling import Poller
from tests.harness import KINDS, SIGNOFF

pytestmark = pytest.mark.slow


def file_approved_issue(harness, what="Cache the tool list", **fields):
    """Return the issue and the approving comment of a proposal whose job is ready, after the default grace period."""
    harness.configure(verdicts={"hold_seconds": 30})
    issue = harness.file_issue(what, **fields)
    harness.poll()
    comment_id = harness.owner.comment(issue, "approve")
    harness.poll()
    harness.advance_clock(31)
    harness.poll(2)
    return issue, comment_id


def try_claim(harness):
    return harness.operations.try_claim(KINDS, 60, Poller(0), threading.Event(), {})


def count_markers(harness, issue):
    own_comments = [
        comment for comment in harness.linear.issue(issue).comments if comment.user.id == harness.linear.member.id
    ]
    return sum(bool(comment.reactions) + ("taking this up" in comment.body) for comment in own_comments)


@contextmanager
def restore_afterwards(harness):
    with closing(sqlite3.connect(harness.ledger.name)) as live, closing(sqlite3.connect(":memory:")) as backup:
        live.backup(backup)
        yield
        backup.backup(live)
    harness.configure()


@contextmanager
def run_daemon(harness):
    """Run the real daemon on the default poll interval, until after its first cycle."""
    started_at = time.time()
    with subprocess.Popen([*SIGNOFF, "run"], env=harness.build_environment(), stderr=subprocess.DEVNULL) as daemon:
        try:
            while not started_at <= (read_last_poll(harness) or 0) <= time.time():
                assert time.time() < started_at + 60, "the daemon never polled"
                time.sleep(0.05)
            yield daemon
        finally:
            daemon.kill()


def read_last_poll(harness):
    with harness.ledger.read() as tx:
        return tx.metadata.get("last_good_poll")


def test_a_claim_is_granted_only_after_the_read_and_the_marker(harness):
    issue, _ = file_approved_issue(harness)
    harness.daemon.serve_claims()
    assert try_claim(harness) is None
    assert harness.show(issue)["waiting_for"][0].startswith("claim:")
    assert count_markers(harness, issue) == 0
    harness.poll()
    assert count_markers(harness, issue) == 1
    assert try_claim(harness)["kind"] == "approve"
    harness.poll(2)
    assert count_markers(harness, issue) == 1


def test_a_read_older_than_two_poll_intervals_is_repeated_without_a_second_marker(harness):
    issue, _ = file_approved_issue(harness)
    harness.daemon.serve_claims()
    try_claim(harness)
    harness.poll()
    harness.advance_clock(2 * harness.settings.linear.interval_seconds + 1)
    assert try_claim(harness) is None
    harness.poll()
    assert try_claim(harness) is not None
    assert count_markers(harness, issue) == 1


@pytest.mark.parametrize("change", ["edit", "delete", "trash", "purge"])
def test_change_that_no_poll_reports_prevents_the_claim(harness, change):
    issue, comment_id = file_approved_issue(harness)
    proposal_id = harness.show(issue)["id"]
    {
        "edit": lambda: harness.owner.edit_comment(comment_id, "reject", silently=True),
        "delete": lambda: harness.owner.delete_comment(comment_id),
        "trash": lambda: harness.owner.trash(issue),
        "purge": lambda: harness.linear.purge(issue),
    }[change]()
    assert harness.claim_job() is None
    assert "job_claimed" not in [event["type"] for event in harness.show(proposal_id)["events"]]


def test_abandoned_claims_cause_a_bounded_number_of_markers(harness):
    issue, _ = file_approved_issue(harness)
    harness.daemon.serve_claims()
    for _ in range(2 * MAX_MARKERS):
        assert try_claim(harness) is None
        harness.poll()
        harness.advance_clock(MARKER_MAX_AGE + 1)
    assert count_markers(harness, issue) == MAX_MARKERS


def test_a_marker_that_cannot_be_written_withholds_its_job_but_no_other(harness, monkeypatch):
    first, _ = file_approved_issue(harness)
    second, _ = file_approved_issue(harness, "Retry failed searches")
    comment_ids = {comment.id for comment in harness.linear.issue(first).comments}

    def decline_for(ids, write):
        def write_or_decline(*arguments):
            if ids.intersection(arguments):
                raise DeclinedError("forbidden")
            write(*arguments)

        return write_or_decline

    monkeypatch.setattr(harness.tracker, "add_reaction", decline_for(comment_ids, harness.tracker.add_reaction))
    issue_ids = {harness.linear.issue(first).id}
    monkeypatch.setattr(harness.tracker, "create_comment", decline_for(issue_ids, harness.tracker.create_comment))
    assert harness.claim_job()["proposal"]["id"] == harness.show(second)["id"]
    assert harness.claim_job() is None
    assert harness.show(first)["waiting_for"] == ["claim: its marker cannot be written: forbidden"]
    harness.owner.comment(first, "reject")
    harness.poll(2)
    with harness.ledger.read() as tx:
        assert tx.outbox.list_pending() == []


def test_a_deferred_marker_causes_no_further_read_until_the_last_one_expires(harness, monkeypatch):
    file_approved_issue(harness)
    harness.daemon.serve_claims()
    with monkeypatch.context() as patch:
        patch.setattr(harness.tracker, "add_reaction", Mock(side_effect=WriteDeferredError("hourly limit", 60)))
        try_claim(harness)
        harness.poll()
    assert try_claim(harness) is None
    assert not harness.daemon.has_claim_requests()
    harness.poll()
    assert try_claim(harness) is not None


@pytest.mark.parametrize("has_daemon", [True, False])
def test_a_backup_restored_with_no_cycle_since_the_claim_does_not_run_the_job_again(harness, has_daemon):
    issue, _ = file_approved_issue(harness)
    claim = harness.claim_job if has_daemon else lambda: harness.operations.claim(KINDS, 60)
    with restore_afterwards(harness):
        harness.finish_job(claim())
    harness.poll()
    assert claim() is None
    assert harness.show(issue)["blocked"]["code"] == "restored_backup"


def test_backup_that_contains_the_marker_does_not_run_the_job_again(harness):
    issue, _ = file_approved_issue(harness)
    harness.daemon.serve_claims()
    try_claim(harness)
    harness.poll()
    with restore_afterwards(harness):
        assert try_claim(harness) is not None
    harness.poll()
    assert harness.claim_job() is None
    assert harness.show(issue)["blocked"]["code"] == "restored_backup"
    harness.poll()
    harness.advance_clock(1)
    harness.owner.comment(issue, "retry")
    harness.poll()
    harness.advance_clock(31)
    harness.poll()
    assert harness.claim_job() is not None


def test_a_backup_from_before_the_approval_does_not_run_the_job_again_on_gitea(gitea_harness):
    harness = gitea_harness
    issue = harness.file_issue(age=0)
    harness.poll()
    with restore_afterwards(harness):
        harness.owner.label(issue, "Approved")
        harness.poll(2)
        harness.finish_job(harness.operations.claim(KINDS, 60))
    harness.poll(2)
    assert harness.operations.claim(KINDS, 60) is None
    assert harness.show(issue)["blocked"]["code"] == "restored_backup"


def test_a_starting_daemon_gives_remote_callers_time_to_renew(harness):
    call = [("test", {"what": "Deploy", "kind": "call", "tool": "deploy"})]
    (reply,) = harness.operations.submit(call, caller="on another host", withdraw_on_loss=True)
    harness.operations.attend(reply["id"], "on another host", 0.001)
    with run_daemon(harness):
        assert harness.get_status(reply["id"]) in ("collecting", "awaiting")


def test_work_once_waits_for_the_running_daemon_and_gets_nothing_from_a_stopped_one(harness):
    harness.configure(handlers={"approve": ["true"]})
    issues = [harness.file_issue(what, age=0) for what in ("Cache the tool list", "Retry searches", "Pin the versions")]
    harness.linear.advance(200)
    comment_ids = [harness.owner.comment(issue, "approve") for issue in issues]
    harness.poll(2)
    proposal_ids = [harness.show(issue)["id"] for issue in issues]
    with run_daemon(harness):
        harness.owner.delete_comment(comment_ids[0])
        assert harness.run_cli("work", "--once", "--proposal", proposal_ids[0]).stdout == ""
        result = harness.run_cli("work", "--once", "--json", "--proposal", proposal_ids[1])
    assert json.loads(result.stdout)["ok"]
    assert count_markers(harness, issues[1]) == 1
    result = harness.run_cli("work", "--once")
    assert result.stdout == ""
    assert f"{proposal_ids[2]} was not claimed: daemon: it has stopped" in result.stderr
    assert harness.run_cli("run", "--once").returncode == 0
    assert harness.run_cli("work", "--once").returncode == 0
    assert [harness.get_status(issue) for issue in issues] == ["awaiting", "applied", "applied"]
