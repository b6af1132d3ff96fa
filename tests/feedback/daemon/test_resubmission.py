"""Retries, repeats, revisions and withdrawals by the agent."""

import json

import pytest

from feedback.admin.status import assess_health
from proposals.errors import InputError
from proposals.times import DAY, MINUTE

pytestmark = pytest.mark.slow

CALL = {"kind": "call", "tool": "refund", "payload": {"order": 7}}


def post_comment_and_poll(harness, issue, text):
    harness.owner.comment(issue, text)
    harness.poll()


def test_jobs_are_offered_in_submission_order(harness):
    titles = ["Back up", "Drop", "Recreate"]
    issues = [harness.file_issue(what) for what in titles]
    for issue in reversed(issues):
        harness.owner.comment(issue, "approve")
    harness.poll()
    assert [job["proposal"]["what"] for job in iter(harness.claim_job, None)] == titles


def test_repeat_of_a_filed_proposal_reports_differences_and_revise_applies_them(harness):
    issue = harness.file_issue(payload={"retries": 0}, why="Slow")
    post_comment_and_poll(harness, issue, "approve")
    assert harness.submit(payload={"retries": 3}, why="Slow")["differs"] == ["payload"]
    for expected_changes in (["payload"], []):  # the second iteration is a retry
        reply = harness.operations.revise(issue, {"payload": {"retries": 3}})
        assert reply["revision"] == 2
        assert reply["changed"] == expected_changes
        assert harness.claim_job() is None
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job() is None
    assert harness.get_daemon_comments(issue)[-1].startswith(f"{harness.owner.url} revision 2")
    post_comment_and_poll(harness, issue, "approve")
    assert harness.claim_job()["proposal"]["payload"] == {"retries": 3}


@pytest.mark.parametrize(("method", "argument"), [("comment", "approve"), ("label", "Approved")])
def test_approval_unread_before_a_revision_approves_neither_revision(harness, method, argument):
    issue = harness.file_issue(payload=0)
    getattr(harness.owner, method)(issue, argument)
    harness.operations.revise(issue, {"payload": 3})
    harness.poll(3)
    assert harness.get_status(issue) == "awaiting"
    assert harness.show(issue)["payload"] == 3
    assert harness.claim_job() is None


def test_blocked_proposal_accepts_a_revised_payload(harness):
    issue = harness.file_issue(payload="old")
    post_comment_and_poll(harness, issue, "approve")
    harness.finish_job(harness.claim_job(), ok=False)
    harness.operations.revise(issue, {"payload": "rebased"})
    harness.poll(2)
    post_comment_and_poll(harness, issue, "approve")
    assert harness.claim_job()["proposal"]["payload"] == "rebased"


def test_revisions_are_limited_to_three_between_owner_actions(harness):
    issue = harness.file_issue()
    for number in range(1, 4):
        harness.operations.revise(issue, {"payload": number})
        harness.poll()
    with pytest.raises(InputError, match="3 times"):
        harness.operations.revise(issue, {"payload": 4})
    post_comment_and_poll(harness, issue, "deepen")
    assert harness.get_status(issue) == "deepening"
    assert harness.operations.revise(issue, {"payload": 4})["revision"] == 5


def test_revision_in_the_quiet_period_causes_no_early_mention(harness):
    harness.configure(linear={"quiet_seconds": 190})
    issue = harness.file_issue(age=0)
    harness.operations.revise(issue, {"payload": 1})
    harness.poll(2)
    assert harness.get_daemon_comments(issue) == []
    harness.advance_clock(200)
    harness.poll()
    assert len(harness.linear.mentions(harness.owner)) == 1


def test_withdrawal_is_not_a_rejection_and_does_not_refund_the_daily_limit(harness):
    harness.configure(promotion={"max_per_day": 1})
    issue = harness.file_issue()
    post_comment_and_poll(harness, issue, "approve")
    for _ in range(2):
        assert harness.operations.withdraw([issue], reason="Stale @here")[0]["status"] == "lapsed"
    assert harness.claim_job() is None
    harness.poll(2)
    _acknowledgement, notice = harness.get_daemon_comments(issue)[1:]
    assert "withdrew" in notice
    assert "> Stale" in notice
    assert harness.linear.issue(issue).state.type == "canceled"
    repeat = harness.submit(promote=True)
    assert repeat["outcome"] == "new"
    assert repeat["waiting_for"][0].startswith("max_per_day")


def test_withdrawing_a_thread_skips_running_calls(harness):
    running = harness.file_issue("Deploy", **CALL, thread="t")
    post_comment_and_poll(harness, running, "approve")
    assert harness.claim_job()
    open_id, other = (harness.submit("Mail", kind="call", tool="mail", thread=thread)["id"] for thread in "tu")
    with pytest.raises(InputError, match="is running"):
        harness.operations.withdraw([other, running])
    assert [proposal["id"] for proposal in harness.operations.withdraw(thread="t")] == [open_id]
    assert harness.get_status(running) == "running"
    assert harness.get_status(other) == "collecting"


@pytest.mark.parametrize("fields", [{"promote": True}, CALL])
@pytest.mark.parametrize("operation", ["withdraw", "revise"])
def test_agent_cannot_bypass_an_unread_rejection(harness, fields, operation):
    issue = harness.file_issue(**CALL if "kind" in fields else {})
    harness.owner.comment(issue, "reject")
    if operation == "withdraw":
        harness.operations.withdraw([issue])
        harness.submit(**fields)
    else:
        harness.operations.revise(issue, {"what": "Keep the tools at hand"})
    harness.daemon.catch_up()
    harness.poll(2)
    assert {proposal["status"] for proposal in harness.operations.list_proposals()} <= {"rejected", "lapsed"}
    assert harness.submit(**fields)["outcome"] == "suppressed"


def test_repeat_keeps_omitted_fields_and_can_correct_its_gates(harness):
    dependency_id = harness.submit("Add the table", key="table")["id"]
    first = harness.submit("Rotate the API key", payload={"a": 1}, needs=["tabel"], human_steps=["Warn"])["id"]
    harness.submit("Rotate the API key")
    harness.submit("Rotate the API key", needs=["Table"], human_steps=[], payload=None)
    harness.poll()
    proposal = harness.show(first)
    assert proposal["status"] == "awaiting"
    assert proposal["payload"] == {"a": 1}
    assert proposal["needs"] == [dependency_id]
    assert [step.split()[0] for step in proposal["human_steps"]] == ["Provision"]


def test_wrong_same_as_suppresses_no_other_idea_and_keys_ignore_case(harness):
    issue = harness.file_issue(key="Cache")
    post_comment_and_poll(harness, issue, "reject")
    assert harness.submit("Add a stop button", key="stop", same_as=harness.show(issue)["id"])["outcome"] == "suppressed"
    assert harness.submit("Add a stop button", key="stop")["outcome"] == "new"
    assert harness.submit("Remember tools", key="CACHE")["outcome"] == "suppressed"


def test_identical_calls_share_one_issue_and_run_once(harness):
    first, duplicate = harness.operations.submit([("test", {"what": "Refund", **CALL})] * 2)
    harness.poll()
    post_comment_and_poll(harness, "ENG-1", "approve")
    repeat = harness.submit("Refund it", **CALL)
    assert [(reply["id"], reply["outcome"]) for reply in (duplicate, repeat)] == [(first["id"], "repeat")] * 2
    harness.finish_job(harness.claim_job())
    assert harness.claim_job() is None
    assert len(harness.linear.issues()) == 1
    assert harness.submit("Refund", **CALL)["outcome"] == "new"


def test_unresponsive_owner_gets_at_most_thirty_mentions_a_day(harness):
    harness.configure(promotion={"max_per_day": 5})
    for minute in range(40):
        harness.submit("Deploy", **CALL, expires_in_seconds=60)
        if minute < 5:
            proposal_id = harness.submit(f"Idea {minute}", promote=True)["id"]
        elif minute in (30, 31):
            harness.operations.revise(proposal_id, {"payload": minute})
        harness.poll()
        harness.advance_clock(61)
        harness.poll()
    assert len(harness.linear.mentions(harness.owner)) == 28
    queued_reply = harness.submit("Deploy", **CALL)
    assert queued_reply["waiting_for"][0].startswith("unanswered:")
    post_comment_and_poll(harness, harness.show(proposal_id)["issue"]["id"], "reject")
    assert harness.get_status(queued_reply["id"]) == "awaiting"


def test_finished_requests_are_archived_at_the_issue_cap(harness):
    harness.linear.quirks.issue_cap = 2
    for number in range(2):
        post_comment_and_poll(harness, harness.file_issue("Deploy", **CALL, thread=str(number)), "reject")
    proposal = harness.submit(promote=True)["id"]
    harness.poll(3)
    assert harness.show(proposal)["issue"] is not None


def test_open_calls_expire_and_their_limits_are_enforced_and_reported(harness):
    harness.configure(requests={"max_open": 1, "max_queued": 1})
    first = harness.file_issue("Deploy", **CALL, thread="a")
    harness.advance_clock(DAY)
    queued = harness.submit("Deploy", **CALL, thread="b")["id"]
    with pytest.raises(InputError, match=r"requests\.max_queued"):
        harness.submit("Deploy", **CALL, thread="c")
    reasons = assess_health(harness.ledger, harness.settings, harness.now()).not_reaching_owner
    assert {"requests.max_open", "requests"} == {reason.split(":")[0] for reason in reasons} - {"daemon"}
    harness.advance_clock(6 * DAY)
    harness.poll()
    assert harness.claim_job()["receipt"]["verdict"] == "expired"
    assert harness.get_status(first) == "lapsed"
    assert harness.get_status(queued) == "awaiting"


@pytest.mark.parametrize(
    ("delay_seconds", "expected_kind"), [(9 * MINUTE, "approve"), (11 * MINUTE, "suppress"), (45 * DAY, "suppress")]
)
def test_an_approved_call_must_be_claimed_by_its_deadline(harness, delay_seconds, expected_kind):
    issue = harness.file_issue("Deploy", **CALL, expires_in_seconds=600, age=500)
    post_comment_and_poll(harness, issue, "approve")
    harness.advance_clock(delay_seconds)
    harness.poll()
    assert harness.claim_job()["kind"] == expected_kind


def test_call_rejection_is_temporary_and_does_not_reject_an_idea(harness):
    for thread in ({}, {"thread": "t"}):
        post_comment_and_poll(harness, harness.file_issue("Call deploy", **CALL, **thread), "reject too risky")
    assert harness.operations.list_rejections(None, None)["rejections"] == []
    assert harness.submit("Deploy", **CALL)["outcome"] == "suppressed"
    assert harness.submit("Deploy", **CALL, source="b")["outcome"] == "new"
    harness.advance_clock(DAY)
    assert harness.submit("Deploy", **CALL)["outcome"] == "new"
    assert harness.submit("Deploy", **CALL, thread="t")["outcome"] == "suppressed"


@pytest.mark.parametrize("fields", [{}, {"kind": "call", "tool": "configure"}])
def test_issue_cites_the_rejection_of_an_identical_payload(harness, fields):
    rejected_issue = harness.file_issue("Skip the tests", payload={"tests": False, "n": 1})
    post_comment_and_poll(harness, rejected_issue, "reject too risky")
    issue = harness.file_issue("Speed up builds", payload={"n": 1, "tests": False}, **fields)
    issue_text = "".join([harness.linear.issue(issue).description, *harness.get_daemon_comments(issue)])
    assert f"same payload as {rejected_issue}" in issue_text
    assert "too risky" in issue_text


def test_sources_are_isolated(harness):
    source_a, source_b = (harness.operations.for_source(name) for name in "ab")

    def submit_as(operations, what, **fields):
        return operations.submit([("test", {"what": what, **fields})])[0]

    first = submit_as(
        source_a, "Add an index", request_id="1", key="step-1", payload="a", state="private", promote=True
    )
    second = submit_as(source_b, "Drop the cache", request_id="1", key="step-1")
    assert second["outcome"] == "new"
    assert second["id"] != first["id"]
    repeat = submit_as(source_b, "Add an index", payload="b", state="other", key="mine")
    assert repeat["id"] == first["id"]
    assert repeat["differs"] == ["source", "payload", "state"]
    assert submit_as(source_b, "Other words", key="mine")["outcome"] == "new"
    dependant = submit_as(source_b, "Warm it", needs=["step-1"], promote=True)["id"]
    harness.poll()
    source_a.revise(first["id"], {"how": "Concurrently"})
    harness.poll()
    assert harness.show(dependant)["needs"] == [second["id"]]
    assert source_a.show(first["id"])["payload"] == "a"
    assert source_a.show(first["id"])["state"] == "private"
    assert "private" not in json.dumps([source_b.show(first["id"]), source_b.list_proposals()])
    for operation in (lambda: source_b.revise(first["id"], {"payload": "b"}), lambda: source_b.withdraw([first["id"]])):
        with pytest.raises(InputError, match="belongs to another source"):
            operation()


def test_call_rejection_covers_all_of_its_revisions(harness):
    issue = harness.file_issue(**CALL)
    harness.operations.revise(issue, {"payload": {"order": 8}})
    harness.poll(2)
    post_comment_and_poll(harness, issue, "reject")
    assert [harness.submit(**CALL | {"payload": {"order": order_number}})["outcome"] for order_number in (7, 8, 9)] == [
        "suppressed",
        "suppressed",
        "new",
    ]


def test_revised_call_is_not_duplicated_by_a_retry_or_another_revision(harness):
    issue, other = harness.file_issue(**CALL), harness.file_issue(**CALL | {"payload": {"order": 9}})
    harness.operations.revise(issue, {"payload": {"order": 8}})
    assert harness.submit(**CALL | {"payload": {"order": 8}})["outcome"] == "repeat"
    with pytest.raises(InputError, match="another open call"):
        harness.operations.revise(other, {"payload": {"order": 8}})


@pytest.mark.parametrize("fields", [{}, CALL])
@pytest.mark.parametrize("step_timing", ["before the withdrawal", "before the successor", "after the successor"])
def test_withdrawal_keeps_the_owners_steps(harness, fields, step_timing):
    first = harness.file_issue(**fields)
    if step_timing == "before the withdrawal":
        post_comment_and_poll(harness, first, "human: take a backup")
    harness.operations.withdraw([first])
    if step_timing == "before the successor":
        post_comment_and_poll(harness, first, "human: take a backup")
    second = harness.file_issue(**fields)
    if step_timing == "after the successor":
        post_comment_and_poll(harness, first, "human: take a backup")
    harness.poll()
    post_comment_and_poll(harness, second, "approve")
    assert harness.claim_job() is None
    assert harness.operations.show(second)["waiting_for"] == ["human_step: take a backup"]


def test_another_source_cannot_satisfy_a_dependency_or_probe_state(harness):
    source_a, source_b = map(harness.operations.for_source, "ab")
    plan = [{"what": "Add an index", "key": "k", "state": {"pin": 4}}, {"what": "Drop the table", "needs": ["k"]}]
    index, drop = source_a.submit([("test", submission | {"promote": True}) for submission in plan])
    harness.poll(2)
    guesses = [
        source_b.check([("test", {"what": "Add an index", "state": {"pin": pin}})])[0]["differs"] for pin in (3, 4)
    ]
    assert guesses[0] == guesses[1]
    source_a.withdraw([index["id"]])
    (other,) = source_b.submit([("test", {"what": "Add an index", "promote": True})])
    harness.poll(2)
    for reply in (other, drop):
        post_comment_and_poll(harness, harness.operations.show(reply["id"])["issue"]["identifier"], "approve")
    assert harness.operations.show(drop["id"])["status"] == "blocked"


def test_reopened_proposal_shows_the_revision_from_before_its_withdrawal(harness):
    issue = harness.file_issue(payload=1)
    harness.operations.revise(issue, {"payload": 2})
    harness.operations.withdraw([issue])
    harness.poll(2)
    assert harness.get_status(issue) == "lapsed"
    post_comment_and_poll(harness, issue, "reopen")
    harness.poll()
    post_comment_and_poll(harness, issue, "approve")
    assert harness.claim_job()["proposal"]["payload"] == 2


def test_revise_corrects_a_dependency_before_filing(harness):
    reply = harness.submit("Use it", needs=["tabel"], promote=True)
    harness.operations.revise(reply["id"], {"needs": ["table"]})
    assert harness.operations.show(reply["id"])["needs"] == ["table"]


def test_repeated_call_cites_its_earlier_execution(harness):
    first = harness.file_issue(**CALL)
    post_comment_and_poll(harness, first, "approve")
    job = harness.claim_job()
    harness.operations.finish(job["job"], job["token"], True)
    assert f"as {first} (applied)" in "".join(harness.get_daemon_comments(harness.file_issue(**CALL)))
