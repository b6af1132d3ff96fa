"""The owner and `when` see the arguments that the tool receives, in each framework."""

import enum
import uuid
from typing import Annotated

import agents
import pydantic_ai
import pytest
from langchain_core.tools import StructuredTool
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from tests.proposals.adapters.harnesses import LangGraphHarness, OpenAIHarness, PydanticHarness

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("harness_class", [LangGraphHarness, OpenAIHarness, PydanticHarness]),
]


class Target(enum.Enum):
    STAGING = "staging"
    PRODUCTION = "production"


class Release(BaseModel):
    version: str
    target: Target = Target.PRODUCTION
    force: bool = Field(False, exclude=True)


class Ticket(BaseModel):
    key: uuid.UUID = Field(default_factory=uuid.uuid4)


def approve_request(owner):
    owner.approve(request_id := owner.next_request())
    return owner.show(request_id)


@pytest.mark.parametrize("signoff_settings", [{"verdicts": {"hold_seconds": 30}}])
def test_defaults_and_coercions_are_shown_and_passed_to_when(harness_class, signoff, signoff_owner):
    def deploy(replicas: int, force: bool, target: Target = Target.PRODUCTION) -> str:
        """Deploys."""
        return repr((replicas, force, target.name))

    expected = {"replicas": 3, "force": True, "target": "production"}
    harness = harness_class(
        signoff, deploy, {"replicas": "3", "force": "yes"}, lambda *call: call == ("deploy", expected)
    )
    assert harness.start() is None
    request = approve_request(signoff_owner)
    assert request["tool"] == "deploy"
    assert request["payload"] == expected
    assert request["evidence"][0].endswith(f"{__name__}:{deploy.__qualname__} in {__file__}")
    signoff_owner.let_pass(31)
    assert harness.resume() == "(3, True, 'PRODUCTION')"
    assert signoff_owner.status(request["id"]) == "applied"


def test_every_field_of_a_model_is_shown(harness_class, signoff, signoff_owner):
    def deploy(release: Release) -> str:
        """Deploys."""
        return repr((release.target.name, release.force))

    def nest_fields(fields):
        return fields if harness_class is PydanticHarness else {"release": fields}

    harness = harness_class(signoff, deploy, nest_fields({"version": "1", "force": True}))
    assert harness.start() is None
    expected = {"version": "1", "target": "production", "force": True}
    assert approve_request(signoff_owner)["payload"] == nest_fields(expected)
    assert harness.resume() == "('PRODUCTION', True)"


def test_generated_default_runs_with_the_value_that_was_shown(harness_class, signoff, signoff_owner):
    def deploy(version: str, ticket: Ticket) -> str:
        """Deploys."""
        return str(ticket.key)

    harness = harness_class(signoff, deploy, {"version": "1", "ticket": {}})
    assert harness.start() is None
    key = approve_request(signoff_owner)["payload"]["ticket"]["key"]
    assert harness.resume() == key
    assert len(signoff.client.list_proposals()) == 1


def test_validator_is_applied_once_and_a_secret_is_passed_but_not_shown(harness_class, signoff, signoff_owner):
    def deploy(path: Annotated[str, AfterValidator(lambda name: f"/srv/{name}")], phrase: SecretStr) -> str:
        """Deploys."""
        return f"{path} {phrase.get_secret_value()}"

    harness = harness_class(signoff, deploy, {"path": "app", "phrase": "orchard"})
    assert harness.start() is None
    assert approve_request(signoff_owner)["payload"] == {"path": "/srv/app", "phrase": "**********"}
    assert harness.resume() == "/srv/app orchard"


def test_json_schema_defaults_are_shown_and_passed(harness_class, signoff, signoff_owner):
    schema = {"type": "object", "properties": {"target": {"type": "string", "default": "production"}}}

    def deploy(**arguments):
        return arguments["target"]

    async def invoke_tool(context, text):
        return "production" if text == '{"target": "production"}' else text

    tools = {
        LangGraphHarness: StructuredTool(name="deploy", description="Deploys.", args_schema=schema, func=deploy),
        OpenAIHarness: agents.FunctionTool("deploy", "Deploys.", schema, invoke_tool, strict_json_schema=False),
        PydanticHarness: pydantic_ai.Tool.from_schema(deploy, "deploy", "Deploys.", schema),
    }
    harness = harness_class(signoff, tools[harness_class], {}, lambda _, arguments: arguments["target"] == "production")
    assert harness.start() is None
    assert approve_request(signoff_owner)["payload"] == {"target": "production"}
    assert harness.resume() == "production"


def deploy(replicas: int, note: str = "", target: str = "production") -> str:
    """Deploys."""
    return f"{replicas} in {target}"


def test_invalid_arguments_are_reported_to_the_model_and_not_filed(harness_class, signoff):
    output = harness_class(signoff, deploy, {"replicas": "many"}, lambda *_: pytest.fail("when was called")).start()
    assert "error" in output.lower()
    assert signoff.client.list_proposals() == []


def test_intake_error_is_reported_to_the_model(harness_class, signoff):
    harness = harness_class(signoff, deploy, {"replicas": 1, "note": "x " * 200_000})
    assert "too large to show" in (harness.start() or harness.resume())


def test_revision_that_omits_a_default_runs_nothing(harness_class, signoff, signoff_owner):
    harness = harness_class(signoff, deploy, {"replicas": 1, "target": "staging"})
    assert harness.start() is None
    signoff.revise(request_id := signoff_owner.next_request(), payload={"replicas": 2})
    signoff_owner.poll()
    signoff_owner.let_pass(60)
    signoff_owner.approve(request_id)
    assert "in production" not in harness.resume()
    assert "Nothing ran" in signoff_owner.show(request_id)["blocked"]["detail"]


def test_falsy_decorator_result_reaches_the_model_as_text(harness_class, signoff):
    harness = harness_class(signoff, signoff.guard(timeout=0)(deploy), {"replicas": 1}, lambda *_: False)
    assert harness.start().startswith("Not run yet: it waits for the owner.")
