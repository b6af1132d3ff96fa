"""The `Agent.guard` decorator."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date

import pytest

from proposals import Agent, AsyncAgent, InputError, NotRun

pytestmark = pytest.mark.slow


@dataclass
class Release:
    version: str
    on: date


@pytest.fixture
def agent(signoff_owner):
    with Agent() as agent:
        yield agent


def test_retry_joins_the_request_and_an_approval_runs_once(agent, signoff_owner):
    calls = []

    @agent.guard(timeout=0, why="Releases")
    def deploy(version: str, *hosts: str, force: bool = False, **more: int) -> str:
        """Deploys."""
        calls.append((version, hosts, force, more))
        return "done"

    assert deploy.__doc__ == "Deploys."
    assert list(inspect.signature(deploy).parameters) == ["version", "hosts", "force", "more"]
    assert all(isinstance(deploy("1", "a", n=2), NotRun) for _ in range(2))
    (request,) = agent.client.list_proposals()
    assert request["payload"] == {"version": "1", "hosts": ["a"], "force": False, "more": {"n": 2}}
    signoff_owner.approve(request["id"])
    assert agent.work({"approve": calls.append}, once=True) == 0
    assert deploy("1", "a", n=2) == "done"
    assert calls == [("1", ("a",), False, {"n": 2})]
    assert isinstance(deploy("1", "a", n=2), NotRun)
    assert len(calls) == 1
    assert signoff_owner.status(request["id"]) == "applied"


def test_rejected_call_returns_the_owners_reason_on_every_attempt(agent, signoff_owner):
    deploy = agent.guard(lambda version: pytest.fail("the guarded function ran without an approval"))
    with ThreadPoolExecutor() as pool:
        result = pool.submit(deploy, "1")
        signoff_owner.reject(signoff_owner.next_request(), "not on a Friday")
        assert "not on a Friday" in result.result(20)
    assert "not on a Friday" in deploy("1")


def test_arguments_are_restored_from_the_job_with_their_types(agent, signoff_owner):
    @agent.guard(hidden=["log"])
    def ship(release: Release, hosts: list[str], log):
        return release, hosts, log

    hosts, log = ["a"], object()
    with ThreadPoolExecutor() as pool:
        result = pool.submit(ship, Release("1", date(2027, 1, 4)), hosts, log)
        request = signoff_owner.next_request()
        hosts.append("unseen")
        signoff_owner.approve(request)
        assert result.result(20) == (Release("1", date(2027, 1, 4)), ["a"], log)
    with pytest.raises(InputError, match=r"'hosts'.*hidden"):
        ship(Release("1", date(2027, 1, 4)), object(), log)


def test_raising_async_tool_is_blocked_and_a_call_outside_when_runs_directly(signoff_owner):
    async def main():
        async with AsyncAgent() as agent:

            @agent.guard(when=lambda arguments: arguments["n"] == 0)
            async def invert(n):
                return 1 / n

            assert await invert(2) == 0.5
            task = asyncio.create_task(invert(0))
            signoff_owner.approve(request := await asyncio.to_thread(signoff_owner.next_request))
            with pytest.raises(ZeroDivisionError):
                await task
            return request

    assert signoff_owner.status(asyncio.run(main())) == "blocked"


def test_generator_and_class_cannot_be_guarded(agent):
    def generate_lines():
        yield "late"

    for invalid_callee, cause in ((generate_lines, "generator"), (Release, "requires a function")):
        with pytest.raises(InputError, match=cause):
            agent.guard(invalid_callee)


def test_frameworks_read_the_signature_and_their_context_is_not_shown(agent, signoff_owner):
    from agents import RunContextWrapper, function_tool
    from langchain_core.tools import tool

    @agent.guard(timeout=0)
    def deploy(context: RunContextWrapper, version: str) -> str:
        """Deploys."""

    @agent.guard
    def deploy_without_context(version: str) -> str:
        """Deploys."""

    assert list(function_tool(deploy).params_json_schema["properties"]) == ["version"]
    assert list(tool(deploy_without_context).args) == ["version"]
    deploy(RunContextWrapper(object()), "1")
    assert agent.client.list_proposals()[0]["payload"] == {"version": "1"}


def test_only_the_bound_instance_is_omitted_from_the_payload(agent, signoff_owner):
    @agent.guard(timeout=0)
    def book(cls, self): ...

    class Desk:
        @agent.guard(timeout=0)
        def book(self, cls): ...

    book("first", True)
    Desk().book("economy")
    assert [request["payload"] for request in agent.client.list_proposals()] == [
        {"cls": "first", "self": True},
        {"cls": "economy"},
    ]


def test_approval_does_not_run_a_same_named_method_of_another_class(agent, signoff_owner):
    class Drafts:
        @agent.guard(timeout=0)
        def delete(self, number):
            return "draft deleted"

    class Users:
        @agent.guard(timeout=0)
        def delete(self, number):
            pytest.fail("the guarded function ran without an approval")

    drafts = Drafts()
    drafts.delete(7)
    signoff_owner.approve(signoff_owner.next_request())
    assert isinstance(Users().delete(7), NotRun)
    assert drafts.delete(7) == "draft deleted"


def test_unknown_hidden_name_is_refused_when_sees_kwargs_and_guidance_is_returned(agent, signoff_owner):
    def deploy(password, **options):
        pytest.fail("the guarded function ran without an approval")

    with pytest.raises(InputError, match="pasword"):
        agent.guard(hidden=["pasword"])(deploy)
    guarded = agent.guard(when=lambda arguments: arguments.get("env") == "prod", hidden="password", timeout=0)(deploy)
    guarded("hunter2", env="prod")
    details = signoff_owner.show(request := signoff_owner.next_request())
    assert "prod" in details["what"]
    assert "password" in details["evidence"][0]
    assert "hunter2" not in str(details)
    signoff_owner.deepen(request, "use staging")
    assert "use staging" in guarded("hunter2", env="prod")
