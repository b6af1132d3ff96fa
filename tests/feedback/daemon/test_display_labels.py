"""The labels that show an issue's status in the issue list, on the Linear sandbox."""

import pytest

from feedback.admin.doctor import run_diagnostics
from feedback.daemon.display_labels import BACKFILL_BURST, BACKFILL_INTERVAL_SECONDS
from feedback.tracker.display_labels import DisplayLabel
from feedback.tracker.workspace import REQUIRED_LABELS
from feedback.tracker.workspace_checks import load_workspace
from feedback.verdicts.history import MANAGED_VERDICT_LABELS, UNMANAGED_VERDICT_LABELS
from proposals.times import HOUR
from tests.display_labels import get_display_labels, unpin_display_labels
from tests.feedback.daemon.test_preflight_issues import (
    count_writes,
    file_stale_issue,
    report_preflight,
    run_before_next_update,
)

pytestmark = pytest.mark.slow


def file_idle_issue(harness, **fields):
    issue = harness.file_issue(**fields)
    harness.poll(2)
    harness.linear.requests.clear()
    return issue


def delete_display_labels(harness):
    for label in DisplayLabel:
        harness.owner.delete_label(label)


def forbid_label_creation(harness):
    """Run the daemon as an OAuth app that may not create labels."""
    linear, previous = harness.linear, load_workspace(harness.ledger)
    del harness.config["linear"]["api_key"]
    harness.configure(linear={"client_id": linear.client_id, "client_secret": linear.client_secret})
    linear.quirks.app_may_create_labels = False
    assert harness.run_cli("setup").returncode == 0
    assert load_workspace(harness.ledger).labels == previous.labels


def get_doctor_finding(harness):
    findings = run_diagnostics(harness.directory / "signoff.toml")
    return next(finding for finding in findings if finding.check == "list labels")


def test_names_sort_after_the_verdict_labels_and_are_not_verdict_names():
    assert min(DisplayLabel) > max(name.casefold() for name in REQUIRED_LABELS)
    assert not {*DisplayLabel} & (MANAGED_VERDICT_LABELS | UNMANAGED_VERDICT_LABELS)


def test_setup_creates_the_labels_outside_any_group(harness):
    assert {label.name for label in harness.linear.labels() if not (label.parent or label.is_group)} == {*DisplayLabel}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, DisplayLabel.VERDICT),
        ({"kind": "call", "tool": "restart"}, DisplayLabel.CALL),
        ({"kind": "question"}, DisplayLabel.QUESTION),
    ],
)
def test_the_label_is_part_of_the_create_request(harness, fields, expected):
    issue = harness.file_issue(**fields)
    (request,) = (request for request in harness.linear.requests if request.operation == "CreateIssue")
    assert request.variables["input"]["labelIds"] == [load_workspace(harness.ledger).display_labels[expected]]
    assert get_display_labels(harness, issue) == [expected]


@pytest.mark.parametrize(
    ("method", "argument", "expected"),
    [
        ("label", "Approved", []),
        ("comment", "approve", []),
        ("label", "Re-evaluate", []),
        ("label", "Defer", [DisplayLabel.DEFERRED]),
        ("comment", "defer", [DisplayLabel.DEFERRED]),
        ("label", "Rejected", [DisplayLabel.REJECTED]),
        ("comment", "reject", [DisplayLabel.REJECTED]),
        ("move", "Canceled", [DisplayLabel.REJECTED]),
    ],
)
def test_a_verdict_replaces_the_label_in_at_most_two_writes(harness, method, argument, expected):
    issue = file_idle_issue(harness)
    getattr(harness.owner, method)(issue, argument)
    harness.poll(3)
    assert get_display_labels(harness, issue) == expected
    assert count_writes(harness) <= 2


@pytest.mark.parametrize("answer", ["us", "answer: whichever is cheaper"])
def test_an_answer_removes_the_label_in_at_most_two_writes(harness, answer):
    issue = file_idle_issue(harness, kind="question", options=["eu", "us"])
    harness.owner.comment(issue, answer)
    harness.poll(3)
    assert get_display_labels(harness, issue) == []
    assert count_writes(harness) <= 2


def test_the_label_follows_a_job_from_blocked_to_reverted(harness):
    issue = file_idle_issue(harness)
    for comment, kind, succeeds, expected in [
        ("approve", "approve", False, DisplayLabel.BLOCKED),
        ("retry", "approve", True, DisplayLabel.APPLIED),
        ("revert", "revert", True, DisplayLabel.REVERTED),
    ]:
        harness.owner.comment(issue, comment)
        harness.poll(2)
        harness.finish_job(harness.claim_job(kind), ok=succeeds)
        harness.poll(2)
        assert get_display_labels(harness, issue) == [expected]


def test_a_stale_issue_needs_no_verdict_until_its_diff_applies_again(harness):
    issue = file_stale_issue(harness)
    assert get_display_labels(harness, issue) == [DisplayLabel.STALE]
    report_preflight(harness)
    harness.poll(2)
    assert get_display_labels(harness, issue) == [DisplayLabel.VERDICT]


def test_a_step_is_labelled_until_it_is_done(harness):
    issue = file_idle_issue(harness, human_steps=["Take a backup"])
    harness.owner.comment(issue, "approve")
    harness.poll(2)
    step = harness.linear.issues()[-1]
    assert get_display_labels(harness, step) == [DisplayLabel.STEP]
    assert get_display_labels(harness, issue) == []
    harness.owner.comment(step, "done")
    harness.poll(2)
    assert get_display_labels(harness, step) == []


@pytest.mark.parametrize("role", ["owner", "non_owner", "bot"])
def test_changing_the_labels_decides_nothing_and_is_undone_without_a_reply(harness, role):
    issue = file_idle_issue(harness)
    comments = harness.get_daemon_comments(issue)
    getattr(harness, role).unlabel(issue, DisplayLabel.VERDICT)
    for label in {*DisplayLabel} - {DisplayLabel.VERDICT}:
        getattr(harness, role).label(issue, label)
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert get_display_labels(harness, issue) == [DisplayLabel.VERDICT]
    assert harness.get_daemon_comments(issue) == comments


@pytest.mark.parametrize("role", ["owner", "non_owner"])
@pytest.mark.parametrize("add_then_remove", ["cancel", "delete", "keep"])
def test_changes_that_merge_with_the_approval_entry_keep_the_approval(harness, role, add_then_remove):
    quirks, user = harness.linear.quirks, getattr(harness, role)
    quirks.merge_seconds, quirks.merge_over_others, quirks.add_then_remove = 600, True, add_then_remove
    quirks.use_bumps_label = True
    issue = file_idle_issue(harness)
    user.unlabel(issue, DisplayLabel.VERDICT)
    harness.poll()
    harness.owner.label(issue, "Approved")
    user.label(issue, DisplayLabel.REJECTED)
    harness.poll()
    user.label(issue, DisplayLabel.DEFERRED)
    harness.poll(2)
    assert harness.claim_job()["receipt"]["by"] == harness.owner.id


def test_an_approval_during_a_label_write_counts(harness):
    issue = file_idle_issue(harness)
    harness.non_owner.unlabel(issue, DisplayLabel.VERDICT)
    run_before_next_update(harness, lambda: harness.owner.label(issue, "Approved"))
    harness.poll(2)
    assert harness.get_status(issue) == "approved"


def test_the_state_is_written_in_the_same_cycle_if_the_label_change_is_declined(harness):
    issue = file_idle_issue(harness)
    harness.owner.comment(issue, "reject")
    run_before_next_update(harness, lambda: harness.owner.unlabel(issue, DisplayLabel.VERDICT))
    harness.poll()
    assert harness.linear.issue(issue).state.type == "canceled"
    harness.poll()
    assert get_display_labels(harness, issue) == [DisplayLabel.REJECTED]


def test_an_issue_is_filed_if_its_label_was_deleted_since_the_poll(harness):
    harness.poll()
    harness.owner.delete_label(DisplayLabel.CALL)
    harness.submit(kind="call", tool="restart")
    harness.daemon.catch_up()
    (issue,) = harness.linear.issues()
    harness.poll()
    assert get_display_labels(harness, issue) == [DisplayLabel.CALL]


def test_a_deleted_label_is_created_again_and_verdict_labels_still_count(harness):
    issue = file_idle_issue(harness)
    harness.owner.delete_label(DisplayLabel.VERDICT)
    harness.poll()
    assert get_display_labels(harness, issue) == [DisplayLabel.VERDICT]
    harness.owner.label(issue, "Approved")
    harness.poll()
    assert harness.get_status(issue) == "approved"


def test_a_renamed_label_stays_in_use_after_another_setup(harness):
    harness.owner.rename_label(DisplayLabel.VERDICT, "Zu entscheiden")
    assert harness.run_cli("setup").returncode == 0
    assert harness.linear.issue(file_idle_issue(harness)).label_names == ["Zu entscheiden"]
    assert get_doctor_finding(harness).level == "ok"


def test_a_label_renamed_to_resemble_a_verdict_is_replaced(harness):
    harness.owner.rename_label(DisplayLabel.VERDICT, "LGTM")
    assert harness.linear.issue(file_idle_issue(harness)).label_names == [DisplayLabel.VERDICT]


def test_a_retired_label_costs_no_write_and_is_reported(harness):
    issue = file_idle_issue(harness)
    harness.owner.retire_label(DisplayLabel.REJECTED)
    harness.owner.comment(issue, "reject")
    harness.poll(3)
    assert get_display_labels(harness, issue) == []
    assert count_writes(harness) == 2
    assert "'status: rejected'" in get_doctor_finding(harness).detail


def test_without_permission_verdicts_count_and_creation_is_retried_on_the_sweep(harness):
    delete_display_labels(harness)
    forbid_label_creation(harness)
    unpin_display_labels(harness)
    issue = file_idle_issue(harness)
    assert get_doctor_finding(harness).level == "warning"
    harness.owner.label(issue, "Defer")
    harness.poll(3)
    assert harness.get_status(issue) == "deferred"
    harness.linear.requests.clear()
    harness.poll()
    assert len(harness.linear.requests) == 1

    harness.linear.quirks.app_may_create_labels = True
    harness.advance_clock(HOUR)
    harness.poll()
    assert get_display_labels(harness, issue) == [DisplayLabel.DEFERRED]


def test_an_upgrade_labels_a_burst_of_issues_and_then_one_per_interval(harness):
    def count_labelled_issues():
        return sum(bool(issue.labels) for issue in harness.linear.issues())

    for index in range(BACKFILL_BURST + 2):
        harness.submit(f"Idea {index}", promote=True)
    harness.poll(3)
    delete_display_labels(harness)
    unpin_display_labels(harness)
    harness.poll(3)
    assert count_labelled_issues() == BACKFILL_BURST
    for expected_count in (BACKFILL_BURST + 1, BACKFILL_BURST + 2):
        harness.advance_clock(BACKFILL_INTERVAL_SECONDS)
        harness.poll()
        assert count_labelled_issues() == expected_count
