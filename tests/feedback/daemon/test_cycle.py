"""The daemon's cycle under clock skew, outages and failing writes."""

import pytest

from feedback.tracker.protocol import UnavailableError
from proposals.times import DAY, HOUR

pytestmark = pytest.mark.slow


def test_an_idle_poll_is_one_request(harness):
    for number in range(5):
        harness.file_issue(f"Idea {number}")
    harness.poll(2)
    harness.linear.requests.clear()
    harness.poll()
    assert len(harness.linear.requests) == 1


@pytest.mark.parametrize("skew_seconds", [-5 * DAY, 0, 5 * DAY])
def test_verdicts_from_a_long_outage_are_applied_despite_clock_skew(harness, skew_seconds):
    harness.linear.advance(skew_seconds)
    first, second = harness.file_issue("First"), harness.file_issue("Second")
    harness.linear.down = True
    harness.owner.label(first, "Approved")
    harness.owner.comment(second, "reject")
    harness.advance_clock(400 * DAY)
    with pytest.raises(UnavailableError):
        harness.poll()
    harness.linear.down = False
    harness.poll()
    assert harness.get_status(first) == "approved"
    assert harness.get_status(second) == "rejected"


def test_verdict_is_found_behind_several_pages_of_comments(harness):
    issue = harness.file_issue()
    harness.owner.comment(issue, "approve")
    for number in range(260):
        harness.non_owner.comment(issue, f"remark {number}")
    harness.poll()
    assert harness.get_status(issue) == "approved"


@pytest.mark.parametrize(
    "operation",
    ["CreateIssue", "UpdateIssue", "CreateComment", "CreateReaction", "CreateRelation", "ArchiveIssue"],
)
def test_lost_response_duplicates_no_write(harness, operation):
    harness.linear.fail("lost_reply", operation=operation)
    identifier = harness.file_issue()
    original = harness.non_owner.create_issue("The original")
    harness.poll(2)
    harness.owner.comment(identifier, f"duplicate {original.identifier}")
    harness.poll(3)
    harness.advance_clock(8 * DAY)
    harness.poll(3)
    issue = harness.linear.issue(identifier)
    assert any(request.fault for request in harness.linear.requests)
    assert harness.get_status(identifier) == "duplicate"
    assert issue.archived is True
    assert len(harness.linear.issues()) == 2
    assert len(issue.relations) == 1
    assert len(harness.get_daemon_comments(identifier)) == 1
    assert len(issue.comments[-1].reactions) == 1


def test_issue_cap_delays_filing_but_not_verdicts(harness):
    harness.linear.quirks.issue_cap = 1
    first = harness.file_issue("First")
    second = harness.submit("Second", promote=True)["id"]
    harness.owner.comment(first, "reject")
    harness.poll(5)
    assert harness.get_status(first) == "rejected"
    assert harness.show(second)["waiting_for"][0].startswith("issue_cap")
    harness.advance_clock(8 * DAY)
    harness.poll(2)
    assert harness.show(second)["issue"]["identifier"] == "ENG-2"


def test_failing_write_is_reported_and_blocks_no_other_write(harness):
    failing_issue, other_issue = harness.file_issue("First"), harness.file_issue("Second")
    failing_issue_id = harness.linear.issue(failing_issue).id
    harness.linear.before_request = lambda request: (
        request.is_write and request.variables.get("id") == failing_issue_id and harness.linear.fail("refused")
    )
    harness.owner.label(other_issue, "Rejected")
    harness.owner.label(failing_issue, "Defer")
    harness.poll(2)
    assert harness.linear.issue(other_issue).state.type == "canceled"
    assert any(reason.startswith("write") for reason in harness.show(failing_issue)["waiting_for"])


def test_sweep_finds_a_change_that_no_cursor_reports(harness):
    issue = harness.file_issue()
    harness.poll()
    harness.owner.comment(issue, "reject", inline=True)
    harness.advance_clock(HOUR)
    harness.poll()
    assert harness.get_status(issue) == "rejected"


def test_owner_is_mentioned_when_the_quiet_period_ends(harness):
    harness.configure(linear={"quiet_seconds": 190})
    issue = harness.linear.issue(harness.file_issue(age=100))
    harness.poll()
    assert issue.assignee is None
    assert harness.linear.mentions(harness.owner) == []
    harness.advance_clock(91)
    harness.poll(2)
    assert issue.assignee.id == harness.owner.id
    assert len(harness.linear.mentions(harness.owner)) == 1


@pytest.mark.parametrize(("is_revised", "grace_seconds"), [(False, 30), (True, 600)])
def test_approval_requires_the_grace_period_and_a_fresh_poll(harness, is_revised, grace_seconds):
    harness.configure(verdicts={"hold_seconds": 30})
    issue = harness.file_issue()
    if is_revised:
        harness.owner.comment(issue, "deepen")
        harness.poll()
        harness.advance_clock(31)
        harness.poll()
        harness.finish_job(harness.claim_job(), output={"how": "With a flag"})
        harness.poll()
    harness.owner.comment(issue, "approve")
    harness.poll()
    harness.advance_clock(grace_seconds - 10)
    harness.poll()
    harness.advance_clock(11)
    assert harness.claim_job() is None
    harness.poll()
    harness.advance_clock(301)
    assert harness.claim_job() is None
    harness.poll()
    assert harness.claim_job()["kind"] == "approve"


def test_a_secret_in_a_handlers_traceback_is_masked_on_the_issue(harness):
    issue = harness.file_issue()
    harness.owner.comment(issue, "approve")
    harness.poll()
    harness.finish_job(
        harness.claim_job(), ok=False, output=f"fatal: https://bot:s3cr3tT0ken@git.example/x {harness.linear.api_key}"
    )
    harness.poll()
    comment = harness.get_daemon_comments(issue)[-1]
    assert "s3cr3tT0ken" not in comment
    assert harness.linear.api_key not in comment
    assert ", 11 characters⟧@git.example" in comment
    assert "U+27E6" not in comment


@pytest.mark.parametrize(("sighting_count", "expected_priority"), [(4, 4), (5, 3), (9, 3), (10, 2)])
def test_priority_rises_at_five_and_ten_sightings(harness, sighting_count, expected_priority):
    harness.operations.submit([("test", {"what": "Cache the tool list"})] * sighting_count)
    harness.poll()
    assert harness.linear.issue("ENG-1").priority == expected_priority
