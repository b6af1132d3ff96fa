"""Finds the secrets that the structure of a JSON value identifies: by key, by a sibling's name, or by a flag."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from proposals.masking.commands import is_valueless_flag
from proposals.masking.names import SecretName, Threshold, classify_name
from proposals.masking.options import find_option_secrets
from proposals.masking.span import Span
from proposals.masking.values import classify_value

_NAME_KEY = re.compile(r"(?i)(?:parameter|header|variable|env|secret|option)?_?(?:name|key)|variable|header|field|path")
_VALUE_KEY = re.compile(r"(?i)\w{,20}value|default|new|old|plaintext|secret_?string")
_OBJECT_START = re.compile(r'(?:\[\s{,80}+)?\{\s{,80}+"')
_STRING_TOKEN = re.compile(r'"((?:[^"\\]++|\\.)*+)"')
_IDENTIFIER = re.compile(r"[\w./-]{1,100}")


def find_embedded_json_secrets(text: str) -> Iterator[Span]:
    """Yield the secrets of the first JSON object in `text`, such as a handler's result or a call's arguments."""
    if not (opening := _OBJECT_START.search(text)):
        return
    try:
        value, end = json.JSONDecoder().raw_decode(text, opening.start())
        strings = list(_iter_value_strings(value))
    except ValueError, RecursionError:
        return
    for token, (string, spans) in zip(_STRING_TOKEN.finditer(text, opening.start(), end), strings, strict=False):
        if token[1] == string:  # otherwise escapes shift the offsets, or a key is repeated
            offset = token.start(1)
            yield from (span._replace(start=offset + span.start, end=offset + span.end) for span in spans)


def iter_strings(value: Any) -> Iterator[tuple[str, Sequence[Span]]]:
    """Yield each key and string in document order, with the secrets that its position identifies."""
    for text, spans in _iter_value_strings(value):
        # An issue shows a multi-line string outside the JSON outline, where its position cannot justify a mask.
        is_multiline = spans and "\n" in text.rstrip("\n")
        yield text, [span._replace(is_ambiguous=True) for span in spans] if is_multiline else spans


def _iter_value_strings(value: Any, name: SecretName | None = None) -> Iterator[tuple[str, Sequence[Span]]]:
    """`name` is the secret name that `value` is stored under, if any."""
    if isinstance(value, str):
        yield value, list(classify_value(value, 0, len(value), name)) if name else ()
    elif isinstance(value, dict):
        yield from _iter_object_strings(value, name)
    elif isinstance(value, list | tuple):
        yield from _iter_array_strings(value, name)


def _iter_object_strings(members: dict[Any, Any], parent: SecretName | None) -> Iterator[tuple[str, Sequence[Span]]]:
    sibling_names = (_classify_identifier(item) for key, item in members.items() if _NAME_KEY.fullmatch(str(key)))
    value_name = next(filter(None, sibling_names), parent)
    for key, item in members.items():
        yield from _iter_value_strings(key)
        name = classify_name(str(key))
        if value_name and _VALUE_KEY.fullmatch(str(key)):
            name = value_name
        elif parent and not name and not re.search(r"(?i)(?:name|id|ref|user|version|path|arn)s?$", str(key)):
            name = parent.require_threshold(Threshold.RANDOM)
        yield from _iter_value_strings(item, name)


def _iter_array_strings(items: Sequence[Any], parent: SecretName | None) -> Iterator[tuple[str, Sequence[Span]]]:
    option_spans = _find_argument_secrets(items)
    for index, item in enumerate(items):
        name, previous = parent, items[index - 1] if index else None
        if (previous_name := _classify_identifier(previous)) and not (isinstance(item, str) and item.startswith("-")):
            if str(previous).startswith("-"):
                command = (
                    " ".join(word[:50] for word in items[max(0, index - 20) : index - 1] if isinstance(word, str)) + " "
                )
                is_operand = is_valueless_flag(command, len(command))
                name = previous_name.require_threshold(Threshold.RANDOM) if is_operand else previous_name
            elif len(items) == 2:  # a header or a variable, as a pair
                name = previous_name.require_threshold(Threshold.MIXED)
        for text, spans in _iter_value_strings(item, name):
            yield text, [*spans, *option_spans.get(index, ())]


def _classify_identifier(value: Any) -> SecretName | None:
    return classify_name(value) if isinstance(value, str) and _IDENTIFIER.fullmatch(value) else None


def _find_argument_secrets(items: Sequence[Any]) -> dict[int, list[Span]]:
    """Read `items` as a command line, and return the secrets in its options by index."""
    if not any(isinstance(item, str) and item.startswith("-") for item in items):
        return {}
    # Quotes keep an argument that contains spaces or operators in one piece.
    strings = [item if isinstance(item, str) else "" for item in items]
    arguments = [text if text.startswith("-") or text.isalnum() else f'"{text}"' for text in strings]
    offsets = [0, *accumulate(len(argument) + 1 for argument in arguments)]
    spans_by_index = defaultdict(list)
    for span in find_option_secrets(" ".join(arguments)):
        index = bisect_right(offsets, span.start) - 1
        offset = offsets[index] + (arguments[index] != strings[index])
        start, end = max(0, span.start - offset), min(span.end - offset, len(strings[index]))
        if start < end:
            spans_by_index[index].append(span._replace(start=start, end=end))
    return spans_by_index
