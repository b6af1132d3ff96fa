"""A guarded function's arguments: serialized for the owner, and checked against the approval before the call."""

import dataclasses
import inspect
from collections import deque
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from typing import Any, get_type_hints

from proposals.client.frameworks import is_framework_context
from proposals.client.results import Job, Stuck
from proposals.errors import InputError
from proposals.model.content import to_canonical_json


class BoundCall:
    """A function with the arguments of one invocation, defaults included."""

    def __init__(self, function: Callable[..., Any], bound: inspect.BoundArguments, hidden: Collection[str]) -> None:
        bound.apply_defaults()
        self._function, self._bound = function, bound
        self._visible = {
            name: value
            for name, value in bound.arguments.items()
            if name not in hidden and not is_framework_context(value)
        }
        self._snapshot: dict[str, Any] = {}
        self._adapters: dict[str, Any] = {}

    def get_named_arguments(self) -> dict[str, Any]:
        """Return the visible arguments, with the entries of `**kwargs` also at the top level."""
        parameters = self._bound.signature.parameters.values()
        keywords = next((each.name for each in parameters if each.kind is each.VAR_KEYWORD), "")
        named: dict[str, Any] = self._visible | self._visible.get(keywords, {})
        return named

    def create_payload(self) -> dict[str, Any]:
        """Return the visible arguments as JSON, and take a snapshot of them."""
        payload = {name: self._serialize_argument(name, value) for name, value in self._visible.items()}
        for name, value in self._visible.items():
            with suppress(TypeError):  # without a snapshot, a mutated argument is rebuilt from the payload
                self._snapshot[name] = deepcopy(value)
        return deepcopy(payload)

    def call_function(self, job: Job) -> Any:
        """Call the function with the arguments that `job` approves."""
        if not isinstance(job.payload, dict) or job.payload.keys() != self._visible.keys():
            raise Stuck(f"Nothing ran: the revision must contain exactly these arguments: {', '.join(self._visible)}.")
        self._bound.arguments.update({name: self._select_value(name, value) for name, value in job.payload.items()})
        result = self._function(*self._bound.args, **self._bound.kwargs)
        if inspect.iscoroutine(result) and not inspect.iscoroutinefunction(self._function):
            result.close()
            raise Stuck("Nothing ran: the function returned a coroutine. Declare it with `async def`.")
        return result

    def _select_value(self, name: str, approved: Any) -> Any:
        """Return the caller's object if it equals `approved`, else its snapshot, else a value built from JSON."""
        adapter = self._adapters.get(name)
        for candidates in (self._visible, self._snapshot):
            with suppress(InputError, RuntimeError):  # RuntimeError: another thread is mutating it
                if name in candidates and self._matches_approved_value(name, candidates[name], approved):
                    return candidates[name]
        return adapter.validate_python(approved, strict=False) if adapter else approved

    def _matches_approved_value(self, name: str, value: Any, approved: Any) -> bool:
        return to_canonical_json(self._serialize_argument(name, value)) == to_canonical_json(approved)

    def _serialize_argument(self, name: str, value: Any) -> Any:
        """Return `value` as JSON, provided that the JSON determines it: the owner must see all that is passed."""
        if _is_json(value):
            return value
        from pydantic import TypeAdapter  # slow to import, and most tools take plain values

        types = [type(value)]
        with suppress(NameError, TypeError, KeyError):
            types.insert(0, get_type_hints(self._function, include_extras=True)[name])
        for value_type in types:
            with suppress(TypeError, ValueError, RuntimeError):
                adapter = TypeAdapter(value_type)
                serialized = adapter.dump_python(value, mode="json", by_alias=True, warnings="error")
                if _is_equivalent(adapter.validate_python(serialized, strict=False), value):
                    self._adapters[name] = adapter
                    # A set's order differs between processes, and the payload identifies the request.
                    return (
                        sorted(serialized, key=to_canonical_json) if isinstance(value, set | frozenset) else serialized
                    )
        raise InputError(
            f"guard: the argument '{name}' ({type(value).__name__}) cannot be shown to the owner as JSON. "
            f"Annotate it with a type that pydantic supports, or omit it with hidden=['{name}']."
        )


def _is_equivalent(restored: Any, original: Any) -> bool:
    """Return `restored == original`, except that datetimes with the same local time and UTC offset are always equal.

    With `==`, a time that a DST transition repeats or skips differs from every time in another zone (PEP 495).
    """
    from pydantic import BaseModel

    if restored == original:
        return True
    if type(restored) is not type(original):
        return False
    match original:
        case datetime():
            return bool(restored.isoformat() == original.isoformat())
        case list() | tuple() | deque():
            return len(restored) == len(original) and all(map(_is_equivalent, restored, original, strict=True))
        case set() | frozenset():
            return len(restored) == len(original) and all(
                any(_is_equivalent(candidate, item) for candidate in restored) for item in original - restored
            )
        case Mapping():
            if restored.keys() == original.keys():
                return all(_is_equivalent(restored[key], item) for key, item in original.items())
            return _is_equivalent(list(restored.items()), list(original.items()))
        case BaseModel():
            names = [*type(original).model_fields, "__pydantic_extra__", "__pydantic_private__"]
        case _ if dataclasses.is_dataclass(original):
            names = [field.name for field in dataclasses.fields(original)]
        case _:
            return False
    return all(_is_equivalent(getattr(restored, name), getattr(original, name)) for name in names)


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(each) for key, each in value.items())
    return all(map(_is_json, value)) if type(value) is list else type(value) in (str, int, float, bool, type(None))
