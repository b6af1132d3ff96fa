"""Timelines on a real Gitea, paged as in version 1.26 and Forgejo."""

import httpx
import pytest

from feedback.tracker.forge import gitea as gitea_dialect

pytestmark = pytest.mark.slow

PAGE_SIZE = 30


@pytest.fixture(autouse=True)
def _force_paging(proxy):
    def handle(request):
        url = httpx.URL(request.path)
        if url.path.endswith("/timeline"):
            url = url.copy_merge_params({"page": url.params.get("page", 1), "limit": PAGE_SIZE})
        return proxy.forward(request._replace(path=str(url)))

    proxy.handle = handle


def add_hidden_references(harness, issue, reference_count):
    """Refer to `issue` from a repository that signoff cannot read."""
    gitea, repository = harness.gitea, harness.owner.repository
    gitea.call("owner", "POST", "/user/repos", {"name": f"{repository.partition('/')[2]}-code", "private": True})
    for _ in range(reference_count):
        gitea.call("owner", "POST", f"/repos/{repository}-code/issues", {"title": "x", "body": f"{repository}{issue}"})


def approve_issue(harness):
    issue = harness.file_issue()
    harness.owner.comment(issue, "approve")
    harness.poll(2)
    assert harness.get_status(issue) == "approved"
    return issue


def test_rejection_on_a_later_page_stops_the_job(harness):
    issue = approve_issue(harness)
    for index in range(2 * PAGE_SIZE + 5):
        harness.non_owner.call("POST", "issues/1/comments", {"body": f"comment {index}"})
    harness.owner.comment(issue, "reject")
    harness.poll()
    assert harness.get_status(issue) == "rejected"
    assert harness.claim_job("approve") is None


@pytest.mark.parametrize(("action", "argument"), [("comment", "reject"), ("label", "Rejected")])
def test_rejection_after_wholly_hidden_pages_stops_the_job(harness, action, argument):
    issue = approve_issue(harness)
    add_hidden_references(harness, issue, 3 * PAGE_SIZE)
    getattr(harness.owner, action)(issue, argument)
    assert harness.gitea.call("signoff", "GET", f"/repos/{harness.owner.repository}/issues/1/timeline?page=3") is None
    harness.poll()
    assert harness.get_status(issue) == "rejected"
    assert harness.claim_job("approve") is None


def test_comment_beyond_the_empty_page_limit_is_read(harness, monkeypatch):
    monkeypatch.setattr(gitea_dialect, "MAX_EMPTY_PAGES", 1)
    issue = approve_issue(harness)
    add_hidden_references(harness, issue, 2 * PAGE_SIZE)
    harness.owner.comment(issue, "reject")
    harness.poll()
    assert harness.get_status(issue) == "rejected"


def test_null_entry_does_not_hide_a_verdict(harness):
    issue, other = harness.file_issue(), harness.file_issue("Drop the table")
    comment = harness.owner.comment(other, f"note: see {issue}")
    harness.owner.call("DELETE", f"issues/comments/{comment['id']}")
    assert None in harness.owner.call("GET", "issues/1/timeline")
    harness.owner.comment(issue, "reject")
    harness.poll()
    assert harness.get_status(issue) == "rejected"


def test_labels_beyond_the_first_page_are_found(harness):
    for index in range(60):
        harness.owner.call("POST", "labels", {"name": f"AAA {index}", "color": "#000000"})
    issue = harness.file_issue()
    harness.owner.label(issue, "Rejected")
    harness.poll()
    assert harness.get_status(issue) == "rejected"
