"""Finds the base64 lines of private keys, including keys of which a diff shows only one end."""

import base64
import re
from collections.abc import Iterator

from proposals.masking.lexicon import count_random_characters
from proposals.masking.span import Span

_KIND = "private key"
_BOUNDARY = re.compile(r"-----(BEGIN|END) ([A-Z0-9 ]{1,40})-----")
# The first bytes of PKCS #8, PKCS #1, SEC 1 and OpenSSH keys, in base64.
_KEY_PREFIX = re.compile(
    r"MII[\w+/]{3}IBA(?:DANBgkqhkiG9w0|AK[BC])|MIGHAgEAMB|MHcCAQEEI|MC4CAQAwBQYDK2V|b3BlbnNzaC1rZXktdjE"
)
_ENCODED_PEM = re.compile(r"LS0tLS1CRUdJTi[A-Za-z0-9+/]{40,}+=*+")
_LINE = re.compile(r"(?:\\++[rn]|[\r\n])*+((?:[^\\\r\n]|\\++(?![rn]))*+)")  # a line break may be escaped
_BASE64_LINE = re.compile(r"""[ \t"'#>+-]*+([A-Za-z0-9+/= ]*+)[ \t"'\\,;+]*+""")  # possibly in a diff or in quotes
_BASE64_RUN = re.compile(r"[A-Za-z0-9/][A-Za-z0-9+/]{39,}+=*+")
_FULL_LINE_LENGTH = 40


def find_private_keys(text: str) -> Iterator[Span]:
    if len(text) < _FULL_LINE_LENGTH:
        return
    for match in _ENCODED_PEM.finditer(text):
        if b"PRIVATE KEY" in base64.b64decode(match[0][:52]):
            yield Span(*match.span(), _KIND)
    start, is_open = 0, False
    for boundary in _BOUNDARY.finditer(text):
        is_private = "PRIVATE KEY" in boundary[2]
        is_closed = is_private and boundary[1] == "END"
        yield from _find_in_region(text, start, boundary.start(), is_open, is_closed)
        start, is_open = boundary.end(), is_private and not is_closed
    yield from _find_in_region(text, start, len(text), is_open, is_closed=False)


def _find_in_region(text: str, start: int, end: int, is_open: bool, is_closed: bool) -> Iterator[Span]:
    """Yield the key lines between two boundaries. `is_open` and `is_closed` say which of them delimit a private key."""
    if not is_open and not is_closed:
        if not (prefix := _KEY_PREFIX.search(text, start, end)):
            return
        start = prefix.start()
    for prefix in _KEY_PREFIX.finditer(text, start, end):
        if prefix.start() >= start and (run := _BASE64_RUN.match(text, prefix.start(), end)):
            yield Span(*run.span(), _KIND)
            break
    previous: Span | None = None
    for span in _find_key_lines(text, start, end):
        if previous and not re.sub(r"\s|\\[rn]", "", text[previous.end : span.start]):  # adjacent lines share a mask
            span = span._replace(start=previous.start, is_ambiguous=previous.is_ambiguous or span.is_ambiguous)
        elif previous:
            yield previous
        previous = span
    if previous:
        yield previous
    if is_open and is_closed:  # key material that shares its line with other text
        for run in _BASE64_RUN.finditer(text, start, end):
            if _is_key_material(run[0]) and text[run.start() - 1] != "\\":
                yield Span(*run.span(), _KIND, is_ambiguous=True)


def _find_key_lines(text: str, start: int, end: int) -> Iterator[Span]:
    follows_full_line = False
    for line in _LINE.finditer(text, start, end):
        body = _BASE64_LINE.fullmatch(text, *line.span(1))
        if body and not body[1]:
            continue
        words = body[1].split() if body else []
        if len(words) > 1:
            follows_full_line = len(words[-2]) >= _FULL_LINE_LENGTH
        is_key_line = (
            bool(words)
            and all(map(_is_key_material, words[:-1]))
            and (_is_key_material(words[-1]) or (follows_full_line and _is_final_line(words[-1])))
        )
        if body and is_key_line:
            yield Span(body.start(1), body.start(1) + len(body[1].rstrip()), _KIND, any(map(_is_encoded_text, words)))
        follows_full_line = is_key_line and len(words[-1]) >= _FULL_LINE_LENGTH


def _is_key_material(word: str) -> bool:
    """Return whether `word` is random base64. `TRUNCATE` and `/sbin/halt` use the same alphabet."""
    if len(word) < 8 or 8 * sum(map(str.isupper, word)) < len(word):
        return False
    return 2 * count_random_characters(word.replace("/", "").replace("+", "")) >= len(word)


def _is_final_line(word: str) -> bool:
    """Return whether `word` can be the last line of a key, which is too short to test for randomness."""
    return word.endswith("=") or not re.fullmatch(r"[A-Z]?[a-z0-9/]*+|[A-Z]++|(?:[A-Z][a-z]{2,}+)++", word)


def _is_encoded_text(word: str) -> bool:
    """Return whether `word` decodes to ASCII text with spaces, such as a script for `base64 -d | sh`."""
    try:
        decoded = base64.b64decode(word[: len(word) // 4 * 4])
    except ValueError:
        return False
    return len(decoded) >= 8 and b" " in decoded and bool(re.fullmatch(rb"[\t\n -~]++", decoded))
