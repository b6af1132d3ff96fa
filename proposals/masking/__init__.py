"""Replaces secrets in text and in JSON values with masks that state their kind and length.

A secret is *ambiguous* if a mask over it could hide a command. Intake refuses such content. Text that the owner
approves is masked with `keep_ambiguous=True`; all other output, such as a log line, masks ambiguous secrets too.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote

from proposals.masking.hidden_characters import (
    escape_hidden_characters as escape_hidden_characters,
    truncate_escaped as truncate_escaped,
)
from proposals.masking.span import MASK_PATTERN, Span, merge_spans

_own_secret_patterns: dict[str, re.Pattern[str]] = {}
_SETTING_PREFIX = r"""(?i:pass(?:word|wd)?|pwd?|secret|token|key)["']? ?[=:] ?["']?"""
_URL_USER_PREFIX = r"://[\w.~%+@-]{,256}+:"


def register_secrets(secrets: Iterable[str]) -> None:
    """Register signoff's own secrets, which this process masks from now on."""
    for secret in filter(None, secrets):
        encodings = dict.fromkeys((secret, quote(secret, safe="", errors="replace"), json.dumps(secret)[1:-1]))
        pattern = f"(?P<secret>{'|'.join(map(re.escape, encodings))})"
        if _is_ordinary_text(secret):
            pattern = rf"(?:{_SETTING_PREFIX}|(?P<url>{_URL_USER_PREFIX})){pattern}(?(url)(?=@)|(?![\w-]))"
        _own_secret_patterns[secret] = re.compile(pattern)


def _is_ordinary_text(secret: str) -> bool:
    """Return whether unrelated text could contain `secret`, as it could contain "a" or "postgres"."""
    return len(secret) < 6 or bool(re.fullmatch(r"[A-Za-z][a-z]{,10}|[0-9]{,7}", secret))


def contains_own_secret(text: str) -> bool:
    return any(pattern.search(text) for pattern in [*_own_secret_patterns.values()])


def find_secret_spans(text: str, *, keep_ambiguous: bool = False) -> list[Span]:
    """Return the secrets in `text`, sorted and disjoint."""
    return next(_iter_merged_spans([(text, ())], keep_ambiguous))[1]


def _iter_merged_spans(
    strings: Sequence[tuple[str, Iterable[Span]]], keep_ambiguous: bool
) -> Iterator[tuple[str, list[Span]]]:
    """Yield each text of `strings` with its secrets. One text may expand a variable that another assigns."""
    # Deferred: these modules compile patterns.
    from proposals.masking.detection import detect_secrets, find_expanded_variables

    expanded_variables = None
    for text, context_spans in strings:
        found = [*_find_own_secrets(text), *detect_secrets(text), *context_spans]
        if any(span.variable for span in found):
            if expanded_variables is None:
                expanded_variables = find_expanded_variables(string for string, _ in strings)
            found = [
                span._replace(is_ambiguous=True) if span.variable in expanded_variables else span for span in found
            ]
        yield text, merge_spans(found, keep_ambiguous=keep_ambiguous)


def _find_own_secrets(text: str) -> Iterator[Span]:
    for pattern in [*_own_secret_patterns.values()]:
        yield from (Span(*match.span("secret"), "signoff's secret") for match in pattern.finditer(text))


def mask_own_secrets(text: str) -> str:
    """Return `text` with only the secrets registered in this process masked."""
    return replace_spans(text, merge_spans([*_find_own_secrets(text)], keep_ambiguous=False))


def iter_json_spans(value: Any, *, keep_ambiguous: bool = False) -> Iterator[tuple[str, list[Span]]]:
    """Yield each key and string of the JSON value, in document order, with its secrets."""
    from proposals.masking.json_values import iter_strings

    yield from _iter_merged_spans([*iter_strings(value)], keep_ambiguous)


def find_ambiguous_secret(value: Any) -> Span | None:
    """Return the first secret in a string or JSON value that cannot be masked without possibly hiding a command."""
    return next((span for _, found in iter_json_spans(value) for span in found if span.is_ambiguous), None)


def mask_text(text: str, escape: Callable[[str], str] = str, *, keep_ambiguous: bool = False) -> str:
    """Return `text` with each secret masked. `escape` is applied to the segments between the secrets."""
    return replace_spans(text, find_secret_spans(text, keep_ambiguous=keep_ambiguous), escape)


def replace_spans(text: str, secrets: Iterable[Span], escape: Callable[[str], str] = str) -> str:
    """Return `text` with a mask for each of the sorted `secrets`, and `escape` applied to the other segments."""
    segments, offset = [], 0
    for span in secrets:
        segments += [escape(text[offset : span.start]), span.placeholder]
        offset = span.end
    return "".join([*segments, escape(text[offset:])])


def mask_value(value: Any) -> Any:
    """Return a copy of a JSON-like value with every secret masked, including those that only a key identifies."""
    masked_strings = (replace_spans(text, secrets) for text, secrets in iter_json_spans(value))

    def copy_item(item: Any) -> Any:
        if isinstance(item, dict):
            return {copy_item(key): copy_item(child) for key, child in item.items()}
        if isinstance(item, list | tuple):
            return [copy_item(child) for child in item]
        return next(masked_strings) if isinstance(item, str) else item

    return copy_item(value)


def sanitize_line(text: str, width: int) -> str:
    """Return `text` as one printable line of at most `width` characters, masked before it is truncated."""
    return truncate_escaped(
        mask_text(text, lambda segment: escape_hidden_characters(re.sub(r"\s+", " ", segment))).strip(), width
    )


def escape_around_masks(masked: str, escape: Callable[[str], str]) -> str:
    """Apply `escape` to text that is already masked, such as a handler's output, and leave its masks unchanged."""
    segments = re.split(f"({MASK_PATTERN})", masked)
    return "".join(segment if index % 2 else escape(segment) for index, segment in enumerate(segments))
