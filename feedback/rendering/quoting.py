"""Escapes agent text for Markdown. All agent text passes through this module, which masks secrets first.

Syntax that could load an image, mention a user or link an issue is enclosed in ⟦ ⟧. This applies in code blocks too, in
case the tracker parses one as prose.
"""

import json
import re
from collections.abc import Iterator
from typing import Any
from unicodedata import east_asian_width

from proposals.masking import (
    escape_around_masks,
    escape_hidden_characters,
    find_secret_spans,
    iter_json_spans,
    mask_text,
    replace_spans,
    sanitize_line,
    truncate_escaped,
)

_LINEAR_DOMAIN_DOT = r"(?<=linear)[.。．｡](?=app)"
# Prefixes of standards and character ranges that are common in code and resemble issue identifiers.
_NON_TEAM_PREFIXES = (
    "AES|AGPL|BSD|CP|CRC|CVE|CWE|ECMA|GMT|GPL|GPT|IEEE|ISO|LATIN|LGPL|MPL|PEP|RFC|RSA|SHA|SHA3|TLS|UCS|UTC|UTF|F0|Z0"
)
_IDENTIFIER = re.compile(
    rf"(?<![A-Za-z0-9])(?!(?:{_NON_TEAM_PREFIXES})-)([A-Z][A-Z0-9]{{1,9}})-(?=[1-9][0-9]*+(?![A-Za-z]))"
)
_UNSAFE_IN_CODE = re.compile(_LINEAR_DOMAIN_DOT, re.IGNORECASE)
_UNSAFE_IN_PROSE = re.compile(rf"{_LINEAR_DOMAIN_DOT}|(?<![a-z0-9])@(?=\S)", re.IGNORECASE)
# A link reference definition. Escaping these prevents `![name]` from loading an image anywhere in the issue.
_LINK_DEFINITION = re.compile(
    r"^([ \t>+*0-9.)-]*+\[(?:[^\[\]\\]|\\[\s\S])++\]):(?=[ \t]*+(?:$|<|[^\s:/\\&]*+[:/\\&]))", re.MULTILINE
)
_BRACKETS = re.compile(r"\\[\\\[\]]|!?\[|\]\(?|`|<[A-Za-z/!?]")

MAX_TITLE_LENGTH = 120
MAX_LINE_LENGTH = 2000  # an issue body is split only at line boundaries, so longer lines are wrapped
CONTINUATION_MARKER = "⟦↪⟧"
PHONE_COLUMNS = 40  # a code block shows about 42 columns at 390 px, and scrolls horizontally beyond that

_JSON_STRING = re.compile(r'("(?:[^"\\]|\\.)*+")')
# A URL ends at a bracket, because an escape that the tracker added in a code span would be detected as an edit.
_INLINE_SYNTAX = re.compile(
    r"(?P<url>(?:[a-z]{1,20}://|\bwww\.)[^\s`<>|\[\]]*[^\s`<>|\[\].,;:!?)])"
    r"|(?P<identifier>(?<![a-z0-9_])[0-9_]*+[a-z][a-z0-9_]*+-[0-9]++(?:_[a-z0-9_]*+)?+(?![a-z]))"
    r"|(?P<inert>(?<=[^\W_])_++(?=[^\W_])|(?<= )[*<](?= ))"
    r"|[\\`*_\[<~|]|&(?=#?\w+;)|(?<= )#(?=#*$)",
    re.IGNORECASE,
)
# The match ends just before the character that would start a heading, quote, list, rule or table.
_BLOCK_START = re.compile(r"[0-9]{1,9}(?=[.)](?:\s|$))|(?=>|#{1,6}(?:\s|$)|[-+](?:\s|$)|[-=:][-=:\s\\|]*$)")
_LANGUAGE = re.compile(r"[a-z0-9+-]{0,12}")
# Markdown strips indentation or treats it as code. These space characters look the same, but it preserves them.
_INDENT_TRANSLATION = str.maketrans(" \t", "\u00a0\u2003")


def _escape_code(text: str) -> str:
    """Escape Linear URLs, images and issue identifiers in the text of a code block."""
    return _escape_identifiers(_escape_images(_UNSAFE_IN_CODE.sub(r"⟦\g<0>⟧", text)))


def _escape_prose(text: str) -> str:
    """Escape Linear URLs, mentions and images. The caller escapes issue identifiers as its context requires."""
    return _escape_images(_UNSAFE_IN_PROSE.sub(r"⟦\g<0>⟧", text))


def _escape_identifiers(text: str, hyphen: str = "⟦-⟧") -> str:
    """Replace the hyphen of each issue identifier, such as ENG-42, with `hyphen` so that it is not linked."""
    return _IDENTIFIER.sub(rf"\1{hyphen}", text)


def _escape_images(text: str) -> str:
    """Escape link reference definitions, and the `!` of each `![` whose closing bracket may precede a `(`."""
    text = _LINK_DEFINITION.sub(r"\1⟦:⟧", text)
    last_target_index = text.rfind("](")
    open_indexes: list[int] = []
    candidate_indexes: list[int] = []
    for token in _BRACKETS.finditer(text, 0, last_target_index + 2):
        if token[0] in ("[", "!["):
            open_indexes.append(token.start())
        elif token[0] == "]":
            del open_indexes[-1:]
        elif not token[0].startswith("\\"):
            # A link target, code span or tag may hide a bracket, so any open bracket may be the one that precedes `(`.
            candidate_indexes += open_indexes
            open_indexes.clear()
    characters = list(text)
    for index in candidate_indexes + open_indexes:
        if text[index] == "!":
            characters[index] = "⟦!⟧"
    return "".join(characters)


class SanitizedText(str):
    """Text with secrets masked and hidden characters replaced by placeholders. signoff inserted every ⟦ in it."""

    __slots__ = ()


def sanitize_content(text: str) -> SanitizedText:
    """Mask secrets and replace hidden characters in text that the owner approves. Possible commands stay unmasked."""
    return (
        text
        if isinstance(text, SanitizedText)
        else SanitizedText(mask_text(text, escape_hidden_characters, keep_ambiguous=True))
    )


def sanitize_output(text: str) -> SanitizedText:
    """Mask a handler's output, which may already contain masks."""
    return SanitizedText(escape_around_masks(mask_text(text), escape_hidden_characters))


def sanitize_json(text: str) -> SanitizedText:
    """Mask each string of a payload's JSON outline or path, by its unescaped value and its position."""
    segments = _JSON_STRING.split(text)  # the strings have odd indexes
    strings = iter_json_spans(_parse_outline(segments), keep_ambiguous=True)
    segments[::2] = map(sanitize_content, segments[::2])
    segments[1::2] = (f'"{replace_spans(value, secrets, _escape_json)}"' for value, secrets in strings)
    return SanitizedText("".join(segments))


def _parse_outline(segments: list[str]) -> Any:
    """Return the outline's JSON value, with null for each `<text N>`. For a path, return the list of its strings."""
    outline = (segment if index % 2 else re.sub("<[^<>]*+>", "null", segment) for index, segment in enumerate(segments))
    try:
        return json.loads("".join(outline))
    except ValueError:
        return [json.loads(string) for string in segments[1::2]]


def _escape_json(text: str) -> str:
    return escape_hidden_characters(json.dumps(text, ensure_ascii=False)[1:-1])


def truncate_text(text: str, width: int) -> str:
    """Return at most `width` characters of unmasked text, ending before any secret that `format_quote` would show."""
    secrets = find_secret_spans(text)
    clipped, end = text, len(text)
    if len(text) > width:
        clipped, end = text[: width - 1].rstrip() + "…", width - 1
    while True:
        # Truncation can remove part of a secret, or the context that identifies it.
        masked = {span[:2] for span in find_secret_spans(clipped, keep_ambiguous=True)}
        exposed = next((span for span in secrets if span.start < end and span[:2] not in masked), None)
        if exposed is None:
            return clipped
        clipped, end = text[: exposed.start].rstrip() + "…", exposed.start


def format_quote(text: str) -> str:
    """Return `text` as an escaped block quote. A blank line must follow it, or the next line joins the quote."""
    lines = [
        _escape_markdown_line(line.rstrip())
        for line in _escape_prose(_wrap_long_lines(sanitize_content(text))).split("\n")
    ]
    return "\n".join(
        f"> {line}{'  ' if next_line else ''}" if line else ">"
        for line, next_line in zip(lines, [*lines[1:], ""], strict=True)
    )


def format_code_block(text: str, language: str = "") -> str:
    """Return `text` as a code block that it cannot close. Only masks and placeholders alter the content."""
    if not _LANGUAGE.fullmatch(language):
        raise ValueError(f"not a code block language: {language!r}")
    content = _prepare_code(text)
    delimiter = _choose_delimiter(content, 3)
    return f"{delimiter}{language}\n{content}\n{delimiter}"


def format_wrapped_code(text: str, has_line_numbers: bool = False) -> str:
    """Return `text` as a block quote with a code span for each line, which unlike a code block wraps on a phone.

    Use `has_line_numbers` if `text` has blank lines, or if a line break could be mistaken for a wrapped line.
    """
    lines, line_number = [], 0
    for line in _prepare_code(text).split("\n"):
        fragments = [">"]
        if has_line_numbers and not line.startswith(CONTINUATION_MARKER):
            fragments.append(f"*{(line_number := line_number + 1)}*")
        if line:
            # Markdown strips one space from each end of a code span, unless the span has only spaces.
            delimiter, padding = _choose_delimiter(line, 1), " " * bool(line.strip(" ") and line != line.strip(" `"))
            fragments.append(f"{delimiter}{padding}{line}{padding}{delimiter}")
        lines.append(" ".join(fragments))
    return "  \n".join(lines)


def exceeds_phone_width(text: str, indent: int = 0) -> bool:
    """Return whether a line of `text`, after `indent` columns, would scroll horizontally in a code block on a phone."""
    lines = (line.expandtabs()[: PHONE_COLUMNS + 1] for line in text.split("\n"))
    widths = (len(line) + sum(east_asian_width(character) in "WF" for character in line) for line in lines)
    return any(indent + width > PHONE_COLUMNS for width in widths)


def _prepare_code(text: str) -> str:
    """Return `text` masked, wrapped and escaped for a code block or for code spans."""
    return _escape_code(_wrap_long_lines(sanitize_content(text).replace("⟦U+000D⟧\n", "⟦CR⟧\n")))


def _choose_delimiter(content: str, min_length: int) -> str:
    """Return a run of at least `min_length` backticks that is longer than any run in `content`."""
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", content))])


def escape_inline(text: str) -> str:
    """Escape single-line `text` for use in the middle of a block quote's line."""
    return _INLINE_SYNTAX.sub(_escape_inline_match, _escape_prose(sanitize_content(text)))


def format_issue_title(text: str) -> str:
    """Return `text` as a plain-text issue title. A non-breaking hyphen prevents ENG-42 from being linked."""
    line = sanitize_line(text, MAX_TITLE_LENGTH)
    return truncate_escaped(_escape_identifiers(_escape_prose(line), "\u2011"), MAX_TITLE_LENGTH)


def _wrap_long_lines(text: str) -> str:
    """Wrap long lines. Each continuation is prefixed, so that it cannot pass for a line such as a diff removal."""
    return "\n".join(f"\n{CONTINUATION_MARKER}".join(_split_long_line(line)) for line in text.split("\n"))


def _split_long_line(line: str) -> Iterator[str]:
    """Yield consecutive segments of `line` of at most `MAX_LINE_LENGTH` characters."""
    start = 0
    while len(line) - start > MAX_LINE_LENGTH:
        end = start + MAX_LINE_LENGTH
        # If possible, do not break within a placeholder or a word.
        break_indexes = (line.rfind(char, end - 100, end) for char in "⟦ ")
        end = next((index for index in break_indexes if index > 0), end)
        yield line[start:end]
        start = end
    yield line[start:]


def _escape_markdown_line(line: str) -> str:
    """Escape the inline and block Markdown syntax in one line, preserving its indentation."""
    text = line.lstrip()
    indent = line[: len(line) - len(text)].translate(_INDENT_TRANSLATION)
    text = _INLINE_SYNTAX.sub(_escape_inline_match, text)
    if text.startswith("+++"):  # Linear's syntax for a collapsible section
        return f"{indent}⟦+⟧{text[1:]}"
    if block_start := _BLOCK_START.match(text):
        return f"{indent}{block_start[0]}\\{text[block_start.end() :]}"
    return indent + text


def _escape_inline_match(span: re.Match[str]) -> str:
    """Return the replacement for one `_INLINE_SYNTAX` match: a code span, an escape or the unchanged text."""
    # After a backtick in the agent's text, Markdown parsers disagree on where a code span starts.
    follows_backtick = span["identifier"] and span.string.endswith("`", 0, span.start())
    if follows_backtick and (escaped := _escape_identifiers(span[0])) != span[0]:
        return escaped.replace("_", "\\_")
    if span["url"] or span["identifier"]:
        return f"`{span[0]}`"
    return span["inert"] or f"\\{span[0]}"
