"""Quoting of agent text in prose, code blocks and titles."""

import re

import pytest
from hypothesis import given, seed, settings, strategies as st
from markdown_it import MarkdownIt

from feedback.rendering.quoting import format_code_block, format_issue_title, format_quote, format_wrapped_code
from feedback.tracker.forge.text import format_body
from proposals.masking import escape_hidden_characters

pytestmark = pytest.mark.slow

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [
    *"\n\n\r\t  \\`*_[]()<>&~|#+-=:!@.a1é\u00a0\u202e⟦",
    *["```", "+++", "---", "    ", "1. ", "![", "](", "]: ", "&amp;", "&#64;", "<!--", "<b>", "\n\n"],
    *["https://example.com/", "www.", "LINEAR.app", "linear", "app", "ENG-42", "a-1"],
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)
PROSE = "Raise max_open to 1.5 - it's a well-known fix (see #4, R&D), as 2 * 3 < 7. Mail ops@example.com!"


def remove_placeholders(text):
    return re.sub(r"⟦([.!@+:-])⟧", r"\1", text).replace("⟦CR⟧", "⟦U+000D⟧")


def extract_visible_text(markdown, allowed_tags):
    """Return the visible text of `markdown`, asserting that it has no markup other than `allowed_tags`."""
    tokens = MARKDOWN.parse(markdown)
    assert {token.tag for token in tokens} <= {"", *allowed_tags}
    assert all(token.type == "inline" for token in tokens if not token.tag)
    spans = [span for token in tokens for span in token.children or []]
    assert {span.type for span in spans} <= {"text", "code_inline", "hardbreak"}
    return "".join(span.content for span in spans)


def test_ordinary_prose_is_unchanged():
    assert format_quote(PROSE) == f"> {PROSE}"
    assert format_issue_title(PROSE) == PROSE


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("one\ntwo\n\n  three", "> one  \n> two\n>\n> \u00a0\u00a0three"),
        ("+++ More", "> ⟦+⟧++ More"),
        ("ask @owner", "> ask ⟦@⟧owner"),
        ("See https://example.com/a_b.", "> See `https://example.com/a_b`."),
        ("https://linear.app/acme/profiles/owner", "> `https://linear⟦.⟧app/acme/profiles/owner`"),
        ("![a](b)", "> ⟦!⟧\\[a](b)"),
    ],
)
def test_format_quote_escapes_markup(text, expected):
    assert format_quote(text) == expected


def test_code_block_accepts_only_a_plain_language_name():
    assert format_code_block("@cache\n```", "diff") == "````diff\n@cache\n```\n````"
    with pytest.raises(ValueError, match="language"):
        format_code_block("", "a\nb")


@seed(1)
@settings(max_examples=400, deadline=None)
@given(TEXTS)
def test_prose_renders_as_its_own_characters(text):
    expected = "".join(escape_hidden_characters(text).split())
    assert all(line.startswith(">") for line in format_quote(text).split("\n"))
    assert [token.type for token in MARKDOWN.parse(format_quote(text))].count("blockquote_open") == 1
    assert (
        "".join(remove_placeholders(extract_visible_text(format_quote(text), {"blockquote", "p"})).split()) == expected
    )


@seed(1)
@settings(max_examples=300, deadline=None)
@given(TEXTS)
def test_code_block_preserves_its_content(text):
    (block,) = MARKDOWN.parse(format_code_block(text, "json"))
    assert remove_placeholders(block.content) == escape_hidden_characters(text) + "\n"


@seed(1)
@settings(max_examples=400, deadline=None)
@given(TEXTS.map("{} $x #1".format))
def test_wrapped_code_preserves_every_line_on_a_forge(text):
    markdown = format_body(format_wrapped_code(text, has_line_numbers=True), "0" * 36)
    (inline,) = (token for token in MARKDOWN.parse(markdown) if token.type == "inline")
    lines = []
    for span in inline.children:
        assert span.type in ("em_open", "em_close", "text", "code_inline", "hardbreak")
        if span.type == "em_open":
            lines.append("")
        elif span.type == "code_inline":
            lines[-1] += span.content
    assert remove_placeholders("\n".join(lines)) == escape_hidden_characters(text)


@seed(1)
@settings(max_examples=300, deadline=None)
@given(TEXTS, st.integers(1, 30))
def test_output_contains_no_linear_link_bidi_control_or_image(piece, repeat_count):
    text = piece * repeat_count
    for output in (format_quote(text), format_code_block(text), format_issue_title(text)):
        assert not re.search(r"(?i)linear\.app|\u202e", output)
    assert not has_image(strip_fence(format_code_block(text)))
    assert not has_image(format_issue_title(text))
    assert len(format_issue_title(text)) <= 120
    assert "\n" not in format_issue_title(text)


def strip_fence(block):
    return block.partition("\n")[2].rpartition("\n")[0]


def has_image(markdown):
    """Return whether `markdown` loads a remote image when it is parsed as prose."""
    spans = [span for token in MARKDOWN.parse(markdown) for span in token.children or []]
    return any(span.type == "image" and "//" in span.attrs["src"] for span in spans)


@seed(1)
@settings(max_examples=500, deadline=None)
@given(st.lists(st.sampled_from([*"![]`\\\n(a> ", "![", "![a]", "](//x)", "[a]:", "//x", '<a b="', '">']), max_size=9))
def test_no_bracket_sequence_forms_an_image(pieces):
    code = strip_fence(format_code_block("".join(pieces)))
    assert not has_image(f"![a]\n\n{code}")


@pytest.mark.parametrize(
    "code",
    [
        "let v = vec![1, 2];\nhandlers[0](v);",
        "#![allow(x)]\n/// See [the guide](https://example.com)",
        'vec![vec!["a\\n"], Vec::<u8>::new()]',
        "if (![1, 2].includes(x)) {}\n  [key: string]: number;",
        "UTF-8, SHA-256, ISO-8859-1, [A-Z0-9], N-1, x86-64",
    ],
)
def test_ordinary_code_is_unchanged(code):
    assert strip_fence(format_code_block(code)) == code


@pytest.mark.parametrize(
    "image",
    [
        "![a](http://x.test/a)",
        "![a [b]\nc](http://x.test/a)",
        "![a `]` b](http://x.test/a)",
        "![a\\]](http://x.test/a)",
        "![a][r]\n\n[r]: http://x.test/a",
        "![r]\n\n> [r]:\n> http://x.test/a",
    ],
)
def test_image_syntax_is_neutralized(image):
    assert has_image(image)
    assert not has_image(strip_fence(format_code_block(image)))
    assert not has_image(format_quote(image))


def test_issue_identifier_is_not_linked():
    assert format_quote("See ENG-42, eng-7 and UTF-8.") == "> See `ENG-42`, `eng-7` and `UTF-8`."
    assert format_quote("`ENG-42`") == "> \\`ENG⟦-⟧42\\`"
    assert strip_fence(format_code_block("# ENG-42 in UTF-8")) == "# ENG⟦-⟧42 in UTF-8"
    assert format_issue_title("Undo ENG-42 in UTF-8") == "Undo ENG\u201142 in UTF-8"


def test_wrapped_line_has_continuation_markers():
    line = "+" + "-" * 5000
    first_line, *continuations = strip_fence(format_code_block(line, "diff")).split("\n")
    assert [piece[:3] for piece in continuations] == ["⟦↪⟧"] * 2
    assert first_line + "".join(piece[3:] for piece in continuations) == line
