import re

import pytest
from hypothesis import given, seed, strategies as st

from proposals.masking import escape_hidden_characters, sanitize_line
from proposals.masking.hidden_characters import is_hidden

FRAGMENTS = ["⟦", "⟧", "⟦U+200B⟧", "\u200b", " " * 50, "\n\n\n", "\t", "\u0301" * 3, "❤", "\ufe0f"]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3)).map("".join)


def unescape_text(escaped):
    def decode_placeholder(placeholder):
        runs = re.findall(r"U\+(\w+)(?:\*(\d+))?", placeholder[0])
        return "".join(chr(int(code, 16)) * int(count or 1) for code, count in runs)

    return re.sub("⟦.*?⟧", decode_placeholder, escaped)


@pytest.mark.parametrize("text", ["plain\n\n\tindented", "café 日本語 हिन्दी עברית", "❤\ufe0f 👍🏽", "oui\u00a0!"])
def test_ordinary_text_is_unchanged(text):
    assert escape_hidden_characters(text) == text


@pytest.mark.parametrize(
    "code", [0, 0xD, 0x1B, 0x7F, 0xAD, 0x378, 0x200B, 0x2028, 0x202E, 0x27E6, 0x3164, 0xD800, 0xFE0F, 0xE0041]
)
def test_hidden_characters_are_escaped(code):
    assert escape_hidden_characters(f"a{chr(code)}b") == f"a⟦U+{code:04X}⟧b"


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("a" + " " * 200 + "b", "a⟦U+0020*200⟧b"),
        ("a" + "\t" * 30, "a⟦U+0009*30⟧"),
        ("a" + "\n" * 50 + "b", "a\n⟦U+000A*48⟧\nb"),
        ("a" + "\u0301" * 5, "a" + "\u0301" * 4 + "⟦U+0301⟧"),
        ("❤\ufe0f\ufe0f", "❤\ufe0f⟦U+FE0F⟧"),
    ],
)
def test_long_runs_are_escaped(text, escaped):
    assert escape_hidden_characters(text) == escaped


@seed(1)
@given(TEXTS)
def test_escaping_is_reversible_and_leaves_no_hidden_character(text):
    escaped = escape_hidden_characters(text)
    assert unescape_text(escaped) == text
    assert not any(map(is_hidden, escaped.replace("\ufe0f", "")))


@seed(1)
@given(TEXTS, st.integers(0, 40))
def test_sanitized_line_fits_the_width_and_splits_no_placeholder(text, width):
    line = sanitize_line(text, width)
    assert len(line) <= width
    assert "\n" not in line
    assert line.rfind("⟦") <= line.rfind("⟧")
