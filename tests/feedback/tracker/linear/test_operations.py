import os
from pathlib import Path

import pytest
from graphql import FragmentDefinitionNode, FragmentSpreadNode, VariableNode, build_schema, validate

from feedback.tracker.linear.adapter import READ_BATCH_SIZE
from feedback.tracker.linear.api import load_operations


def compute_complexity(selections, fragments):
    """Return an upper bound by Linear's formula, which also multiplies `nodes` and `pageInfo`."""
    total = 0
    for field in selections.selections:
        if isinstance(field, FragmentSpreadNode):
            total += compute_complexity(fragments[field.name.value], fragments)
        elif field.selection_set is None:
            total += 0.1
        else:
            first = next((argument.value for argument in field.arguments or () if argument.name.value == "first"), None)
            size = 1 if first is None else READ_BATCH_SIZE if isinstance(first, VariableNode) else int(first.value)
            total += 1 + size * compute_complexity(field.selection_set, fragments)
    return total


@pytest.mark.parametrize("name", load_operations())
def test_operation_is_below_the_complexity_limit(name):
    definitions = load_operations()[name].definitions
    fragments = {
        node.name.value: node.selection_set for node in definitions if isinstance(node, FragmentDefinitionNode)
    }
    (operation,) = (node for node in definitions if not isinstance(node, FragmentDefinitionNode))
    assert compute_complexity(operation.selection_set, fragments) < 9_000


@pytest.mark.skipif(not os.environ.get("LINEAR_SCHEMA"), reason="LINEAR_SCHEMA is not set")
def test_operations_are_valid_in_the_linear_schema():
    schema = build_schema(Path(os.environ["LINEAR_SCHEMA"]).read_text(), assume_valid=True)
    assert [error for document in load_operations().values() for error in validate(schema, document)] == []
