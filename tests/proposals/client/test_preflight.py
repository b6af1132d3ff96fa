"""Python functions as preflight handlers, over the daemon's socket."""

import asyncio
import threading

import pytest

from proposals import Agent, AsyncAgent, RefusedError, Stuck, WaitTimeoutError

pytestmark = pytest.mark.slow

WHAT = "Shorten the prompt"


@pytest.fixture
def agent(signoff_owner):
    """An agent that is an active preflight worker."""
    with Agent() as connected_agent:
        connected_agent.work({"preflight": pytest.fail}, once=True)
        yield connected_agent


def fail_check(job):
    return {"status": "failed", "reason": "too long"}


def test_function_result_is_recorded(agent, signoff_owner):
    reply = agent.propose(WHAT, payload={"prompt": "Be brief."})
    assert reply.preflight["status"] == "pending"
    agent.work({"preflight": lambda job: {"metrics": {"length": len(job.payload["prompt"])}}}, once=True)
    assert signoff_owner.status(reply) == "awaiting"
    assert agent.propose(WHAT).preflight["metrics"]["length"]["after"] == 9


@pytest.mark.parametrize(("error", "status"), [(ValueError("no dataset"), "failed"), (Stuck("no dataset"), "pending")])
def test_exception_is_the_reason_and_is_not_retried(agent, signoff_owner, error, status):
    def check(job):
        raise error

    reply = agent.propose(WHAT)
    assert agent.work({"preflight": check}, once=True) == 1
    preflight = signoff_owner.show(reply)["preflight"]
    assert preflight["status"] == status
    assert "no dataset" in preflight["reason"]


def test_stopped_worker_returns_the_job_without_using_an_attempt(agent):
    stop = threading.Event()

    def check(job):
        stop.set()
        raise InterruptedError

    agent.propose(WHAT)
    assert agent.work({"preflight": check}, stop=stop) == 0
    with agent.claim(["preflight"]) as job:
        assert job.attempt == 1


def test_claim_block_reports_a_result(agent, signoff_owner):
    reply = agent.propose(WHAT)
    with agent.claim() as job:
        assert job is None
    with agent.claim(["preflight"]) as job:
        assert job.receipt is None
        job.output["base_commit"] = "c1"
    assert signoff_owner.show(reply)["preflight"]["base_commit"] == "c1"


def test_interrupted_claim_block_returns_the_job(agent):
    agent.propose(WHAT)
    with pytest.raises(KeyboardInterrupt), agent.claim(["preflight"]):
        raise KeyboardInterrupt
    with agent.claim(["preflight"]) as job:
        assert job is not None


def test_wait_raises_after_a_failed_preflight(agent):
    reply = agent.propose(WHAT)
    agent.work({"preflight": fail_check}, once=True)
    agent.wait_for_verdicts(reply, timeout=10)
    with pytest.raises(RefusedError, match="too long") as refusal, agent.wait(reply, timeout=10):
        pytest.fail("the block was entered without an approval")
    assert refusal.value.verdict == "preflight_failed"


def test_wait_continues_while_a_repeat_is_checked_again(agent):
    agent.propose(WHAT)
    agent.work({"preflight": fail_check}, once=True)
    with pytest.raises(WaitTimeoutError), agent.wait(agent.propose(WHAT), timeout=0):
        pytest.fail("the block was entered without an approval")


class CommitChecker:
    commit = "c1"

    def get_base_commit(self):
        return self.commit

    def __call__(self, job):
        return {"base_commit": self.commit}


class AsyncCommitChecker(CommitChecker):
    async def get_base_commit(self):
        return self.commit

    async def __call__(self, job):
        return {"base_commit": self.commit}


def run_async_worker(handlers, once):
    async def run():
        async with AsyncAgent() as async_agent:
            return await async_agent.work(handlers, once=once)

    return asyncio.run(run())


@pytest.mark.parametrize("is_async", [False, True])
def test_new_base_commit_causes_one_recheck(agent, is_async):
    checker, work = (AsyncCommitChecker(), run_async_worker) if is_async else (CommitChecker(), agent.work)
    agent.propose(WHAT)
    assert work({"preflight": checker}, once=True) == 1
    assert work({"preflight": checker}, once=True) == 0
    checker.commit = "c2"
    assert work({"preflight": checker}, once=True) == 1


def test_error_in_get_base_commit_does_not_stop_the_worker(agent):
    checker = CommitChecker()
    checker.get_base_commit = lambda: 1 / 0
    agent.propose(WHAT)
    assert agent.work({"preflight": checker}, once=True) == 1
