"""The proposal lifecycle, from submission to verdict and job."""


def test_recurring_idea_is_filed_approved_and_applied(harness):
    replies = [harness.submit(payload={"ttl": 60}) for _ in range(3)]
    assert [reply["outcome"] for reply in replies] == ["new", "repeat", "repeat"]
    harness.poll()
    issue = harness.show(replies[0]["id"])["issue"]["identifier"]
    assert harness.linear.issue(issue).assignee.id == harness.owner.id
    assert harness.claim_job() is None

    harness.advance_clock(200)
    harness.owner.label(issue, "Approved")
    harness.poll()
    job = harness.claim_job()
    assert job["kind"] == "approve"
    assert job["proposal"]["payload"] == {"ttl": 60}
    assert job["receipt"]["by"] == harness.owner.id

    harness.finish_job(job)
    harness.poll(2)
    assert harness.get_status(issue) == "applied"
    assert harness.linear.issue(issue).state.type == "completed"
    assert harness.claim_job() is None
    assert len(harness.get_daemon_comments(issue)) == 2  # the review request and the acknowledgement


def test_deepened_proposal_returns_to_review_and_its_rejection_persists(harness):
    issue = harness.file_issue()
    harness.owner.comment(issue, "deepen: for how long?")
    harness.poll()
    job = harness.claim_job()
    assert job["notes"] == ["for how long?"]
    harness.finish_job(job, output={"what": "Cache the tool list for a minute"})
    harness.poll()
    assert harness.get_status(issue) == "awaiting"
    assert harness.show(issue)["revision"] == 2
    assert "for a minute" in harness.linear.issue(issue).title

    harness.owner.comment(issue, "reject tools change too often")
    harness.poll()
    for what in ("cache the tool list for a minute.", "Cache the tool list between turns"):
        reply = harness.submit(what)
        assert reply["outcome"] == "suppressed"
        assert reply["reason"] == "tools change too often"
