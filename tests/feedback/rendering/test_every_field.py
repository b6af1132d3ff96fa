"""No content field reaches a job without reaching the owner."""

from dataclasses import fields, replace

import pytest

from feedback.rendering.issue_text import render_proposal_issue, render_request_comments
from feedback.rendering.revision_diff import describe_changes
from proposals.client.results import CallFields, ProposalFields, QuestionFields
from proposals.model.content import FIELD_METADATA, Content
from proposals.model.proposal import Proposal

CONTEXT = {"sightings": 1, "first_seen": "2026-01-02"}
MINIMAL_CONTENT = Content("Cache tools")
# Fields that the issue paraphrases, each with a sample value and the expected text.
PARAPHRASED_FIELDS = {
    "kind": ("call", "wants to call a tool"),
    "state": ("zebra", "attached its own state"),
    "expires_in_seconds": (86_400, "expires on 1970-01-02"),
}
parametrize_by_field = pytest.mark.parametrize("field", fields(Content), ids=lambda field: field.name)


def build_content_with(field):
    """Return content in which `field` is set, and the text that its issue must contain."""
    value, expected_text = PARAPHRASED_FIELDS.get(field.name, (("zebra",) if field.default == () else "zebra", "zebra"))
    return replace(MINIMAL_CONTENT, **{field.name: value}), expected_text


def render_body(content, is_request):
    proposal = Proposal("p1", "p1", content.fingerprint, content, 0, 0, deadline=content.expires_in_seconds)
    if is_request:
        return "".join(render_request_comments(proposal, CONTEXT))
    return "\n".join(render_proposal_issue(proposal, CONTEXT))


@parametrize_by_field
def test_every_content_field_is_rendered(field):
    content, expected_text = build_content_with(field)
    for kind in (
        [content.kind] if field.name == "kind" else FIELD_METADATA[field.name].kinds or ("proposal", "call", "question")
    ):
        assert expected_text not in render_body(MINIMAL_CONTENT, kind != "proposal")
        assert expected_text in render_body(replace(content, kind=kind), kind != "proposal")


@parametrize_by_field
def test_every_content_field_appears_in_the_revision_diff(field):
    changes = describe_changes(MINIMAL_CONTENT, content := build_content_with(field)[0])
    assert changes.startswith(f"Changed: {field.name}.")
    value = getattr(content, field.name)
    assert (str(value[0] if isinstance(value, tuple) else value) in changes) == (field.name != "state")


def test_every_field_is_a_keyword_of_the_python_api():
    keywords = {*ProposalFields.__annotations__, *CallFields.__annotations__, *QuestionFields.__annotations__}
    assert keywords | {"what", "kind", "tool", "options"} == set(FIELD_METADATA)
