import asyncio
import threading

import pytest

from proposals import AsyncAgent, RefusedError
from proposals.client.client import Client


def run_scenario(scenario):
    async def main():
        async with asyncio.timeout(60), AsyncAgent() as agent:
            await scenario(agent)

    asyncio.run(main())


async def wait_for_answer(agent, request):
    async with agent.wait(request) as job:
        return job.answer


async def cancel_task(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_cancelled_wait_leaves_the_job_claimable(signoff_owner):
    async def scenario(agent):
        question = await agent.ask("Which region?")
        wait_tasks = [
            asyncio.create_task(wait_for_answer(agent, question)) for _ in range(40)
        ]  # exceeds the thread pool size
        assert (await agent.check("Trim the logs")).outcome == "new"
        for task in wait_tasks:
            await cancel_task(task)
        signoff_owner.answer(question, "The nearest one")
        assert await wait_for_answer(agent, question) == "The nearest one"

    run_scenario(scenario)


def test_cancellation_during_a_claim_is_reported_immediately(signoff_owner, monkeypatch):
    claimed, cancelled, claim = threading.Event(), threading.Event(), Client.claim

    def claim_and_wait(*args, **filters):
        job = claim(*args, **filters)
        claimed.set()
        cancelled.wait(10)
        return job

    async def scenario(agent):
        signoff_owner.approve(call := await agent.request_call("deploy", {}))
        task = asyncio.create_task(wait_for_answer(agent, call))
        await asyncio.to_thread(claimed.wait, 10)
        asyncio.get_running_loop().call_soon(cancelled.set)
        await cancel_task(task)
        assert "nothing was done" in signoff_owner.show(call)["blocked"]["detail"]

    monkeypatch.setattr(Client, "claim", claim_and_wait)
    run_scenario(scenario)


def test_cancelling_a_worker_stops_its_handler_and_fails_the_job(signoff_owner):
    async def scenario(agent):
        loops = asyncio.Queue()

        async def block_forever(_):
            loops.put_nowait(asyncio.get_running_loop())
            await asyncio.Event().wait()

        signoff_owner.approve(reply := await agent.propose("Trim the logs"))
        worker = asyncio.create_task(agent.work({"approve": block_forever}))
        assert await loops.get() is asyncio.get_running_loop()
        await cancel_task(worker)
        assert "stopped" in signoff_owner.show(reply)["blocked"]["detail"]

    run_scenario(scenario)


def test_revise_and_withdraw_update_the_request(signoff_owner):
    async def scenario(agent):
        question = await agent.ask("Which region?", thread="run")
        assert (await agent.revise(question, why="For the backups"))["changed"] == ["why"]
        assert [proposal["id"] for proposal in await agent.withdraw(thread="run")] == [question.id]
        with pytest.raises(RefusedError, match="withdrawn"):
            await wait_for_answer(agent, question)

    run_scenario(scenario)
