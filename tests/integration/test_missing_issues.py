"""Issues on a real Gitea that are deleted, or lost when its database is restored from a backup."""

import time

import httpx
import pytest

from feedback.settings import GiteaSettings
from feedback.tracker.forge.adapter import AUDIT_PERIOD
from proposals.ledger.issues import MessageKind

pytestmark = pytest.mark.slow

DETECTION_POLL_COUNT = AUDIT_PERIOD + 3  # the audit, the second miss, and polls that list the last update


def get_proposal_id(harness, issue):
    return harness.show(issue)["id"]


def wait_until_idle(harness):
    time.sleep(1)
    harness.poll(3)


def test_deleted_issue_lapses_and_frees_its_slot(harness):
    harness.configure(promotion={"max_open": 1})
    issue = harness.file_issue()
    queued_id = harness.submit("Drop the table", promote=True)["id"]
    wait_until_idle(harness)
    assert harness.get_status(queued_id) == "collecting"
    harness.owner.call("DELETE", "issues/1")
    harness.poll(DETECTION_POLL_COUNT)
    assert harness.get_status(issue) == "lapsed"
    assert harness.show(queued_id)["issue"]["identifier"] == "#2"


def test_deleted_issue_lapses_in_two_single_runs(harness):
    issue = harness.file_issue()
    wait_until_idle(harness)
    harness.owner.call("DELETE", "issues/1")
    assert [harness.run_cli("run", "--once").returncode for _ in range(2)] == [1, 0]
    assert harness.get_status(issue) == "lapsed"


def test_deleted_issue_is_found_among_several_pages_with_two_requests_per_poll(harness, proxy):
    harness.operations.submit([("test", {"what": f"Cache tool {n}", "promote": True}) for n in range(55)])
    harness.poll(2)
    wait_until_idle(harness)
    proxy.clock_offset_seconds = GiteaSettings.lag_seconds + 1
    harness.poll(2)
    proxy.requests.clear()
    harness.poll(2 * AUDIT_PERIOD)
    assert len(proxy.requests) == 2 * 2 * AUDIT_PERIOD
    for number in (1, 6, 55):
        harness.owner.call("DELETE", f"issues/{number}")
    harness.poll(3 * AUDIT_PERIOD)
    assert [number for number in range(1, 56) if harness.get_status(f"#{number}") == "lapsed"] == [1, 6, 55]


@pytest.mark.parametrize(("missing_suffixes", "poll_count"), [(("/issues/1",), 1), (("/issues/1", "repository"), 4)])
def test_transient_404_or_unreadable_repository_is_not_a_deletion(harness, proxy, missing_suffixes, poll_count):
    issue = harness.file_issue()
    suffixes = tuple(suffix.replace("repository", harness.owner.repository) for suffix in missing_suffixes)
    proxy.handle = lambda request: httpx.Response(404) if request.path.endswith(suffixes) else proxy.forward(request)
    harness.owner.comment(issue, "approve")
    harness.poll(poll_count)
    assert harness.get_status(issue) == "awaiting"
    proxy.handle = proxy.forward
    harness.advance_clock(60)
    harness.poll()
    assert harness.get_status(issue) == "approved"


def test_new_proposal_is_filed_under_a_reused_number(harness):
    with harness.gitea.restore_afterwards():
        lost_id = get_proposal_id(harness, harness.file_issue(payload="lost"))
        harness.owner.comment("#1", "approve")
        harness.poll(2)
    issue = harness.file_issue("Drop the table", payload="new")
    harness.poll(2)
    assert issue == "#1"
    assert harness.get_status(lost_id) == "lapsed"
    assert harness.show(lost_id)["issue"] is None
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job("approve") is None
    assert harness.issue(issue)["title"].endswith("Drop the table")
    harness.owner.comment(issue, "approve")
    harness.poll()
    assert harness.claim_job("approve")["proposal"]["payload"] == "new"
    assert harness.file_issue(payload="lost") == "#2"


def test_reused_number_is_found_after_a_lost_create_response(harness, proxy):
    with harness.gitea.restore_afterwards():
        lost_id = get_proposal_id(harness, harness.file_issue())

    def drop_create_response(request):
        response = proxy.forward(request)
        return None if request.is_write and request.path.endswith("/issues") else response

    proxy.handle = drop_create_response
    new_id = harness.submit("Drop the table", promote=True)["id"]
    harness.poll(4)
    assert harness.get_status(lost_id) == "lapsed"
    assert get_proposal_id(harness, "#1") == new_id
    assert len(harness.issues()) == 1


@pytest.mark.parametrize("author", ["owner", "signoff"])
def test_foreign_issue_with_a_reused_number_gets_no_write_and_gives_no_verdict(harness, proxy, author):
    with harness.gitea.restore_afterwards():
        lost_id = get_proposal_id(harness, harness.file_issue())
        harness.owner.comment("#1", "approve")
        proxy.handle = lambda request: httpx.Response(422) if request.is_write else proxy.forward(request)
        harness.poll()
        with harness.ledger.read() as tx:
            assert MessageKind.COMMENT in {message.kind for message in tx.outbox.list_pending()}
        time.sleep(3)
    harness.gitea.call(author, "POST", f"/repos/{harness.owner.repository}/issues", {"title": "Unrelated"})
    for _ in range(3):
        harness.owner.call("POST", "issues/1/comments", {"body": "approve"})
    proxy.handle = proxy.forward
    proxy.requests.clear()
    harness.poll(3)
    assert [request.path for request in proxy.requests if request.is_write] == []
    assert harness.get_status(lost_id) == "lapsed"
    assert harness.claim_job("approve") is None


@pytest.mark.parametrize(
    ("action", "rejection", "revocation"), [("comment", "reject", "reopen"), ("label", "Rejected", None)]
)
def test_verdict_with_a_reused_entry_id_counts(harness, action, rejection, revocation):
    issue = harness.file_issue()
    harness.poll()
    with harness.gitea.restore_afterwards():
        getattr(harness.owner, action)(issue, rejection)
        harness.poll(2)
        harness.owner.comment(issue, revocation) if revocation else harness.owner.unlabel(issue, rejection)
        harness.poll(2)
        assert harness.get_status(issue) == "awaiting"
    getattr(harness.owner, action)(issue, rejection)
    harness.poll(2)
    assert harness.get_status(issue) == "rejected"


def test_restore_withdraws_a_lost_approval_and_rewrites_an_earlier_revision(harness):
    issue = harness.file_issue(payload="first")
    with harness.gitea.restore_afterwards():
        harness.operations.revise(issue, {"payload": "second"})
        harness.poll(2)
        harness.owner.comment(issue, "approve")
        wait_until_idle(harness)
        assert harness.get_status(issue) == "approved"
    harness.poll(DETECTION_POLL_COUNT)
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job("approve") is None
    assert "second" in harness.issue(issue)["body"]


@pytest.mark.parametrize("replacement", ["no marker", "another issue's body"])
def test_edited_marker_does_not_change_the_issue_identity(harness, replacement):
    issue, other = harness.file_issue(payload="first"), harness.file_issue("Drop the table")
    harness.owner.edit(issue, body="text" if replacement == "no marker" else harness.issue(other)["body"])
    harness.poll(3)
    assert [harness.get_status(item) for item in (issue, other)] == ["awaiting", "awaiting"]
    assert "first" in harness.issue(issue)["body"]
