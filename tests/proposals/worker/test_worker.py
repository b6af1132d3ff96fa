import threading

import pytest

from proposals.errors import LeaseLostError, LedgerError, SignoffError
from proposals.worker import worker
from proposals.worker.worker import Outcome


class ScriptedJobs:
    """A job source with one job per item of `kinds`. `errors` maps a method name to the exceptions it raises first."""

    def __init__(self, *kinds, **errors):
        self.ready_kinds, self.errors, self.finished_jobs = list(kinds), errors, []
        self.renewals = threading.Semaphore(0)

    def raise_scripted_error(self, method_name):
        if self.errors.get(method_name):
            raise self.errors[method_name].pop()

    def claim(self, kinds, lease_seconds, wait_seconds, stop):
        self.raise_scripted_error("claim")
        for kind in self.ready_kinds:
            if kind in kinds:
                self.ready_kinds.remove(kind)
                return {"job": kind, "kind": kind, "token": "t"}
        return None

    def renew(self, job, token, lease_seconds):
        self.raise_scripted_error("renew")
        self.renewals.release()

    def finish(self, job, token, ok, output=""):
        self.raise_scripted_error("finish")
        self.finished_jobs.append((job, token, ok))
        return {}


def run_test_worker(operations, handler=lambda job, cancel_event: Outcome("token" not in job), **options):
    defaults = {"once": True, "lease_seconds": 30, "stop": threading.Event()}
    return worker.run_worker(operations, {"approve": handler}, **defaults | options)


def wait_for_cancellation(job, cancel_event):
    return Outcome(cancel_event.wait(10))


def test_worker_claims_only_kinds_that_have_a_handler():
    operations = ScriptedJobs("deepen", "approve", "approve")
    assert run_test_worker(operations) == 2
    assert operations.finished_jobs == [("approve", "t", True)] * 2
    assert operations.ready_kinds == ["deepen"]


def test_renewal_continues_after_a_transient_error():
    operations = ScriptedJobs("approve", renew=[LedgerError("busy")])

    def handler(job, cancel_event):
        return Outcome(all(operations.renewals.acquire(timeout=10) for _ in range(3)) and not cancel_event.is_set())

    run_test_worker(operations, handler, lease_seconds=1.5)
    assert operations.finished_jobs == [("approve", "t", True)]


@pytest.mark.parametrize("errors", [[LeaseLostError("gone")], [LedgerError("down")] * 999])
def test_lost_lease_stops_the_handler_and_a_late_success_is_reported(errors):
    operations = ScriptedJobs("approve", renew=list(errors))
    run_test_worker(operations, wait_for_cancellation, lease_seconds=0.2)
    assert operations.finished_jobs == [("approve", "t", True)]


def test_hanging_renewal_stops_the_handler():
    operations, release_event = ScriptedJobs("approve"), threading.Event()
    operations.renew = lambda *_: release_event.wait(30)
    run_test_worker(operations, wait_for_cancellation, lease_seconds=0.2)
    release_event.set()
    assert operations.finished_jobs == [("approve", "t", True)]


def test_stop_event_stops_the_handler_and_the_worker():
    operations, stop = ScriptedJobs("approve", "approve"), threading.Event()
    assert (
        run_test_worker(
            operations, lambda *arguments: stop.set() or wait_for_cancellation(*arguments), once=False, stop=stop
        )
        == 1
    )
    assert operations.finished_jobs == [("approve", "t", True)]


def test_worker_retries_transient_claim_and_finish_errors():
    operations = ScriptedJobs("approve", claim=[LedgerError("down")], finish=[LedgerError("down")] * 2)
    stop = threading.Event()
    assert run_test_worker(operations, once=False, stop=stop, on_done=lambda *_: stop.set()) == 1
    assert operations.finished_jobs == [("approve", "t", True)]


@pytest.mark.parametrize(("method_name", "message"), [("claim", "down"), ("finish", "succeeded, but .* down")])
def test_once_mode_raises_a_persistent_error(method_name, message, monkeypatch):
    monkeypatch.setattr(worker, "FINISH_SECONDS", 0.1)
    with pytest.raises(SignoffError, match=message):
        run_test_worker(ScriptedJobs("approve", **{method_name: [LedgerError("down")] * 99}))


def test_filters_are_passed_to_claim():
    operations, claim_filters = ScriptedJobs(), []
    operations.claim = lambda *_, **filters: claim_filters.append(filters)
    run_test_worker(operations, only={"thread": "deploy"})
    assert claim_filters == [{"thread": "deploy"}]
