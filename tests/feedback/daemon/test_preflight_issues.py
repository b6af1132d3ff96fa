"""The effect of preflight results on a filed issue: header rewrites, the stale status and withheld revisions."""

import uuid
from contextlib import closing
from dataclasses import replace

import pytest

from feedback.admin.status import assess_health, render_prometheus_metrics
from feedback.daemon.issues import IssueState
from feedback.reports.endpoint import handle_report_request
from feedback.sandbox import Sandbox
from feedback.sandbox.linear.model import Quirks
from feedback.tracker.snapshot import Actor, HistoryEntry
from feedback.verdicts.action_extraction import extract_actions
from proposals.times import DAY, HOUR, MINUTE, WEEK
from tests.feedback.daemon.test_restored_backup import poll_until_idle, restore_backup_afterwards
from tests.harness import DaemonHarness

pytestmark = pytest.mark.slow

DIFF = "--- a/prompt\n+++ b/prompt\n@@ -1 +1 @@\n-Be long.\n+Be brief.\n"
REVISED_DIFF = DIFF.replace("brief", "terse")
METRICS = {"score": {"before": 1, "after": 2}}
METRIC_LINE = "score: 1 → 2 (better)"


def file_diff(harness, **fields):
    return harness.file_issue(payload={"diff": DIFF}, **fields)


def report_preflight(harness, **report):
    """Claim a check or recheck on a new commit, and finish it with `report`."""
    commit = uuid.uuid4().hex
    job = harness.claim_job("preflight", base_commit=commit)
    harness.finish_job(job, output={"base_commit": commit} | report)


def fail_preflight(harness):
    report_preflight(harness, status="failed", reason="The line has changed")


def file_stale_issue(harness, **fields):
    issue = file_diff(harness, **fields)
    fail_preflight(harness)
    harness.poll(2)
    return issue


def get_body(harness, issue):
    return harness.linear.issue(issue).description


def count_writes(harness):
    return sum(request.is_write for request in harness.linear.requests)


def count_mentions(harness):
    return len(harness.linear.mentions(harness.owner))


def run_before_next_update(harness, action):
    """Run `action` between the daemon's read of an issue and its next update."""
    tracker, update_issue = harness.tracker, harness.tracker.update_issue

    def run_and_update(*arguments):
        tracker.update_issue = update_issue
        action()
        harness.advance_clock(1)
        return update_issue(*arguments)

    tracker.update_issue = run_and_update


# Header rewrites


def test_result_is_written_once_with_no_comment_or_new_revision(harness):
    issue = file_diff(harness)
    assert get_body(harness, issue).startswith("**This is unchecked.**")
    write_count = count_writes(harness)
    report_preflight(harness, metrics=METRICS)
    harness.poll(3)
    assert count_writes(harness) - write_count == 1
    assert METRIC_LINE in get_body(harness, issue)
    assert harness.show(issue)["revision"] == 1
    poll_until_idle(harness)


def test_recheck_with_the_same_result_makes_no_write(harness):
    file_diff(harness)
    report_preflight(harness, metrics=METRICS)
    harness.poll(2)
    write_count = count_writes(harness)
    report_preflight(harness, metrics=METRICS)
    harness.advance_clock(HOUR)
    harness.poll(2)
    assert count_writes(harness) == write_count


@pytest.mark.parametrize("fault", [None, "lost_reply", "bad_gateway"])
@pytest.mark.parametrize("method", ["label", "comment"])
@pytest.mark.parametrize("timing", ["before", "during", "after"])
def test_approval_around_a_rewrite_counts(harness, timing, method, fault):
    def approve_issue():
        getattr(harness.owner, method)(issue, "Approved")

    issue = file_diff(harness)
    report_preflight(harness, metrics=METRICS)
    if fault:
        harness.linear.fail(fault, operation="UpdateIssue")
    if timing == "before":
        approve_issue()
    elif timing == "during":
        run_before_next_update(harness, approve_issue)
    harness.poll()
    if timing == "after":
        approve_issue()
    harness.poll(3)
    assert METRIC_LINE in get_body(harness, issue)
    assert len(harness.get_daemon_comments(issue)) == 2  # the review request and the acknowledgement
    assert harness.claim_job("approve")["receipt"]["revision"] == 1


def test_rewrite_does_not_restart_the_grace_period(harness):
    harness.configure(verdicts={"hold_seconds": 60})
    issue = file_diff(harness)
    job = harness.claim_job("preflight")
    harness.owner.comment(issue, "approve")
    harness.poll()
    harness.advance_clock(40)
    harness.finish_job(job, output={"metrics": METRICS})
    harness.poll()
    assert METRIC_LINE in get_body(harness, issue)
    harness.advance_clock(21)
    harness.poll()
    assert harness.claim_job("approve") is not None


def test_approval_in_the_quiet_period_survives_a_result(harness):
    harness.configure(linear={"quiet_seconds": 190})
    issue = file_diff(harness, age=5)
    report_preflight(harness, metrics=METRICS)
    harness.poll()
    assert METRIC_LINE not in get_body(harness, issue)
    harness.owner.comment(issue, "approve")
    harness.poll()
    assert harness.get_status(issue) == "approved"
    assert METRIC_LINE in get_body(harness, issue)


@pytest.mark.parametrize("quirks", [Quirks(), Quirks(merge_seconds=0), Quirks(merge_over_others=True)])
@pytest.mark.parametrize("loses_response", [False, True])
@pytest.mark.parametrize("timing", ["before", "during", "after", "after and reverted"])
def test_edit_around_a_rewrite_invalidates_the_approval(tmp_path, timing, loses_response, quirks):
    def edit_and_approve():
        original = get_body(harness, issue)
        harness.non_owner.edit(issue, description="Something harmless")
        harness.advance_clock(1)
        harness.owner.comment(issue, "approve")
        if timing == "after and reverted":
            harness.non_owner.edit(issue, description=original)

    with Sandbox(quirks=quirks) as linear, closing(DaemonHarness(linear, tmp_path)) as harness:
        issue = file_diff(harness)
        report_preflight(harness, metrics=METRICS)
        if loses_response:
            linear.fail("lost_reply", operation="UpdateIssue")
        if timing == "before":
            edit_and_approve()
        elif timing == "during":
            run_before_next_update(harness, edit_and_approve)
        harness.poll()
        if timing.startswith("after"):
            harness.advance_clock(1)
            edit_and_approve()
        harness.poll(3)
        assert harness.get_status(issue) == "awaiting"
        assert harness.claim_job("approve") is None
        assert "was edited" in harness.get_daemon_comments(issue)[-1]
        assert METRIC_LINE in get_body(harness, issue)


def test_unlogged_edit_after_a_lost_response_is_detected_by_its_checksum(harness):
    issue = file_diff(harness)
    report_preflight(harness, metrics=METRICS)
    harness.linear.fail("lost_reply", operation="UpdateIssue")
    harness.poll()
    harness.linear.issue(issue).description = get_body(harness, issue).replace("1 → 2", "1 → 9")
    harness.owner.comment(issue, "approve")
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert METRIC_LINE in get_body(harness, issue)


@pytest.mark.parametrize(("delay_seconds", "is_tampered"), [(0.01, False), (1, True), (-1, True)])
def test_anonymous_edit_is_reformatting_only_at_the_time_of_the_rewrite(harness, delay_seconds, is_tampered):
    issue = file_diff(harness)
    report_preflight(harness, metrics=METRICS)
    harness.poll()
    with harness.ledger.read() as tx:
        state = IssueState.from_record(tx.issues.find_by_reference(issue))
    ((_, (snapshot,)),) = harness.tracker.read_snapshots([state.id])
    edited_at = state.sync_state.header_written_at + delay_seconds
    edit = HistoryEntry("edit", Actor(None), edited_at, edited_at, editors=frozenset([None]))
    snapshot = replace(snapshot, changes=(*snapshot.changes, edit))
    extracted = extract_actions(snapshot, state.sync_state, harness.daemon.context.rules, harness.now())
    assert extracted.sync_state.is_body_tampered is is_tampered


# The stale status


def test_stale_issue_leaves_the_queue_with_one_comment(harness):
    issue = file_stale_issue(harness)
    fail_preflight(harness)
    harness.poll(2)
    assert harness.get_status(issue) == "stale"
    assert harness.linear.issue(issue).state.type == "backlog"
    assert harness.linear.issue(issue).assignee is None
    assert "> The line has changed" in get_body(harness, issue)
    _, notice = harness.get_daemon_comments(issue)
    assert "> The line has changed" in notice
    assert count_mentions(harness) == 1
    poll_until_idle(harness)


def test_issue_that_becomes_stale_in_the_quiet_period_mentions_nobody(harness):
    harness.configure(linear={"quiet_seconds": 190})
    file_stale_issue(harness, age=5)
    harness.advance_clock(HOUR)
    harness.poll(2)
    assert count_mentions(harness) == 0


def test_passing_recheck_returns_the_issue_to_the_owner(harness):
    issue = file_stale_issue(harness)
    report_preflight(harness)
    harness.poll()
    assert harness.linear.issue(issue).state.type == "unstarted"
    assert harness.linear.issue(issue).assignee.id == harness.owner.id
    assert get_body(harness, issue).startswith("**The diff applies**")
    assert "passes its preflight again" in harness.get_daemon_comments(issue)[-1]
    assert count_mentions(harness) == 2


def test_alternating_results_respect_the_daily_mention_limit(harness):
    file_diff(harness)
    for _ in range(35):
        fail_preflight(harness)
        report_preflight(harness)
        harness.poll()
    assert count_mentions(harness) <= 31


def test_stale_issue_gets_no_reminder_and_lapses_after_seven_days(harness):
    issue = file_diff(harness)
    harness.advance_clock(3 * DAY)
    fail_preflight(harness)
    harness.poll()
    harness.advance_clock(WEEK - HOUR)
    harness.poll(2)
    assert harness.get_status(issue) == "stale"
    harness.advance_clock(2 * HOUR)
    harness.poll(2)
    assert harness.get_status(issue) == "lapsed"
    assert harness.linear.issue(issue).state.type == "canceled"
    assert harness.get_daemon_comments(issue)[-1].startswith("This lapsed: it failed its preflight")
    assert count_mentions(harness) == 1


@pytest.mark.parametrize("method", ["label", "comment"])
@pytest.mark.parametrize(
    ("verdict", "expected"), [("Approved", "approved"), ("Rejected", "rejected"), ("Defer", "deferred")]
)
def test_verdict_on_a_stale_issue_counts(harness, method, verdict, expected):
    issue = file_stale_issue(harness)
    write_count = count_writes(harness)
    getattr(harness.owner, method)(issue, verdict)
    harness.poll(2)
    assert harness.get_status(issue) == expected
    assert count_writes(harness) - write_count <= 2


@pytest.mark.parametrize("method", ["label", "comment"])
def test_approval_while_the_issue_is_being_marked_stale_counts(harness, method):
    issue = file_diff(harness)
    fail_preflight(harness)
    run_before_next_update(harness, lambda: getattr(harness.owner, method)(issue, "Approved"))
    harness.poll(3)
    assert harness.get_status(issue) == "approved"


def test_cancellation_while_the_issue_is_being_marked_stale_counts(harness):
    issue = file_diff(harness)
    fail_preflight(harness)
    run_before_next_update(harness, lambda: harness.owner.move(issue, "Canceled"))
    harness.poll(3)
    assert harness.get_status(issue) == "rejected"


def test_note_on_a_stale_issue_gets_a_hint(harness):
    issue = file_stale_issue(harness)
    harness.owner.comment(issue, "Where did this go?")
    harness.poll()
    assert "out of your queue" in harness.get_daemon_comments(issue)[-1]


def test_moving_a_stale_issue_gets_a_reply(harness):
    issue = file_stale_issue(harness)
    harness.owner.move(issue, "Todo")
    harness.poll()
    assert harness.linear.issue(issue).state.type == "backlog"
    assert "moved back" in harness.get_daemon_comments(issue)[-1]


def test_deleted_part_of_a_stale_issue_is_reposted(harness):
    issue = harness.file_issue(payload={"diff": DIFF, "text": "a line of text\n" * 2500})
    fail_preflight(harness)
    harness.poll(2)
    harness.non_owner.delete_comment(harness.linear.issue(issue).comments[0].id)
    harness.advance_clock(HOUR)
    harness.poll(2)
    harness.advance_clock(1)
    harness.owner.comment(issue, "approve")
    harness.poll()
    assert harness.get_status(issue) == "approved"


# Revisions


def revise_with_active_worker(harness):
    issue = file_diff(harness)
    report_preflight(harness)
    harness.owner.label(issue, "Approved")
    harness.poll()
    harness.operations.revise(issue, {"payload": {"diff": REVISED_DIFF}})
    harness.poll(2)
    return issue


def test_revision_is_published_after_its_preflight_passes(harness):
    issue = revise_with_active_worker(harness)
    assert "terse" not in get_body(harness, issue)
    assert harness.linear.issue(issue).label_names == ["your turn: verdict"]
    harness.owner.comment(issue, "approve")
    harness.poll()
    assert "waiting for its preflight" in harness.get_daemon_comments(issue)[-1]
    report_preflight(harness, metrics=METRICS)
    harness.poll()
    assert "terse" in get_body(harness, issue)
    assert METRIC_LINE in get_body(harness, issue)
    assert count_mentions(harness) == 2


def test_revision_is_published_as_unchecked_if_the_worker_disappears(harness):
    issue = revise_with_active_worker(harness)
    harness.advance_clock(11 * MINUTE)
    harness.poll(2)
    assert "terse" in get_body(harness, issue)
    assert get_body(harness, issue).startswith("**This is unchecked.**")


def test_failed_revision_is_shown_only_after_reopen(harness):
    issue = revise_with_active_worker(harness)
    fail_preflight(harness)
    harness.poll(2)
    assert get_body(harness, issue).startswith("**The agent's new revision failed")
    assert count_mentions(harness) == 1
    harness.owner.comment(issue, "approve")
    harness.poll()
    assert "Comment `reopen` to see it" in harness.get_daemon_comments(issue)[-1]
    harness.owner.comment(issue, "reopen")
    harness.poll()
    assert "terse" in get_body(harness, issue)
    assert get_body(harness, issue).startswith("**Preflight failed**")


def test_passing_revision_returns_a_stale_issue_in_one_update(harness):
    issue = file_stale_issue(harness)
    harness.operations.revise(issue, {"payload": {"diff": REVISED_DIFF}})
    report_preflight(harness)
    harness.poll()
    assert harness.get_status(issue) == "awaiting"
    assert harness.linear.issue(issue).state.type == "unstarted"
    assert harness.linear.issue(issue).assignee.id == harness.owner.id


def test_repair_is_a_new_revision_that_needs_a_new_approval(harness):
    issue = file_diff(harness)
    report_preflight(harness, diff=REVISED_DIFF, reason="The diff was repaired")
    harness.owner.comment(issue, "approve")
    harness.poll(2)
    assert harness.claim_job("approve") is None
    assert any("The worker repaired the diff" in comment for comment in harness.get_daemon_comments(issue))
    assert "terse" in get_body(harness, issue)


# Recovery and administration


def test_backup_from_before_the_stale_status_is_recovered(harness):
    issue = file_diff(harness)
    with restore_backup_afterwards(harness):
        fail_preflight(harness)
    harness.poll(3)
    assert harness.get_status(issue) == "awaiting"
    fail_preflight(harness)
    poll_until_idle(harness)
    assert harness.linear.issue(issue).state.type == "backlog"


def test_stale_proposal_applied_after_the_backup_is_not_applied_again(harness):
    issue = file_stale_issue(harness)
    with restore_backup_afterwards(harness):
        harness.owner.comment(issue, "approve")
        harness.poll()
        harness.finish_job(harness.claim_job("approve"))
    poll_until_idle(harness)
    assert harness.get_status(issue) == "blocked"
    assert harness.claim_job("approve") is None


def test_stale_proposal_that_lapsed_after_the_backup_is_not_rejected(harness):
    issue = file_stale_issue(harness)
    with restore_backup_afterwards(harness):
        harness.advance_clock(WEEK + HOUR)
        harness.poll(2)
    poll_until_idle(harness)
    assert harness.get_status(issue) == "lapsed"


def test_unclaimed_preflight_job_is_not_a_problem(harness):
    issue = file_diff(harness)
    harness.advance_clock(6 * DAY)
    harness.poll(2)
    health = assess_health(harness.ledger, harness.settings, harness.now())
    assert health.problems == []
    assert health.not_reaching_owner == []
    assert len(harness.get_daemon_comments(issue)) == 1


def test_stale_status_is_counted_and_healthy(harness):
    file_stale_issue(harness)
    health = assess_health(harness.ledger, harness.settings, harness.now())
    assert health.healthy
    assert 'signoff_proposals{status="stale"} 1.0' in render_prometheus_metrics(health, harness.tracker.traits)


@pytest.mark.parametrize("report_format", ["text", "html"])
def test_report_describes_the_stale_status(harness, report_format):
    file_stale_issue(harness)
    assert "preflight failed" in " ".join(
        handle_report_request(harness.operations, {"format": report_format})["document"].split()
    )
