"""Reminders about waiting issues, and reassignment when the owners change."""

import pytest

from feedback.admin.status import assess_health
from feedback.tracker.workspace_checks import load_workspace, save_workspace
from proposals.times import DAY, HOUR, MINUTE

pytestmark = pytest.mark.slow


def test_owner_is_reminded_at_most_weekly_while_issues_wait(harness):
    harness.configure(promotion={"max_open": 2})
    issues = [harness.file_issue("One idea"), harness.file_issue("Another idea")]
    reminder_counts = []
    for _ in range(16):
        harness.advance_clock(DAY)
        harness.poll()
        reminder_counts.append(len(harness.linear.mentions(harness.owner)) - 2)
    assert reminder_counts == [0] * 6 + [1] * 7 + [2] * 3
    assert len(harness.linear.mentions(harness.linear.second_owner)) == 1, "the second reminder must mention all owners"
    assert "Nothing new is filed" in harness.get_daemon_comments(issues[0])[-1]
    for issue in issues:
        harness.owner.comment(issue, "reject")
    harness.advance_clock(30 * DAY)
    harness.poll()
    assert len(harness.linear.mentions(harness.owner)) == 4


def list_health_problems(harness):
    return assess_health(harness.ledger, harness.settings, harness.now()).problems


def test_waiting_step_causes_a_reminder_and_a_health_problem(harness):
    issue = harness.file_issue(human_steps=["Take a backup"])
    harness.owner.comment(issue, "approve")
    harness.poll(2)
    assert list_health_problems(harness) == []
    poll_after(harness, 45 * DAY)
    step_issue = harness.linear.issues()[-1]
    assert harness.get_daemon_comments(step_issue)[-1].startswith(f"{harness.owner.url} this has waited 45 days")
    (problem,) = list_health_problems(harness)
    assert problem.startswith("step:")
    assert step_issue.identifier in problem
    assert harness.get_status(issue) == "approved"


def poll_after(harness, seconds):
    harness.advance_clock(seconds)
    harness.poll()


def file_with_verdict(harness, verdict, what="Cache the tool list", **fields):
    harness.owner.comment(issue := harness.file_issue(what, **fields), verdict)
    harness.poll(2)
    return issue


def list_missing_worker_notices(harness, issue):
    return [body for body in harness.get_daemon_comments(issue) if "no running worker handles" in body]


def test_unclaimed_approval_causes_a_reminder_on_day_7_and_a_review_request_on_day_14(harness):
    issue = file_with_verdict(harness, "approve")
    poll_after(harness, 7 * DAY)
    assert harness.get_daemon_comments(issue)[-1].startswith(f"{harness.owner.url} this has waited 7 days")
    poll_after(harness, 7 * DAY - MINUTE)
    assert harness.get_status(issue) == "approved"
    harness.advance_clock(HOUR)
    assert any(problem.startswith("approval:") for problem in list_health_problems(harness))
    harness.poll()
    assert harness.get_status(issue) == "awaiting"
    assert harness.get_daemon_comments(issue)[-1].startswith(f"{harness.owner.url} no worker took up your approval")
    assert harness.claim_job() is None


@pytest.mark.parametrize(("kind", "claim_filter"), [("approve", {}), ("deepen", {"source": "other"})])
def test_missing_deepen_worker_is_reported_once_and_the_job_stays_claimable(harness, kind, claim_filter):
    issue = file_with_verdict(harness, "deepen: measure it")
    assert list_missing_worker_notices(harness, issue) == []
    assert harness.claim_job(kind, **claim_filter) is None
    poll_after(harness, 3 * MINUTE)
    (notice,) = list_missing_worker_notices(harness, issue)
    assert notice.startswith(harness.owner.url)
    poll_after(harness, 12 * HOUR)
    assert list_missing_worker_notices(harness, issue) == [notice]
    assert harness.claim_job("deepen")["notes"] == ["measure it"]


def test_recently_seen_worker_is_reported_only_after_its_timeout(harness):
    issue = file_with_verdict(harness, "note: later")
    assert harness.claim_job("deepen") is None
    harness.owner.comment(issue, "deepen")
    harness.poll(2)
    poll_after(harness, 9 * MINUTE)
    assert list_missing_worker_notices(harness, issue) == []
    poll_after(harness, 2 * MINUTE)
    assert len(list_missing_worker_notices(harness, issue)) == 1


def test_busy_worker_is_not_reported_and_keeps_its_job(harness):
    file_with_verdict(harness, "approve", "A slow change")
    job = harness.claim_job("approve", "deepen")
    harness.operations.renew(job["job"], job["token"], 2 * DAY)
    issue = file_with_verdict(harness, "deepen")
    poll_after(harness, DAY + HOUR)
    assert list_missing_worker_notices(harness, issue) == []
    assert harness.get_status(issue) == "deepening"


def test_missing_revert_worker_is_reported(harness):
    issue = file_with_verdict(harness, "approve")
    harness.finish_job(harness.claim_job("approve"))
    harness.poll()
    harness.owner.comment(issue, "revert")
    harness.poll(2)
    poll_after(harness, 3 * MINUTE)
    assert "`revert`" in list_missing_worker_notices(harness, issue)[0]
    assert harness.claim_job("revert")["kind"] == "revert"


@pytest.mark.parametrize("change", ["deactivated", "replaced"])
def test_open_issues_are_reassigned_when_the_owners_change(harness, change):
    second_owner = harness.linear.second_owner
    waiting_issue, gated_issue = harness.file_issue(), harness.file_issue("Another idea", human_steps=["Take a backup"])
    second_owner.comment(gated_issue, "approve")
    harness.poll(2)
    if change == "deactivated":
        harness.owner.deactivate()
    else:
        owners = [second_owner.email]
        save_workspace(harness.ledger, harness.tracker.pin_workspace(owners, "ENG", load_workspace(harness.ledger)))
        harness.configure(owners=owners)
    harness.poll(3)
    harness.file_issue("A later idea")
    assert {issue.assignee.id for issue in harness.linear.issues()} == {second_owner.id}
    assert [second_owner.url in body for body in harness.get_daemon_comments(waiting_issue)] == [False, True]
    assert [problem.split(":")[0] for problem in list_health_problems(harness)] == ["owners"] * (
        change == "deactivated"
    )
