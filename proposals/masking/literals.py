"""Finds the extent of the quoted or unquoted value that starts at an offset."""

import re
from typing import NamedTuple

from proposals.masking.lexicon import COMMAND_PATTERN
from proposals.masking.span import MASK_PATTERN

_OPENING_QUOTE = re.compile(r"""(?:Secret\w{,8}\(|[(\[])?(?:[bfru$@]|[bf]r|r[bf])?(\\{,7}(?:\"\"\"|'''|["'“‘]))""")
_CLOSING_QUOTES = str.maketrans("“‘", "”’")
_CONCATENATION = re.compile(r"""["']?\w[^\s,;)]{,200}""")
# An unquoted value ends at whitespace, at the next field, or at an operator that is clearly not part of it.
_TERMINATOR = (
    r"""\\{1,8}+[nrt"']|["'](?!\w)|&&|\|\||</|>>?[/&]|[;&,]["']?[A-Za-z_][\w.-]{,40}+["']?[=:]"""
    r"|;(?:[A-Za-z]{1,20}+ ){1,3}[A-Za-z]{1,20}+="
    rf"|[;&|](?:{COMMAND_PATTERN}|\.{{,2}}/)"
)
_GROUP_WITH_SPACES = rf"{MASK_PATTERN}|\$\([^()\n]{{,200}}+\)|\$?\{{\{{[^{{}}\n]{{,200}}+\}}\}}|<[a-z ]{{1,40}}+>|\\ "
_UNQUOTED = re.compile(rf"(?:[\w.~%+=!^:@#?*/-]++|{_GROUP_WITH_SPACES}|(?!{_TERMINATOR})\S)*+")
_TRAILING_PUNCTUATION = ".,;:)]}>`&|\\”’"
_OPENERS = {")": "(", "]": "[", "}": "{", ">": "<"}
_LOOKBEHIND = 200


class Literal(NamedTuple):
    start: int
    end: int
    is_quoted: bool


class LiteralReader:
    """Reads values from one text, in total time linear in its length.

    Values can nest, as in `a=b=c=…`. Once nested values exceed a budget, further nested values read as empty.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._read_end = 0
        self._nested_budget = len(text) + 10_000

    def read_literal(self, start: int) -> Literal:
        if start < self._read_end and self._nested_budget < 0:
            return Literal(start, start, is_quoted=False)
        if opening := _OPENING_QUOTE.match(self._text, start):
            return self._read_quoted(opening)
        match = _UNQUOTED.match(self._text, start)
        assert match is not None
        self._record_read(match)
        value = match[0].rstrip(_TRAILING_PUNCTUATION)
        closer = match[0][len(value) : len(value) + 1]
        if closer in _OPENERS and _OPENERS[closer] in value:
            value += closer
        return Literal(start, start + len(value), is_quoted=False)

    def get_line_prefix(self, offset: int) -> str:
        """Return the text between the start of the line and `offset`, up to a fixed length."""
        return self._text[max(0, offset - _LOOKBEHIND) : offset].rpartition("\n")[2]

    def _record_read(self, match: re.Match[str]) -> None:
        if match.start() < self._read_end:
            self._nested_budget -= len(match[0])
        self._read_end = max(self._read_end, match.end())

    def _read_quoted(self, opening: re.Match[str]) -> Literal:
        text, start, quote = self._text, opening.end(), opening[1]
        if self.get_line_prefix(opening.start(1)).count(quote) % 2 and not text[start : start + 1].isalnum():
            return Literal(start, start, is_quoted=True)  # it closes an enclosing string, as in input("Password: ")
        closing = re.escape(quote.translate(_CLOSING_QUOTES))
        character = r"[\s\S]" if quote.endswith(('"""', "'''")) else "."
        body = re.compile(rf"(?:(?!{closing})(?:\\.|{character}))*+({closing})?").match(text, start)
        assert body is not None
        self._record_read(body)
        if body[1] is None:
            return Literal(start, body.end(), is_quoted=True)
        concatenation = _CONCATENATION.match(text, body.end())  # as in 'it''s'
        return Literal(start, concatenation.end() if concatenation else body.start(1), is_quoted=True)
