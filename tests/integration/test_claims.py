"""An approval on a real Gitea that is revoked after the last poll, in a way that no poll reports."""

import pytest

from proposals.model.policy import VerdictPolicy

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("hold_seconds", [0, VerdictPolicy().hold_seconds], ids=["no grace period", "default"])
@pytest.mark.parametrize(
    ("method", "path", "body", "expected_status"),
    [
        ("PATCH", "issues/comments/{comment_id}", {"body": "reject"}, "awaiting"),
        ("DELETE", "issues/comments/{comment_id}", None, "awaiting"),
        ("DELETE", "issues/1", None, "lapsed"),
    ],
    ids=["approval edited", "approval deleted", "issue deleted"],
)
def test_revoked_approval_is_not_granted(harness, hold_seconds, method, path, body, expected_status):
    harness.configure(verdicts={"hold_seconds": hold_seconds})
    revoked, kept = harness.file_issue(), harness.file_issue("Drop the table")
    comment = harness.owner.comment(revoked, "approve")
    harness.owner.comment(kept, "approve")
    harness.poll()
    harness.advance_clock(hold_seconds + 1)
    harness.poll(2)
    harness.owner.call(method, path.format(comment_id=comment["id"]), body)
    assert harness.claim_job("approve")["proposal"]["id"] == harness.show(kept)["id"]
    harness.poll()
    assert harness.get_status(revoked) == expected_status
    assert harness.claim_job("approve") is None
