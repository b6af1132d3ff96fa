"""Gates: human steps and dependencies (`needs`)."""

import pytest

from proposals.errors import InputError
from proposals.model.content import Content
from proposals.model.policy import GatePolicy
from proposals.times import DAY

pytestmark = pytest.mark.slow


def approve_issues(harness, *issues):
    for issue in issues:
        harness.owner.comment(issue, "approve")
    harness.poll(2)


def list_step_issues(harness, issue):
    return [child for child in harness.linear.issues() if child.parent and child.parent.identifier == issue]


def submit_plan(harness, *submissions):
    return [reply["id"] for reply in harness.operations.submit([("plan", submission) for submission in submissions])]


@pytest.mark.parametrize(
    ("what", "expected_rule"),
    [
        ("Rotate the GitHub token", "secret"),
        ("Provision a new API key for search", "secret"),
        ("Create a SLACK_BOT_TOKEN and use it", "secret"),
        ("Log into the AWS console and raise the quota", "console"),
        ("Grant the agent read access to the bucket", "access"),
        ("Rotate  the `GITHUB_TOKEN`", "secret"),
        ("Cut token usage", None),
        ("Create a token budget for each run", None),
        ("Rotate logs to cut token usage", None),
        ("Generate fewer tokens in summaries", None),
        ("Create secret scanning for commits", None),
        ("Log errors to the console", None),
        ("Cache the access token between calls", None),
    ],
)
def test_default_rules_match_only_specific_phrases(what, expected_rule):
    added_steps = GatePolicy().apply_rules(Content(what)).human_steps
    assert [step.split("'")[1] for step in added_steps] == ([expected_rule] if expected_rule else [])


@pytest.mark.parametrize("completion", [("comment", "done"), ("comment", "skip"), ("move", "Done")])
def test_steps_from_agent_rule_and_owner_all_block_the_claim(harness, completion):
    harness.submit("Rotate the API key", human_steps=["Warn the team"])
    issue = harness.file_issue("Rotate the API key")
    harness.owner.comment(issue, "human: Take a backup")
    harness.poll()
    assert all(text in harness.linear.issue(issue).description for text in ("Warn the team", "'secret'", "a backup"))
    approve_issues(harness, issue)
    harness.advance_clock(200)
    assert len(list_step_issues(harness, issue)) == 3
    for step in list_step_issues(harness, issue):
        getattr(harness.non_owner, completion[0])(step, completion[1])
        harness.poll()
        assert harness.claim_job() is None
        assert step.state.type == "unstarted"
        assert harness.show(issue)["waiting_for"][0].startswith("human_step:")
        getattr(harness.owner, completion[0])(step, completion[1])
        harness.poll()
    harness.finish_job(harness.claim_job())
    harness.poll()
    assert {step.state.type for step in list_step_issues(harness, issue)} == {"completed"}
    harness.advance_clock(8 * DAY)
    harness.poll(3)
    assert all(tracker_issue.archived for tracker_issue in harness.linear.issues())


def test_canceled_step_blocks_and_retry_reopens_it(harness):
    issue = harness.file_issue(human_steps=["Warn the team"])
    approve_issues(harness, issue)
    harness.advance_clock(200)
    (step,) = list_step_issues(harness, issue)
    harness.owner.move(step, "Canceled")
    harness.poll(2)
    assert harness.show(issue)["blocked"]["code"] == "step_canceled"
    listing = harness.run_cli("list", "--status", "blocked").stdout
    assert "Warn the team" in listing
    assert harness.show(issue)["issue"]["url"] in listing
    harness.owner.comment(issue, "retry")
    harness.poll(2)
    assert harness.get_status(issue) == "approved"
    assert step.state.type == "unstarted"
    assert harness.claim_job() is None


def test_plan_is_filed_with_its_dependencies_and_runs_in_order(harness):
    last, middle, first = submit_plan(
        harness,
        {"what": "Switch over", "needs": ["copy"], "promote": True},
        {"what": "Copy the data", "key": "copy", "needs": ["table"]},
        {"what": "Add the table", "key": "table"},
    )
    harness.poll()
    assert harness.show(last)["needs"] == [middle]
    approve_issues(harness, "ENG-3", "ENG-2", "ENG-1")
    for expected_id in (first, middle, last):
        job = harness.claim_job()
        assert job["proposal"]["id"] == expected_id
        assert harness.claim_job() is None
        harness.finish_job(job)


def test_rejected_dependency_blocks_and_unknown_dependency_waits(harness):
    dependant, _, unresolved_id = submit_plan(
        harness,
        {"what": "Switch over", "needs": ["table"], "promote": True},
        {"what": "Add the table", "key": "table"},
        {"what": "Tidy up", "needs": ["nothing"], "promote": True},
    )
    harness.poll()
    approve_issues(harness, "ENG-2")
    harness.owner.comment("ENG-1", "reject")
    harness.poll(2)
    assert harness.show(dependant)["blocked"]["code"] == "need_failed"
    assert harness.claim_job("approve") is None
    assert harness.show(unresolved_id)["waiting_for"] == ["needs: no proposal has the id or key 'nothing'"]


def test_dependency_cycle_across_submissions_is_refused(harness):
    harness.submit("One", key="one", needs=["two"])
    with pytest.raises(InputError, match="cycle: 'Two' needs 'One' needs 'Two'"):
        harness.submit("Two", key="two", needs=["one"])
    assert len(harness.operations.list_proposals()) == 1


def test_a_revision_adds_gates_and_removes_none(harness):
    issue = harness.file_issue(human_steps=["Warn the team"])
    harness.owner.comment(issue, "deepen")
    harness.poll()
    harness.finish_job(harness.claim_job(), output={"human_steps": [], "how": "Then rotate the API key"})
    harness.poll()
    assert [step.split()[0] for step in harness.show(issue)["human_steps"]] == ["Warn", "Provision"]


def test_worker_can_report_a_job_as_stuck(harness):
    issue = harness.file_issue()
    approve_issues(harness, issue)
    job = harness.claim_job()
    harness.operations.finish(job["job"], job["token"], False, "The disk is read-only", stuck=True)
    harness.poll()
    assert "`stuck`" in harness.get_daemon_comments(issue)[-1]
    assert "read-only" in harness.get_daemon_comments(issue)[-1]


def test_step_completed_for_one_revision_does_not_satisfy_the_next(harness):
    issue = harness.file_issue("Rotate the staging API key")
    approve_issues(harness, issue)
    harness.owner.comment(list_step_issues(harness, issue)[0], "done")
    harness.owner.comment(issue, "deepen")
    harness.poll()
    harness.finish_job(harness.claim_job("deepen"), output={"what": "Rotate the production database password"})
    harness.poll()
    approve_issues(harness, issue)
    assert len(list_step_issues(harness, issue)) == 2
    assert harness.claim_job() is None


def test_gated_approval_is_verified_again_before_it_runs(harness):
    harness.configure(verdicts={"hold_seconds": 1})
    issue = harness.file_issue(human_steps=["Warn the team"])
    comment_id = harness.owner.comment(issue, "approve")
    for _ in range(3):
        harness.poll()
        harness.advance_clock(5)
    harness.owner.delete_comment(comment_id)
    harness.owner.comment(list_step_issues(harness, issue)[0], "done")
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job() is None


def test_duplicate_dependency_is_satisfied_by_its_original(harness):
    submit_plan(harness, {"what": "Switch", "needs": ["t"], "promote": True}, {"what": "Add the table", "key": "t"})
    original = harness.file_issue("Create the table")
    need, dependant = (
        harness.show(proposal["id"])["issue"]["identifier"] for proposal in harness.operations.list_proposals()[1::-1]
    )
    harness.owner.comment(need, f"duplicate {original}")
    approve_issues(harness, dependant, original)
    harness.finish_job(harness.claim_job())
    assert harness.claim_job()["proposal"]["what"] == "Switch"


def test_lost_responses_neither_duplicate_a_step_nor_lose_its_completion(harness):
    issue = harness.file_issue(human_steps=["Warn the team"])
    harness.linear.fail("lost_reply", operation="CreateIssue", times=4)
    approve_issues(harness, issue)
    (step,) = list_step_issues(harness, issue)
    harness.owner.comment(step, "done")
    harness.linear.fail("lost_reply", operation="UpdateIssue")
    harness.poll(3)
    assert harness.claim_job()["kind"] == "approve"
    assert step.state.type == "completed"
    assert harness.get_daemon_comments(step) == []


@pytest.mark.parametrize("command", ["done", "skip"])
def test_done_on_the_proposal_issue_refers_to_the_open_step(harness, command):
    issue = harness.file_issue(human_steps=["Export the table"])
    approve_issues(harness, issue)
    assert "waits for you" in harness.get_daemon_comments(issue)[-1]
    assert "Export the table" in harness.get_daemon_comments(issue)[-1]
    harness.owner.comment(issue, command)
    harness.poll()
    assert harness.get_status(issue) == "approved"
    assert harness.claim_job() is None
    assert list_step_issues(harness, issue)[0].identifier in harness.get_daemon_comments(issue)[-1]


def test_step_accepts_free_text_completions_and_objections(harness):
    issue = harness.file_issue(human_steps=["Export the table"])
    approve_issues(harness, issue)
    (step,) = list_step_issues(harness, issue)
    for comment in ("Which table?", "ok", "Done, exported it", "Wait, that was the wrong one"):
        harness.owner.comment(step, comment)
        harness.poll()
    assert [body.split(",")[0] for body in harness.get_daemon_comments(step)] == [
        "Nothing was decided",
        "Your comment puts this step in doubt",
    ]
    assert step.state.type == "unstarted"
    assert harness.claim_job() is None
    harness.owner.comment(step, "Done, exported the right one")
    harness.poll()
    assert harness.claim_job()["notes"][-1] == "exported the right one"


@pytest.mark.parametrize("completion", [("comment", "done"), ("move", "Done")])
@pytest.mark.parametrize("close_actor", ["closer", "automation"])
@pytest.mark.parametrize("is_enabled_initially", [True, False])
def test_job_runs_when_the_tracker_auto_closes_parent_issues(harness, completion, close_actor, is_enabled_initially):
    harness.linear.quirks.close_parents = close_actor if is_enabled_initially else None
    issue, other_issue = harness.file_issue(human_steps=["Export the table"]), harness.file_issue("Another idea")
    approve_issues(harness, issue, other_issue)
    harness.linear.quirks.close_parents = close_actor
    harness.advance_clock(200)
    step = harness.linear.issues()[-1]
    assert (step.parent is None) == is_enabled_initially
    getattr(harness.owner, completion[0])(step, completion[1])
    harness.poll(3)
    assert len(list(iter(harness.claim_job, None))) == 2
    assert [harness.get_status(identifier) for identifier in (issue, other_issue)] == ["running", "running"]


def test_owner_step_persists_when_the_idea_is_refiled(harness):
    issue = harness.file_issue()
    harness.owner.comment(issue, "human: Take a backup")
    harness.poll()
    harness.owner.archive(issue)
    harness.poll()
    refiled_issue = harness.file_issue()
    assert refiled_issue != issue
    assert "Take a backup" in harness.linear.issue(refiled_issue).description
    approve_issues(harness, refiled_issue)
    assert harness.show(refiled_issue)["waiting_for"] == ["human_step: Take a backup"]
    assert harness.claim_job() is None


def test_owner_step_moves_from_a_duplicate_to_its_original(harness):
    original, duplicate = harness.file_issue(), harness.file_issue("Remember the tools")
    harness.owner.comment(duplicate, "human: Take a backup")
    harness.owner.comment(duplicate, f"duplicate {original}")
    approve_issues(harness, original)
    assert harness.show(original)["human_steps"] == ["Take a backup"]
    assert harness.claim_job() is None


@pytest.mark.parametrize(
    ("lag_seconds", "actions"),
    [
        (5, "comment done; poll; move Todo"),
        (5, "comment done; poll; move Canceled"),
        (40, "comment done; poll; move Canceled"),
        (20, "move Done; comment Wait, wrong backup"),
        (0, "move Done; comment stop; move In Progress; move Done"),
        (0, "comment done; poll; label Rejected"),
    ],
)
def test_withdrawn_step_completion_does_not_satisfy_the_gate(harness, lag_seconds, actions):
    issue = harness.file_issue(human_steps=["Take a backup"])
    approve_issues(harness, issue)
    harness.advance_clock(200)
    harness.linear.quirks.history_lag = lag_seconds
    for verb, *arguments in (action.split(" ", 1) for action in actions.split("; ")):
        if verb == "poll":
            harness.poll(2)
            harness.advance_clock(100)
        else:
            getattr(harness.owner, verb)(list_step_issues(harness, issue)[0], *arguments)
    for _ in range(4):
        harness.poll()
        assert harness.claim_job() is None
        harness.advance_clock(16)


def test_done_on_a_proposal_issue_refers_to_its_canceled_step(harness):
    issue = harness.file_issue(human_steps=["Unlock the domain"])
    approve_issues(harness, issue)
    (step,) = list_step_issues(harness, issue)
    harness.owner.comment(step, "reject")
    harness.poll(2)
    harness.owner.comment(issue, "done")
    harness.poll()
    assert harness.get_status(issue) == "blocked"
    assert step.identifier in harness.get_daemon_comments(issue)[-1]
