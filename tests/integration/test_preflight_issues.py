"""Header rewrites, conflicts and the stale status on a real Gitea."""

import pytest

from tests.feedback.daemon.test_preflight_issues import (
    DIFF,
    METRIC_LINE,
    METRICS,
    REVISED_DIFF,
    fail_preflight,
    file_diff,
    report_preflight,
    run_before_next_update,
)

pytestmark = pytest.mark.slow


def test_approval_during_a_rewrite_counts(harness):
    issue = file_diff(harness)
    report_preflight(harness, metrics=METRICS)
    run_before_next_update(harness, lambda: harness.owner.label(issue, "Approved"))
    harness.poll(3)
    assert METRIC_LINE in harness.issue(issue)["body"]
    assert harness.claim_job("approve") is not None


def test_approval_during_a_rewrite_with_a_lost_response_counts(harness, proxy):
    def lose_first_response(request):
        response = proxy.forward(request)
        if request.method != "PATCH":
            return response
        proxy.handle = proxy.forward
        return None

    issue = file_diff(harness)
    report_preflight(harness, metrics=METRICS)
    proxy.handle = lose_first_response
    run_before_next_update(harness, lambda: harness.owner.comment(issue, "approve"))
    harness.poll(3)
    assert METRIC_LINE in harness.issue(issue)["body"]
    assert len(harness.get_daemon_comments(issue)) == 2  # the review request and the acknowledgement
    assert harness.claim_job("approve") is not None


def test_result_fits_the_width_of_a_phone(harness, browser):
    issue = file_diff(harness)
    files = [{"path": f"prompts/{'a' * 100}.md", "bytes_before": 10, "bytes_after": 52}]
    metrics = METRICS | {"m" * 64: {"before": 1.2, "after": 1.4, "lower_is_better": True}}
    report_preflight(harness, metrics=metrics, files=files, reason=f"@stranger #1 :+1: {'x' * 90}")
    harness.poll()
    with browser.new_context(viewport={"width": 390, "height": 844}) as phone:
        page = phone.new_page()
        page.goto(f"{harness.gitea.url}/user/login")
        page.fill("#user_name", "owner")
        page.fill("#password", harness.gitea.password)
        page.press("#password", "Enter")
        page.wait_for_url(f"{harness.gitea.url}/")
        page.goto(harness.show(issue)["issue"]["url"])
        quotes = page.locator(".render-content").first.locator("blockquote")
        assert METRIC_LINE in quotes.first.inner_text()
        assert quotes.first.bounding_box()["y"] < 600
        assert quotes.evaluate_all("quotes => quotes.every(quote => quote.scrollWidth <= quote.clientWidth)")
        assert quotes.locator("a, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_edit_after_a_rewrite_invalidates_the_approval(harness):
    issue = file_diff(harness)
    report_preflight(harness, metrics=METRICS)
    harness.poll()
    harness.owner.edit(issue, body=harness.issue(issue)["body"].replace("1 → 2", "1 → 9"))
    harness.owner.comment(issue, "approve")
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert METRIC_LINE in harness.issue(issue)["body"]


def test_stale_issue_is_unassigned_until_a_recheck_passes(harness):
    issue = file_diff(harness)
    fail_preflight(harness)
    harness.poll(2)
    assert harness.issue(issue)["state"] == "open"
    assert not harness.issue(issue)["assignees"]
    report_preflight(harness)
    harness.poll()
    assert harness.issue(issue)["assignee"]["login"] == "owner"


def test_conflicting_issues_name_each_other(harness):
    first = harness.file_issue("Be brief", payload=DIFF)
    second = harness.file_issue("Be terse", payload=REVISED_DIFF)
    harness.poll()
    assert f"same lines as** {second}." in harness.issue(first)["body"]
    assert f"same lines as** {first}." in harness.issue(second)["body"]
