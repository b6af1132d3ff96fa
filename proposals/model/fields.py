"""The limits of submission fields, and the metadata that the CLI reads without importing pydantic."""

from collections.abc import Sequence
from dataclasses import MISSING, field
from typing import Any, NamedTuple

MAX_CONTENT_BYTES = 256 * 1024  # total bytes of the fields that the issue shows
MAX_LABEL_LENGTH = 200
MAX_ITEMS = 100


class FieldMetadata(NamedTuple):
    """The metadata, other than the type, that the CLI, HTTP and MCP interfaces need for a field."""

    description: str  # for the CLI help and the MCP schema
    kinds: Sequence[str] = ()  # the submission kinds that allow the field; empty for all kinds
    revisable: bool = False  # whether `revise` and a `deepen` handler may change it
    advisory: bool = False  # whether its value may differ in a retry with the same `request_id`
    option: str = ""  # the CLI flag and metavar, if they cannot be derived from the name and type
    option_type: type = str  # the type of the CLI option's value; `object` for JSON text


def declare_field(description: str, default: Any = MISSING, **metadata: Any) -> Any:
    """Return a dataclass field with `description` and the other interface `metadata` attached."""
    return field(default=default, metadata={FieldMetadata: FieldMetadata(description, **metadata)})
