"""A create request that reaches a real Gitea after signoff has retried it."""

import httpx
import pytest

from feedback.settings import GiteaSettings

pytestmark = pytest.mark.slow

ORIGINAL, COPY = "#1", "#2"


def delay_first_create(harness, proxy, path_suffix="/issues", **fields):
    """File a proposal whose first create is withheld until after the retry, and return that request."""
    withheld = []

    def handle(request):
        if request.method == "POST" and request.path.endswith(path_suffix) and not withheld:
            withheld.append(request)
            return httpx.Response(504)
        return proxy.forward(request)

    proxy.handle = handle
    harness.submit(promote=True, **fields)
    harness.poll()
    proxy.clock_offset_seconds = GiteaSettings.lag_seconds + 2
    harness.poll(2)
    proxy.clock_offset_seconds = 0
    harness.configure()  # the adapter must not remember the advanced clock
    return withheld[0]


def test_copy_is_closed_and_names_the_original(harness, proxy):
    proxy.forward(delay_first_create(harness, proxy))
    harness.poll(3)
    assert [issue["state"] for issue in harness.issues()] == ["open", "closed"]
    (notice,) = harness.get_daemon_comments(COPY)
    assert f"Decide on {ORIGINAL}" in notice
    harness.configure()
    proxy.requests.clear()
    harness.owner.comment(ORIGINAL, "approve")
    harness.poll(2)
    assert [request.path for request in proxy.requests if request.is_write and "/issues/2" in request.path] == []
    assert harness.claim_job("approve")["receipt"]["issue"]["identifier"] == ORIGINAL


@pytest.mark.parametrize("poll_count", [0, 2], ids=["before it is noticed", "after it is closed"])
@pytest.mark.parametrize(("action", "argument"), [("comment", "reject: too risky"), ("label", "Rejected")])
def test_rejection_on_the_copy_stops_an_approval(harness, proxy, action, argument, poll_count):
    request = delay_first_create(harness, proxy)
    harness.owner.comment(ORIGINAL, "approve")
    harness.poll()
    proxy.forward(request)
    harness.poll(poll_count)
    getattr(harness.owner, action)(COPY, argument)
    harness.poll(2)
    assert harness.get_status(ORIGINAL) == "rejected"
    assert harness.claim_job("approve") is None
    assert harness.submit()["outcome"] == "suppressed"
    assert [body.startswith("That was passed on") for body in harness.get_daemon_comments(COPY)] == [
        False,
        True,
    ]
    with harness.ledger.read() as tx:
        assert tx.outbox.list_pending() == []


@pytest.mark.parametrize(("action", "argument"), [("comment", "approve"), ("label", "Approved")])
def test_approval_on_the_copy_is_refused_with_a_reply(harness, proxy, action, argument):
    proxy.forward(delay_first_create(harness, proxy))
    getattr(harness.owner, action)(COPY, argument)
    harness.non_owner.comment(COPY, "reject")
    harness.poll(2)
    assert harness.get_status(ORIGINAL) == "awaiting"
    assert harness.claim_job("approve") is None
    assert [body.startswith("That did not count") for body in harness.get_daemon_comments(COPY)] == [
        False,
        True,
    ]


def test_free_text_on_the_copy_of_a_question_is_not_an_answer(harness, proxy):
    proxy.forward(delay_first_create(harness, proxy, what="Which region?", kind="question"))
    harness.owner.comment(COPY, "Why are there two of these")
    harness.poll(2)
    assert harness.get_status(ORIGINAL) == "awaiting"
    assert harness.claim_job("answer") is None


def test_rejection_on_the_copy_counts_after_the_original_is_deleted(harness, proxy):
    proxy.forward(delay_first_create(harness, proxy))
    proposal_id = harness.show(ORIGINAL)["id"]
    harness.owner.call("DELETE", "issues/1")
    harness.poll(2)
    assert harness.get_status(proposal_id) == "lapsed"
    harness.owner.comment(COPY, "reject")
    harness.poll(2)
    assert harness.get_status(proposal_id) == "rejected"


def test_call_that_is_shown_twice_can_be_approved(harness, proxy):
    proxy.forward(delay_first_create(harness, proxy, "/comments", kind="call", tool="refund", payload={"order": 7}))
    assert len(harness.get_daemon_comments(ORIGINAL)) == 2
    harness.owner.comment(ORIGINAL, "approve")
    harness.poll(2)
    assert harness.claim_job("approve")["proposal"]["payload"] == {"order": 7}
