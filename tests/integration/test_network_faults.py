"""Network faults and daemon kills with a real Gitea: nothing is duplicated, lost or run without approval."""

import signal
import sqlite3
import subprocess
from contextlib import closing, suppress

import httpx
import pytest

from feedback.settings import GiteaSettings
from feedback.tracker.protocol import UnavailableError
from proposals.times import MINUTE
from tests.harness import SIGNOFF

pytestmark = pytest.mark.slow


class WriteFaultInjector:
    """Fails the first attempt of every write. `delivery` is "at once", "late" or "never"; signoff receives `reply`."""

    def __init__(self, harness, proxy, delivery, reply=None):
        self.harness, self.proxy, self.delivery, self.reply = harness, proxy, delivery, reply
        self.failed_requests, self.delayed_requests = [], []
        proxy.handle = self.handle

    def handle(self, request):
        if not request.is_write or request in self.failed_requests:
            return self.proxy.forward(request)
        self.failed_requests.append(request)
        if self.delivery == "at once":
            self.proxy.forward(request)
        elif self.delivery == "late":
            self.delayed_requests.append(request)
        return self.inject_fault()

    def inject_fault(self):
        return self.reply

    def run_cycle(self):
        self.harness.advance_clock(MINUTE)  # past any backoff
        with suppress(UnavailableError):
            self.harness.poll()

    def claim_job(self, *kinds):
        """Claim twice if the first attempt of the claim marker fails."""
        if job := self.harness.claim_job(*kinds):
            return job
        while self.delayed_requests:
            self.proxy.forward(self.delayed_requests.pop(0))
        if self.delivery == "never":
            self.proxy.clock_offset_seconds += GiteaSettings.lag_seconds + 2
        self.run_cycle()
        self.harness.poll()  # the read after the marker releases the job
        return self.harness.claim_job(*kinds)

    def run_until_idle(self):
        """Run cycles until one writes nothing and the outbox is empty."""
        for _ in range(20):
            before = len(self.proxy.requests)
            self.run_cycle()
            if self.delayed_requests:
                self.run_cycle()  # an opportunity to send it twice
            while self.delayed_requests:
                self.proxy.forward(self.delayed_requests.pop(0))
            if not any(request.is_write for request in self.proxy.requests[before:]):
                with self.harness.ledger.read() as tx:
                    if not tx.outbox.list_pending():
                        return
            if self.delivery == "never":
                self.proxy.clock_offset_seconds += GiteaSettings.lag_seconds + 2
        pytest.fail(f"The daemon is still writing after 20 cycles: {self.proxy.requests[-1][:3]}")


class KillInjector(WriteFaultInjector):
    """Each cycle is a `signoff run --once`, which is killed while it waits for the reply."""

    def inject_fault(self):
        self.process.kill()
        self.process.wait()

    def run_cycle(self):
        harness, before = self.harness, len(self.failed_requests)
        command = [*SIGNOFF, "run", "--once"]
        self.process = subprocess.Popen(
            command, env=harness.build_environment(), cwd=harness.directory, stderr=subprocess.PIPE
        )
        _, log = self.process.communicate(timeout=60)
        assert self.process.returncode == (-signal.SIGKILL if len(self.failed_requests) > before else 0), log


def assert_no_duplicates(harness, issue_count):
    assert len(harness.issues()) == issue_count
    for number in range(1, issue_count + 1):
        bodies = [body.rpartition("<!--")[0] for body in harness.get_daemon_comments(f"#{number}")]
        assert len(bodies) == len(set(bodies)), bodies


@pytest.mark.parametrize(
    ("delivery", "reply"),
    [("at once", None), ("at once", httpx.Response(502)), ("late", httpx.Response(504)), ("never", None)],
    ids=["reply lost", "bad gateway", "delivered late", "request lost"],
)
def test_every_write_fails_once(harness, proxy, delivery, reply):
    injector = WriteFaultInjector(harness, proxy, delivery, reply)
    approved, rejected, ignored = (
        harness.submit(what, promote=True)["id"] for what in ("Cache", "Drop it", "Log more")
    )
    injector.run_until_idle()
    issue, other = (harness.show(item)["issue"]["identifier"] for item in (approved, rejected))
    assert harness.claim_job() is None
    assert len(harness.get_daemon_comments(issue)) == 1
    harness.owner.label(issue, "Approved")
    harness.owner.call("POST", f"issues/{other[1:]}/comments", {"body": "reject: too risky"})
    injector.run_until_idle()
    job = injector.claim_job("approve")
    assert job["proposal"]["id"] == approved
    assert harness.claim_job("approve") is None
    harness.finish_job(job, output={"summary": "Committed abc1234"})
    injector.run_until_idle()
    assert [harness.get_status(item) for item in (approved, rejected, ignored)] == ["applied", "rejected", "awaiting"]
    assert [harness.issue(item)["state"] for item in (issue, other)] == ["closed", "closed"]
    assert harness.claim_job("approve") is None
    assert "abc1234" in harness.get_daemon_comments(issue)[-1]
    assert_no_duplicates(harness, issue_count=3)


@pytest.mark.parametrize("delivery", ["at once", "late", "never"])
def test_revision_with_failed_write_is_shown_and_requires_approval(harness, proxy, delivery):
    issue = harness.file_issue(payload="first")
    harness.poll()
    injector = WriteFaultInjector(harness, proxy, delivery)
    harness.owner.comment(issue, "deepen: try again")
    injector.run_until_idle()
    harness.finish_job(harness.claim_job("deepen"), output={"payload": "second"})
    injector.run_until_idle()
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job() is None
    assert "second" in harness.issue(issue)["body"]
    harness.owner.label(issue, "Approved")
    injector.run_until_idle()
    assert injector.claim_job()["proposal"]["payload"] == "second"
    assert_no_duplicates(harness, issue_count=1)


@pytest.mark.parametrize("delivery", ["at once", "never"])
def test_the_daemon_is_killed_at_every_write(harness, proxy, delivery):
    injector = KillInjector(harness, proxy, delivery)
    proposal = harness.submit(promote=True)["id"]
    injector.run_until_idle()
    assert harness.get_status(proposal) == "awaiting"
    assert harness.claim_job() is None
    assert len(harness.get_daemon_comments("#1")) == 1
    harness.owner.comment("#1", "approve")
    injector.run_until_idle()
    harness.finish_job(harness.operations.claim(["approve"], 60), output={"summary": "Committed abc1234"})
    injector.run_until_idle()
    assert harness.get_status(proposal) == "applied"
    assert harness.claim_job() is None
    assert harness.issue("#1")["state"] == "closed"
    assert "abc1234" in harness.get_daemon_comments("#1")[-1]
    assert len(injector.failed_requests) >= 5
    assert_no_duplicates(harness, issue_count=1)


def simulate_stale_lists(proxy, next_handler):
    """Return empty issue lists and timelines, and pass other requests to `next_handler`."""

    def handle(request):
        is_list = not request.is_write and request.path.partition("?")[0].endswith(("/issues", "/timeline"))
        return httpx.Response(200, json=[]) if is_list else next_handler(request)

    proxy.handle = handle


def test_unlisted_issue_is_not_filed_again_and_accepts_verdict(harness, proxy):
    injector = WriteFaultInjector(harness, proxy, "at once")
    simulate_stale_lists(proxy, injector.handle)
    proposal = harness.submit(promote=True)["id"]
    harness.poll(3)
    harness.configure()  # a restart
    harness.poll()
    harness.owner.comment("#1", "reject")
    proxy.handle = injector.handle
    injector.run_until_idle()
    assert harness.get_status(proposal) == "rejected"
    assert_no_duplicates(harness, issue_count=1)


def test_comment_missing_from_timeline_is_not_posted_again(harness, proxy):
    issue = harness.file_issue()
    harness.poll()
    harness.owner.comment(issue, "approve")
    harness.poll(2)
    harness.finish_job(harness.claim_job(), output={"summary": "Committed abc1234"})
    injector = WriteFaultInjector(harness, proxy, "at once")

    def handle(request):
        if request.is_write and request.path.endswith("/comments"):
            simulate_stale_lists(proxy, proxy.forward)
            return injector.handle(request)
        return proxy.forward(request)

    proxy.handle = handle
    harness.poll(4)
    proxy.handle = proxy.forward
    injector.run_until_idle()
    assert len(injector.failed_requests) == 1
    assert "abc1234" in harness.get_daemon_comments(issue)[-1]
    assert_no_duplicates(harness, issue_count=1)


def test_a_verdict_that_is_listed_after_a_later_change_is_read(harness, proxy):
    first, second = harness.file_issue(), harness.file_issue("Drop the table")
    harness.poll(2)

    def omit_first_issue(request):
        reply = proxy.forward(request)
        if "/issues?" not in request.path:
            return reply
        return httpx.Response(200, json=[item for item in reply.json() if item["number"] != 1])

    proxy.handle = omit_first_issue
    harness.owner.comment(first, "reject")
    harness.owner.comment(second, "reject")
    harness.poll(2)
    assert harness.get_status(first) == "awaiting"
    assert harness.get_status(second) == "rejected"
    proxy.handle = proxy.forward
    harness.poll()
    assert harness.get_status(first) == "rejected"


@pytest.mark.parametrize(("path_suffix", "comment_count"), [("/issues", 2), ("/comments", 1)])
def test_outbox_of_restored_backup_is_not_sent_again(harness, proxy, path_suffix, comment_count):
    proxy.handle = lambda r: httpx.Response(422) if r.is_write and r.path.endswith(path_suffix) else proxy.forward(r)
    harness.submit(promote=True)
    harness.poll()
    with closing(sqlite3.connect(harness.ledger.name)) as live, closing(sqlite3.connect(":memory:")) as backup:
        live.backup(backup)
        proxy.handle = proxy.forward
        harness.poll(3)
        backup.backup(live)
    harness.configure()
    harness.poll(3)
    bodies = harness.get_daemon_comments("#1")
    # A backup from before the issue has no review request queued, and creates a new one.
    assert len(harness.issues()) == 1
    assert len(bodies) == comment_count
    assert len(set(bodies)) == comment_count
