from concurrent.futures import ThreadPoolExecutor

import pytest

from proposals.errors import LeaseLostError

pytestmark = pytest.mark.slow


def file_with_verdict(harness, comment="approve"):
    issue = harness.file_issue()
    harness.owner.comment(issue, comment)
    harness.poll()
    return issue


def test_exactly_one_concurrent_worker_claims_the_job(harness):
    file_with_verdict(harness)
    with ThreadPoolExecutor(8) as pool:
        assert len(list(filter(None, pool.map(lambda _: harness.claim_job(), range(8))))) == 1


def test_claim_requires_a_recent_poll(harness):
    file_with_verdict(harness)
    harness.advance_clock(301)
    assert harness.claim_job() is None
    harness.poll()
    assert harness.claim_job()["kind"] == "approve"


def test_expired_lease_blocks_the_proposal_and_a_late_success_is_recorded_once(harness):
    issue = file_with_verdict(harness)
    job = harness.claim_job()
    harness.advance_clock(61)
    assert harness.claim_job() is None
    assert harness.show(issue)["blocked"]["code"] == "lease_expired"
    with pytest.raises(LeaseLostError):
        harness.operations.renew(job["job"], job["token"], 60)
    assert [harness.finish_job(job)["status"] for _ in range(2)] == ["applied", "applied"]
    assert [event["type"] for event in harness.show(issue)["events"]].count("job_done") == 1


def test_late_success_cancels_the_retry_job(harness):
    issue = file_with_verdict(harness)
    job = harness.claim_job()
    harness.advance_clock(61)
    harness.poll(2)
    harness.advance_clock(5)
    harness.owner.comment(issue, "retry")
    harness.poll()
    assert harness.get_status(issue) == "approved"
    assert harness.finish_job(job)["status"] == "applied"
    assert harness.claim_job() is None


def test_renewal_extends_the_lease_and_finish_requires_its_token(harness):
    issue = file_with_verdict(harness)
    job = harness.claim_job()
    harness.advance_clock(50)
    harness.operations.renew(job["job"], job["token"], 60)
    harness.advance_clock(50)
    harness.poll()
    with pytest.raises(LeaseLostError):
        harness.finish_job(job | {"token": "other"})
    assert harness.get_status(issue) == "running"


@pytest.mark.parametrize(
    ("comment", "ok", "attempt_count", "expected_status"),
    [
        ("approve", False, 1, "blocked"),
        ("reject", False, 3, "rejected"),
        ("deepen", False, 3, "awaiting"),
        ("deepen", True, 3, "awaiting"),  # the output is not a valid revision
    ],
)
def test_every_job_kind_except_approve_is_retried(harness, comment, ok, attempt_count, expected_status):
    issue = file_with_verdict(harness, comment)
    for attempt in range(1, attempt_count + 1):
        job = harness.claim_job()
        assert job["attempt"] == attempt
        harness.finish_job(job, ok, "disk full")
    assert harness.claim_job() is None
    assert harness.get_status(issue) == expected_status


def test_revision_cannot_restore_a_rejected_idea(harness):
    file_with_verdict(harness, "reject")
    harness.owner.comment(harness.file_issue("Other"), "deepen")
    harness.poll()
    reply = harness.finish_job(harness.claim_job("deepen"), output={"what": "Cache the tool list between turns"})
    assert "the owner rejected" in reply["error"]
