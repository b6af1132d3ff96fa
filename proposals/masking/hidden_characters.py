"""Escapes invisible characters and long whitespace runs. Text between ⟦ and ⟧ is always a placeholder from signoff."""

import re
import unicodedata
from itertools import groupby

MAX_CONSECUTIVE_SPACES = 80
MAX_BLANK_LINES = 5
MAX_COMBINING_MARKS = 4

# Fillers, variation selectors and tags: their glyphs are empty, regardless of their Unicode category.
_BLANK_GLYPH = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u2800\u3164\ufe00-\ufe0f\uffa0\ufff0-\ufffc"
    r"\U00016fe4\U0001d159\U000e0000-\U000e0fff]"
)
_SPACES = " \t\u00a0\u202f\u3000"  # includes the spaces used in ordinary French and CJK text
_EXCESS_SPACES = " " * (MAX_CONSECUTIVE_SPACES + 1)
_SPECIAL_CHARACTER_RUN = re.compile(r"[^\t\n -~]+")
_EMOJI = re.compile(r"[©®‼⁉™\u2139\u2194-\u27bf\u2934\u2935\u2b05-\u2b55〰〽㊗㊙\U0001f000-\U0001faff]")
_LONG_WHITESPACE_RUN = re.compile(
    rf"(?<=\n)(?:[{_SPACES}]*+\n){{{MAX_BLANK_LINES},}}[{_SPACES}]*(?=\n)"
    rf"|(?<![{_SPACES}])[{_SPACES}]{{{MAX_CONSECUTIVE_SPACES + 1},}}|\t{{{MAX_CONSECUTIVE_SPACES // 4 + 1},}}"
)


def is_invisible(char: str) -> bool:
    """Return whether `char` is a control or format character, or has an empty glyph."""
    return unicodedata.category(char) in ("Cc", "Cf") or bool(_BLANK_GLYPH.match(char))


def is_hidden(char: str) -> bool:
    """Return whether a reader could overlook `char` or be unable to identify it."""
    if char == "\n" or char in _SPACES:
        return False
    return unicodedata.category(char)[0] in "CZ" or bool(_BLANK_GLYPH.match(char))


def escape_hidden_characters(text: str) -> str:
    """Return `text` with hidden characters replaced by placeholders such as ⟦U+200B⟧ and ⟦U+0020*200⟧.

    Different inputs never produce the same output.
    """
    if text.isascii() and text.isprintable() and _EXCESS_SPACES not in text:
        return text  # fast path for most lines of a long listing
    return _LONG_WHITESPACE_RUN.sub(
        lambda match: _format_placeholder(match[0]), _SPECIAL_CHARACTER_RUN.sub(_escape_match, text)
    )


def truncate_escaped(escaped_text: str, width: int) -> str:
    """Truncate `escaped_text` to `width` characters, including an ellipsis, without splitting a placeholder."""
    if len(escaped_text) <= width:
        return escaped_text
    if width < 1:
        return ""
    prefix = escaped_text[: width - 1]
    if prefix.rfind("⟦") > prefix.rfind("⟧"):
        prefix = prefix[: prefix.rfind("⟦")]
    return prefix.rstrip() + "…"


def _format_placeholder(chars: str) -> str:
    """Return the placeholder that lists the code points of `chars`, run-length encoded."""
    runs = ((ord(char), sum(1 for _ in run)) for char, run in groupby(chars))
    return "⟦" + ",".join(f"U+{code:04X}" + (f"*{count}" if count > 1 else "") for code, count in runs) + "⟧"


def _escape_match(match: re.Match[str]) -> str:
    """Return the matched text with hidden characters, excess combining marks and ⟦ replaced by placeholders."""
    segments = []
    previous, combining_count = "", 0
    for char in match[0]:
        combining_count = combining_count + 1 if unicodedata.category(char) in ("Mn", "Me") else 0
        is_emoji_selector = char == "\ufe0f" and _EMOJI.match(previous)
        needs_escape = (
            char == "⟦" or combining_count > MAX_COMBINING_MARKS or (is_hidden(char) and not is_emoji_selector)
        )
        segments.append(_format_placeholder(char) if needs_escape else char)
        previous = char
    return "".join(segments)
