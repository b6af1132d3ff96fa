"""The comments that acknowledge an approval and report a finished call, and edits of a request's description."""

import pytest

from feedback.rendering.comment_texts import format_action_reply
from feedback.tracker.protocol import TrackerTraits
from proposals.model.enums import ReplyCode

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("hold_seconds", "comment", "expected"),
    [(30, "approve", "within 30 seconds"), (170, "approve", "within 2 minutes"), (30, "approve now", "start at once")],
)
def test_approval_is_acknowledged_once_in_the_next_cycle(harness, hold_seconds, comment, expected):
    harness.configure(verdicts={"hold_seconds": hold_seconds})
    issue = harness.file_issue()
    harness.poll(2)
    harness.owner.comment(issue, comment)
    harness.poll()
    (acknowledgement,) = harness.get_daemon_comments(issue)[1:]
    assert expected in acknowledgement
    harness.advance_clock(200)
    harness.poll(2)
    assert harness.get_daemon_comments(issue)[1:] == [acknowledgement]


@pytest.mark.parametrize(("channel", "text"), [("label", "Approved"), ("comment", "approve")])
def test_approval_costs_two_writes(harness, channel, text):
    harness.configure(verdicts={"hold_seconds": 30})
    issue = harness.file_issue()
    harness.poll(2)
    getattr(harness.owner, channel)(issue, text)
    harness.linear.requests.clear()
    harness.poll(3)
    operations = [request.operation for request in harness.linear.requests]
    assert [name for name in operations if name.startswith(("Create", "Update", "Add"))] == [
        "UpdateIssue",
        "CreateComment",
    ]


def test_approval_withdrawn_in_the_same_cycle_is_not_acknowledged(harness):
    issue = harness.file_issue()
    for text in ("approve", "reject"):
        harness.advance_clock(5)
        harness.owner.comment(issue, text)
    harness.poll(2)
    assert "approval is recorded" not in "".join(harness.get_daemon_comments(issue))


@pytest.mark.parametrize("output", ["", {"summary": "3 rows"}])
def test_finished_call_says_that_it_ran(harness, output):
    issue = harness.file_issue(kind="call", tool="run_sql", payload={"query": "SELECT 1"})
    harness.owner.comment(issue, "approve")
    harness.poll(2)
    harness.finish_job(harness.claim_job("approve"), output=output)
    harness.poll(2)
    assert harness.get_daemon_comments(issue)[-1].startswith("The call ran.")


def test_answer_to_an_edited_question_does_not_count(harness):
    issue = harness.file_issue("Which table can be dropped?", kind="question", options=["Scratch", "Orders"])
    harness.non_owner.edit(issue, description=f"Option 2: Temporary\n\n{harness.linear.issue(issue).description}")
    harness.owner.comment(issue, "2")
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert "`approve`" not in "".join(harness.get_daemon_comments(issue))
    harness.advance_clock(5)
    harness.owner.comment(issue, "1")
    harness.poll(2)
    assert harness.get_status(issue) == "answered"


@pytest.mark.parametrize("code", [ReplyCode.MOVED, ReplyCode.MOVED_CLOSED, ReplyCode.STEP_REFUSED])
def test_reply_on_a_forge_does_not_mention_moving_an_issue(code):
    traits = TrackerTraits("Gitea", 10, 0, 0, "gitea", "repository", "a/b", has_workflow_states=False)
    assert "mov" not in format_action_reply(code, traits).lower()
