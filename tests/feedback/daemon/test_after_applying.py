"""The handler's result on the issue, and the `helped`, `hurt` and `revert` commands."""

import json

import pytest

from feedback.verdicts.comments import parse_comment
from proposals.errors import InputError
from proposals.times import DAY, MINUTE

pytestmark = pytest.mark.slow

RESULT = {"summary": "Committed abc1234 for @everyone", "url": "https://example.com/abc1234", "commit": "abc1234"}


def post_comment_and_poll(harness, issue, text):
    harness.owner.comment(issue, text)
    harness.poll(2)


def apply_proposal(harness, output=RESULT, **fields):
    issue = harness.file_issue(**fields)
    post_comment_and_poll(harness, issue, "approve")
    harness.finish_job(harness.claim_job(), output=output)
    harness.poll(2)
    return issue


def list_rejection_reasons(harness):
    return [rejection["reason"] for rejection in harness.operations.list_rejections(None, None)["rejections"]]


@pytest.mark.parametrize(
    ("action_type", "texts"),
    [
        ("helped", ["helped", "Helped!", "It helped a lot, thanks", "yes, this helped", "that really helps."]),
        ("hurt", ["hurt", "Hurt: slower", "It made things worse", "this hurt latency", "hurt, maybe revert it"]),
        ("revert", ["revert", "Revert it", "please revert this", "revert: it does not log in", "Revert this change."]),
        ("revert", ["undo", "please undo this", "Roll it back", "revert, it broke the build", "revert, thanks"]),
        ("note", ["revert, please don't", "Revert, I'll do it myself", "Revert: already done", "revert - Monday"]),
        (
            "note",
            ["revert: provided tests pass", "Revert I think not", "Helped - not really", "helped, but it is worse"],
        ),
        ("note", ["helped?", "did it help", "it didn't help", "helped nobody", "hurt nothing", "not hurt"]),
        ("note", ["revert?", "revert if it fails", "revert tomorrow", "revert, but only the timeout", "don't revert"]),
        ("note", ["revert the timeout", "revert - no wait", "revert\nafter the release", "reverted", "> revert"]),
    ],
)
def test_outcome_comments_are_classified_by_action_type(action_type, texts):
    assert {text: parse_comment(text).action_type for text in texts} == dict.fromkeys(texts, action_type)


def test_summary_is_posted_once_as_quoted_data_and_show_returns_the_full_output(harness):
    issue = apply_proposal(harness)
    (summary_comment,) = [text for text in harness.get_daemon_comments(issue) if "abc1234" in text]
    assert "```\nCommitted abc1234" in summary_comment
    assert "https://example.com/abc1234\n```" in summary_comment
    assert json.loads(harness.show(issue)["jobs"][0]["output"]) == RESULT
    assert harness.operations.for_source("other").show(issue)["jobs"][0]["output"] is None


@pytest.mark.parametrize("output", ["private state", '{"state": "private"}', '["private"]', '{"summary": ["private"]}'])
def test_output_without_a_summary_string_is_not_posted(harness, output):
    issue = apply_proposal(harness, output)
    assert "private" not in "".join(harness.get_daemon_comments(issue))
    assert harness.show(issue)["jobs"][0]["output"] == output


@pytest.mark.parametrize("archived", [False, True])
@pytest.mark.parametrize("comment", ["hurt: slower", "reject: slower"])
def test_hurt_suppresses_the_idea_until_helped(harness, comment, archived):
    issue = apply_proposal(harness)
    if archived:
        harness.advance_clock(8 * DAY)
        harness.poll(2)
        harness.owner.unarchive(issue)
    post_comment_and_poll(harness, issue, comment)
    assert harness.get_status(issue) == "applied"
    assert list_rejection_reasons(harness) == ["slower"]
    assert harness.claim_job("revert") is None
    assert harness.submit()["outcome"] == "suppressed"
    assert "`revert`" in harness.get_daemon_comments(issue)[-1]
    post_comment_and_poll(harness, issue, "helped")
    assert harness.show(issue)["helped"] is True
    assert list_rejection_reasons(harness) == []
    assert harness.submit()["outcome"] == "new"


def test_hurt_lapses_a_refiled_proposal_of_the_same_idea(harness):
    applied_issue, refiled_issue = apply_proposal(harness), harness.file_issue()
    post_comment_and_poll(harness, refiled_issue, "approve")
    post_comment_and_poll(harness, applied_issue, "hurt")
    assert harness.get_status(refiled_issue) == "lapsed"
    assert harness.claim_job() is None


@pytest.mark.parametrize("archived", [False, True])
def test_revert_job_carries_the_result_and_runs_once(harness, archived):
    issue = apply_proposal(harness, payload={"diff": "x"})
    if archived:
        harness.advance_clock(8 * DAY)
        harness.poll(2)
        harness.owner.unarchive(issue)
    post_comment_and_poll(harness, issue, "revert: login broke")
    post_comment_and_poll(harness, issue, "revert")
    job = harness.claim_job("revert")
    assert job["result"] == RESULT
    assert job["proposal"]["payload"] == {"diff": "x"}
    assert job["notes"] == ["login broke"]
    assert job["receipt"]["verdict"] == "revert"
    post_comment_and_poll(harness, issue, "hurt: and logout")
    assert harness.finish_job(job, output='{"summary": "Undone in def5678"}')["status"] == "reverted"
    harness.poll(2)
    assert "def5678" in harness.get_daemon_comments(issue)[-1]
    for comment in ("revert", "approve", "reopen"):
        post_comment_and_poll(harness, issue, comment)
        assert harness.get_status(issue) == "reverted"
        assert harness.claim_job("revert", "approve") is None
    assert harness.submit()["outcome"] == "suppressed"


@pytest.mark.parametrize("comment", ["wait", "helped", "hurt", "reopen", "approve", "reject", "defer"])
def test_any_objection_withdraws_a_revert(harness, comment):
    issue = apply_proposal(harness)
    post_comment_and_poll(harness, issue, "revert")
    post_comment_and_poll(harness, issue, comment)
    assert harness.get_status(issue) == "applied"
    assert harness.claim_job("revert", "approve") is None
    assert "revert is withdrawn" in harness.get_daemon_comments(issue)[-1]


def test_revert_requires_an_owner_and_the_grace_period(harness):
    issue = apply_proposal(harness)
    harness.configure(verdicts={"hold_seconds": 30})
    harness.non_owner.comment(issue, "revert")
    harness.poll(2)
    assert harness.show(issue)["helped"] is None
    assert harness.show(issue)["waiting_for"] == []
    post_comment_and_poll(harness, issue, "revert")
    assert harness.claim_job("revert") is None
    harness.advance_clock(31)
    harness.poll()
    assert harness.claim_job("revert")


@pytest.mark.parametrize("failure_mode", ["fails", "goes silent", "is not claimed"])
@pytest.mark.parametrize(
    ("comment", "expected_status"), [("retry", "applied"), ("abandon", "applied"), ("done", "reverted")]
)
def test_unsuccessful_revert_is_blocked(harness, failure_mode, comment, expected_status):
    issue = apply_proposal(harness)
    post_comment_and_poll(harness, issue, "revert")
    job = None if failure_mode == "is not claimed" else harness.claim_job("revert")
    if failure_mode == "fails":
        harness.finish_job(job, ok=False, output="conflict")
    harness.advance_clock(DAY + MINUTE)
    harness.poll(2)
    assert harness.get_status(issue) == "blocked"
    assert harness.claim_job("revert", "approve") is None
    assert "**revert**" in harness.get_daemon_comments(issue)[-1]
    with pytest.raises(InputError, match="applied"):
        harness.operations.revise(issue, {"payload": 2})
    post_comment_and_poll(harness, issue, "redirect: otherwise")
    post_comment_and_poll(harness, issue, comment)
    next_job = harness.claim_job("revert", "approve", "deepen", "suppress")
    assert harness.get_status(issue) == expected_status
    assert (next_job and next_job["kind"]) == ("revert" if comment == "retry" else None)
    assert harness.submit()["outcome"] == "suppressed"


def test_revert_before_application_withdraws_the_approval(harness):
    issue = harness.file_issue()
    post_comment_and_poll(harness, issue, "approve")
    post_comment_and_poll(harness, issue, "revert")
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job("revert", "approve") is None


def test_dependant_of_a_reverted_proposal_is_blocked(harness):
    dependency = apply_proposal(harness, key="first")
    dependant = harness.file_issue("Build on it", needs=["first"])
    post_comment_and_poll(harness, dependant, "approve")
    post_comment_and_poll(harness, dependency, "revert")
    assert harness.claim_job("approve") is None
    harness.finish_job(harness.claim_job("revert"))
    assert harness.get_status(dependant) == "blocked"


def test_every_ambiguous_revert_attempt_gets_a_reply(harness):
    issue = apply_proposal(harness)
    for comment in ("hurt", "hm", "can we roll this back soon", "revert, maybe"):
        comment_count = len(harness.get_daemon_comments(issue))
        post_comment_and_poll(harness, issue, comment)
        assert len(harness.get_daemon_comments(issue)) == comment_count + (comment != "hm")


def test_late_success_is_kept_when_the_retry_fails(harness):
    issue = harness.file_issue()
    post_comment_and_poll(harness, issue, "approve")
    expired_job = harness.claim_job()
    harness.advance_clock(2 * MINUTE)
    harness.poll(2)
    post_comment_and_poll(harness, issue, "retry")
    retry_job = harness.claim_job()
    harness.finish_job(expired_job, output=RESULT)
    assert harness.finish_job(retry_job, ok=False)["status"] == "applied"
