"""The preflight lifecycle through a real ledger and daemon, with the test acting as the worker."""

import pytest

from proposals.ledger.metadata import MetadataKey
from proposals.model.replies import PREFLIGHT_WAIT_REASON
from proposals.times import DAY, HOUR, MINUTE
from tests.preflight import count_events, make_diff, report_result, start_worker

pytestmark = pytest.mark.slow

DIFF, REPAIRED_DIFF, REVISED_DIFF = make_diff("new").replace("@@ -1 +1 @@", "@@"), make_diff("new"), make_diff("newer")


def submit_diff(harness, what="Shorten the prompt", diff=DIFF, **fields):
    return harness.submit(what, **{"promote": True, "payload": {"diff": diff}} | fields)


def file_checked_proposal(harness, what="Shorten the prompt"):
    """File a proposal that passed on the commit `c1`, and return its issue's identifier."""
    proposal_id = submit_diff(harness, what)["id"]
    report_result(harness, "c1")
    harness.poll()
    harness.advance_clock(200)
    return harness.show(proposal_id)["issue"]["identifier"]


def file_stale_proposal(harness):
    issue = file_checked_proposal(harness)
    report_result(harness, "c2", status="failed", reason="line 1 has changed")
    harness.poll()
    return issue


def post_verdict(harness, issue, text):
    harness.advance_clock(5)
    harness.owner.comment(issue, text)
    harness.poll()


def test_without_a_worker_a_diff_is_filed_unchecked_and_no_job_exists(harness):
    details = harness.show(harness.file_issue(payload={"diff": DIFF}))
    assert details["status"] == "awaiting"
    assert details["preflight"] == {"status": "pending", "reason": None, "base_commit": None, "metrics": {}}
    assert details["jobs"] == []


def test_without_a_worker_a_proposal_with_no_diff_has_no_preflight(harness):
    assert harness.show(harness.file_issue())["preflight"] is None


def test_job_needs_no_daemon_and_has_no_receipt(harness):
    proposal_id = submit_diff(harness)["id"]
    job = harness.claim_job("preflight")
    assert job["proposal"]["id"] == proposal_id
    assert job["proposal"]["payload"] == {"diff": DIFF}
    assert job["receipt"] is None


def test_default_claim_does_not_get_a_queued_job(harness):
    start_worker(harness)
    submit_diff(harness)
    harness.poll()
    assert harness.claim_job() is None


@pytest.mark.parametrize("fields", [{}, {"kind": "call", "tool": "deploy"}, {"kind": "question"}], ids=str)
def test_requests_and_unpromoted_proposals_are_not_checked(harness, fields):
    harness.submit(**fields)
    harness.poll()
    assert harness.claim_job("preflight") is None


def test_proposal_is_checked_at_its_third_sighting(harness):
    start_worker(harness)
    replies = [submit_diff(harness, promote=False) for _ in range(3)]
    assert PREFLIGHT_WAIT_REASON not in replies[1]["waiting_for"]
    assert replies[2]["waiting_for"] == [PREFLIGHT_WAIT_REASON]
    assert replies[2]["preflight"]["status"] == "pending"
    assert harness.claim_job("preflight")["proposal"]["id"] == replies[2]["id"]


def test_filing_waits_for_an_active_worker_and_the_result_is_listed(harness):
    start_worker(harness)
    proposal_id = submit_diff(harness)["id"]
    harness.poll()
    assert harness.get_status(proposal_id) == "collecting"
    report_result(harness, "c1", metrics={"pass_rate": {"before": 0.5, "after": 0.75}})
    harness.poll()
    assert harness.get_status(proposal_id) == "awaiting"
    assert harness.operations.list_proposals()[0]["preflight"] == {
        "status": "passed",
        "reason": None,
        "base_commit": "c1",
        "metrics": {"pass_rate": {"before": 0.5, "after": 0.75, "lower_is_better": False}},
    }


@pytest.mark.parametrize("claim_filter", [{"source": "other"}, {"thread": "other"}, {"proposal": "p-0"}], ids=str)
def test_filing_does_not_wait_for_a_worker_with_another_filter(harness, claim_filter):
    start_worker(harness, **claim_filter)
    assert harness.get_status(harness.file_issue()) == "awaiting"


def test_filing_stops_waiting_after_ten_minutes_without_a_worker(harness):
    start_worker(harness)
    proposal_id = submit_diff(harness)["id"]
    harness.advance_clock(9 * MINUTE)
    harness.poll()
    assert harness.get_status(proposal_id) == "collecting"
    harness.advance_clock(2 * MINUTE)
    harness.poll()
    assert harness.get_status(proposal_id) == "awaiting"


def test_worker_is_active_during_and_just_after_a_long_lease(harness):
    submit_diff(harness, "First change")
    job = harness.operations.claim(["preflight"], lease_seconds=HOUR)
    second_id = submit_diff(harness, "Second change")["id"]
    harness.advance_clock(30 * MINUTE)
    harness.poll()
    assert harness.get_status(second_id) == "collecting"
    harness.finish_job(job)
    harness.poll()
    assert harness.get_status(second_id) == "collecting"


def hold_lease_for_six_hours(harness):
    job = harness.operations.claim(["preflight"], lease_seconds=HOUR)
    for _ in range(7):
        harness.advance_clock(50 * MINUTE)
        harness.operations.renew(job["job"], job["token"], HOUR)
    harness.poll()
    yield
    harness.advance_clock(11 * MINUTE)
    harness.poll()
    yield


def test_filing_waits_for_at_most_six_hours(harness):
    proposal_id = submit_diff(harness)["id"]
    assert [harness.get_status(proposal_id) for _ in hold_lease_for_six_hours(harness)] == ["collecting", "awaiting"]


def test_publication_waits_for_at_most_six_hours(harness):
    issue = file_checked_proposal(harness)
    harness.operations.revise(issue, {"why": "It is shorter"})
    assert [harness.show(issue)["revision"] for _ in hold_lease_for_six_hours(harness)] == [1, 2]


def test_idle_worker_writes_one_heartbeat_a_minute(harness):
    heartbeats = []
    for seconds in (0, 30, 31):
        harness.advance_clock(seconds)
        start_worker(harness)
        with harness.ledger.read() as tx:
            heartbeats.append(tx.metadata.get(MetadataKey.WORKERS))
    assert heartbeats[1] == heartbeats[0]
    assert heartbeats[2] != heartbeats[1]


def test_failed_proposal_is_not_filed_and_uses_no_slot(harness):
    harness.configure(promotion={"max_open": 1})
    failed_id, passed_id = (submit_diff(harness, what)["id"] for what in ("First change", "Second change"))
    harness.finish_job(harness.claim_job("preflight"), ok=False, output="lint failed")
    report_result(harness)
    harness.advance_clock(DAY)
    harness.poll()
    assert harness.get_status(failed_id) == "collecting"
    assert "lint failed" in harness.show(failed_id)["waiting_for"][0]
    assert count_events(harness, failed_id, "preflight_failed") == 1
    assert harness.get_status(passed_id) == "awaiting"
    assert harness.claim_job("preflight") is None


@pytest.mark.parametrize("diff", [DIFF, REVISED_DIFF], ids=["unchanged", "changed"])
@pytest.mark.parametrize("operation", ["submit", "revise"])
def test_repeat_or_revision_after_a_failure_is_checked_again(harness, operation, diff):
    proposal_id = submit_diff(harness)["id"]
    report_result(harness, status="failed", reason="no such file")
    start_worker(harness)
    if operation == "submit":
        submit_diff(harness, diff=diff)
    else:
        harness.operations.revise(proposal_id, {}, diff)
    assert report_result(harness)["proposal"]["payload"] == {"diff": diff}
    harness.poll()
    assert harness.get_status(proposal_id) == "awaiting"


def test_reply_to_a_repeat_has_the_cause_unless_it_is_for_another_source(harness):
    submit_diff(harness, source="nightly")
    report_result(harness, status="failed", reason="private output")
    assert submit_diff(harness, source="nightly")["preflight"]["reason"] == "private output"
    other = harness.operations.for_source("other")
    reply = other.submit([("test", {"what": "Shorten the prompt"})])[0]
    assert reply["preflight"]["status"] == "failed"
    assert "private output" not in str([reply, other.list_proposals(), other.show(reply["id"])])


def test_stuck_handler_leaves_the_proposal_unchecked_and_it_is_filed(harness):
    proposal_id = submit_diff(harness)["id"]
    job = harness.claim_job("preflight")
    harness.operations.finish(job["job"], job["token"], False, "disk full", stuck=True)
    harness.poll()
    details = harness.show(proposal_id)
    assert details["status"] == "awaiting"
    assert details["preflight"]["status"] == "pending"
    assert details["preflight"]["reason"] == "disk full"
    assert harness.claim_job("preflight") is None


def test_three_lost_leases_leave_the_proposal_unchecked_and_it_is_filed(harness):
    proposal_id = submit_diff(harness)["id"]
    for attempt in (1, 2, 3):
        assert harness.claim_job("preflight")["attempt"] == attempt
        harness.advance_clock(61)
    harness.poll()
    assert harness.get_status(proposal_id) == "awaiting"
    assert "lease expired" in harness.show(proposal_id)["preflight"]["reason"]


def test_result_for_outdated_content_is_discarded(harness):
    proposal_id = submit_diff(harness)["id"]
    job = harness.claim_job("preflight")
    submit_diff(harness, diff=REVISED_DIFF)
    harness.finish_job(job, output={"diff": REPAIRED_DIFF})
    harness.poll()
    assert harness.get_status(proposal_id) == "collecting"
    assert harness.claim_job("preflight")["proposal"]["payload"] == {"diff": REVISED_DIFF}


def test_queued_job_is_replaced_when_the_content_changes(harness):
    start_worker(harness)
    submit_diff(harness)
    harness.poll()
    submit_diff(harness, diff=REVISED_DIFF)
    assert harness.claim_job("preflight")["proposal"]["payload"] == {"diff": REVISED_DIFF}


def test_queued_job_of_a_withdrawn_proposal_is_not_granted(harness):
    start_worker(harness)
    proposal_id = submit_diff(harness)["id"]
    harness.poll()
    harness.operations.withdraw([proposal_id])
    assert harness.claim_job("preflight") is None


@pytest.mark.parametrize("key", ["diff", "normalized_diff"])
def test_unfiled_diff_is_overwritten_and_the_original_changes_nothing(harness, key):
    proposal_id = submit_diff(harness)["id"]
    report_result(harness, **{key: REPAIRED_DIFF})
    assert submit_diff(harness)["preflight"]["status"] == "passed"
    harness.poll()
    assert submit_diff(harness)["differs"] == []
    assert harness.operations.revise(proposal_id, {}, DIFF)["changed"] == []
    details = harness.show(proposal_id)
    assert details["payload"] == {"diff": REPAIRED_DIFF}
    assert details["revision"] == 1
    assert harness.claim_job("preflight") is None


def test_repair_replaces_a_string_payload(harness):
    proposal_id = submit_diff(harness, payload=DIFF)["id"]
    report_result(harness, diff=REPAIRED_DIFF)
    assert harness.show(proposal_id)["payload"] == REPAIRED_DIFF


@pytest.mark.parametrize(("key", "expected_status"), [("diff", "failed"), ("normalized_diff", "passed")])
@pytest.mark.parametrize("line", ["x" * 300_000, "\ud800"], ids=["too large", "surrogate"])
def test_invalid_replacement_fails_the_preflight_only_if_it_is_required(harness, key, expected_status, line):
    proposal_id = submit_diff(harness)["id"]
    report_result(harness, **{key: make_diff(line)})
    details = harness.show(proposal_id)
    assert details["preflight"]["status"] == expected_status
    assert details["payload"] == {"diff": DIFF}


def test_normalized_diff_is_ignored_after_filing(harness):
    issue = harness.file_issue(payload={"diff": DIFF})
    report_result(harness, normalized_diff=REPAIRED_DIFF)
    harness.poll()
    assert harness.show(issue)["payload"] == {"diff": DIFF}


@pytest.mark.parametrize("is_verdict_read", [True, False])
def test_repair_withdraws_an_approval_given_during_the_check(harness, is_verdict_read):
    issue = harness.file_issue(payload={"diff": DIFF})
    job = harness.claim_job("preflight")
    harness.owner.comment(issue, "approve")
    harness.poll(is_verdict_read)
    harness.finish_job(job, output={"diff": REPAIRED_DIFF})
    assert harness.claim_job("approve") is None
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert harness.show(issue)["revision"] == 2
    assert harness.claim_job("approve", "preflight") is None
    post_verdict(harness, issue, "approve")
    assert harness.claim_job("approve")["proposal"]["payload"] == {"diff": REPAIRED_DIFF}


def test_repair_does_not_count_towards_the_revision_limit(harness):
    issue = harness.file_issue(payload={"diff": DIFF})
    report_result(harness, diff=REPAIRED_DIFF)
    changes = [harness.operations.revise(issue, {"why": f"Reason {number}"})["changed"] for number in range(3)]
    assert changes == [["why"]] * 3


@pytest.mark.parametrize("report", [{}, {"status": "failed"}], ids=["passed", "failed"])
def test_approval_given_during_the_check_survives_its_result(harness, report):
    issue = harness.file_issue(payload={"diff": DIFF})
    job = harness.claim_job("preflight")
    post_verdict(harness, issue, "approve")
    harness.finish_job(job, output=report)
    harness.poll()
    assert harness.claim_job("approve")["proposal"]["payload"] == {"diff": DIFF}


def test_repair_of_a_running_proposal_is_discarded(harness):
    issue = harness.file_issue(payload={"diff": DIFF})
    job = harness.claim_job("preflight")
    post_verdict(harness, issue, "approve")
    approval = harness.claim_job("approve")
    harness.finish_job(job, output={"diff": REPAIRED_DIFF})
    harness.finish_job(approval)
    harness.poll()
    assert harness.get_status(issue) == "applied"
    assert harness.show(issue)["payload"] == {"diff": DIFF}


@pytest.mark.parametrize("report", [{"diff": REPAIRED_DIFF}, {"status": "failed"}], ids=["repaired", "failed"])
def test_deepen_verdict_given_during_the_check_keeps_its_job_and_notes(harness, report):
    issue = harness.file_issue(payload={"diff": DIFF})
    job = harness.claim_job("preflight")
    post_verdict(harness, issue, "deepen\n\nAdd numbers")
    harness.finish_job(job, output=report)
    harness.poll()
    assert harness.get_status(issue) == "deepening"
    assert harness.claim_job("deepen")["notes"] == ["Add numbers"]


def test_first_check_precedes_its_approval_and_rechecks_come_last(harness):
    rechecked = file_checked_proposal(harness, "First change")
    harness.advance_clock(HOUR)
    approved = harness.file_issue("Second change")
    post_verdict(harness, approved, "approve")
    new_id = submit_diff(harness, "Third change")["id"]
    order = []
    while job := harness.claim_job("approve", "preflight", base_commit="c2"):
        order.append((job["kind"], job["proposal"]["id"]))
        assert job["kind"] == "approve" or harness.get_status(approved) != "running"
        harness.finish_job(job)
    approved_id, rechecked_id = harness.show(approved)["id"], harness.show(rechecked)["id"]
    assert order == [
        ("preflight", approved_id),
        ("approve", approved_id),
        ("preflight", new_id),
        ("preflight", rechecked_id),
    ]


def test_unverifiable_approval_does_not_delay_a_check(harness):
    post_verdict(harness, file_checked_proposal(harness), "approve")
    harness.advance_clock(HOUR)
    submit_diff(harness, "Second change")
    assert harness.claim_job("approve", "preflight")["kind"] == "preflight"


def test_recheck_runs_once_per_commit_even_if_the_handler_reports_another(harness):
    file_checked_proposal(harness)
    assert harness.claim_job("preflight", base_commit="c1") is None
    report_result(harness, "c2", base_commit="c1")
    assert harness.claim_job("preflight", base_commit="c2") is None
    assert harness.claim_job("preflight", base_commit="c3") is not None


def test_recheck_with_the_same_result_needs_no_tracker_request(harness):
    file_checked_proposal(harness)
    harness.poll(2)
    report_result(harness, "c2")
    with harness.ledger.read() as tx:
        assert tx.issues.list_due_ids(harness.now()) == []


def test_approved_proposal_is_not_rechecked(harness):
    post_verdict(harness, file_checked_proposal(harness), "approve")
    assert harness.claim_job("preflight", base_commit="c2") is None


def test_stale_proposal_frees_its_slot(harness):
    harness.configure(promotion={"max_open": 1})
    issue = file_stale_proposal(harness)
    assert harness.get_status(issue) == "stale"
    assert "line 1 has changed" in harness.show(issue)["waiting_for"][0]
    assert harness.get_status(file_checked_proposal(harness, "Second change")) == "awaiting"


def test_passed_recheck_returns_a_stale_proposal_to_the_owner(harness):
    issue = file_stale_proposal(harness)
    report_result(harness, "c3")
    assert harness.get_status(issue) == "awaiting"


def test_incomplete_recheck_keeps_the_last_result(harness):
    issue = file_stale_proposal(harness)
    job = harness.claim_job("preflight", base_commit="c3")
    harness.operations.finish(job["job"], job["token"], False, "disk full", stuck=True)
    assert harness.get_status(issue) == "stale"
    assert harness.show(issue)["preflight"]["reason"] == "line 1 has changed"
    assert harness.claim_job("preflight", base_commit="c3") is None


def test_only_a_passed_revision_returns_a_stale_proposal_to_the_owner(harness):
    issue = file_stale_proposal(harness)
    for number in range(4):  # more than the revision limit
        harness.operations.revise(issue, {}, make_diff(f"attempt {number}"))
        harness.poll()
        report_result(harness, "c2", status="failed")
        harness.poll()
        assert harness.get_status(issue) == "stale"
    harness.operations.revise(issue, {}, REVISED_DIFF)
    report_result(harness, "c2")
    harness.poll()
    details = harness.show(issue)
    assert details["status"] == "awaiting"
    assert details["revision"] == 2
    assert details["payload"] == {"diff": REVISED_DIFF}


def test_stale_proposal_lapses_after_seven_days_despite_rechecks(harness):
    issue = file_stale_proposal(harness)
    harness.advance_clock(7 * DAY - HOUR)
    report_result(harness, "c3", status="failed")
    harness.poll()
    assert harness.get_status(issue) == "stale"
    harness.advance_clock(HOUR)
    harness.poll()
    assert harness.get_status(issue) == "lapsed"


@pytest.mark.parametrize(
    ("verdict", "status"), [("approve", "approved"), ("reject", "rejected"), ("reopen", "awaiting")]
)
def test_verdict_on_a_stale_proposal_counts(harness, verdict, status):
    issue = file_stale_proposal(harness)
    post_verdict(harness, issue, verdict)
    assert harness.get_status(issue) == status


def test_deferred_proposal_that_fails_becomes_stale_when_the_deferral_ends(harness):
    issue = file_checked_proposal(harness)
    post_verdict(harness, issue, "defer")
    report_result(harness, "c2", status="failed")
    assert harness.get_status(issue) == "deferred"
    harness.advance_clock(31 * DAY)
    harness.poll()
    assert harness.get_status(issue) == "stale"


def test_revision_is_published_unchecked_once_the_worker_is_inactive(harness):
    issue = file_checked_proposal(harness)
    assert PREFLIGHT_WAIT_REASON in harness.operations.revise(issue, {}, REVISED_DIFF)["waiting_for"]
    harness.poll()
    assert harness.show(issue)["revision"] == 1
    harness.advance_clock(11 * MINUTE)
    harness.poll()
    assert harness.show(issue)["revision"] == 2
    assert harness.show(issue)["preflight"]["status"] == "pending"


@pytest.mark.parametrize(
    ("report", "status", "revision"),
    [({}, "awaiting", 2), ({"diff": REPAIRED_DIFF}, "awaiting", 2), ({"status": "failed"}, "stale", 1)],
    ids=["passed", "repaired", "failed"],
)
def test_requested_revision_is_checked_before_publication(harness, report, status, revision):
    issue = file_checked_proposal(harness)
    post_verdict(harness, issue, "deepen")
    harness.finish_job(harness.claim_job("deepen"), output={"why": "It is shorter"})
    harness.poll()
    assert report_result(harness, "c1", **report)["proposal"]["revision"] == 2
    harness.poll()
    assert harness.get_status(issue) == status
    assert harness.show(issue)["revision"] == revision


def test_plan_is_filed_although_a_diff_applies_only_after_its_dependency(harness):
    dependency_id = submit_diff(harness, "Create the file", key="file", promote=False)["id"]
    dependant_id = submit_diff(harness, "Edit the file", needs=["file"])["id"]
    assert report_result(harness, "c1")["proposal"]["id"] == dependency_id
    report_result(harness, "c1", status="failed", reason="no such file")
    harness.poll()
    assert harness.get_status(dependant_id) == "awaiting"
    assert dependency_id in harness.show(dependant_id)["preflight"]["reason"]
    assert harness.claim_job("preflight", base_commit="c1") is None


def test_dependant_of_a_failed_proposal_is_not_filed(harness):
    submit_diff(harness, "Create the file", key="file", promote=False)
    submit_diff(harness, "Edit the file", needs=["file"])
    report_result(harness, status="failed")
    report_result(harness)
    harness.poll()
    assert harness.linear.issues() == []


def test_backlog_longer_than_one_batch_is_drained_in_submission_order(harness, monkeypatch):
    monkeypatch.setattr("proposals.workflow.preflight_scheduler.MAX_QUEUED_CHECKS", 2)
    proposal_ids = [submit_diff(harness, f"Change number {number}")["id"] for number in range(5)]
    assert [report_result(harness)["proposal"]["id"] for _ in proposal_ids] == proposal_ids
