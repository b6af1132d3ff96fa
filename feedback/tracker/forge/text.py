"""Escapes text for a forge's Markdown, and appends or extracts the marker that contains signoff's id."""

import hashlib
import re

_MARKER = re.compile(r"\s*<!-- signoff ([0-9a-f-]{36}(?:/[0-9]+)?) -->\s*\Z")
_FENCE = re.compile(r"`{3,}")
# A block quote line that is one code span, optionally after a line number. A forge shows it literally.
_CODE_SPAN_LINE = re.compile(r"> (?:\*[0-9]+\* )?(`++)(?:[^`]++|(?!\1)`++)++\1 *")
# Matches issue references, formulas, :emoji: codes and Gitea's [[short links]], which Gitea parses even when escaped.
# Each is replaced by its full-width equivalent, so the text never gets longer.
_ACTIVE_SYNTAX = re.compile(
    r"[#!](?=\\?[0-9])|\$|\\?\[(?=\\?\[)|:(?=(?:[0-9]*+[A-Za-z_+\\-][\w+\\-]*+|100|1234):)", re.ASCII
)
_FULL_WIDTH = {"#": "＃", "!": "！", "$": "＄", "[": "［", ":": "："}


def format_title(line: str) -> str:
    """Return `line` with references, formulas, emoji codes and URLs disabled, for use as an issue title."""
    return _escape_active_syntax(line).replace("://", "：//")


def _escape_active_syntax(line: str) -> str:
    return _ACTIVE_SYNTAX.sub(lambda match: _FULL_WIDTH[match[0][-1]], line)


def format_body(markdown: str, resource_id: str) -> str:
    """Return `markdown` with its block quotes escaped, its folds as HTML, and a marker for `resource_id` appended.

    Agent text occurs only in block quotes and in code blocks. Code is left unchanged.
    """
    lines, fence = [], ""
    for line in markdown.split("\n"):
        if fence:
            fence = "" if line == fence else fence
        elif fence_match := _FENCE.match(line):
            fence = fence_match[0]
        elif line.startswith("+++"):
            line = f"<details><summary>{line[4:]}</summary>" if line[4:] else "</details>"
        elif line.startswith(">") and not _CODE_SPAN_LINE.fullmatch(line):
            line = _escape_active_syntax(line)
        lines.append(line)
    return "\n".join([*lines, "", f"<!-- signoff {resource_id} -->"])


def split_marker(text: str) -> tuple[str, str | None]:
    """Return `text` without its trailing marker, and the marker's id or None.

    Anyone can copy a marker, so callers must trust it only in text that signoff authored.
    """
    tail = text[-200:]
    match = _MARKER.search(tail)
    return (text[: len(text) - len(tail) + match.start()], match[1]) if match else (text, None)


def compute_checksum(heading: str, description: str) -> str:
    """Return the SHA-256 of an issue's text, ignoring surrounding whitespace and CRLF line endings."""
    text = f"{heading.strip()}\n{description.strip()}".replace("\r\n", "\n")
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
