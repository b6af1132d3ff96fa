"""Concurrent, cancelled and restarted callers of a guarded function, and the objects that it receives."""

import asyncio
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from proposals import Agent, AsyncAgent, NotRun, RefusedError, WaitTimeoutError
from proposals.client import caller_lease
from proposals.client.client import Client

pytestmark = pytest.mark.slow

with_default_grace_period = pytest.mark.parametrize("signoff_settings", [{"verdicts": {"hold_seconds": 30}}])


@pytest.fixture
def agent(signoff_owner):
    with Agent() as agent:
        yield agent


def wait_for_requests(agent, count):
    deadline = time.monotonic() + 20
    while len(requests := agent.client.list_proposals()) < count and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(requests) == count
    return [request["id"] for request in requests]


@with_default_grace_period
def test_concurrent_identical_calls_each_get_a_request_and_run(agent, signoff_owner):
    refund = agent.guard(timeout=30)(lambda order: f"refunded {order}")
    with ThreadPoolExecutor() as pool:
        results = [pool.submit(refund, 7) for _ in range(2)]
        for request_id in wait_for_requests(agent, 2):
            signoff_owner.approve(request_id)
        signoff_owner.let_pass(31)
        assert [result.result() for result in results] == ["refunded 7"] * 2


def test_waiting_caller_renews_its_lease(agent, signoff_owner, monkeypatch):
    monkeypatch.setattr(caller_lease, "RENEWAL_SECONDS", 0.1)
    first = agent.request_call("refund", {"order": 7})

    def wait_for_refusal():
        with pytest.raises(RefusedError), agent.wait(first, timeout=30):
            pass

    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(wait_for_refusal)
        for _ in range(3):
            signoff_owner.let_pass(20)
            time.sleep(0.5)
        assert agent.request_call("refund", {"order": 7}).id != first.id
        signoff_owner.reject(first)
        waiter.result()


@with_default_grace_period
def test_answer_is_granted_only_after_its_grace_period(agent, signoff_owner):
    question = agent.ask("Which region?", ["east", "west"])
    assert signoff_owner.answer(question, "west") == "answered"
    with pytest.raises(WaitTimeoutError), agent.wait(question, timeout=0.3):
        pytest.fail("the answer was granted in its grace period")
    with pytest.raises(WaitTimeoutError):
        agent.wait_for_verdicts(question, timeout=0)
    signoff_owner.let_pass(31)
    with agent.wait(question, timeout=10) as job:
        assert job.answer == "west"


def test_deferred_call_is_falsy_and_can_be_repeated(agent, signoff_owner):
    back_up = agent.guard(timeout=30)(lambda: True)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(back_up)
        signoff_owner.comment(deferred_id := signoff_owner.next_request(), "not now, the disk is busy")
        result = future.result()
        assert bool(result) is False
        assert "again later" in result
        assert "the disk is busy" in result
        future = pool.submit(back_up)
        signoff_owner.approve(signoff_owner.next_request())
        assert future.result() is True
    with pytest.raises(RefusedError) as refusal, agent.wait(deferred_id):
        pass
    assert refusal.value.verdict == "deferred"


def test_call_refused_by_intake_returns_the_cause(agent):
    result = agent.guard(lambda text: pytest.fail("the guarded function ran without an approval"))("x " * 200_000)
    assert isinstance(result, NotRun)
    assert "too large to show" in result


def test_function_receives_the_callers_own_objects(agent, signoff_owner):
    @agent.guard(timeout=0)
    def schedule(queue: list[str], start: datetime, *extra, **options):
        queue.append("scheduled")
        return start, extra[0], options["tags"]

    queue, start, extra, tags = [], datetime(2027, 3, 1, 9, tzinfo=ZoneInfo("Europe/Paris")), [1], ["a"]
    schedule(queue, start, extra, tags=tags)
    signoff_owner.approve(signoff_owner.next_request())
    received = schedule(queue, start, extra, tags=tags)
    assert list(map(id, received)) == [id(start), id(extra), id(tags)]
    assert queue == ["scheduled"]


def test_argument_mutated_during_the_wait_is_passed_as_approved(agent, signoff_owner):
    @agent.guard(timeout=30)
    def schedule(times: list[datetime], flags: dict):
        return times, flags

    start = datetime(2027, 3, 1, 9, tzinfo=ZoneInfo("Europe/Paris"))
    times, flags = [start], {"force": 1}
    with ThreadPoolExecutor() as pool:
        future = pool.submit(schedule, times, flags)
        request_id = signoff_owner.next_request()
        times.append(object())
        flags["force"] = True
        signoff_owner.approve(request_id)
        assert repr(future.result()) == repr(([start], {"force": 1}))


@pytest.mark.parametrize("during_claim", [False, True])
def test_cancelled_call_is_withdrawn(signoff_owner, monkeypatch, during_claim):
    claim = Client.claim

    async def cancel_call():
        def claim_and_cancel(*args, **kwargs):
            if job := claim(*args, **kwargs):
                loop.call_soon_threadsafe(task.cancel)
                time.sleep(0.3)
            return job

        async with AsyncAgent() as agent:

            @agent.guard
            async def deploy():
                pytest.fail("the guarded function ran without an approval")

            monkeypatch.setattr(Client, "claim", claim_and_cancel)
            loop, task = asyncio.get_running_loop(), asyncio.create_task(deploy())
            request_id = await asyncio.to_thread(signoff_owner.next_request)
            if during_claim:
                signoff_owner.approve(request_id)
            else:
                task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            return request_id

    assert signoff_owner.status(asyncio.run(cancel_call())) == "lapsed"


SCRIPT = """
import signal
from proposals import Agent

signal.signal(signal.SIGINT, signal.default_int_handler)

@Agent().guard(timeout=30)
def deploy():
    return "deployed"

print(deploy())
"""


@pytest.mark.parametrize(
    ("signal_number", "expected_status"),
    [(signal.SIGINT, "lapsed"), (signal.SIGTERM, "applied"), (signal.SIGKILL, "applied")],
)
def test_interrupted_process_withdraws_and_a_killed_process_resumes(
    agent, signoff_owner, tmp_path, signal_number, expected_status
):
    (script := tmp_path / "release.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, script], stderr=subprocess.DEVNULL) as first:
        first_id = signoff_owner.next_request(30)
        time.sleep(0.3)
        first.send_signal(signal_number)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as second:
        signoff_owner.approve(signoff_owner.next_request(30))
        assert second.stdout.read() == "deployed\n"
    assert signoff_owner.status(first_id) == expected_status
