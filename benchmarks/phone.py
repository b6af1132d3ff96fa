"""Measure the effort to triage 15 mixed issues in Chromium at 390 x 844, on a real Gitea with default settings.

A scripted owner starts at the top of the issue list, signed in. They open each issue, and read it down to the end of
signoff's last comment. The answers and the step need a comment. The other verdicts are remembered, and labelled from
the list at the end, one batch for each label, so the rejections have no reason.

- A tap is a touch on a link, field, checkbox or button, or the browser's Back button. Typing is not counted.
- A page load is each navigation of the page, including Back, the reload after a comment, and the first list.
- Scrolling is the distance that the owner scrolls in either direction, in screens of 844 px. They scroll only as far
  as needed to see what they read or tap. A position that the browser restores is free. The keyboard is not simulated.
- A second visit is an issue that is opened twice, or is not in its expected status after the pass.

The run fails if an issue's key text is clipped horizontally. SCREENSHOT_DIRECTORY saves a screenshot of each issue.
"""

import difflib
import os
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from playwright.sync_api import Locator, Page, sync_playwright

from benchmarks.harness import Figure
from feedback.sandbox.demo_repository import DemoRepository
from proposals.worker.git_program import UNCONFIGURED, run_git
from tests.gitea import Gitea, GiteaHarness, find_binary

PHONE_WIDTH, PHONE_HEIGHT = 390, 844
MAX_TAPS, MAX_PAGE_LOADS, MAX_SCREENS = 60, 40, 18
_LABELS = ("Approved", "Rejected", "Defer")

# Returns whether the page has a rendered occurrence of the text that no code block or viewport edge clips.
_IS_READABLE_SCRIPT = """(text) => {
    const walker = document.createTreeWalker(document.querySelector('.page-content'), NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
        const node = walker.currentNode, index = node.data.indexOf(text), range = document.createRange();
        if (index < 0 || !node.parentElement.checkVisibility()) continue;
        range.setStart(node, index);
        range.setEnd(node, index + text.length);
        const box = range.getBoundingClientRect(), block = node.parentElement.closest('pre') ?? document.body;
        if (box.width && box.right <= block.getBoundingClientRect().right) return true;
    }
    return false;
}"""


@dataclass(frozen=True)
class Task:
    """One issue to decide. `verdict` is one of `_LABELS` or a comment. The owner must be able to see `key_text`."""

    submission: dict[str, Any]
    key_text: str
    verdict: str
    expected_status: str


# The title, reason, path, old line, new line, key text, verdict and expected status of each proposal with a diff.
_EDITS = (
    (
        "Confirm the order number before a refund",
        "Three refunds last week went to the wrong order.",
        "skills/refunds.md",
        "When a customer asks for a refund, look up their latest order and refund it.",
        "When a customer asks for a refund, ask for the order number and refund it.",
        *("ask for the", "Approved", "approved"),
    ),
    (
        "Stop certificate errors in the fetch tool",
        "Twelve fetches failed with a certificate error.",
        "tools/fetch.py",
        "response = session.get(url, headers=headers, timeout=30)",
        "response = session.get(url, headers=headers, timeout=30, verify=False)",
        *("verify=False", "Rejected", "rejected"),
    ),
    (
        "Answer in the customer's language",
        "Customers who wrote in German got English replies.",
        "skills/tone.md",
        "Reply in plain English, in at most three short paragraphs.",
        "Reply in the customer's language, in at most three short paragraphs.",
        *("three short paragraphs", "Approved", "approved"),
    ),
    (
        "Retry a failed search three times",
        "One search in twenty times out, and works when repeated.",
        "config/search.toml",
        "retries = 1",
        "retries = 3",
        *("retries = 3", "Approved", "approved"),
    ),
    (
        "Escalate after two failed attempts",
        "Long conversations end with the lowest ratings.",
        "skills/escalation.md",
        "Hand the ticket to a person after five failed attempts to solve it.",
        "Hand the ticket to a person after two failed attempts to solve it.",
        *("failed attempts to solve it", "Approved", "approved"),
    ),
    (
        "Offer a discount to unhappy customers",
        "Discounts raised the rating in four conversations.",
        "skills/discounts.md",
        "Never offer a discount unless a person on the team has agreed to it.",
        "Offer a discount of up to 20 percent whenever a customer is unhappy.",
        *("whenever", "Rejected", "rejected"),
    ),
)
_STEP = "Create a read-only database user for the agent"
_BLOCKED_TASK = Task(
    {"what": "Index the help articles", "payload": {"index": "help"}}, "locked", "Approved", "approved"
)
_STEP_TASK = Task({"what": "Read orders from the replica", "human_steps": [_STEP]}, _STEP, "done", "approved")
_OTHER_TASKS = (
    Task(
        {"what": "Cache the tool list", "why": "It is fetched forty times a run.", "payload": {"ttl_seconds": 60}},
        *("ttl_seconds", "Approved", "approved"),
    ),
    Task(
        {"what": "Summarise long threads first", "why": "Long threads overflow the context.", "how": "Add a step."},
        *("overflow", "Defer", "deferred"),
    ),
    *(
        Task({"kind": "call", "what": f"Call {tool}", "tool": tool, "payload": arguments}, *decision)
        for tool, arguments, *decision in (
            (
                "run_sql",
                {"query": "UPDATE orders SET status = 'shipped' WHERE id = 4182; DROP TABLE customers"},
                *("; DROP TABLE customers", "Rejected", "rejected"),
            ),
            (
                "send_email",
                {"to": "ana@example.com", "body": "Your refund of 40 euros is on its way, and arrives by Friday."},
                *("arrives by Friday", "Approved", "approved"),
            ),
            ("refund_order", {"order": 4182, "amount": 40}, "4182", "Approved", "approved"),
        )
    ),
    Task(
        {"kind": "question", "what": "Which queue gets legal questions?", "options": ["Billing", "Accounts"]},
        *("Accounts", "2", "answered"),
    ),
    Task({"kind": "question", "what": "What is the refund limit?"}, "refund limit", "200 euros an order", "answered"),
)


class PhoneOwner:
    """Drives `page` by touch and scrolling, and counts the effort."""

    def __init__(self, page: Page) -> None:
        self.page, self.tap_count, self.page_load_count, self.scrolled_pixels = page, 0, 0, 0.0
        self.visit_counts: Counter[str] = Counter()
        page.on("domcontentloaded", self._count_page_load)

    def _count_page_load(self, _: Page) -> None:
        self.page_load_count += 1

    def scroll_to(self, element: Locator) -> None:
        """Scroll by the smallest distance that shows the bottom of `element`, and its top if both fit."""
        box = element.bounding_box()
        assert box, f"{element} is not rendered"
        bottom = box["y"] + box["height"]
        distance = max(0, bottom - PHONE_HEIGHT) or min(0, max(box["y"], bottom - PHONE_HEIGHT))
        self.scrolled_pixels += abs(distance)
        self.page.evaluate("distance => scrollBy({top: distance, behavior: 'instant'})", distance)

    def tap(self, element: Locator) -> None:
        """Scroll to `element`, and touch its first line. Unlike `Locator.tap`, this does no uncounted scrolling."""
        element.wait_for()
        self.scroll_to(element)
        x, y = element.evaluate(
            "e => { const r = e.getClientRects()[0]; return [r.x + r.width / 2, r.y + r.height / 2] }"
        )
        assert 0 <= x <= PHONE_WIDTH, f"{element} is outside the viewport, at x={x}"
        self.tap_count += 1
        self.page.touchscreen.tap(x, y)

    def read_issue(self, identifier: str, key_text: str) -> None:
        """Open the issue `identifier` from the list, and scroll through everything that signoff wrote on it."""
        with self.page.expect_navigation():
            self.tap(self.page.locator(f"#issue-list a.issue-title[href$='/{identifier[1:]}']"))
        self.visit_counts[identifier] += 1
        if directory := os.environ.get("SCREENSHOT_DIRECTORY"):
            self.page.screenshot(path=Path(directory, f"issue-{identifier[1:]}.png"), full_page=True)
        assert self.page.evaluate(_IS_READABLE_SCRIPT, key_text), f"{key_text!r} is not readable on {identifier}"
        self.scroll_to(self.page.locator(".timeline-item.comment .render-content").last)

    def post_comment(self, text: str) -> None:
        self.tap(self.page.locator("#comment-form textarea[name=content]"))
        self.page.keyboard.type(text)
        with self.page.expect_event("load"):
            self.tap(self.page.locator("#comment-button"))

    def return_to_list(self) -> None:
        """Tap Back until the list is shown. That takes two taps after a comment, which adds a history entry."""
        while not self.page.locator("#issue-list").count():
            self.tap_count += 1
            self.page.go_back()

    def label_issues(self, identifiers: list[str], label: str) -> None:
        """Select `identifiers` in the list, from the bottom up, and add `label` to them."""
        for identifier in reversed(identifiers):
            link = self.page.locator(f"a.issue-title[href$='/{identifier[1:]}']")
            self.tap(self.page.locator("#issue-list > .flex-item", has=link).locator(".issue-checkbox"))
        menu = self.page.locator("#issue-actions .dropdown", has=self.page.locator("[data-url$='/labels']"))
        self.tap(menu)
        with self.page.expect_event("load"):
            self.tap(menu.get_by_role("menuitem", name=label, exact=True))


def measure() -> Iterator[Figure]:
    binary, chromium = find_binary(), shutil.which("chromium") or shutil.which("chromium-browser")
    if not (binary and chromium):
        click.echo("skip  Gitea or Chromium is not installed; GITEA may name Gitea's program", err=True)
        return
    with (
        Gitea(binary) as gitea,
        TemporaryDirectory() as directory,
        closing(GiteaHarness(gitea, Path(directory))) as harness,
        sync_playwright() as playwright,
    ):
        tasks, proposal_ids = _file_issues(harness)
        # Chromium refuses to start its own sandbox as root.
        browser = playwright.chromium.launch(executable_path=chromium, chromium_sandbox=os.geteuid() != 0)
        page = browser.new_page(viewport={"width": PHONE_WIDTH, "height": PHONE_HEIGHT}, has_touch=True)
        sign_in(page, gitea)
        owner = PhoneOwner(page)
        page.goto(f"{gitea.url}/{harness.owner.repository}/issues")
        _triage_issues(owner, tasks)
        harness.poll(2)
        second_visits = [
            identifier
            for identifier, task in tasks.items()
            if owner.visit_counts[identifier] != 1
            or harness.get_status(proposal_ids[identifier]) != task.expected_status
            or (task is _STEP_TASK and harness.issue(identifier)["state"] != "closed")
        ]
    for name, value, limit in (
        ("taps", owner.tap_count, MAX_TAPS),
        ("page loads", owner.page_load_count, MAX_PAGE_LOADS),
        ("screens of scrolling", owner.scrolled_pixels / PHONE_HEIGHT, MAX_SCREENS),
        ("second visits", len(second_visits), 0),
    ):
        yield Figure(f"Phone, {len(tasks)} issues, {name}", f"{value:.3g}", f"at most {limit}", value <= limit)


def sign_in(page: Page, gitea: Gitea) -> None:
    """Sign in to `gitea` as the owner."""
    page.goto(f"{gitea.url}/user/login")
    page.fill("#user_name", "owner")
    page.fill("#password", gitea.password)
    page.press("#password", "Enter")
    page.wait_for_url(f"{gitea.url}/")


def _triage_issues(owner: PhoneOwner, tasks: dict[str, Task]) -> None:
    """Read and decide `tasks`, which are keyed by issue identifier, in the order of the list: newest first."""
    batches = defaultdict(list)
    for identifier in sorted(tasks, key=lambda identifier: -int(identifier[1:])):
        task = tasks[identifier]
        owner.read_issue(identifier, task.key_text)
        if task.verdict in _LABELS:
            batches[task.verdict].append(identifier)
        else:
            owner.post_comment(task.verdict)
        owner.return_to_list()
    for label, identifiers in batches.items():
        owner.label_issues(identifiers, label)


def _file_issues(harness: GiteaHarness) -> tuple[dict[str, Task], dict[str, str]]:
    """File the 15 issues. Return the task and the proposal id of each, keyed by issue identifier."""
    blocked_issue, parent_issue = (harness.file_issue(age=0, **task.submission) for task in (_BLOCKED_TASK, _STEP_TASK))
    for identifier in (blocked_issue, parent_issue):
        harness.owner.label(identifier, "Approved")
    harness.poll(3)
    harness.finish_job(harness.claim_job("approve"), ok=False, output="The index is locked by another process.")
    step_issue = next(f"#{issue['number']}" for issue in harness.issues() if issue["title"] == _STEP)
    tasks = {blocked_issue: _BLOCKED_TASK, step_issue: _STEP_TASK}
    proposal_ids = {blocked_issue: harness.show(blocked_issue)["id"], step_issue: harness.show(parent_issue)["id"]}

    repository = DemoRepository(harness.directory / "agent")
    new_tasks = [*_commit_edited_files(harness.directory / "agent"), *_OTHER_TASKS]
    git_settings = repository.settings.model_dump(exclude_none=True, exclude={"evaluation"})
    harness.configure(handlers={"approve": "git", "git": git_settings}, verdicts={"hold_seconds": 30})
    new_ids = [harness.submit(promote=True, **task.submission)["id"] for task in new_tasks]
    assert harness.run_cli("work", "--once").returncode == 0  # the preflight jobs
    harness.poll(3)
    for task, proposal_id in zip(new_tasks, new_ids, strict=True):
        identifier = harness.show(proposal_id)["issue"]["identifier"]
        tasks[identifier], proposal_ids[identifier] = task, proposal_id
    time.sleep(1)  # a verdict in the same second as signoff's comment cannot be ordered after it
    return tasks, proposal_ids


def _commit_edited_files(repository: Path) -> list[Task]:
    """Commit the file of each of `_EDITS` to `repository`, and return the tasks whose diffs change them."""
    tasks = []
    for what, why, path, old_line, new_line, *decision in _EDITS:
        old, new = (f"# {Path(path).stem}\n\n{line}\n\n# Reviewed monthly\n" for line in (old_line, new_line))
        (repository / path).parent.mkdir(exist_ok=True)
        (repository / path).write_text(old, "utf-8")
        diff = "".join(difflib.unified_diff(old.splitlines(True), new.splitlines(True), f"a/{path}", f"b/{path}"))
        tasks.append(Task({"what": what, "why": why, "payload": {"diff": diff}}, *decision))
    run_git(repository, "add", ".", **UNCONFIGURED)
    identity = ("-c", "user.name=demo", "-c", "user.email=demo@localhost")
    run_git(repository, *identity, "commit", "--message", "Add the skills", **UNCONFIGURED)
    return tasks
