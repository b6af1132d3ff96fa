"""Turns the arguments that a framework has validated into the JSON that the owner and `when` see."""

import dataclasses
import inspect
import math
from annotationlib import Format
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from enum import Enum
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from proposals.model.content import to_canonical_json

SECRET_PLACEHOLDER = "**********"


def serialize_value(value: Any, raw: Any = None) -> Any:
    """Return `value` as JSON. `raw` is what the model wrote for it, and is used if `value` has no JSON form.

    Models are read field by field, because `model_dump` omits excluded fields and applies custom serializers.
    """
    match value:
        case Secret() | SecretStr() | SecretBytes():
            return SECRET_PLACEHOLDER
        case Enum():
            return serialize_value(value.value, raw)
        case float() if not math.isfinite(value):
            return str(value)
        case BaseModel() if value.__pydantic_root_model__:
            return serialize_value(vars(value)["root"], raw)
        case BaseModel():
            fields = {field.alias or name: getattr(value, name) for name, field in type(value).model_fields.items()}
            return serialize_value((value.model_extra or {}) | fields, raw)
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return serialize_value({each.name: getattr(value, each.name) for each in dataclasses.fields(value)}, raw)
        case Mapping():
            raw_items = raw if isinstance(raw, dict) else {}
            return {_serialize_key(key): serialize_value(item, raw_items.get(key)) for key, item in value.items()}
        case list() | tuple():
            raw_list = raw if isinstance(raw, list) and len(raw) == len(value) else [None] * len(value)
            return list(map(serialize_value, value, raw_list, strict=True))
        case set() | frozenset():  # a set's order differs between processes
            return sorted(map(serialize_value, value), key=to_canonical_json)
    try:
        if not isinstance(value, Iterator):  # serializing would consume it
            return to_jsonable_python(value)
    except ValueError:
        pass
    return f"<{type(value).__name__} object>" if raw is None else raw


def serialize_signature_defaults(
    function: Callable[..., Any] | None, supplied_names: Collection[str], positional_count: int = 0
) -> dict[str, Any]:
    """Return as JSON the defaults that `function` applies itself, to the parameters that it is not passed."""
    if function is None:
        return {}
    try:
        parameters = list(inspect.signature(function, annotation_format=Format.STRING).parameters.values())
    except ValueError:  # a built-in function without a signature
        return {}
    return {
        parameter.name: serialize_value(parameter.default)
        for parameter in parameters[positional_count:]
        if parameter.default is not parameter.empty and parameter.name not in supplied_names
    }


def apply_schema_defaults(arguments: dict[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arguments` with the defaults in the JSON Schema's `properties`, for a tool that has no validator."""

    def complete_object(value: dict[str, Any], object_schema: dict[str, Any], expanded: frozenset[int]) -> Any:
        """`expanded` has the id() of each enclosing default, since that of a recursive schema would never end."""
        completed = dict(value)
        for name, declared_schema in object_schema.get("properties", {}).items():
            property_schema, enclosing = _resolve_references(declared_schema, schema), expanded
            if name not in completed and "default" in property_schema and id(declared_schema) not in expanded:
                completed[name], enclosing = deepcopy(property_schema["default"]), expanded | {id(declared_schema)}
            if isinstance(completed.get(name), dict):
                completed[name] = complete_object(completed[name], property_schema, enclosing)
        return completed

    return dict(complete_object(arguments, _resolve_references(schema, schema), frozenset()))


def _resolve_references(schema: Any, root: Mapping[str, Any]) -> dict[str, Any]:
    """Return `schema` merged over the targets of its chain of local `$ref`s. Other references are ignored."""
    resolved = dict(schema) if isinstance(schema, Mapping) else {}
    visited = set()
    while isinstance(reference := resolved.pop("$ref", None), str) and reference not in visited:
        visited.add(reference)
        document, *tokens = unquote(reference).split("/")
        target: Any = root if document == "#" else None
        for token in tokens:
            target = target.get(token.replace("~1", "/").replace("~0", "~")) if isinstance(target, Mapping) else None
        if isinstance(target, Mapping):
            properties = {**target.get("properties", {}), **resolved.get("properties", {})}
            resolved = {**target, **resolved, "properties": properties}
    return resolved


def _serialize_key(key: Any) -> str:
    serialized = serialize_value(key)
    return serialized if isinstance(serialized, str) else to_canonical_json(serialized)
