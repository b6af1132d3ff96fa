"""Validate requests and response models against GitHub's OpenAPI description. GITHUB_OPENAPI is the path of
its `api.github.com.json`.
"""

import json
import os
import re
import uuid
from pathlib import Path

import httpx
import pytest
from jsonschema import Draft4Validator
from pydantic import ValidationError

from feedback.tracker.display_labels import LabelChanges
from feedback.tracker.forge import mapping, responses
from feedback.tracker.protocol import IssueDraft, IssueUpdate, Priority, Workflow
from feedback.tracker.workspace import Workspace
from proposals.errors import InputError

pytestmark = pytest.mark.slow

REPO = "/repos/{owner}/{repo}"
ISSUE = f"{REPO}/issues/{{issue_number}}"
# Every operation that signoff calls, with the model of its response.
COMMON_OPERATIONS = {
    ("get", "/users/{username}"): responses.User,
    ("get", REPO): responses.Repository,
    ("get", f"{REPO}/collaborators"): responses.Collaborator,
    ("get", f"{REPO}/labels"): responses.Label,
    ("post", f"{REPO}/labels"): responses.Label,
    ("get", f"{REPO}/issues"): responses.Issue,
    ("post", f"{REPO}/issues"): responses.Issue,
    ("get", f"{REPO}/issues/comments"): responses.StandaloneComment,
    ("get", f"{REPO}/issues/comments/{{comment_id}}"): responses.StandaloneComment,
    ("post", f"{REPO}/issues/comments/{{comment_id}}/reactions"): None,
    ("get", ISSUE): responses.Issue,
    ("patch", ISSUE): responses.Issue,
    ("get", f"{ISSUE}/timeline"): responses.TimelineEntry,
    ("get", f"{ISSUE}/comments"): responses.TimelineEntry,
    ("post", f"{ISSUE}/comments"): responses.ResourceId,
    ("post", f"{ISSUE}/labels"): None,
    ("delete", f"{ISSUE}/labels/{{name}}"): None,
}
USER_OPERATIONS = {("get", "/user"): responses.User}
APP_OPERATIONS = {
    ("get", "/app"): responses.App,
    ("get", f"{REPO}/installation"): responses.ResourceId,
    ("post", "/app/installations/{installation_id}/access_tokens"): responses.Token,
}
RESPONSE_MODELS = {
    operation: model for operation, model in (COMMON_OPERATIONS | USER_OPERATIONS | APP_OPERATIONS).items() if model
}
# Fields that are optional in the description, but that the response models require.
REQUIRED_FIELDS = {responses.App: {("slug",)}, responses.Issue: {("labels", 0, "name")}}
GITEA_ONLY_FIELDS = {"type"}
COMMENT_READS = {operation for operation in RESPONSE_MODELS if "/comments" in operation[1]}


class OpenApiDescription:
    def __init__(self, path):
        self.document = json.loads(Path(path).read_bytes())

    def resolve_reference(self, node):
        while "$ref" in node:
            _, *names = node["$ref"].split("/")
            node = self.document
            for name in names:
                node = node[name]
        return node

    def get_operation(self, method, template):
        return self.document["paths"][template][method]

    def get_success_response(self, *operation):
        responses = self.get_operation(*operation)["responses"]
        status = min(responses)
        return int(status), self.resolve_reference(responses[status])["content"]["application/json"]

    def get_example(self, *operation):
        example = self.resolve_reference(next(iter(self.get_success_response(*operation)[1]["examples"].values())))[
            "value"
        ]
        return self.resolve_reference(example)["value"] if "$ref" in example else example

    def list_variants(self, schema):
        """Return each object schema that a response can match, or that its items can."""
        schema = self.resolve_reference(schema)
        if "allOf" in schema:  # the first part is the object, and the others are optional additions
            return self.list_variants(schema["allOf"][0])
        alternatives = schema.get("anyOf") or schema.get("oneOf") or ([schema["items"]] if "items" in schema else [])
        return [variant for part in alternatives for variant in self.list_variants(part)] or [schema]

    def build_instance(self, schema, depth):
        """Return a value for `schema` that includes optional and nullable fields only down to `depth`."""
        schema = self.resolve_reference(schema)
        if depth < 0 and schema.get("nullable"):
            return None
        if parts := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            return self.build_instance(parts[-1], depth)
        if schema.get("type") == "array":
            return [self.build_instance(schema["items"], depth)]
        if schema.get("type", "object") == "object":
            return {
                name: self.build_instance(part, depth - 1)
                for name, part in schema.get("properties", {}).items()
                if depth > 0 or name in schema.get("required", ())
            }
        return {"integer": 1, "number": 1, "boolean": True}.get(schema["type"], "2026-01-01T00:00:00Z")

    def validate_request(self, request):
        """Assert that `request` matches the description, and return its method and path template."""
        method, path = request.method.lower(), request.url.raw_path.decode().partition("?")[0].removeprefix("/api/v3")
        matching_templates = [t for t in self.document["paths"] if re.fullmatch(re.sub(r"\{.*?\}", "[^/]+", t), path)]
        template = min(matching_templates, key=lambda candidate: candidate.count("{"))
        operation = self.get_operation(method, template)
        assert not operation.get("deprecated")
        parameters = {item["name"]: item for item in map(self.resolve_reference, operation.get("parameters", ()))}
        path_parameters = {
            a.strip("{}"): b for a, b in zip(template.split("/"), path.split("/"), strict=True) if a != b
        }
        for name, value in (path_parameters | dict(request.url.params)).items():
            schema = self.resolve_reference(parameters[name]["schema"])
            self._validate_value(int(value) if schema.get("type") == "integer" else value, schema)
            if schema.get("format") == "date-time":
                assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", value)
        assert request.content or not operation.get("requestBody", {}).get("required")
        if request.content:
            body, schema = (
                json.loads(request.content),
                operation["requestBody"]["content"]["application/json"]["schema"],
            )
            self._validate_value(body, schema)
            assert body.keys() <= {
                name for variant in self.list_variants(schema) for name in variant.get("properties", ())
            }
        return method, template

    def _validate_value(self, value, schema):
        Draft4Validator({**schema, "components": self.document["components"]}).validate(value)


@pytest.fixture(scope="module")
def description():
    if not (path := os.environ.get("GITHUB_OPENAPI")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("GITHUB_OPENAPI is not set")
    return OpenApiDescription(path)


@pytest.mark.parametrize("app", [False, True], ids=["user", "app"])
def test_every_request_is_valid_and_its_example_response_is_parsed(
    description, open_github, app_credentials, respx_mock, app
):
    called_operations = set()

    def respond_with_example(request):
        called_operations.add(operation := description.validate_request(request))
        if operation in APP_OPERATIONS:  # these accept only the app's JWT
            assert request.headers["authorization"].count(".") == 2
        elif app:
            assert description.get_operation(*operation)["x-github"]["enabledForGitHubApps"]
        body = description.get_example(*operation)
        if operation == ("get", ISSUE):
            body = body | {"comments": 2}  # more than the example timeline holds, so the comment list is read too
        return httpx.Response(description.get_success_response(*operation)[0], json=body)

    respx_mock.route(host="github.test").mock(side_effect=respond_with_example)
    forge, issue_id = open_github(**app_credentials if app else {}), str(uuid.uuid4())
    poll = forge.poll([], 1_000_000_000, None, [], ["1"])
    assert poll.viewer_id == "1"
    assert poll.inactive_owner_ids == frozenset()
    labels, workflow = frozenset(forge._repository.labels), Workflow("you/approvals", {})
    forge.create_issue(IssueDraft(issue_id, workflow, "Title", "Body", Priority.HIGH, "1", display_label_ids=labels))
    forge.create_comment(str(uuid.uuid4()), issue_id, "Text")
    forge.add_reaction("1")
    forge.update_issue(issue_id, IssueUpdate("Other", "Text", "closed", "1", add_labels=labels, remove_labels=labels))
    forge.update_issue(issue_id, IssueUpdate(display_labels=LabelChanges(labels, labels)))
    ((_, (snapshot,)),) = forge.read_snapshots([issue_id])
    assert len(snapshot.changes) == 2
    assert len(snapshot.comments) == 2
    assert forge.find_past_rejections(Workspace("", "", "", (), (), ()), [], []) == []
    with pytest.raises(InputError):  # the example is public, and its one user is signoff
        forge.pin_workspace(["octocat"], "", None)
    assert forge._repository._pin_labels()
    assert forge.pin_display_labels(Workspace("", "", "", (), (), ()), ())
    assert called_operations == (COMMON_OPERATIONS | (APP_OPERATIONS if app else USER_OPERATIONS)).keys()


@pytest.mark.parametrize("operation", RESPONSE_MODELS, ids=" ".join)
def test_response_model_accepts_omitted_optional_fields(description, operation):
    model, variants = (
        RESPONSE_MODELS[operation],
        description.list_variants(description.get_success_response(*operation)[1]["schema"]),
    )
    described = {name for variant in variants for name in variant["properties"]}
    for name, field in model.model_fields.items():
        names = set(field.validation_alias.choices) - GITEA_ONLY_FIELDS if field.validation_alias else {name}
        assert names <= described or (operation in COMMENT_READS and name in ("kind", "user", "label"))
    for variant in variants:
        for depth in range(4):
            try:
                parsed = model.model_validate(description.build_instance(variant, depth))
            except ValidationError as error:
                assert {detail["loc"] for detail in error.errors()} <= REQUIRED_FIELDS.get(model, set())
                continue
            if operation[1].endswith("/timeline"):  # no item is a verdict merely by its fields
                assert [*mapping.extract_history_entries([parsed], {}), *mapping.extract_comments([parsed], ())] == []
