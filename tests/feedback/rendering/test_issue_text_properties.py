"""Property-based tests: any accepted content renders as inert text within Linear's size limit."""

import re
from bisect import bisect_left
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import assume, example, given, strategies as st
from markdown_it import MarkdownIt

from feedback.daemon.filing import cite_needs
from feedback.rendering.changed_lines import render_changed_lines
from feedback.rendering.issue_text import (
    MAX_CHUNK_BYTES,
    estimate_stored_bytes,
    read_footer,
    render_continuation_comments,
    render_held_summary,
    render_proposal_issue,
    render_request_comments,
    render_step_issue,
)
from feedback.rendering.revision_diff import describe_changes
from feedback.sandbox.linear.markdown import find_mentioned_names, rewrite_markdown
from feedback.tracker.linear.mapping import compute_checksum
from proposals.errors import InputError
from proposals.masking import escape_hidden_characters
from proposals.model.payload import split_payload
from proposals.model.policy import GatePolicy
from proposals.model.proposal import Proposal
from proposals.workflow.intake import ValidatedSubmission
from tests.inputs import MARKUP, generate_json, generate_submissions, generate_text, limit_examples

pytestmark = pytest.mark.slow

MAX_BODY_BYTES = 65_535
MAX_PARTS = 64
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
TEXTS = generate_text(MARKUP)
CONTEXT = {"sightings": 3, "first_seen": "2026-01-01"}


def parse_if_valid(submission):
    with suppress(InputError):
        return ValidatedSubmission.parse("test", submission, GatePolicy(), None).content


CONTENTS = generate_submissions(TEXTS, generate_json(TEXTS, st.integers(0, 9))).map(parse_if_valid).filter(bool)


def build_proposal(content):
    return Proposal("p-0123456789ab", "p-0123456789ab", content.fingerprint, content, 0, 0)


def render_parts(content):
    proposal = build_proposal(content)
    if content.is_request:
        return render_request_comments(proposal, CONTEXT)
    return [render_proposal_issue(proposal, CONTEXT).description, *render_continuation_comments(proposal, CONTEXT)]


def normalize_text(text):
    """Remove whitespace, carriage return placeholders and the brackets of single-character placeholders."""
    return "".join(re.sub(r"⟦([^U⟦⟧])⟧", r"\1", re.sub(r"⟦(CR|U\+000D)⟧", "", text)).split())


def extract_quoted_text(markdown, extra_span_types=()):
    """Return the text of the quotes and code blocks, asserting that it is inert and survives Linear's rewriting."""
    assert compute_checksum("", rewrite_markdown(markdown)) == compute_checksum("", markdown)
    assert not find_mentioned_names(markdown)
    fragments, depth = [], 0
    for token in MARKDOWN.parse(markdown):
        assert token.type != "html_block"
        assert not {"image", "html_inline"} & {span.type for span in token.children or []}
        depth += token.nesting if token.tag == "blockquote" else 0
        if token.type == "fence":
            fragments.append(token.content)
        elif depth:
            assert depth == 1
            assert token.type in ("blockquote_open", "paragraph_open", "paragraph_close", "inline")
            assert {span.type for span in token.children or []} <= {
                "text",
                "code_inline",
                "hardbreak",
                "em_open",
                "em_close",
                *extra_span_types,
            }
            spans = token.children or []
            line_numbers = [span for previous, span in pairwise(spans) if previous.type == "em_open"]
            assert all(span.content.isdigit() for span in line_numbers)
            fragments += [span.content for span in spans if not span.level or span not in line_numbers]
    return normalize_text("".join(fragments))


@limit_examples(120)
@given(CONTENTS)
@example(parse_if_valid({"what": "Fetch `https://example.com/?ids[]=1` once"}))
def test_issue_shows_every_field_as_inert_text(content):
    quoted_text = "".join(map(extract_quoted_text, render_parts(content)))
    issue_text = render_proposal_issue(build_proposal(content), CONTEXT)
    extract_quoted_text(issue_text.description)
    texts = [content.why, content.how, content.category, content.scope, content.source]
    texts += [content.what] if content.is_request or issue_text.title != content.what else []
    texts += [content.thread, content.tool, *content.evidence, *content.options, *content.human_steps]
    texts += [text for part in split_payload(content.payload) for text in (part.key, part.text)]
    assert [text for text in texts if text and normalize_text(escape_hidden_characters(text)) not in quoted_text] == []
    assert issue_text.title.strip()
    for description in (issue_text.description, rewrite_markdown(issue_text.description)):
        assert read_footer(description) == ("p-0123456789ab", content.fingerprint, None)


@limit_examples(250)
@given(TEXTS.map("{}a".format), TEXTS)
def test_step_issue_held_summary_and_revision_diff_are_inert_text(text, other_text):
    step_title, step = render_step_issue(text, "ENG-1")
    assert normalize_text(escape_hidden_characters(text)) in extract_quoted_text(step) or step_title == text
    rejection = {"identifier": "ENG-1", "status": "rejected", "what": text, "reason": other_text}
    summary = render_held_summary([{"sightings": 3, "content": {"what": text}, "rejection": rejection}], "2026-01-01")
    assert normalize_text(escape_hidden_characters(other_text)) in extract_quoted_text(summary.description)
    old_content, new_content = (
        parse_if_valid({"what": f"{other_text} a"}),
        parse_if_valid({"what": text, "payload": other_text}),
    )
    assume(old_content and new_content)
    changes = describe_changes(old_content, new_content)
    assert extract_quoted_text(changes, ("strong_open", "strong_close", "s_open", "s_close")) or not other_text
    assert not any(map(read_footer, (step, summary.description, changes)))


@limit_examples(150)
@given(st.lists(TEXTS, max_size=3), st.lists(TEXTS, min_size=1, max_size=3))
def test_changed_lines_show_every_word_as_inert_text(old_texts, new_texts):
    removed, added = ([line for text in texts for line in text.split("\n")] for texts in (old_texts, new_texts))
    lines = [*(f"-{line}.\n" for line in removed), *(f"+{line}.\n" for line in added)]
    diff = f"--- a/p.md\n+++ b/p.md\n@@ -1,{len(removed)} +1,{len(added)} @@\n{''.join(lines)}"
    blocks = list(render_changed_lines(diff, ["p.md"]))
    assume(blocks and not any(block.startswith("**Not every") for block in blocks))  # no line is too long for this view
    quoted_text = extract_quoted_text(blocks[1], ("strong_open", "strong_close", "s_open", "s_close"))
    assert quoted_text == normalize_text(f"p.md{escape_hidden_characters(''.join(lines))}")


FIELD_BUILDERS = {
    "prose": lambda piece, size: {"why": f"a{piece * size}a"},
    "evidence": lambda piece, size: {"evidence": [f"a{piece * (size // 100)}a"] * 100},
    "payload": lambda piece, size: {"payload": piece * size},
    "lines": lambda piece, size: {"payload": f"{'w' * 50}{f'{piece * (size // 1500)}\n' * 1500}"},
    "keys": lambda piece, size: {"payload": {f"{piece}{number}": "\n" for number in range(size // 20)}},
    "options": lambda piece, size: {
        "kind": "question",
        "options": [f"{index}{piece * (size // 100)}a" for index in range(100)],
    },
}


@pytest.mark.parametrize("shape", FIELD_BUILDERS)
@limit_examples(2)
@given(piece=generate_text(MARKUP, 3).filter(bool))
@example(piece="ops@example.com")
def test_largest_accepted_content_fits_the_size_limit(shape, piece):
    def parse_with_size(step):
        return parse_if_valid({"what": "a"} | FIELD_BUILDERS[shape](piece, int(260_000 * 0.7**step) // len(piece)))

    content = parse_with_size(bisect_left(range(16), True, key=lambda step: parse_with_size(step) is not None))
    first_part, *other_parts = render_parts(content)
    assert len(other_parts) < MAX_PARTS
    assert len(rewrite_markdown(first_part).encode()) < MAX_BODY_BYTES
    assert all(len(rewrite_markdown(part).encode()) < MAX_BODY_BYTES / 2 for part in other_parts)
    assert len(describe_changes(parse_if_valid({"what": "a"}), content)) < MAX_BODY_BYTES


def test_largest_issue_fits_with_the_maximum_citations(harness):
    hidden_characters = "\U0010fffc\U0010fffd" * 150  # each renders as a ten-character placeholder
    needs = [harness.submit(f"{number}{hidden_characters}")["id"] for number in range(20)]
    content = parse_if_valid({"what": "a", "why": "a" * 200_000, "needs": needs})
    with harness.ledger.read() as tx:
        citations = cite_needs(tx, content)
    lookalikes = [citation | {"reason": "*" * 200} for citation in list(citations.values())[:3]]
    context = CONTEXT | {"needs": citations, "lookalikes": lookalikes}
    description = render_proposal_issue(build_proposal(content), context, requires_code=True).description
    assert MAX_CHUNK_BYTES < estimate_stored_bytes(description) < MAX_BODY_BYTES
