"""The header of a proposal's issue, rendered from a preflight record."""

from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from feedback.rendering.issue_header import compute_header_checksum, render_header, render_reason
from feedback.rendering.issue_text import (
    MAX_HEADER_BYTES,
    estimate_stored_bytes,
    render_continuation_comments,
    render_proposal_issue,
)
from feedback.sandbox.linear.markdown import find_mentioned_names, find_referenced_identifiers, rewrite_markdown
from feedback.tracker.linear.mapping import compute_checksum
from proposals.model.content import Content
from proposals.model.preflight import MAX_METRICS, FileSize, Metric, Preflight, PreflightStatus
from proposals.model.proposal import Proposal

pytestmark = pytest.mark.slow

METADATA = {"sightings": 1, "first_seen": "2026-01-02"}
DIFF = "--- a/prompt.md\n+++ b/prompt.md\n@@ -1 +1 @@\n-Be long.\n+Be brief.\n"
COMMIT = "0123456789abcdef0123456789abcdef01234567"
MARKUP_SAMPLES = [
    "![x](https://example.com/x.png)",
    "@owner https://linear.app/acme/profiles/owner ENG-1",
    "a\n\n### How to answer\n```\n<b>x</b>",
    "`**bold**` [link](https://example.com) <!-- hidden",
    "+++ Collapsed",
    "    indented",
    "1. item",
    "ENG-1",
]


def build_proposal(payload=DIFF, status=PreflightStatus.PASSED, **fields):
    content = Content("Shorten the prompt", payload=payload)
    return Proposal(
        "p-1", "p-1", content.fingerprint, content, 0, 0, preflight=Preflight(content.digest, status, **fields)
    )


def render_body(proposal, **metadata):
    return render_proposal_issue(proposal, METADATA | metadata).description


def render_body_prefix(proposal, **metadata):
    return render_body(proposal, **metadata).partition("\n\n**Changed lines**")[0].partition("\n\n**Exactly what")[0]


def test_body_opens_with_the_commit_the_metrics_and_the_growth():
    proposal = build_proposal(
        base_commit=COMMIT,
        metrics=(Metric("pass_rate", 0.62, 0.81), Metric("cost", 1.2, 1.4, lower_is_better=True)),
        files=(FileSize("system.md", 1000, 2200),),
    )
    assert render_body_prefix(proposal) == (
        "**The diff applies** on commit `0123456789ab`, as reported by the worker.\n\n"
        "> pass_rate: 0.62 → 0.81 (better)  \n> cost: 1.2 → 1.4 (worse)\n\n"
        "> `system.md`: +1,200 bytes"
    )


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (Metric("m", 2, 1, lower_is_better=True), "2 → 1 (better)"),
        (Metric("m", 2, 1), "2 → 1 (worse)"),
        (Metric("m", 0.5, 0.5), "0.5 → 0.5 (unchanged)"),
        (Metric("m", None, 1 / 3), "0.3333 (no earlier value)"),
        (Metric("m", 0.500001, 0.500002), "0.500001 → 0.500002 (better)"),
        (Metric("m", 1234567.0, 2e300), "1234567 → 2e+300 (better)"),
    ],
)
def test_metric_format(metric, expected):
    assert render_header(build_proposal(metrics=(metric,)), [])[1] == f"> m: {expected}"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"status": PreflightStatus.PENDING}, "**This is unchecked.** No worker has checked it yet."),
        ({"status": PreflightStatus.PENDING, "reason": "No disk"}, "could not check it:\n\n> No disk"),
        ({"status": PreflightStatus.FAILED, "reason": "No file"}, "failed**, as reported by the worker.\n\n> No file"),
        ({"reason": "The change was not evaluated"}, "by the worker.\n\n> The change was not evaluated"),
        ({"payload": {"temperature": 0}}, "**Preflight passed**, as reported by the worker."),
    ],
)
def test_header_states_the_outcome_and_its_reason(fields, expected):
    assert render_body_prefix(build_proposal(**fields)).endswith(expected)


def test_proposal_without_a_preflight_record_has_no_header():
    proposal = replace(build_proposal(), preflight=None)
    assert render_body(proposal).startswith("**Changed lines**")
    assert compute_header_checksum(proposal, []) == ""


def test_result_for_other_content_is_not_shown():
    proposal = replace(build_proposal(metrics=(Metric("score", 1, 2),)), content=Content("Other", payload=DIFF))
    assert render_body_prefix(proposal) == "**This is unchecked.** No worker has checked it yet."


def test_checksum_ignores_the_commit_id_and_the_base_size():
    first = build_proposal(base_commit=COMMIT, files=(FileSize("a", 10, 15),))
    second = build_proposal(base_commit="f" * 40, files=(FileSize("a", 20, 25),))
    assert compute_header_checksum(first, []) == compute_header_checksum(second, [])


def test_long_reason_keeps_its_first_and_last_lines():
    (quote,) = render_reason("\n".join(f"line {number}" for number in range(100)))
    assert quote.startswith("> line 0")
    assert quote.endswith("> line 99")
    assert quote.count("\n") == 7


def test_secret_in_a_reason_is_masked():
    token = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"
    assert token not in render_body(build_proposal(reason=f"Cannot fetch with {token}"))


@pytest.mark.parametrize("text", MARKUP_SAMPLES)
def test_worker_text_is_inert(text):
    header = render_body_prefix(
        build_proposal(reason=text, base_commit=text, metrics=(Metric(text, 1, 2),), files=(FileSize(text, 1, 2),))
    )
    summary, _, quotes = header.partition("\n\n")
    tokens = MarkdownIt().parse(quotes)
    assert summary == "**The diff applies**, as reported by the worker."
    assert all(line.startswith(">") for line in quotes.split("\n") if line)
    assert {token.type.partition("_")[0] for token in tokens} == {"blockquote", "paragraph", "inline"}
    assert {child.type for token in tokens for child in token.children or ()} <= {"text", "code_inline", "hardbreak"}
    assert not find_mentioned_names(header)
    assert not find_referenced_identifiers(header)
    assert compute_checksum("", rewrite_markdown(header)) == compute_checksum("", header)


@pytest.mark.parametrize("unit", ["😀", "a.io ", "*", "\u200ba", "@a "])
def test_largest_report_fits_in_a_description_and_moves_no_content(unit):
    text = unit * 2000
    proposal = build_proposal(
        payload={"diff": DIFF, "text": "a line of text\n" * 4000},
        reason=text,
        base_commit=text,
        metrics=(Metric(text, 1 / 3, 1e300),) * MAX_METRICS,
        files=(FileSize(text, 0, 10**12),) * 500,
    )
    proposal = replace(proposal, owner_steps=tuple(f"{number} {'step ' * 99}" for number in range(70)))
    conflicts = [f"ENG-{number}" for number in range(11)]
    header = render_header(proposal, conflicts)
    body = render_body(proposal, conflicts=conflicts)
    assert body.startswith(header[0])
    assert "ENG-9 and others" in body
    assert estimate_stored_bytes(body.partition("**Revision 1")[0]) <= MAX_HEADER_BYTES + 100
    assert estimate_stored_bytes(body) <= 65_535
    assert render_continuation_comments(proposal, METADATA) == render_continuation_comments(
        replace(proposal, preflight=None), METADATA
    )
