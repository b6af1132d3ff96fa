"""A framework's control-flow exception does not fail the job."""

from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pydantic_ai
import pytest
from langchain_core.tools import BaseTool, InjectedToolCallId
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command, interrupt

from proposals.client.client import Client
from tests.proposals.adapters.harnesses import LangGraphHarness, PydanticHarness

pytestmark = pytest.mark.slow


def get_statuses(signoff):
    return [request["status"] for request in signoff.client.list_proposals()]


def deploy(version: str) -> str:
    """Deploys."""
    return f"deployed {version} to {interrupt('Which region?')}"


def test_approval_survives_an_interrupt_in_the_tool(signoff, signoff_owner):
    harness = LangGraphHarness(signoff, deploy, {"version": "1"})
    assert harness.start() is None
    signoff_owner.approve(signoff_owner.next_request())
    assert harness.resume() is None
    assert get_statuses(signoff) == ["approved"]
    assert harness.resume(Command(resume="west")) == "deployed 1 to west"
    assert get_statuses(signoff) == ["applied"]


def test_decorator_approval_survives_an_interrupt(signoff, signoff_owner):
    harness = LangGraphHarness(signoff, signoff.guard(timeout=30)(deploy), {"version": "1"}, lambda *_: False)
    with ThreadPoolExecutor() as pool:
        output = pool.submit(harness.start)
        signoff_owner.approve(signoff_owner.next_request())
        assert output.result() is None
        assert get_statuses(signoff) == ["approved"]
    assert harness.resume(Command(resume="west")) == "deployed 1 to west"
    assert get_statuses(signoff) == ["applied"]


def test_injected_arguments_are_passed_and_not_shown(signoff, signoff_owner):
    def deploy(
        version: str,
        state: Annotated[dict, InjectedState],
        call_id: Annotated[str, InjectedToolCallId],
        runtime: ToolRuntime,
    ) -> str:
        """Deploys."""
        return f"{state['messages'][0].content} {call_id} {runtime.tool_call_id}"

    harness = LangGraphHarness(signoff, deploy, {"version": "1"})
    assert harness.start() is None
    signoff_owner.approve(request_id := signoff_owner.next_request())
    assert signoff_owner.show(request_id)["payload"] == {"version": "1"}
    assert harness.resume() == "Deploy c c"


def test_tool_class_keeps_its_state(signoff, signoff_owner):
    class Deploy(BaseTool):
        name: str = "deploy"
        description: str = "Deploys."
        call_count: int = 0

        def _run(self, target: str = "production"):
            self.call_count += 1
            return target

    harness = LangGraphHarness(signoff, tool := Deploy(), {})
    assert harness.start() is None
    signoff_owner.approve(request_id := signoff_owner.next_request())
    assert signoff_owner.show(request_id)["payload"] == {"target": "production"}
    assert harness.resume() == "production"
    assert tool.call_count == 1


def start_raising_tool(signoff, owner, error):
    def deploy() -> str:
        raise error

    harness = PydanticHarness(signoff, deploy, {})
    assert harness.start() is None
    owner.approve(owner.next_request())
    return harness


def test_model_retry_completes_the_call(signoff, signoff_owner):
    harness = start_raising_tool(signoff, signoff_owner, pydantic_ai.ModelRetry("name a version"))
    assert "name a version" in harness.resume()
    assert get_statuses(signoff) == ["applied"]


def test_deferred_result_completes_the_call(signoff, signoff_owner):
    harness = start_raising_tool(signoff, signoff_owner, pydantic_ai.CallDeferred())
    assert harness.resume() is None
    assert get_statuses(signoff) == ["approved"]
    assert harness.resume(pydantic_ai.DeferredToolResults(calls={"c": "deployed"})) == "deployed"
    assert get_statuses(signoff) == ["applied"]


def test_deferral_under_the_decorator_leaves_no_approval_for_another_call(signoff, signoff_owner):
    @signoff.guard(timeout=0)
    def deploy():
        raise pydantic_ai.CallDeferred

    deploy()
    signoff_owner.approve(signoff_owner.next_request())
    with pytest.raises(pydantic_ai.CallDeferred):
        deploy()
    assert get_statuses(signoff) == ["applied"]


def test_approval_survives_a_further_approval_request_by_the_tool(signoff, signoff_owner):
    def deploy(context: pydantic_ai.RunContext) -> str:
        if not context.tool_call_metadata:
            raise pydantic_ai.ApprovalRequired
        return "deployed"

    harness = PydanticHarness(signoff, deploy, {})
    assert harness.start() is None
    signoff_owner.approve(signoff_owner.next_request())
    assert harness.resume() is None
    assert get_statuses(signoff) == ["approved"]
    results = pydantic_ai.DeferredToolResults(approvals={"c": True}, metadata={"c": {"confirmed": True}})
    assert harness.resume(results) == "deployed"
    assert get_statuses(signoff) == ["applied"]


@pytest.mark.parametrize("declares_approval", [True, False])
@pytest.mark.parametrize(("verdict", "expected"), [("approve", "deployed"), ("reject", "Not run")])
def test_tool_that_requires_approval_is_filed(signoff, signoff_owner, declares_approval, verdict, expected):
    def deploy(context: pydantic_ai.RunContext) -> str:
        if not (declares_approval or context.tool_call_approved):
            raise pydantic_ai.ApprovalRequired
        return "deployed"

    tool = pydantic_ai.Tool(deploy, requires_approval=declares_approval)
    harness = PydanticHarness(signoff, tool, {}, lambda *_: False)
    assert harness.start() is None
    signoff_owner.comment(signoff_owner.next_request(), verdict)
    assert harness.resume().startswith(expected)


@pytest.mark.parametrize("harness_class", [LangGraphHarness, PydanticHarness])
def test_run_pauses_again_if_the_approval_is_lost_just_before_the_claim(
    signoff, signoff_owner, monkeypatch, harness_class
):
    def deploy(version: str) -> str:
        """Deploys."""
        return f"deployed {version}"

    def revise_and_claim(*args, **kwargs):
        monkeypatch.setattr(Client, "claim", claim)
        signoff.revise(request_id, payload={"version": "2"})
        return claim(*args, **kwargs)

    harness, claim = harness_class(signoff, deploy, {"version": "1"}), Client.claim
    assert harness.start() is None
    signoff_owner.approve(request_id := signoff_owner.next_request())
    monkeypatch.setattr(Client, "claim", revise_and_claim)
    assert harness.resume() is None
    signoff_owner.let_pass(60)
    signoff_owner.approve(request_id)
    assert harness.resume() == "deployed 2"
