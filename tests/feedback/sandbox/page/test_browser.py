"""The sandbox's page, operated end to end in Chromium at a phone's width."""

import os
import shlex

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

PROPOSAL = {
    "what": "Retry failed web searches twice before giving up",
    "why": "One search in twelve times out, and the whole task then fails.",
    "how": "Wrap the search tool in a retry with a two-second pause.",
    "category": "reliability",
    "scope": "tools",
    "evidence": ["14 of 170 searches timed out this week", "11 of those worked when run again"],
    "payload": {"file": "tools.toml", "diff": "[search]\n-retries = 0\n+retries = 2\n"},
    "human_steps": ["Raise the search plan's quota"],
}


class IssuePage:
    def __init__(self, page, url):
        self.page, self._url = page, url
        self.state, self.description = page.locator("#state"), page.locator("#card")
        self.comments, self.draft = page.locator(".comment"), page.get_by_role("textbox")

    def open_issue(self, title):
        self.page.goto(self._url)
        self.page.get_by_role("link", name=title).click()
        self.page.wait_for_url("**/issue/*")

    def click_button(self, button, role="Owner"):
        self.page.get_by_role("radio", name=role).check()
        self.page.get_by_role("button", name=button).click()
        expect(self.page.locator("body")).to_have_attribute("aria-busy", "false")

    def post_comment(self, text):
        self.draft.fill(text)
        self.click_button("Send")
        expect(self.draft).to_have_value("")

    def check_layout(self, name):
        assert self.page.evaluate("document.documentElement.scrollWidth") <= 390
        if screenshot_directory := os.environ.get("SCREENSHOTS"):
            self.page.screenshot(path=f"{screenshot_directory}/{name}.png", full_page=True)


@pytest.fixture
def issue_page(browser, sandbox_process):
    expect.set_options(timeout=20_000)
    page, errors = browser.new_page(viewport={"width": 390, "height": 844}), []
    page.on("pageerror", lambda error: errors.append(error))
    yield IssuePage(page, sandbox_process.page_url)
    page.close()
    assert errors == []


def test_proposal_ignores_a_non_owner_and_is_revised_approved_and_applied(sandbox_process, issue_page):
    sandbox_process.submit_proposal(**PROPOSAL)
    issue_page.open_issue("Retry failed")
    issue_page.check_layout("card")
    issue_page.click_button("Approved", role="Stranger")
    expect(issue_page.comments.last).to_contain_text("only an owner")
    expect(issue_page.page.get_by_role("button", name="Approved")).to_have_attribute("aria-pressed", "false")

    issue_page.post_comment("deepen: how is it rolled out?")
    expect(issue_page.page.locator(".reaction")).to_have_count(1)
    issue_page.draft.fill("half a thou")
    assert sandbox_process.run_worker() == [("deepen", True)]
    expect(issue_page.description).to_contain_text("revision 2")
    expect(issue_page.comments.last).to_contain_text("needs a new verdict")
    expect(issue_page.draft).to_have_value("half a thou")
    issue_page.draft.fill("")
    issue_page.click_button("Approved")
    expect(issue_page.state).to_have_text("In Progress")
    issue_page.page.emulate_media(color_scheme="dark")
    issue_page.check_layout("approved")
    assert sandbox_process.run_worker() == []

    issue_page.page.get_by_role("link", name="Raise the search").click()
    issue_page.page.wait_for_url("**/ENG-2")
    issue_page.check_layout("step")
    issue_page.click_button("Complete issue", role="Stranger")
    expect(issue_page.state).to_have_text("Todo")
    issue_page.click_button("Complete issue")
    assert sandbox_process.run_worker() == [("approve", True)]
    issue_page.open_issue("Retry failed")
    expect(issue_page.state).to_have_text("Done")


def test_a_rejection_persists_and_a_call_is_answered(sandbox_process, issue_page):
    first_command = next(line for line in sandbox_process.banner.splitlines() if "signoff submit" in line)
    arguments = shlex.split(first_command)[1:]
    sandbox_process.run_agent_command(*arguments)
    issue_page.open_issue("Cache the tool list")
    issue_page.click_button("Send")
    expect(issue_page.page.get_by_role("alert")).to_have_text("Write a comment first.")
    issue_page.click_button("Cancel issue")
    expect(issue_page.comments.last).to_contain_text("counts as a rejection")
    assert "suppressed" in sandbox_process.run_agent_command(*arguments)

    what = "Mail the report <img src=x> ![](x) <script>alert(1)</script>"
    sandbox_process.submit_proposal(
        kind="call", what=what, tool="send_mail", payload={"to": "owner"}, request_id="1", expires_in_seconds=120
    )
    issue_page.open_issue("Mail the report")
    expect(issue_page.comments.last).to_contain_text("<script>alert(1)</script>")
    expect(issue_page.page.locator("main img, main script")).to_have_count(0)
    issue_page.check_layout("call")
    issue_page.post_comment("approve")
    assert sorted(sandbox_process.run_worker()) == [("approve", True), ("suppress", True)]
    expect(issue_page.state).to_have_text("Done")
    issue_page.page.get_by_role("link", name="All issues").click()
    expect(issue_page.page.locator(".row")).to_have_count(2)
    issue_page.check_layout("list")


def test_diff_is_coloured_and_a_double_click_acts_once_with_the_typed_comment(sandbox_process, issue_page):
    diff = "--- a/run.sh\n+++ b/run.sh\n@@ -1,2 +1,2 @@\n set -e\n-sync\n+rsync" + " --exclude old" * 8
    sandbox_process.submit_proposal(what="Copy with rsync", payload=diff)
    issue_page.open_issue("Copy with rsync")
    lines = issue_page.description.locator(".diff span")
    expect(lines).to_have_count(6)
    assert len({line.bounding_box()["height"] for line in lines.all()}) == 1
    assert len(set(lines.evaluate_all("all => all.map(line => getComputedStyle(line).backgroundColor)"))) == 3
    issue_page.check_layout("diff")
    issue_page.draft.fill("Too slow for us")
    # The event timestamp is frozen, so the second click counts as a double click despite the wait in between.
    issue_page.page.evaluate("Object.defineProperty(Event.prototype, 'timeStamp', {value: 1}), null")
    issue_page.click_button("Rejected")
    issue_page.click_button("Rejected")
    expect(issue_page.page.get_by_role("button", name="Rejected")).to_have_attribute("aria-pressed", "true")
    expect(issue_page.comments.filter(has_text="Too slow for us").first).to_contain_text("Owner", ignore_case=True)
