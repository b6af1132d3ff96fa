"""An adapter's approval is valid for one run and, within a process, for one live instance or closure."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import agents
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from proposals import WaitTimeoutError
from proposals.adapters.langgraph import GuardedToolNode
from tests.proposals.adapters.harnesses import LangGraphHarness, OpenAIHarness, PydanticHarness

pytestmark = pytest.mark.slow


class Database:
    def __init__(self, environment):
        self.environment = environment

    def deploy(self, version: str) -> str:
        """Deploys."""
        return self.environment


def create_method(environment):
    return Database(environment).deploy


def create_closure(environment):
    def deploy(version: str) -> str:
        """Deploys."""
        return environment

    return deploy


for_each_framework = pytest.mark.parametrize("harness_class", [LangGraphHarness, OpenAIHarness, PydanticHarness])
for_each_callee = pytest.mark.parametrize("create_callee", [create_method, create_closure])
ARGUMENTS = {"version": "1"}


def copy_saved_state(source, target):
    if isinstance(source, LangGraphHarness):
        target.graph.checkpointer = source.graph.checkpointer
    elif isinstance(source, OpenAIHarness):
        target.saved_state = source.saved_state
    else:
        target.messages, target.output = source.messages, source.output


def resume_without_waiting(harness):
    """Return the run's output, or None if it needs another verdict."""
    try:
        return harness.resume(timeout=0)
    except WaitTimeoutError:
        return None


@for_each_framework
@for_each_callee
@pytest.mark.parametrize("keeps_first_callee", [True, False])
def test_new_run_has_its_own_request(harness_class, create_callee, keeps_first_callee, signoff, signoff_owner):
    staging = harness_class(signoff, create_callee("staging"), ARGUMENTS)
    staging.start()
    signoff_owner.approve(request_id := signoff_owner.next_request())
    if not keeps_first_callee:
        del staging
    production = harness_class(signoff, create_callee("production"), ARGUMENTS)
    assert production.start() is None
    assert resume_without_waiting(production) is None
    assert signoff_owner.status(request_id) == "approved"
    assert len(signoff.client.list_proposals()) == 2


@for_each_framework
@for_each_callee
def test_another_live_callee_cannot_use_a_saved_runs_request(harness_class, create_callee, signoff, signoff_owner):
    staging = harness_class(signoff, create_callee("staging"), ARGUMENTS)
    staging.start()
    signoff_owner.approve(request_id := signoff_owner.next_request())
    production = harness_class(signoff, create_callee("production"), ARGUMENTS)
    copy_saved_state(staging, production)
    assert resume_without_waiting(production) is None
    signoff_owner.approve(second_id := signoff_owner.next_request())
    assert "different instance" in signoff_owner.show(second_id)["evidence"][1]
    assert production.resume() == "production"
    assert signoff_owner.status(request_id) == "approved"


@for_each_framework
@for_each_callee
def test_rebuilt_callee_resumes_once_the_original_is_discarded(harness_class, create_callee, signoff, signoff_owner):
    original = harness_class(signoff, create_callee("staging"), ARGUMENTS)
    original.start()
    signoff_owner.approve(signoff_owner.next_request())
    rebuilt = harness_class(signoff, create_callee("staging"), ARGUMENTS)
    copy_saved_state(original, rebuilt)
    del original
    assert resume_without_waiting(rebuilt) == "staging"


@pytest.mark.parametrize("framework", ["langgraph", "openai", "pydantic"])
def test_bound_method_resumes_in_a_new_process(framework, signoff_owner, tmp_path):
    (tmp_path / "calls.json").write_text('["1"]')
    command = [sys.executable, Path(__file__).with_name("programs.py"), framework]
    options = {"cwd": tmp_path, "env": os.environ | {"USE_BOUND_METHOD": "1"}, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "start"], **options) as process:
        first_line = process.stdout.readline()
        process.kill()
    assert first_line == "waiting\n"
    signoff_owner.approve(request_id := signoff_owner.next_request())
    assert "Deployer" in signoff_owner.show(request_id)["evidence"][0]
    assert "deployed 1" in subprocess.run([*command, "resume"], check=True, timeout=60, **options).stdout


def test_langgraph_runs_with_equal_thread_and_message_ids_have_their_own_requests(signoff):
    for environment in ("staging", "production"):
        builder = StateGraph(MessagesState).add_node("tools", GuardedToolNode(signoff, [create_method(environment)]))
        message = AIMessage("", id="m", tool_calls=[{"name": "deploy", "args": ARGUMENTS, "id": "c"}])
        graph = builder.add_edge(START, "tools").compile(InMemorySaver())
        graph.invoke({"messages": [message]}, {"configurable": {"thread_id": "t"}})
    assert [len(summary["evidence"]) for summary in signoff.client.list_proposals()] == [1, 1]


def test_streamed_openai_run_resumes_under_its_request(signoff, signoff_owner):
    harness = OpenAIHarness(signoff, create_method("staging"), ARGUMENTS)

    async def run_streamed(run_input):
        result = agents.Runner.run_streamed(
            harness.agent, run_input, run_config=agents.RunConfig(tracing_disabled=True)
        )
        async for _ in result.stream_events():
            pass
        return result

    state = asyncio.run(run_streamed("Deploy")).to_state()
    signoff_owner.approve(signoff_owner.next_request())
    assert asyncio.run(run_streamed(asyncio.run(harness.guard.resume(state, timeout=0)))).final_output == "staging"
