"""Strict JSON parsing for submissions, so that the stored value equals the submitted text exactly."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from proposals.errors import InputError
from proposals.masking import sanitize_line

LocatedSubmissions = Sequence[tuple[str, Any]]  # (location, submission) pairs; the location is for error messages

MAX_BYTES = 8 * 1024 * 1024
MAX_DEPTH = 32
MAX_SUBMISSIONS = 10_000
MAX_VALUES = 500_000  # a parsed value takes up to 200 bytes of memory, however short its text

_NON_DELIMITERS = bytes(set(range(256)) - set(b'",[{'))
_WHITESPACE = re.compile(r"[ \t\r\n]*")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_DEPTH_ERROR = f"nesting depth exceeds the limit of {MAX_DEPTH}"
_ADVICE_BY_PREFIX = {
    ("```",): "remove the Markdown fence (```) around it",
    ("//", "/*", "#"): "JSON has no comments",
    ("'", "“", "”"): 'strings require straight double quotes (")',
}


def read_submissions(data: bytes, name: str) -> list[tuple[str, Any]]:
    """Parse `data` as a JSON object, an array or JSON Lines, and return (location, submission) pairs.

    A location consists of the file's `name` and a line number: "ideas.jsonl, line 3".
    """
    if len(data) > MAX_BYTES:
        raise InputError(f"{name}: larger than {MAX_BYTES // 2**20} MiB; split it")
    try:
        cursor = _Cursor(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: not valid UTF-8") from None
    check_json_value_count(data, name)
    submissions: list[tuple[str, Any]] = []
    try:
        for line, value in cursor.iter_elements() if cursor.consume_token("[") else cursor.iter_lines():
            if len(submissions) == MAX_SUBMISSIONS:
                raise InputError(f"{name}, line {line}: more than {MAX_SUBMISSIONS:,} proposals; split them")
            submissions.append((f"{name}, line {line}", value))
    except json.JSONDecodeError as error:
        # The parser detects a truncated line only on the next line, so also report where the value starts.
        start_hint = f", in the value from line {cursor.line_number}" if cursor.line_number < error.lineno else ""
        raise InputError(
            f"{name}, line {error.lineno}: not valid JSON: {_describe_syntax_error(error)} "
            f"(column {error.colno}{start_hint})"
        ) from None
    except StrictJsonError as error:
        raise InputError(f"{name}, line {cursor.line_number}: {error}") from None
    if not submissions:
        raise InputError(f"{name}: no proposals; expected a JSON object, an array or JSON Lines")
    return submissions


def parse_json(text: str, location: str) -> Any:
    """Parse `text` as one strict JSON value. Errors start with `location`."""
    if len(text) > MAX_BYTES or len(data := text.encode(errors="surrogatepass")) > MAX_BYTES:
        raise InputError(f"{location}: larger than {MAX_BYTES // 2**20} MiB")
    check_json_value_count(data, location)
    cursor = _Cursor(text.removeprefix("\ufeff"))
    try:
        value = cursor.read_value()
        cursor.expect_end()
    except json.JSONDecodeError as error:
        position = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{location}: not valid JSON: {_describe_syntax_error(error)} ({position})") from None
    except StrictJsonError as error:
        raise InputError(f"{location}: {error}") from None
    return value


def check_json_value_count(data: bytes, location: str, max_values: int = MAX_VALUES) -> None:
    """Raise `InputError` if the JSON in `data` has more than `max_values` values, without parsing it.

    Values are counted by the delimiter that precedes each: a comma or an opening bracket outside a string.
    """
    if sum(map(data.count, (b",", b"[", b"{"))) <= max_values:
        return
    delimiters = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NON_DELIMITERS)
    in_string = value_count = 0
    for start in range(0, len(delimiters), 2**16):
        segments = delimiters[start : start + 2**16].split(b'"')
        value_count += sum(map(len, segments[in_string::2]))
        in_string = (in_string + len(segments) - 1) % 2
        if value_count > max_values:
            raise InputError(f"{location}: more than {MAX_VALUES:,} JSON values; split it")


def _describe_syntax_error(error: json.JSONDecodeError) -> str:
    """Return advice if `error` is at a common JSON mistake, and otherwise the parser's own message."""
    next_characters = error.doc[error.pos : error.pos + 3]
    if next_characters.startswith(("}", "]")) and error.doc[: error.pos].rstrip().endswith(","):
        return "remove the comma before the closing bracket"
    return next(
        (advice for prefixes, advice in _ADVICE_BY_PREFIX.items() if next_characters.startswith(prefixes)), error.msg
    )


class StrictJsonError(Exception):
    """The JSON is accepted by Python's parser, but would lose information or exceeds a limit."""


class _Cursor:
    """A position in JSON text that skips whitespace and tracks its line number."""

    def __init__(self, text: str) -> None:
        self.text = text.rstrip(" \t\r\n")
        self.index = 0
        self.line_number = 1
        self._advance_to(0)

    def iter_lines(self) -> Iterator[tuple[int, Any]]:
        """Yield (line number, value) for each value of JSON Lines."""
        while self.index < len(self.text):
            yield self.line_number, self.read_value()

    def iter_elements(self) -> Iterator[tuple[int, Any]]:
        """Yield (line number, value) for each element of an array whose opening bracket has been consumed."""
        if not self.consume_token("]"):
            yield self.line_number, self.read_value()
            while self.consume_token(","):
                yield self.line_number, self.read_value()
            if not self.consume_token("]"):
                raise json.JSONDecodeError("Expecting ',' or ']'", self.text, self.index)
        self.expect_end()

    def read_value(self) -> Any:
        try:
            value, end = STRICT_JSON_DECODER.raw_decode(self.text, self.index)
        except RecursionError:
            raise StrictJsonError(_DEPTH_ERROR) from None
        _check_value(value, MAX_DEPTH)
        self._advance_to(end)
        return value

    def consume_token(self, token: str) -> bool:
        """Advance past the one-character `token` if it is next, and return whether it was."""
        is_next = self.text.startswith(token, self.index)
        if is_next:
            self._advance_to(self.index + 1)
        return is_next

    def expect_end(self) -> None:
        if self.index < len(self.text):
            raise json.JSONDecodeError("Extra data", self.text, self.index)

    def _advance_to(self, index: int) -> None:
        """Move to the first non-whitespace character at or after `index`."""
        if whitespace := _WHITESPACE.match(self.text, index):
            index = whitespace.end()
        self.line_number += self.text.count("\n", self.index, index)
        self.index = index


def _check_value(value: Any, remaining_depth: int) -> None:
    """Raise `StrictJsonError` if `value` contains a lone surrogate or is nested deeper than `remaining_depth`."""
    if isinstance(value, str):
        if not value.isascii() and (surrogate := _SURROGATE.search(value)):
            raise StrictJsonError(f"\\u{ord(surrogate[0]):04x} is a lone surrogate, which is not valid Unicode")
    elif isinstance(value, dict | list):
        if not remaining_depth:
            raise StrictJsonError(_DEPTH_ERROR)
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _check_value(item, remaining_depth - 1)


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict from `pairs`, raising `StrictJsonError` for a duplicate key."""
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise StrictJsonError(f'duplicate key "{sanitize_line(key, 60)}"')
        result[key] = value
    return result


def _parse_integer(text: str) -> int:
    """Parse an integer, raising `StrictJsonError` if it does not fit in 64 bits."""
    if len(text) > 20 or not -(2**63) <= int(text) < 2**64:
        _raise_inexact_number(text)
    return int(text)


def _parse_float(text: str) -> float:
    """Parse a float, raising `StrictJsonError` if that would lose precision."""
    if repr(number := float(text)) == text:
        return number
    from decimal import Decimal, InvalidOperation  # slow to import, and rarely needed

    try:
        if Decimal(text) != Decimal(repr(number)):
            _raise_inexact_number(text)
    except InvalidOperation:
        _raise_inexact_number(text)
    return number


def _raise_inexact_number(text: str) -> NoReturn:
    raise StrictJsonError(f"the number {sanitize_line(text, 40)} cannot be represented exactly; send it as a string")


STRICT_JSON_DECODER = json.JSONDecoder(
    object_pairs_hook=_build_object,
    parse_int=_parse_integer,
    parse_float=_parse_float,
    parse_constant=_raise_inexact_number,
)
