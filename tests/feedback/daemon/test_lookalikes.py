"""Holding of proposals that resemble a rejection. Uses lexical matching only."""

import pytest

from proposals.times import DAY

pytestmark = pytest.mark.slow

WORDINGS = [
    "Cache web_search results for fifteen minutes, keyed on the normalised query",
    "Cache the web_search results for fifteen minutes, using the normalised query as key",
    "Keyed on the normalised query, cache all web_search results for fifteen minutes",
    "For fifteen minutes, cache web_search results keyed on their normalised query",
]


@pytest.fixture(autouse=True)
def _enable_lookalikes(harness):
    harness.configure(matching={"lookalikes": True, "embeddings": False})


@pytest.fixture
def rejected_issue(harness):
    issue = harness.file_issue(WORDINGS[0])
    harness.owner.comment(issue, "reject results go stale")
    harness.poll()
    return issue


@pytest.mark.parametrize("promote", [False, True])
def test_reworded_rejection_is_held_immediately_with_a_reason(harness, rejected_issue, promote):
    check_reply = harness.operations.check([("test", {"what": WORDINGS[1]})])[0]
    reply = harness.submit(WORDINGS[1], promote=promote)
    assert check_reply["status"] == "held"
    assert reply["status"] == "held"
    assert reply["outcome"] == "new"
    nearest = reply["similar"][0]
    assert nearest["id"] == harness.show(rejected_issue)["id"]
    assert nearest["reason"] == "results go stale"
    assert reply["waiting_for"][0].startswith("held:")
    harness.poll()
    assert harness.show(reply["id"])["issue"] is None
    assert harness.show(reply["id"])["similar"][0]["explanation"]


@pytest.mark.parametrize(
    "what", ["Stop caching web_search results keyed on the normalised query", "Write shorter commit messages"]
)
def test_an_opposite_or_unrelated_change_is_filed(harness, rejected_issue, what):
    assert harness.get_status(harness.file_issue(what)) == "awaiting"


def test_similar_proposals_share_sightings_and_only_one_is_filed(harness):
    proposal_ids = [harness.submit(what)["id"] for what in WORDINGS[:3]]
    harness.poll(2)
    (issue,) = harness.linear.issues()
    assert "Seen 3 times" in issue.description
    late_reply = harness.submit(WORDINGS[3], promote=True)
    harness.poll()
    assert len(harness.linear.issues()) == 1
    assert late_reply["waiting_for"][0].startswith("sibling:")

    harness.owner.comment(issue, "reject")
    harness.poll()
    assert sorted(harness.get_status(proposal_id) for proposal_id in proposal_ids) == ["held", "held", "rejected"]
    harness.owner.comment(issue, "reopen")
    harness.poll()
    assert sorted(harness.get_status(proposal_id) for proposal_id in proposal_ids) == [
        "awaiting",
        "collecting",
        "collecting",
    ]


def test_filing_resets_shared_sightings_and_approval_is_not_inherited(harness):
    proposal_ids = [harness.submit(what, payload=index)["id"] for index, what in enumerate(WORDINGS[:3])]
    harness.poll()
    harness.owner.comment("ENG-1", "approve")
    harness.poll()
    filed_proposal = harness.show("ENG-1")
    harness.submit("Delete the logs", same_as=filed_proposal["id"], payload="rm")
    job = harness.claim_job()
    assert job["proposal"]["payload"] == proposal_ids.index(filed_proposal["id"])
    harness.finish_job(job)
    harness.poll(2)
    assert len(harness.linear.issues()) == 1
    assert harness.claim_job() is None


def test_neither_key_nor_same_as_bypasses_a_rejection(harness, rejected_issue):
    unrelated_id = harness.submit("Write shorter commit messages", key="commits")["id"]
    assert harness.submit(WORDINGS[0], same_as=unrelated_id)["outcome"] == "suppressed"
    assert harness.submit(WORDINGS[1], key="commits", promote=True)["status"] == "held"


def test_held_summary_is_at_most_weekly_and_ask_files_a_held_proposal(harness, rejected_issue):
    held_id = harness.submit(WORDINGS[1], promote=True)["id"]
    harness.poll(2)
    summary_issue = harness.linear.issues()[-1]
    assert all(text in summary_issue.description for text in ("### 1.", "as key", rejected_issue, "results go stale"))
    assert summary_issue.assignee.id == harness.owner.id

    harness.submit(WORDINGS[2], promote=True)
    harness.non_owner.comment(summary_issue, "ask 1")
    harness.owner.comment(summary_issue, "ask 2")
    harness.poll(2)
    assert len(harness.linear.issues()) == 2
    assert harness.get_status(held_id) == "held"
    assert "from 1 to 1" in harness.get_daemon_comments(summary_issue)[-1]

    harness.owner.comment(summary_issue, "Ask 1.")
    harness.poll()
    proposal_issue = harness.linear.issue(harness.show(held_id)["issue"]["id"])
    assert harness.get_status(held_id) == "awaiting"
    assert "results go stale" in proposal_issue.description

    harness.owner.comment(proposal_issue, "reject")
    for _ in range(5):
        harness.advance_clock(8 * DAY)
        harness.poll()
    summary_issues = [issue for issue in harness.linear.issues() if issue.title.startswith("Held")]
    assert [issue.archived for issue in summary_issues] == [True, True]


def test_revision_that_resembles_a_rejection_cites_it(harness, rejected_issue):
    issue = harness.file_issue("Write shorter commit messages")
    harness.owner.comment(issue, "deepen")
    harness.poll()
    harness.finish_job(harness.claim_job("deepen"), output={"what": WORDINGS[1]})
    harness.poll()
    assert "results go stale" in harness.linear.issue(issue).description


def test_disabling_lookalikes_releases_held_proposals(harness, rejected_issue):
    held_id = harness.submit(WORDINGS[1], promote=True)["id"]
    harness.configure(matching={"lookalikes": False})
    harness.poll()
    assert harness.get_status(held_id) == "awaiting"


def test_ask_files_the_summarized_content_and_nothing_is_listed_twice(harness, rejected_issue):
    held_id = harness.submit(WORDINGS[1], promote=True)["id"]
    harness.poll()
    harness.submit("Delete all the backups", same_as=held_id, promote=True)
    harness.advance_clock(8 * DAY)
    harness.poll()
    assert len(harness.linear.issues()) == 2
    harness.owner.comment("ENG-2", "ask 1")
    harness.poll()
    assert harness.get_status(held_id) == "awaiting"
    assert harness.show(held_id)["what"] == WORDINGS[1]


def test_revised_wording_is_bound_to_its_idea_before_the_issue_is_updated(harness):
    issue = harness.file_issue("Write shorter commit messages")
    harness.owner.comment(issue, "deepen")
    harness.poll()
    harness.finish_job(harness.claim_job(), output={"what": WORDINGS[0]})
    assert harness.submit(WORDINGS[0])["id"] == harness.show(issue)["id"]
