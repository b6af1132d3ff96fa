"""Renders the sections of a proposal's issue as Markdown blocks. Agent text appears only in quotes and code blocks."""

from collections.abc import Iterator, Mapping
from textwrap import fill
from typing import Any

from feedback.rendering import diffs, quoting
from proposals.model.content import Content, get_option_labels
from proposals.model.diff import looks_like_diff
from proposals.model.payload import PayloadPart, split_payload
from proposals.model.proposal import Proposal

_HEADINGS = {"proposal": "The agent proposes", "call": "The agent wants to call a tool", "question": "The agent asks"}
_LEGEND = "⟦ ⟧ marks what signoff made visible or harmless in the agent's text, or a secret that it masked."
_CONTINUATION_LEGEND = f"{quoting.CONTINUATION_MARKER} continues a long line."
_LABEL_FIELDS = ("category", "scope", "source", "thread")
# Every other field is quoted under its own name, so that no job contains data that the owner was not shown.
_FIELDS_WITH_SECTIONS = {"what", "options", "tool", "human_steps", "needs", *_LABEL_FIELDS}
_MAX_LEADING_CHANGE_LENGTH = 10_000  # characters; after a longer change, the explanation would be hard to find


def append_legend(blocks: list[str]) -> list[str]:
    """Return `blocks`, followed by a legend if they contain any ⟦ ⟧ placeholder."""
    text = "".join(blocks)
    legend = f"{_LEGEND} {_CONTINUATION_LEGEND}" if quoting.CONTINUATION_MARKER in text else _LEGEND
    return [*blocks, legend] if "⟦" in text else blocks


def render_content(content: Content, includes_what: bool = True) -> Iterator[str]:
    """Yield the blocks for the content. The change precedes its explanation, unless it is very long."""
    if includes_what:
        yield from (f"**{_HEADINGS[content.kind]}**", quoting.format_quote(content.what))
    change_blocks, explanation_blocks = list(_render_change(content)), list(_render_explanation(content))
    is_change_first = sum(map(len, change_blocks)) <= _MAX_LEADING_CHANGE_LENGTH
    yield from change_blocks + explanation_blocks if is_change_first else explanation_blocks + change_blocks


def _render_change(content: Content) -> Iterator[str]:
    """Yield the blocks for the options, the tool and the payload."""
    for label, option in zip(get_option_labels(content.options), content.options, strict=True):
        yield from (f"**Option {label}**", quoting.format_quote(option))
    if content.tool:
        yield from ("**Tool**", quoting.format_wrapped_code(content.tool, has_line_numbers="\n" in content.tool))
    parts = split_payload(content.payload)
    if len(parts) == 1 and parts[0].key in (None, "diff") and not content.tool and _is_diff(parts[0]):
        # A lone diff has its own headings. The code span distinguishes the key `diff` from a string payload.
        yield from diffs.render_diff(parts[0].text, "`diff`" if parts[0].key else "diff")
    elif parts:
        heading = "**Its exact arguments**" if content.tool else "**Exactly what is applied**"
        yield f"{heading}, as JSON" if parts[0].is_json else heading  # distinguishes the number 1 from the string "1"
        yield from (block for part in parts for block in _render_payload_part(part))


def _render_explanation(content: Content) -> Iterator[str]:
    """Yield the blocks for why, how, the evidence and any other field."""
    fields = content.get_quoted_texts()
    for name in dict.fromkeys(("why", "how", "evidence", *fields)):
        if name not in _FIELDS_WITH_SECTIONS and any(fields[name]):
            yield f"**{name.replace('_', ' ').capitalize()}**"
            yield from map(quoting.format_quote, filter(None, fields[name]))


def _is_diff(part: PayloadPart) -> bool:
    return not part.is_json and looks_like_diff(part.text)


def sanitize_payload_part(part: PayloadPart) -> tuple[str, str]:
    """Return the path and text of a payload part, with secrets masked and hidden characters replaced."""
    return quoting.sanitize_json(part.key or ""), quoting.sanitize_json(
        part.text
    ) if part.is_json else quoting.sanitize_content(part.text)


def _render_payload_part(part: PayloadPart) -> Iterator[str]:
    path, text = sanitize_payload_part(part)
    if part.is_json:
        yield from diffs.render_code(text, "json")
        return
    if path:
        yield quoting.format_quote(quoting.SanitizedText(f"{path}:"))
    yield from diffs.render_diff(part.text, "diff") if _is_diff(part) else diffs.render_text(part.text)


def render_sightings(metadata: Mapping[str, Any]) -> Iterator[str]:
    """Yield the line that states the sighting count and the date of the first sighting."""
    sighting_count, first_seen = metadata["sightings"], metadata["first_seen"]
    yield f"**Seen {'once' if sighting_count == 1 else f'{sighting_count} times'}** in 30 days, first on {first_seen}."


def render_earlier_proposal(metadata: Mapping[str, Any]) -> Iterator[str]:
    """Yield the blocks that cite an earlier proposal of the same idea, if there is one."""
    if citation := metadata.get("earlier"):
        outcome = {"lapsed": "closed with no verdict", "awaiting": "still open"}.get(
            citation["status"], citation["status"]
        )
        yield f"This came up before, as {citation['identifier']} ({outcome})."
        if citation["reason"]:
            yield from ("Your words then:", quoting.format_quote(citation["reason"]))


def render_similar_proposals(metadata: Mapping[str, Any]) -> Iterator[str]:
    """Yield the section that lists similar proposals, if there are any."""
    if citations := metadata.get("lookalikes"):
        yield "**Lookalikes**"
        yield from (block for citation in citations for block in render_similar_citation(citation))


def render_gates(proposal: Proposal, metadata: Mapping[str, Any]) -> Iterator[str]:
    """Yield the sections that list the proposal's human steps and needs."""
    if proposal.human_steps:
        yield from ("**First, by hand**", "Approving files each as an issue for you.")
        yield from map(quoting.format_quote, proposal.human_steps)
    if needs := proposal.content.needs:
        citations = metadata.get("needs", {})
        yield "**It runs only after**"
        for need in filter(citations.__contains__, needs):
            yield from (f"{citations[need]['identifier']}:", quoting.format_quote(citations[need]["what"]))
        if uncited_needs := [f"`{need}`" for need in needs if need not in citations]:
            # Wrapped because an issue body is split only at line boundaries.
            yield fill(", ".join(uncited_needs), 2000, break_on_hyphens=False)


def render_labels(proposal: Proposal) -> Iterator[str]:
    """Yield the category, scope, source and thread, and a note if the agent attached `state`."""
    values = {name: getattr(proposal.content, name) for name in _LABEL_FIELDS}
    if lines := [f"{name}: {value}" for name, value in values.items() if value]:
        yield quoting.format_quote(" · ".join(lines))
    if proposal.content.state is not None and not proposal.is_reserved:
        yield "The agent attached its own state, which is handed back to it unchanged."


def render_similar_citation(citation: Mapping[str, Any]) -> Iterator[str]:
    """Yield the blocks that cite one similar proposal, with its status and the owner's reason."""
    relation = "has the same payload as" if citation.get("same_payload") else "looks like"
    yield from (
        f"It {relation} {citation['identifier']}, which is **{citation['status']}**:",
        quoting.format_quote(citation["what"]),
    )
    if citation["reason"]:
        yield from ("Your reason then:", quoting.format_quote(citation["reason"]))
