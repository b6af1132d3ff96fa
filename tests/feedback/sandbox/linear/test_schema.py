"""The sandbox's GraphQL schema, compared with Linear's and with the adapter's operations."""

import os
from importlib.resources import files
from pathlib import Path

import graphql
import pytest

from feedback.sandbox.linear.gateway import load_graphql_schema


def get_signatures(members):
    return {name: str(member.type) for name, member in members.items()}


def get_required_names(members):
    return {name for name, member in members.items() if graphql.is_required_argument(member)}


@pytest.mark.skipif(not os.environ.get("LINEAR_SCHEMA"), reason="LINEAR_SCHEMA is not set")
def test_sandbox_schema_is_a_subset_of_linears_schema():
    linear_schema = graphql.build_schema(Path(os.environ["LINEAR_SCHEMA"]).read_text("utf-8"), assume_valid=True)
    for name, sandbox_type in load_graphql_schema().type_map.items():
        linear_type = linear_schema.type_map[name]
        assert type(sandbox_type) is type(linear_type), name
        if graphql.is_enum_type(sandbox_type):
            assert sandbox_type.values.keys() <= linear_type.values.keys(), name
        elif not graphql.is_scalar_type(sandbox_type):
            assert get_signatures(sandbox_type.fields).items() <= get_signatures(linear_type.fields).items(), name
        if graphql.is_input_object_type(sandbox_type):
            assert get_required_names(sandbox_type.fields) == get_required_names(linear_type.fields), name
        elif graphql.is_object_type(sandbox_type):
            for field in sandbox_type.fields:
                sandbox_arguments, linear_arguments = sandbox_type.fields[field].args, linear_type.fields[field].args
                assert get_signatures(sandbox_arguments).items() <= get_signatures(linear_arguments).items(), (
                    name,
                    field,
                )
                assert get_required_names(sandbox_arguments) == get_required_names(linear_arguments), (name, field)


@pytest.mark.skipif(not os.environ.get("LINEAR_SCHEMA"), reason="LINEAR_SCHEMA is not set")
def test_sandbox_schema_has_no_internal_members():
    """Internal fields are absent from the live schema. The adapter's operations use only the sandbox's fields."""
    linear_schema = graphql.build_schema(Path(os.environ["LINEAR_SCHEMA"]).read_text("utf-8"), assume_valid=True)
    members = {}
    for name, sandbox_type in load_graphql_schema().type_map.items():
        members[name] = linear_type = linear_schema.type_map[name]
        for field, sandbox_field in getattr(sandbox_type, "fields", {}).items():
            members[f"{name}.{field}"] = member = linear_type.fields[field]
            members |= {
                f"{name}.{field}({argument})": member.args[argument] for argument in getattr(sandbox_field, "args", ())
            }
    internal = {name for name, member in members.items() if "[internal]" in (member.description or "").lower()}
    assert internal <= {"Comment.onBehalfOf"}  # now public, and required to verify a comment's author


def test_sandbox_schema_covers_the_adapters_operations():
    operations = files("feedback.tracker.linear").joinpath("operations.graphql").read_text("utf-8")
    assert graphql.validate(load_graphql_schema(), graphql.parse(operations)) == []


def test_introspection_returns_the_sandbox_schema(api):
    served = graphql.build_client_schema(api.get_data(graphql.get_introspection_query()))
    assert graphql.print_schema(served) == graphql.print_schema(load_graphql_schema())


def generate_selections(object_type, depth):
    for name, field in object_type.fields.items():
        field_type = graphql.get_named_type(field.type)
        if graphql.is_leaf_type(field_type):
            yield name
        elif depth:
            child_depth = depth if "first" in field.args else depth - 1
            arguments = "(first: 3)" if "first" in field.args else ""
            yield f"{name}{arguments} {{ {' '.join(generate_selections(field_type, child_depth))} }}"


def test_every_field_of_a_populated_issue_resolves(linear, api, issue, labels):
    linear.owner.label(issue, "Approved")
    linear.owner.edit(issue, title="New", description="new")
    linear.automation.move(issue, "Done")
    linear.owner.mark_duplicate(issue, linear.owner.create_issue("Original"))
    comment_id = linear.owner.comment(issue, "hello", synced=True, on_behalf_of=linear.non_owner)
    assert api.run_mutation("reactionCreate", commentId=comment_id, emoji="+1") is None
    fields = " ".join(generate_selections(load_graphql_schema().type_map["Issue"], 2))
    issue_data = api.get_data(f'{{ issue(id: "ENG-1") {{ {fields} }} }}')["issue"]
    assert issue_data["history"]["nodes"][0]["relationChanges"] == [{"identifier": "ENG-2", "type": "ad"}]
    assert issue_data["comments"]["nodes"][0]["onBehalfOf"]["email"] == "stranger@example.com"
