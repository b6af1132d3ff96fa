"""One interface to a guarded tool in each framework, with a fake model that calls it once and echoes the result."""

import asyncio
import json

import agents
import pydantic_ai
from agents.models.chatcmpl_converter import Converter
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from pydantic_ai.models.function import FunctionModel

from proposals.adapters.langgraph import GuardedToolNode, requests
from proposals.adapters.openai_agents import Guard
from proposals.adapters.pydantic_ai import GuardedToolset

# `start` and `resume` return the text that the model received, or None if the run is paused.


class LangGraphHarness:
    def __init__(self, signoff, tool, arguments, when=None):
        def create_response(state):
            if isinstance(last := state["messages"][-1], ToolMessage):
                return {"messages": [AIMessage(last.content or "")]}
            return {"messages": [AIMessage("", tool_calls=[{"name": "deploy", "args": arguments, "id": "c"}])]}

        builder = StateGraph(MessagesState).add_node("model", create_response)
        builder.add_node("tools", GuardedToolNode(signoff, [tool], when))
        builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
        self.signoff, self.graph = signoff, builder.compile(InMemorySaver())
        self.config = {"configurable": {"thread_id": "t"}}

    def start(self):
        return self._get_output(self.graph.invoke({"messages": ["Deploy"]}, self.config))

    def resume(self, command=None, timeout=20):
        self.signoff.wait_for_verdicts(*requests(self.graph.get_state(self.config).interrupts), timeout=timeout)
        return self._get_output(asyncio.run(self.graph.ainvoke(command, self.config)))

    def _get_output(self, state):
        return None if "__interrupt__" in state else state["messages"][-1].content


class OpenAIHarness:
    def __init__(self, signoff, tool, arguments, when=None):
        def create_response(call):
            if (last := Converter.items_to_messages(call.input)[-1])["role"] == "tool":
                return [assistant_message(json.loads(json.dumps(last))["content"])]
            return [function_call("deploy", arguments, call_id="c")]

        if not isinstance(tool, agents.FunctionTool):
            tool = agents.function_tool(tool, strict_mode=False)
        self.guard = Guard(signoff, when)
        model = ScriptedModel([ModelStep.respond(create_response)] * 2)
        self.agent = agents.Agent("releaser", model=model, tools=[self.guard(tool)])

    def start(self):
        return asyncio.run(self._run("Deploy"))

    def resume(self, timeout=20):
        async def resume_run():
            state = await agents.RunState.from_string(self.agent, self.saved_state)
            return await self._run(await self.guard.resume(state, timeout=timeout))

        return asyncio.run(resume_run())

    async def _run(self, run_input):
        self.result = await agents.Runner.run(self.agent, run_input, run_config=agents.RunConfig(tracing_disabled=True))
        self.saved_state = self.result.to_state().to_string()
        return None if self.result.interruptions else self.result.final_output


class PydanticHarness:
    def __init__(self, signoff, tool, arguments, when=None):
        def create_response(messages, info):
            for part in messages[-1].parts:
                if isinstance(part, pydantic_ai.ToolReturnPart):
                    return pydantic_ai.ModelResponse([pydantic_ai.TextPart(part.model_response_str())])
                if isinstance(part, pydantic_ai.RetryPromptPart):
                    return pydantic_ai.ModelResponse([pydantic_ai.TextPart(part.model_response())])
            return pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart("deploy", json.dumps(arguments), "c")])

        self.tools = GuardedToolset(pydantic_ai.FunctionToolset([tool]), signoff, when)
        output_types = [str, pydantic_ai.DeferredToolRequests]
        self.agent = pydantic_ai.Agent(FunctionModel(create_response), toolsets=[self.tools], output_type=output_types)

    def start(self):
        return self._run(user_prompt="Deploy")

    def resume(self, results=None, timeout=20):
        results = results or asyncio.run(self.tools.resume(self.output, timeout=timeout))
        return self._run(message_history=self.messages, deferred_tool_results=results)

    def _run(self, **arguments):
        self.result = asyncio.run(self.agent.run(**arguments))
        self.messages, self.output = self.result.all_messages(), self.result.output
        return self.result.output if isinstance(self.result.output, str) else None
