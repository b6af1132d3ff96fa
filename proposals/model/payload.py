"""Splits a payload into readable parts for display, without omitting anything."""

import json
import re
from typing import Any, NamedTuple

# A path is repeated for every multi-line string, so long paths are abbreviated. The string's number still identifies
# its position.
_MAX_KEY_LENGTH = 40
_MAX_PATH_LENGTH = 200
_IDENTIFIER_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PLACEHOLDER_PREFIX = "\ud800"  # cannot occur in a payload, because intake rejects lone surrogates


class PayloadPart(NamedTuple):
    key: str | None  # the path of the string within the payload
    text: str
    is_json: bool


def split_payload(payload: Any) -> list[PayloadPart]:
    """Return the payload's JSON outline, followed by one part for each multi-line string in it.

    In JSON, such a string would be one unreadable line. The outline has `<text N>` instead, which is not valid JSON and
    so cannot be confused with a value. A string payload, or an object of only multi-line strings, has no outline.
    """
    if payload is None:
        return []
    if isinstance(payload, str):
        return [PayloadPart(None, payload, False)]
    if (
        isinstance(payload, dict)
        and payload
        and all(len(k) <= _MAX_KEY_LENGTH and _is_multiline_string(v) for k, v in payload.items())
    ):
        return [PayloadPart(_extend_path("", key), text, False) for key, text in payload.items()]
    texts: list[PayloadPart] = []
    outline = json.dumps(_extract_multiline_strings(payload, "", texts), indent=2, ensure_ascii=False)
    return [PayloadPart(None, re.sub(f'"{_PLACEHOLDER_PREFIX}([0-9]+)"', r"<text \1>", outline), True), *texts]


def measure_payload_bytes(value: Any) -> int:
    """Return the UTF-8 size in bytes of the keys and values in `value`, plus one byte per entry."""
    if isinstance(value, dict):
        return sum(measure_payload_bytes(key) + measure_payload_bytes(item) + 1 for key, item in value.items())
    if isinstance(value, list):
        return sum(map(measure_payload_bytes, value)) + len(value)
    return len(str(value).encode())


def _is_multiline_string(value: Any) -> bool:
    return isinstance(value, str) and "\n" in value.rstrip("\n")


def _extract_multiline_strings(value: Any, path: str, texts: list[PayloadPart]) -> Any:
    """Return `value` with each multi-line string replaced by a placeholder, and append the strings to `texts`."""
    if isinstance(value, dict):
        return {key: _extract_multiline_strings(item, _extend_path(path, key), texts) for key, item in value.items()}
    if isinstance(value, list):
        return [_extract_multiline_strings(item, _extend_path(path, index), texts) for index, item in enumerate(value)]
    if not _is_multiline_string(value):
        return value
    texts.append(PayloadPart(f"<text {len(texts) + 1}> at {path}", value, False))
    return f"{_PLACEHOLDER_PREFIX}{len(texts)}"


def _extend_path(path: str, key: str | int) -> str:
    """Return `path` extended by an object key or array index, abbreviating either if it is too long."""
    if len(path) > _MAX_PATH_LENGTH:
        path = "…"
    if isinstance(key, int):
        return f"{path}[{key}]"
    if len(key) > _MAX_KEY_LENGTH:
        return f"{path}[…]"
    if _IDENTIFIER_KEY.fullmatch(key):
        return f"{path}.{key}" if path else key
    return f"{path}[{json.dumps(key, ensure_ascii=False)}]"
