"""The labels that show an issue's status in the issue list, on a real Gitea."""

import httpx
import pytest

from feedback.tracker.display_labels import DisplayLabel
from feedback.tracker.workspace import REQUIRED_LABELS
from tests.display_labels import get_display_labels

pytestmark = pytest.mark.slow


def delete_label(harness, name):
    (label_id,) = (label["id"] for label in harness.owner.call("GET", "labels") if label["name"] == name)
    harness.owner.call("DELETE", f"labels/{label_id}")


def list_label_writes(proxy):
    return [request.method for request in proxy.requests if request.is_write and "/labels" in request.path]


def test_the_verdict_labels_are_listed_first(harness):
    names = [label["name"] for label in harness.owner.call("GET", "labels")]
    assert names == [*sorted(REQUIRED_LABELS, key=str.casefold), *sorted(DisplayLabel)]


def test_the_label_follows_a_proposal_from_filing_to_revert(harness, proxy):
    proxy.requests.clear()
    issue = harness.file_issue()
    assert get_display_labels(harness, issue) == [DisplayLabel.VERDICT]
    harness.owner.label(issue, "Approved")
    harness.poll(2)
    assert get_display_labels(harness, issue) == []
    harness.owner.label(issue, DisplayLabel.REJECTED)
    harness.finish_job(harness.claim_job())
    harness.poll(2)
    assert get_display_labels(harness, issue) == [DisplayLabel.APPLIED]
    assert list_label_writes(proxy) == ["DELETE", "DELETE", "POST"]  # the second removes the owner's label
    harness.owner.comment(issue, "revert")
    harness.poll(2)
    harness.finish_job(harness.claim_job("revert"))
    harness.poll(2)
    assert get_display_labels(harness, issue) == [DisplayLabel.REVERTED]


@pytest.mark.parametrize(("comment", "expected"), [("defer", DisplayLabel.DEFERRED), ("reject", DisplayLabel.REJECTED)])
def test_a_verdict_by_comment_is_labelled(harness, comment, expected):
    issue = harness.file_issue()
    harness.owner.comment(issue, comment)
    harness.poll(2)
    assert get_display_labels(harness, issue) == [expected]


def test_a_deleted_label_is_created_again_and_verdict_labels_still_count(harness):
    issue = harness.file_issue()
    delete_label(harness, DisplayLabel.VERDICT)
    harness.poll(2)
    assert get_display_labels(harness, issue) == [DisplayLabel.VERDICT]
    harness.owner.label(issue, "Approved")
    harness.poll(2)
    assert harness.claim_job()["kind"] == "approve"


@pytest.mark.parametrize("status_code", [403, 500])
def test_an_issue_is_closed_although_every_label_write_fails(harness, proxy, status_code):
    def fail_label_writes(request):
        return httpx.Response(status_code) if request.is_write and "/labels" in request.path else proxy.forward(request)

    issue = harness.file_issue()
    delete_label(harness, DisplayLabel.STALE)
    proxy.handle = fail_label_writes
    harness.owner.comment(issue, "reject")
    harness.poll()
    assert harness.issue(issue)["state"] == "closed"
