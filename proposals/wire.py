"""The JSON wire format of calls, results and errors. Direct ledger calls use it too, so both modes behave alike."""

import ipaddress
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from proposals.errors import InputError, SignoffError
from proposals.model.parsing import (
    MAX_BYTES,
    MAX_DEPTH,
    MAX_SUBMISSIONS,
    MAX_VALUES,
    STRICT_JSON_DECODER,
    StrictJsonError,
    check_json_value_count,
)

MAX_BODY_BYTES = MAX_BYTES + 2 * 2**20  # the largest submission file, plus a location for each of its lines
_MAX_BODY_VALUES = MAX_VALUES + 3 * MAX_SUBMISSIONS
MAX_WAIT_SECONDS = 300
BODY_TOO_LARGE_MESSAGE = f"The request is larger than {MAX_BODY_BYTES // 2**20} MiB; split it."


class UnreachableError(SignoffError):
    """The daemon did not respond."""


class UnauthorizedError(InputError):
    """The token is missing or invalid."""


class BusyError(SignoffError):
    """The daemon has too many requests. It did not start this one, so a retry is safe."""


class Call(NamedTuple):
    """One encoded invocation of an operation."""

    name: str
    body: bytes
    repeatable: bool = False  # whether the call is idempotent
    stop: threading.Event | None = None  # set when the caller stops waiting for a job
    progress: Callable[[int], None] | None = None


CALL_OPTIONS = ("stop", "progress")  # the fields of `Call` that an operation may declare as parameters


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or "localhost". Plain HTTP is allowed only for those."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def encode_json(value: Any) -> bytes:
    """Serialise `value` as compact UTF-8 JSON. Raise `InputError` if it is not serialisable."""
    try:
        # A lone surrogate is written as a JSON escape, so that validation can name the field that contains it.
        return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode(
            errors="backslashreplace"
        )
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"The request is not JSON-serializable ({error}).") from None


def encode_arguments(arguments: Mapping[str, Any]) -> bytes:
    """Encode `arguments` as a request body. Raise `InputError` if it has too many values or exceeds `MAX_BODY_BYTES`.

    A breadth-first size estimate comes first, so that oversized input is rejected before it is copied.
    """
    current_level: list[Any] = [arguments]
    character_count = value_count = 0
    for _ in range(2 * MAX_DEPTH):  # deeper or circular values get a specific error later
        next_level: list[Any] = []
        for value in current_level:
            if isinstance(value, str):
                character_count += len(value)
            elif isinstance(value, dict | list | tuple):
                if (value_count := value_count + len(value)) > _MAX_BODY_VALUES:
                    raise InputError(f"The request: more than {MAX_VALUES:,} JSON values; split it")
                next_level += (*value, *value.values()) if isinstance(value, dict) else value
        if character_count > MAX_BODY_BYTES:
            raise InputError(BODY_TOO_LARGE_MESSAGE)
        if not (current_level := next_level):
            break
    if len(body := encode_json(arguments)) > MAX_BODY_BYTES:
        raise InputError(BODY_TOO_LARGE_MESSAGE)
    return body


def decode_arguments(body: bytes) -> dict[str, Any]:
    """Decode a request body as strictly as a submission file, rejecting duplicate keys and inexact numbers."""
    check_json_value_count(body, "The request", _MAX_BODY_VALUES)
    try:
        arguments = STRICT_JSON_DECODER.decode(body.decode("utf-8-sig") or "{}")
    except RecursionError:
        raise InputError(f"The request's nesting depth exceeds the limit of {MAX_DEPTH}.") from None
    except (ValueError, StrictJsonError) as error:
        raise InputError(f"The request is not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise InputError("The request must be a JSON object of arguments.")
    return arguments


def serialize_error(error: SignoffError) -> dict[str, Any]:
    """Return the JSON response body for `error`."""
    return {"error": {"type": type(error).__name__, "message": str(error)}}


def deserialize_error(error_data: dict[str, Any]) -> SignoffError:
    """Rebuild an exception from its serialised type and message. An unknown type becomes `SignoffError`."""
    classes_by_name = {
        error_class.__name__: error_class
        for error_class in _iter_subclasses(SignoffError)
        if error_class.__module__.startswith("proposals.")
    }
    return classes_by_name.get(error_data["type"], SignoffError)(error_data["message"])


def _iter_subclasses(error_class: type[SignoffError]) -> Iterator[type[SignoffError]]:
    """Yield `error_class` and all of its subclasses, recursively."""
    yield error_class
    for subclass in error_class.__subclasses__():
        yield from _iter_subclasses(subclass)
