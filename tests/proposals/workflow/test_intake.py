import pytest

from proposals.errors import InputError

pytestmark = pytest.mark.slow


def file_and_reject(harness, what, **fields):
    issue = harness.file_issue(what, **fields)
    harness.owner.comment(issue, "reject too risky")
    harness.poll()
    return harness.show(issue)["id"]


def test_fingerprint_key_and_same_as_resolve_to_one_idea(harness):
    proposal_id = harness.submit("Cache tools", key="cache")["id"]
    assert harness.submit("  cache  TOOLS!", category="other")["id"] == proposal_id
    assert harness.submit("Keep the tool list", key="cache")["id"] == proposal_id
    assert harness.submit("Memoise tools", same_as=proposal_id)["id"] == proposal_id
    assert harness.submit("Keep the tool list")["id"] == proposal_id
    assert harness.show(proposal_id)["sightings"] == 5
    assert harness.show(proposal_id)["what"] == "Keep the tool list"
    assert harness.submit("Do not cache tools")["outcome"] == "new"


def test_submission_matching_two_ideas_is_refused_unless_one_was_rejected(harness):
    harness.submit("One", key="one")
    second_id = harness.submit("Two")["id"]
    with pytest.raises(InputError, match="two ideas"):
        harness.submit("Two", key="one")
    rejected_id = file_and_reject(harness, "Three", key="three")
    reply = harness.submit("Two", key="three")
    assert reply["id"] == rejected_id
    assert reply["outcome"] == "suppressed"
    assert reply["reason"] == "too risky"
    assert harness.submit("Two")["id"] == second_id


def test_rejection_never_expires_and_overrides_promote(harness):
    file_and_reject(harness, "Drop the tests")
    harness.advance_clock(400 * 86400)
    assert harness.submit("drop the tests.", promote=True)["outcome"] == "suppressed"
    harness.poll()
    assert len(harness.linear.issues()) == 1


def test_retried_request_id_counts_once_and_refuses_different_content(harness):
    assert harness.submit(request_id="r") == harness.submit(request_id="r")
    with pytest.raises(InputError, match="request_id"):
        harness.submit(request_id="r", why="other")
    assert [proposal["sightings"] for proposal in harness.operations.list_proposals()] == [1]


def test_job_carries_the_content_at_the_time_of_filing(harness):
    issue = harness.file_issue(payload=1, thread="a", state={"step": 1})
    assert harness.submit(payload=2, thread="b", state={"step": 2})["outcome"] == "repeat"
    harness.owner.comment(issue, "approve")
    harness.poll()
    job_proposal = harness.claim_job()["proposal"]
    assert job_proposal["payload"] == 1
    assert job_proposal["thread"] == "a"
    assert job_proposal["state"] == {"step": 1}


def test_resubmitting_an_applied_idea_resets_the_sighting_count(harness):
    issue = harness.file_issue()
    harness.owner.comment(issue, "approve")
    harness.poll()
    harness.finish_job(harness.claim_job())
    recurrence = harness.submit()
    assert recurrence["outcome"] == "new"
    assert recurrence["sightings"] == 1
    assert harness.show(recurrence["id"])["earlier"] == harness.show(issue)["id"]
    assert harness.submit()["id"] == recurrence["id"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"wy": "x"}, "nearest known one is 'why'"),
        ({"what": " \u200b"}, "'what': must not be blank"),
        ({"why": "a\0b"}, "'why': contains a NUL"),
        ({"why": "\ud800"}, "'why'"),
        ({"promote": "yes"}, "'promote'"),
        ({"payload": float("nan")}, "'payload'"),
        ({"payload": "x " * 131_073}, "'payload' makes the content too large"),
        ({"why": "é" * 100_000, "how": "x" * 70_000}, "'why' makes the content too large"),
        ({"payload": "\u200b\u200c" * 20_000 + "\x01\x02" * 40_000}, "escaping hidden characters"),
        ({"payload": ["a\nb"] * 10_000}, "after formatting"),
        ({"state": "x" * 300_000}, "'state' exceeds the limit"),
        ({"evidence": ["x"] * 101}, "'evidence'"),
        ({"same_as": "p-none"}, "'same_as': no proposal"),
    ],
)
def test_one_invalid_submission_rolls_back_all_batches(harness, fields, message):
    valid_submissions = [("good", {"what": f"Idea {n}"}) for n in range(501)]
    with pytest.raises(InputError, match=f"^bad: .*{message}"):
        harness.operations.submit([*valid_submissions, ("bad", {"what": "Last"} | fields)])
    assert harness.operations.list_proposals() == []


def test_sightings_and_progress_accumulate_across_batches(harness):
    progress_increments = []
    replies = harness.operations.submit(
        [("x", {"what": "One", "request_id": str(n % 700)}) for n in range(1201)], progress_increments.append
    )
    assert len(replies) == 1201
    assert sum(progress_increments) == 1201
    assert [proposal["sightings"] for proposal in harness.operations.list_proposals()] == [700]


def test_check_returns_the_replies_of_submit_without_writing(harness):
    known_id = harness.submit("Known")["id"]
    before = harness.show(known_id)
    submissions = [("x", {"what": "Known", "request_id": "r"}), ("y", {"what": "Unknown"})]
    check_replies = harness.operations.check(submissions)
    assert harness.show(known_id) == before
    assert len(harness.operations.list_proposals()) == 1
    repeat, new = harness.operations.submit(submissions)
    assert check_replies == [repeat, new | {"id": None}]


@pytest.mark.parametrize("first_source", ["planner", ""])
def test_repeat_from_another_source_keeps_content_and_lists_differing_fields(harness, first_source):
    first = harness.submit(source=first_source, payload={"seconds": 60})
    for _ in range(2):
        repeat = harness.submit(source="coder", payload={"seconds": 5}, why="Slow", request_id="r1")
        assert repeat["differs"] == ["why", "source", "payload"]
    stored = harness.show(first["id"])
    assert stored["payload"] == {"seconds": 60}
    assert stored["source"] == first_source
    assert stored["sightings"] == 2


def test_source_is_compared_case_insensitively(harness):
    first = harness.submit(source="planner", payload={"seconds": 60})
    assert harness.submit(source="Planner", payload={"seconds": 5})["differs"] == []
    assert harness.show(first["id"])["payload"] == {"seconds": 5}


def test_repeat_without_a_source_keeps_the_payload_of_a_named_source(harness):
    first = harness.submit(source="planner", payload={"seconds": 60})
    assert harness.submit(payload={"seconds": 5})["differs"] == ["payload"]
    assert harness.show(first["id"])["payload"] == {"seconds": 60}
