"""An agent with a fake model in each framework. Usage: `programs.py FRAMEWORK start|resume|fail|manual`.

The model requests all calls in calls.json in parallel, and then outputs their results. Every tool that runs appends to
ran.txt. Both files are in the working directory.
"""

import asyncio
import json
import os
import pickle
import re
import sys
from pathlib import Path

from proposals import Agent

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", OPENAI_AGENTS_DISABLE_TRACING="1")
FRAMEWORK, STAGE = sys.argv[1:]
CALLS = dict(enumerate(json.loads(Path("calls.json").read_text())))
STATE_PATH = Path("saved")
signoff = Agent()


def deploy(version: str) -> str:
    """Deploys a version."""
    with Path("ran.txt").open("a") as log_file:
        print(version, file=log_file)
    if version == "raises":
        raise RuntimeError("the disk is full")
    return f"deployed {version}"


class Deployer:
    def deploy(self, version: str) -> str:
        """Deploys a version."""
        return deploy(version)


BOUND_METHOD = Deployer().deploy if os.environ.get("USE_BOUND_METHOD") else None


def requires_approval(tool, arguments):
    return arguments["version"] != "free"


def format_model_reply(results):
    if STAGE == "fail":
        raise ConnectionError("the model is down")
    return json.dumps(results)


def announce_waiting():
    print("waiting", flush=True)


def create_langgraph_model():
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.runnables import RunnableLambda

    def create_response(messages):
        if results := [message.content for message in messages if isinstance(message, ToolMessage)]:
            return AIMessage(format_model_reply(results))
        return AIMessage(
            "",
            tool_calls=[
                {"name": "deploy", "args": {"version": version}, "id": f"c{index}"} for index, version in CALLS.items()
            ],
        )

    return RunnableLambda(create_response)


def create_openai_model():
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    def create_response(call):
        if results := [item["output"] for item in call.input if item.get("type") == "function_call_output"]:
            return [assistant_message(format_model_reply(results))]
        return [function_call("deploy", {"version": version}, call_id=f"c{index}") for index, version in CALLS.items()]

    return ScriptedModel([ModelStep.respond(create_response)] * 2)


def create_pydantic_model():
    from pydantic_ai import ModelResponse, RetryPromptPart, TextPart, ToolCallPart, ToolReturnPart
    from pydantic_ai.models.function import FunctionModel

    def create_response(messages, info):
        parts = [part for message in messages for part in message.parts]
        if results := [part.content for part in parts if isinstance(part, ToolReturnPart | RetryPromptPart)]:
            return ModelResponse([TextPart(format_model_reply(results))])
        return ModelResponse(
            [ToolCallPart("deploy", {"version": version}, f"c{index}") for index, version in CALLS.items()]
        )

    return FunctionModel(create_response)


async def run_langgraph(model):
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import tools_condition

    from proposals.adapters.langgraph import GuardedToolNode, requests

    builder, config = StateGraph(MessagesState), {"configurable": {"thread_id": "t"}}
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node(
        "tools",
        GuardedToolNode(signoff, [BOUND_METHOD or deploy], requires_approval, options={"handle_tool_errors": True}),
    )
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    with SqliteSaver.from_conn_string(str(STATE_PATH)) as saver:
        graph = builder.compile(saver)
        if STAGE == "start":
            graph.invoke({"messages": ["Deploy"]}, config)
        announce_waiting()
        signoff.wait_for_verdicts(*requests(graph.get_state(config).interrupts))
        if STAGE == "fail":
            graph.invoke(None, config)
    async with AsyncSqliteSaver.from_conn_string(str(STATE_PATH)) as saver:
        return (await builder.compile(saver).ainvoke(None, config))["messages"][-1].content


async def run_openai(model):
    import agents

    from proposals.adapters.openai_agents import Guard

    guard = Guard(signoff, requires_approval)
    agent = agents.Agent("releaser", model=model, tools=[guard(agents.function_tool(BOUND_METHOD or deploy))])
    if STAGE == "start":
        STATE_PATH.write_text((await agents.Runner.run(agent, "Deploy " + "long " * 100_000)).to_state().to_string())
    state = await agents.RunState.from_string(agent, STATE_PATH.read_text())
    announce_waiting()
    return (await agents.Runner.run(agent, await guard.resume(state))).final_output


async def run_pydantic(model):
    import pydantic_ai

    from proposals.adapters.pydantic_ai import GuardedToolset

    def report_failure(version: str) -> str:
        try:
            return deploy(version)
        except RuntimeError as error:
            raise pydantic_ai.ToolFailed(str(error)) from error

    tools = GuardedToolset(
        pydantic_ai.FunctionToolset([pydantic_ai.Tool(BOUND_METHOD or report_failure, name="deploy")]),
        signoff,
        requires_approval,
    )
    agent = pydantic_ai.Agent(model, toolsets=[tools], output_type=[str, pydantic_ai.DeferredToolRequests])
    if STAGE == "start":
        paused = await agent.run("Deploy")
        STATE_PATH.write_bytes(pickle.dumps((paused.all_messages_json(), paused.output)))
    messages, requests = pickle.loads(STATE_PATH.read_bytes())
    announce_waiting()
    history, results = pydantic_ai.ModelMessagesTypeAdapter.validate_json(messages), await tools.resume(requests)
    return (await agent.run(message_history=history, deferred_tool_results=results)).output


namespace = {"model": globals()[f"create_{FRAMEWORK}_model"](), "signoff": signoff, "deploy": deploy}
if STAGE == "manual":
    page = (Path(__file__).parents[3] / "docs/tools.md").read_text()
    (example,) = (
        code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if f"adapters.{FRAMEWORK}" in code
    )
    exec(example, namespace)
    if "main" in namespace:
        asyncio.run(namespace["main"]())
else:
    print(asyncio.run(globals()[f"run_{FRAMEWORK}"](namespace["model"])))
