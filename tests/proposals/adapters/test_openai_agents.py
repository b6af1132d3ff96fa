"""The OpenAI Agents guard in combination with the SDK's own approvals."""

import asyncio
from functools import wraps

import agents
import pytest
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from proposals import Agent
from proposals.adapters.openai_agents import Guard

pytestmark = pytest.mark.slow

RUN_CONFIG = agents.RunConfig(tracing_disabled=True)


def run_in_event_loop(test):
    return wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


def deploy(version: str) -> str:
    """Deploys."""
    return f"deployed {version}"


def create_calling_agent(tools, name="releaser", **call_options):
    def create_response(request):
        if results := [item["output"] for item in request.input if item.get("type") == "function_call_output"]:
            return [assistant_message(results[0])]
        return [function_call("deploy", {"version": "1"}, call_id="c", **call_options)]

    return agents.Agent(name, model=ScriptedModel([ModelStep.respond(create_response)] * 2), tools=tools)


async def run_until_paused(agent):
    result = await agents.Runner.run(agent, "Deploy", run_config=RUN_CONFIG)
    assert result.interruptions
    return await agents.RunState.from_string(agent, result.to_state().to_string())


@pytest.mark.parametrize("namespace", [None, "other"])
@run_in_event_loop
async def test_resume_does_not_approve_an_unguarded_tool_of_the_same_name(signoff_owner, namespace):
    with Agent() as signoff:
        guard = Guard(signoff)
        guarded_tool, tools = guard(agents.function_tool(deploy)), [agents.function_tool(deploy, needs_approval=True)]
        if namespace:
            tools = [guarded_tool, *agents.tool_namespace(name=namespace, description="Other", tools=tools)]
        agent = create_calling_agent(tools, namespace=namespace)
        state = await guard.resume(await run_until_paused(agent), timeout=0)
        assert (await agents.Runner.run(agent, state, run_config=RUN_CONFIG)).interruptions
        assert signoff.client.list_proposals() == []


async def always_require_approval(*_):
    return True


@pytest.mark.parametrize(("needs_approval", "namespace"), [(True, None), (always_require_approval, "ops")])
@run_in_event_loop
async def test_tool_with_its_own_needs_approval_is_filed_despite_when(signoff_owner, needs_approval, namespace):
    with Agent() as signoff:
        guard = Guard(signoff, when=lambda *_: False)
        tools = [guard(agents.function_tool(deploy, needs_approval=needs_approval))]
        if namespace:
            tools = agents.tool_namespace(name=namespace, description="Ops", tools=tools)
        state = await run_until_paused(agent := create_calling_agent(tools, namespace=namespace))
        signoff_owner.approve(request_id := signoff_owner.next_request())
        result = await agents.Runner.run(agent, await guard.resume(state, timeout=20), run_config=RUN_CONFIG)
        assert result.final_output == "deployed 1"
        assert signoff_owner.status(request_id) == "applied"


@run_in_event_loop
async def test_guarded_tool_of_a_nested_agent_is_approved(signoff_owner):
    with Agent() as signoff:
        guard = Guard(signoff)
        inner = create_calling_agent([guard(agents.function_tool(deploy))]).as_tool(
            "release", "Releases", run_config=RUN_CONFIG
        )
        steps = [[function_call("release", {"input": "Deploy"}, call_id="outer")], [assistant_message("done")]]
        state = await run_until_paused(agent := agents.Agent("lead", model=ScriptedModel(steps), tools=[inner]))
        signoff_owner.approve(request_id := signoff_owner.next_request())
        await agents.Runner.run(agent, await guard.resume(state, timeout=20), run_config=RUN_CONFIG)
        assert signoff_owner.status(request_id) == "applied"
