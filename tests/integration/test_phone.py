"""An approval in Chromium at phone width, on a real Gitea."""

import os

import pytest

from benchmarks.phone import PHONE_HEIGHT, PHONE_WIDTH, sign_in
from feedback.sandbox.demo import load_example_submissions
from feedback.sandbox.demo_repository import DemoRepository

pytestmark = pytest.mark.slow


def test_owner_sees_metrics_and_approves_diff_on_phone(gitea_harness, browser, tmp_path):
    harness, repository = gitea_harness, DemoRepository(tmp_path / "agent")
    harness.configure(handlers={"approve": "git", "git": repository.settings.model_dump(exclude_none=True)})
    _, example = load_example_submissions()[0]
    proposal_id = harness.submit(example["what"], why=example["why"], payload=example["payload"], promote=True)["id"]
    assert harness.run_cli("work", "--once").returncode == 0
    harness.poll()

    with browser.new_context(viewport={"width": PHONE_WIDTH, "height": PHONE_HEIGHT}, has_touch=True) as phone:
        page = phone.new_page()
        sign_in(page, harness.gitea)
        page.goto(harness.show(proposal_id)["issue"]["url"])
        body = page.locator(".render-content").first
        assert '+If it says "invoice" or "refund"' in body.inner_text()
        metric_box = body.get_by_text("0.9").first.bounding_box()
        assert metric_box["y"] + metric_box["height"] <= PHONE_HEIGHT
        change_box = body.locator("strong", has_text='"refund"').bounding_box()
        assert change_box["y"] + change_box["height"] <= PHONE_HEIGHT
        assert change_box["x"] + change_box["width"] <= PHONE_WIDTH
        assert proposal_id not in body.inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
        if path := os.environ.get("SCREENSHOT"):
            top = page.locator("h1").first.bounding_box()["y"]
            bottom = body.locator("details").bounding_box()["y"]  # the folded identifiers
            clip = {"x": 0, "y": top, "width": PHONE_WIDTH, "height": bottom - top}
            page.screenshot(path=path, full_page=True, clip=clip)

        labels = page.locator(".issue-sidebar-combo", has=page.locator(".labels-list"))
        labels.locator(".dropdown").first.click()
        labels.locator(".menu .item", has_text="Approved").click()
        with page.expect_navigation():
            page.locator("h1").first.click()  # closing the menu saves it
        harness.poll(2)
        assert harness.run_cli("work", "--once").returncode == 0
        harness.poll(2)

        page.reload()
        assert repository.list_commits()[0][:7] in page.locator(".timeline").inner_text()
        assert page.locator(".issue-state-label").inner_text().strip() == "Closed"
    assert "refund" in (tmp_path / "agent/prompts/router.md").read_text()
