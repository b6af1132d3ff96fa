"""Defaults that a tool's schema omits or has behind a `$ref`."""

import pydantic_ai
import pytest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool
from pydantic import BaseModel

from proposals.adapters.payloads import apply_schema_defaults
from tests.proposals.adapters.harnesses import LangGraphHarness, PydanticHarness

pytestmark = pytest.mark.slow

JSON_SCHEMA = {"type": "object", "properties": {"version": {"type": "string"}, "target": {"type": "string"}}}
SENTINEL = object()


class VersionOnly(BaseModel, extra="forbid"):
    version: str


def deploy(version, target="production", client=SENTINEL):
    return f"{version} {target} {client is SENTINEL}"


class DeployTool(BaseTool):
    name: str = "deploy"
    description: str = "Deploys."
    args_schema: type[BaseModel] = VersionOnly

    def _run(self, version, target="production", client=SENTINEL, run_manager=None, config: RunnableConfig = None):
        return deploy(version, target, client)


def create_structured_tool(schema, **functions):
    return StructuredTool(name="deploy", description="Deploys.", args_schema=schema, **functions)


def is_production(tool, arguments):
    return arguments.get("target") == "production"


@pytest.mark.parametrize(
    ("harness_class", "tool"),
    [
        (LangGraphHarness, create_structured_tool(VersionOnly, func=deploy)),
        (LangGraphHarness, create_structured_tool(JSON_SCHEMA, func=deploy)),
        (LangGraphHarness, Tool("deploy", deploy, "Deploys.")),
        (LangGraphHarness, DeployTool()),
        (PydanticHarness, pydantic_ai.Tool.from_schema(deploy, "deploy", "Deploys.", JSON_SCHEMA)),
    ],
    ids=["model", "json_schema", "single_input", "subclass", "pydantic_ai"],
)
@pytest.mark.parametrize("version", ["1", "2"], ids=["unrevised", "revised"])
def test_signature_defaults_are_shown_and_passed_to_when(harness_class, tool, version, signoff, signoff_owner):
    harness = harness_class(signoff, tool, {"version": "1"}, is_production)
    assert harness.start() is None
    payload = signoff_owner.show(request_id := signoff_owner.next_request())["payload"]
    assert payload == {"version": "1", "target": "production", "client": "<object object>"}
    if version != "1":
        signoff.revise(request_id, payload=payload | {"version": version})
    signoff_owner.approve(request_id)
    assert harness.resume() == f"{version} production True"


def test_async_run_uses_the_defaults_of_the_coroutine(signoff, signoff_owner):
    async def deploy_async(version, target="eu-production"):
        pytest.fail("the coroutine ran with a default that was not approved")

    tool = create_structured_tool(VersionOnly, func=deploy, coroutine=deploy_async)
    harness = LangGraphHarness(signoff, tool, {"version": "1"})
    harness.start()
    signoff_owner.approve(signoff_owner.next_request())
    assert harness.resume().startswith("Nothing ran")


@pytest.mark.parametrize(
    ("property_schema", "arguments", "expected"),
    [
        ({"$ref": "#/$defs/Target"}, {}, {"value": "production"}),
        ({"$ref": "#/$defs/Target", "default": "staging"}, {}, {"value": "staging"}),
        ({"$ref": "#/$defs/Options"}, {"value": {}}, {"value": {"target": "production"}}),
        ({"$ref": "#/$defs/Loop"}, {}, {}),
        ({"$ref": "#", "default": {}}, {}, {"value": {}}),
        ({"$ref": "other.json#/$defs/Target"}, {}, {}),
        (True, {}, {}),
    ],
)
def test_schema_defaults_follow_local_references(property_schema, arguments, expected):
    definitions = {
        "Target": {"default": "production"},
        "Options": {"properties": {"target": {"$ref": "#/$defs/Target"}}},
        "Loop": {"$ref": "#/$defs/Loop"},
    }
    assert (
        apply_schema_defaults(arguments, {"properties": {"value": property_schema}, "$defs": definitions}) == expected
    )
