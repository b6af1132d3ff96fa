"""Caller leases, the release of an interrupted call, and `defer` on a call."""

import subprocess
import sys

import pytest

from proposals.callers import CALLER_LEASE_SECONDS, create_caller_id
from proposals.errors import InputError
from proposals.model.content import RESERVED_STATE_MARKER

pytestmark = pytest.mark.slow

CALL = {"what": "Deploy", "kind": "call", "tool": "deploy", "payload": {"env": "prod"}, "state": RESERVED_STATE_MARKER}
PRINT_CALLER_ID = "from proposals.callers import create_caller_id; print(create_caller_id(), flush=True); input()"


def submit_call(harness, caller=None, withdraw_on_loss=False):
    reply = harness.operations.submit([("test", CALL)], caller=caller, withdraw_on_loss=withdraw_on_loss)[0]
    harness.poll()
    return reply["id"]


def post_comment_and_poll(harness, proposal_id, text):
    harness.owner.comment(harness.show(proposal_id)["issue"]["id"], text)
    harness.poll()


@pytest.fixture
def other_process():
    command = [sys.executable, "-c", PRINT_CALLER_ID]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.caller_id = process.stdout.readline().strip()
        yield process
        process.kill()


def test_a_call_joins_only_a_request_on_which_no_live_caller_waits(harness):
    caller = create_caller_id()
    first_id = submit_call(harness, caller)
    assert submit_call(harness, caller) == first_id
    assert submit_call(harness, create_caller_id()) != first_id
    harness.operations.attend(first_id, caller, 0)
    assert submit_call(harness, create_caller_id()) == first_id


def test_a_call_joins_the_approved_one_of_two_open_requests(harness):
    callers = ["first", "second"]
    call_ids = [submit_call(harness, caller) for caller in callers]
    post_comment_and_poll(harness, call_ids[1], "approve")
    harness.advance_clock(CALLER_LEASE_SECONDS + 1)
    assert submit_call(harness, "third") == call_ids[1]


def test_a_waiting_caller_never_joins_a_running_call(harness):
    call_id = submit_call(harness, "first")
    post_comment_and_poll(harness, call_id, "approve")
    assert harness.claim_job(proposal=call_id)
    assert submit_call(harness) == call_id
    assert submit_call(harness, "second") != call_id


@pytest.mark.parametrize("withdraw_on_loss", [True, False])
def test_killed_caller_is_detected_immediately(harness, other_process, withdraw_on_loss):
    call_id = submit_call(harness, other_process.caller_id, withdraw_on_loss)
    post_comment_and_poll(harness, call_id, "approve")
    other_process.kill()
    other_process.wait()
    assert (submit_call(harness, create_caller_id()) == call_id) is not withdraw_on_loss
    assert harness.get_status(call_id) == ("lapsed" if withdraw_on_loss else "approved")


@pytest.mark.parametrize(("is_local", "expected_status"), [(True, "awaiting"), (False, "lapsed")])
def test_an_expired_lease_withdraws_a_call_unless_its_process_is_known_to_run(harness, is_local, expected_status):
    call_id = submit_call(harness, create_caller_id() if is_local else "on another host", withdraw_on_loss=True)
    harness.advance_clock(CALLER_LEASE_SECONDS + 1)
    harness.poll()
    assert harness.get_status(call_id) == expected_status


def test_a_released_call_is_claimed_again_without_a_verdict_unless_the_owner_objects(harness):
    call_id = submit_call(harness)
    post_comment_and_poll(harness, call_id, "approve")
    for attempt in (1, 2):
        job = harness.claim_job(proposal=call_id)
        assert job["attempt"] == attempt
        harness.operations.release(job["job"], job["token"])
        harness.operations.release(job["job"], job["token"])
        assert harness.get_status(call_id) == "approved"
    post_comment_and_poll(harness, call_id, "Wait, stop")
    assert harness.claim_job(proposal=call_id) is None
    assert harness.get_status(call_id) == "awaiting"


def test_the_approval_of_a_proposal_cannot_be_released(harness):
    harness.owner.comment(harness.file_issue(), "approve")
    harness.poll()
    job = harness.claim_job()
    with pytest.raises(InputError, match="not the approval of a reserved call"):
        harness.operations.release(job["job"], job["token"])


@pytest.mark.parametrize(
    "text", ["not yet", "Not now.", "not yet, fix the import first", "defer 2 weeks", "No, not now"]
)
def test_deferring_a_call_refuses_this_attempt_only(harness, text):
    call_id = submit_call(harness)
    post_comment_and_poll(harness, call_id, text)
    assert harness.claim_job(proposal=call_id)["receipt"]["verdict"] == "defer"
    assert harness.get_status(call_id) == "lapsed"
    assert harness.show(call_id)["reason"] == text
    retry = harness.show(submit_call(harness))
    assert retry["status"] == "awaiting"
    assert text in harness.get_daemon_comments(retry["issue"]["id"])[0].replace("\\", "")


@pytest.mark.parametrize("text", ["not yet sure what this does", "not now?"])
def test_note_that_starts_like_a_deferral_is_not_a_verdict(harness, text):
    call_id = submit_call(harness)
    post_comment_and_poll(harness, call_id, text)
    assert harness.get_status(call_id) == "awaiting"


def test_git_worker_does_not_claim_an_approved_call(harness, tmp_path):
    subprocess.run(["git", "init", "-qb", "main", repository := tmp_path / "code"], check=True)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", "-C", repository, *identity, "commit", "-qm", "Start", "--allow-empty"], check=True)
    harness.configure(handlers={"approve": "git", "git": {"repository": str(repository)}})
    call_id = harness.submit(**CALL | {"state": None})["id"]
    harness.poll()
    post_comment_and_poll(harness, call_id, "approve")
    assert harness.run_cli("work", "--once").returncode == 0
    assert harness.claim_job()["proposal"]["id"] == call_id
