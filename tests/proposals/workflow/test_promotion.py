from dataclasses import replace

import pytest

from proposals.model.content import Content
from proposals.model.policy import PromotionPolicy
from proposals.model.promotion import Candidate, rank_candidates
from proposals.model.proposal import Proposal
from proposals.times import DAY


def get_wait_reasons(harness, reference):
    return [reason.partition(":")[0] for reason in harness.show(reference)["waiting_for"]]


def test_only_sightings_from_the_last_thirty_days_count(harness):
    harness.submit()
    harness.advance_clock(31 * DAY)
    harness.submit()
    proposal_id = harness.submit()["id"]
    harness.poll()
    assert get_wait_reasons(harness, proposal_id) == ["min_sightings"]
    harness.submit()
    harness.poll()
    assert harness.get_status(proposal_id) == "awaiting"


def test_every_wait_reason_is_listed(harness):
    harness.configure(promotion={"min_age_days": 1, "max_open": 0, "max_per_day": 0, "excluded_categories": ["Style"]})
    proposal_id = harness.submit(category="STYLE")["id"]
    assert get_wait_reasons(harness, proposal_id) == [
        "min_sightings",
        "min_age_days",
        "excluded_categories",
        "max_open",
        "max_per_day",
    ]


def test_filing_limits_favor_the_most_sightings_and_apply_to_promoted_proposals(harness):
    harness.configure(promotion={"max_open": 1, "max_per_day": 1})
    promoted_id = harness.submit("Eager", promote=True)["id"]
    frequent_id = harness.operations.submit([("test", {"what": "Common"})] * 4)[0]["id"]
    harness.poll()
    assert get_wait_reasons(harness, promoted_id) == ["max_open", "max_per_day"]
    harness.advance_clock(200)
    harness.owner.comment(harness.show(frequent_id)["issue"]["identifier"], "reject")
    harness.poll()
    assert get_wait_reasons(harness, promoted_id) == ["max_per_day"]
    harness.advance_clock(DAY)
    harness.poll()
    assert harness.get_status(promoted_id) == "awaiting"


def test_wait_reason_follows_each_lifecycle_stage(harness):
    harness.configure(verdicts={"hold_seconds": 30})
    assert get_wait_reasons(harness, harness.submit(promote=True)["id"]) == ["daemon"]
    issue = harness.file_issue()
    assert get_wait_reasons(harness, issue) == ["owner"]
    harness.owner.comment(issue, "approve")
    harness.poll()
    assert get_wait_reasons(harness, issue) == ["hold"]
    harness.advance_clock(31)
    harness.poll(2)
    assert get_wait_reasons(harness, issue) == ["worker"]
    job = harness.claim_job()
    assert get_wait_reasons(harness, issue) == ["handler"]
    harness.finish_job(job)
    assert get_wait_reasons(harness, issue) == []


@pytest.mark.parametrize(("disliked_sightings", "expected_first_id"), [(11, "liked"), (13, "disliked")])
def test_category_verdict_history_changes_the_rank_by_at_most_half(disliked_sightings, expected_first_id):
    candidates = [
        Candidate(Proposal(name, name, name, Content(name, category=name.upper()), 0, 0), sightings)
        for name, sightings in (("disliked", disliked_sightings), ("liked", 4))
    ]
    assert (
        rank_candidates(candidates, {"liked": (99, 0), "disliked": (0, 99)}, PromotionPolicy(), 0)[0].proposal.id
        == expected_first_id
    )


def test_stored_secret_that_intake_would_refuse_is_never_filed(harness):
    proposal_id = harness.submit(promote=True)["id"]
    with harness.ledger.write() as tx:
        stored = tx.proposals.get(proposal_id)
        tx.proposals.save([replace(stored, content=replace(stored.content, how="PASSWORD=Vq7mZx2LpR9$(date)"))])
    harness.poll()
    assert harness.linear.issues() == []
    assert harness.get_status(proposal_id) == "lapsed"
    assert "Pass it by reference" in harness.show(proposal_id)["events"][-1]["data"]["text"]
