"""Helpers for tests that act as a preflight worker on a harness."""

import threading

from proposals.settings.handlers import HandlerSettings
from proposals.worker.handlers import build_handlers
from proposals.worker.worker import run_worker


def make_diff(new_line, old_line="old", path="f.txt"):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{old_line}\n+{new_line}\n"


def start_worker(harness, **claim_filter):
    """Make a preflight worker active, with a claim that finds no job."""
    assert harness.claim_job("preflight", **claim_filter) is None


def report_result(harness, claimed_commit=None, **report):
    """Claim the next preflight job with `claimed_commit`, finish it with `report`, and return the job."""
    job = harness.claim_job("preflight", base_commit=claimed_commit)
    harness.finish_job(job, output={"base_commit": claimed_commit} | report)
    return job


def run_git_worker(harness, repository):
    """Run the git handler as `work --once` does, and return the number of jobs that it ran."""
    handlers = build_handlers(HandlerSettings(approve="git", git={"repository": str(repository.path)}))
    return run_worker(harness.operations, handlers, once=True, lease_seconds=60, stop=threading.Event())


def count_events(harness, reference, event_type):
    return sum(event["type"] == event_type for event in harness.show(reference)["events"])
