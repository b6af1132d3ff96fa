"""Renders issue titles and bodies for proposals, human steps and the held-proposal summary.

A proposal's issue shows one complete revision, formatted for a phone.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, NotRequired, TypedDict

from feedback.rendering import quoting, sections
from feedback.rendering.issue_header import render_header
from feedback.rendering.sections import render_similar_citation
from proposals.model.content import get_option_labels
from proposals.model.proposal import Proposal

# The lowest reported limit for a description is 65,535, in an unknown unit. No limit is known for a comment.
# A comment contains one chunk of this many bytes. A description contains two: the change and its metadata.
MAX_CHUNK_BYTES = 30_000
MAX_HEADER_BYTES = 3_500  # with the two chunks, the instructions and the footer, this fits in a description

_LINKABLE = re.compile(r"(?<![\w.:/@+-])[\w.:/@+-]*?(?:\w\.[a-z]{2}|://|\w@\w)[^\s<>\[\]()]*+", re.IGNORECASE)
_LINK_OVERHEAD_BYTES = len("[](<https://>)")

_APPROVAL_INSTRUCTIONS = "Label it **Approved**, or comment `approve`."
_OTHER_VERDICT_INSTRUCTIONS = "Or `reject` + why, `deepen` + what, `defer`."
_CALL_INSTRUCTIONS = "Comment `approve` to run it once, as shown."
_OTHER_CALL_INSTRUCTIONS = "Or `approve now`, `not yet`, `reject` + why."
_REQUEST_COPY_NOTICE = "This is a copy of signoff's comment below. If they differ, the comment counts."
_REQUEST_POINTER = "The agent's {} is in signoff's comment directly below."
_OPTION_INSTRUCTIONS = "Comment with an option's {} or its words, or `reject` to decline."
_FREE_TEXT_INSTRUCTIONS = "Your next comment is the answer. Comment `reject` alone to decline."
_STEP_INSTRUCTIONS = "Then {}comment `done`. Comment `skip` if it is not needed."
_APPROVAL_CODE_INSTRUCTIONS = (
    "To approve this one, comment `approve` and the code that was sent to you separately. "
    "The Approved label does not count."
)
_ANSWER_CODE_INSTRUCTIONS = (
    "Put the code that was sent to you separately before your answer. Without it, no answer counts."
)
_STEP_CODE_INSTRUCTIONS = (
    "Then comment `done`, or `skip` if it is not needed, with the code that was sent to you separately. "
    "Only that counts: closing this issue does not."
)
_FOOTER = re.compile(
    r"signoff `(?P<proposal_id>p-[-0-9a-f]+)` · .*?(?: · ledger `(?P<ledger>[^`]+)`)?"
    r" · fingerprint `(?P<fingerprint>[0-9a-f]+)`"
)
_FOOTER_SUMMARY = "Identifiers"
_FOLD_END_MARKERS = ("+++", ">>>", "</details>")  # as sent to Linear, as its editor may save it, and on a forge
_LEDGER_FOOTER_PREFIX = "signoff · ledger "  # of a step or summary issue

ASK_COMMAND_INSTRUCTIONS = "Comment `ask` and a number, such as `ask 1`, and that one is filed for your verdict."


def estimate_stored_bytes(text: str) -> int:
    """Estimate the maximum size of `text` in bytes after the tracker escapes its brackets and autolinks addresses."""
    link_bytes = sum(
        len(word.encode()) + _LINK_OVERHEAD_BYTES * max(1, word.count("@")) for word in _LINKABLE.findall(text)
    )
    return len(text.encode()) + link_bytes + text.count("[") + text.count("]")


def split_into_chunks(blocks: Iterable[str]) -> list[list[str]]:
    """Group Markdown `blocks`, in order, into chunks that fit the size limit of one comment.

    A block is split only at a line boundary. A code block that is split is closed, and reopened in the next chunk.
    """
    chunks: list[list[str]] = [[]]
    remaining_bytes = MAX_CHUNK_BYTES
    for block in blocks:
        lines = block.split("\n")
        opening, closing = ([lines.pop(0)], [lines.pop()]) if block.startswith("```") else ([], [])
        overhead_bytes = len("".join(opening + closing)) + 4
        chunk_lines: list[str] = []
        remaining_bytes -= overhead_bytes
        for line in lines:
            line_bytes = estimate_stored_bytes(line) + 1
            if line_bytes > remaining_bytes and (chunk_lines or chunks[-1]):
                if chunk_lines:
                    chunks[-1].append("\n".join(opening + chunk_lines + closing))
                chunks.append([])
                chunk_lines, remaining_bytes = [], MAX_CHUNK_BYTES - overhead_bytes
            chunk_lines.append(line)
            remaining_bytes -= line_bytes
        chunks[-1].append("\n".join(opening + chunk_lines + closing))
    return chunks


class Citation(TypedDict):
    """An earlier proposal that an issue refers to."""

    identifier: str
    status: str
    what: str
    reason: str
    same_payload: NotRequired[bool]


class HeldSummaryEntry(TypedDict):
    """One proposal in the held-proposal summary."""

    id: str
    content: dict[str, Any]  # the content when the summary was created
    sightings: int
    rejection: Citation


class IssueMetadata(TypedDict, total=False):
    """The metadata that an issue shows in addition to the agent's content."""

    ledger: str
    sightings: int
    first_seen: str
    earlier: Citation
    lookalikes: list[Citation]
    needs: dict[str, Citation]
    conflicts: list[str]  # the identifiers of the open issues whose diffs change the same lines
    recovered: bool  # the proposal was recovered from its issue, and its original content is lost
    entries: list[HeldSummaryEntry]
    until: float  # when a held-proposal summary is archived


class IssueText(NamedTuple):
    title: str
    description: str


class Footer(NamedTuple):
    proposal_id: str
    fingerprint: str
    ledger: str | None = None  # None on an issue that predates ledger names


def read_footer(description: str) -> Footer | None:
    """Parse the footer of a proposal's issue in `description`, or return None."""
    footer_match = _FOOTER.fullmatch(_get_footer_line(description))
    return Footer(**footer_match.groupdict()) if footer_match else None


def has_footer(description: str) -> bool:
    """Return whether `description` ends in the footer of any kind of issue, of this ledger or another one."""
    return read_footer(description) is not None or _get_footer_line(description).startswith(_LEDGER_FOOTER_PREFIX)


def _get_footer_line(description: str) -> str:
    """Return the last line of `description`, or of the fold that ends it. That line never has agent text."""
    text, _, last_line = description.replace("\\", "").strip().rpartition("\n")
    return text.rstrip().rpartition("\n")[2] if last_line in _FOLD_END_MARKERS else last_line


def _fold_blocks(summary: str, blocks: Sequence[str]) -> str:
    """Return `blocks` in a collapsed section. The syntax is Linear's, and the forge adapter translates it."""
    return "\n\n".join([f"+++ {summary}", *blocks, "+++"])


def render_ledger_footer(ledger_name: str) -> str:
    """Return the footer of a step or summary issue."""
    return _fold_blocks(_FOOTER_SUMMARY, [f"{_LEDGER_FOOTER_PREFIX}`{ledger_name}`"])


def render_proposal_issue(
    proposal: Proposal, metadata: IssueMetadata, requires_code: bool = False, has_unlogged_period: bool = False
) -> IssueText:
    """Return the title and description of a proposal's issue. It optionally asks for a confirmation code.

    The description of a call or question is a copy of `render_request_comments`. With `has_unlogged_period` it only
    refers to those comments, because a member could edit a copy and restore it without leaving history.
    """
    content, is_copy = proposal.content, proposal.policy.is_shown_in_comments
    change_blocks, metadata_blocks, extra_parts = _split_proposal(proposal, metadata)
    if extra_parts and is_copy:
        change_blocks = ["**This is only the beginning.** signoff's comments below show all of it.", *change_blocks]
    elif extra_parts:
        count_text = "1 more part follows" if len(extra_parts) == 1 else f"{len(extra_parts)} more parts follow"
        notice = f"**{count_text}** in signoff's comments below. Approving covers every part."
        change_blocks = [_format_part_heading(proposal, 1, len(extra_parts) + 1), *change_blocks, notice]
    blocks = sections.append_legend(_render_bounded_header(proposal, metadata) + change_blocks + metadata_blocks)
    instructions = _REQUEST_COPY_NOTICE if is_copy and blocks else _render_instructions(proposal, requires_code)
    if is_copy and has_unlogged_period:
        blocks, instructions = [], _REQUEST_POINTER.format(content.kind)
    ledger_text = f"ledger `{name}` · " if (name := metadata.get("ledger")) else ""
    footer = (
        f"signoff `{proposal.id}` · revision {proposal.revision} · digest `{content.digest[:12]}` · "
        f"{ledger_text}fingerprint `{content.fingerprint}`"
    )
    description = "\n\n".join([*blocks, instructions, _fold_blocks(_FOOTER_SUMMARY, [footer])])
    return IssueText(quoting.format_issue_title(content.what), description)


def render_continuation_comments(proposal: Proposal, metadata: IssueMetadata) -> list[str]:
    """Return the comments for the content that does not fit in the description. Usually there are none."""
    if proposal.policy.is_shown_in_comments:
        return []
    extra_parts = _split_proposal(proposal, metadata)[2]
    return [
        "\n\n".join([_format_part_heading(proposal, number, len(extra_parts) + 1), *sections.append_legend(blocks)])
        for number, blocks in enumerate(extra_parts, 2)
    ]


def render_request_comments(
    proposal: Proposal, metadata: IssueMetadata, requires_code: bool = False, folds_content: bool = False
) -> list[str]:
    """Return the comments that show a call or question. The last one explains how to answer.

    With `folds_content`, content that fits one comment is collapsed. Pass it only if no edit of the description can
    go unnoticed, and never for Linear, where a `+++` line in the agent's code could end the fold.
    """
    content = proposal.content
    all_blocks = [
        *sections.render_content(content),
        *sections.render_labels(proposal),
        *sections.render_earlier_proposal(metadata),
        *sections.render_similar_proposals(metadata),
        *sections.render_gates(proposal, metadata),
    ]
    parts = [sections.append_legend(blocks) for blocks in split_into_chunks(all_blocks)]
    if folds_content and len(parts) == 1:
        parts = [[_fold_blocks(f"The {content.kind}, as shown above", parts[0])]]
    parts[-1].append(_render_instructions(proposal, requires_code))
    if proposal.deadline:
        parts[-1].append(f"It expires on {datetime.fromtimestamp(proposal.deadline, UTC):%Y-%m-%d at %H:%M} UTC.")
    if len(parts) > 1:
        parts = [
            [_format_part_heading(proposal, number, len(parts)), *blocks] for number, blocks in enumerate(parts, 1)
        ]
    return ["\n\n".join(blocks) for blocks in parts]


def render_step_issue(
    text: str, parent: str | None, requires_code: bool = False, closing_counts: bool = True
) -> IssueText:
    """Return the issue text for the human step `text` of the issue `parent`.

    `requires_code`: the owner must give a confirmation code. `closing_counts`: completing the issue completes the step.
    """
    default_instructions = _STEP_INSTRUCTIONS.format("complete this issue or " if closing_counts else "")
    instructions = f"{_STEP_CODE_INSTRUCTIONS if requires_code else default_instructions} Never paste a secret here."
    summary = f"{parent} is approved, and waits for you to do this by hand"
    blocks = [f"{summary}."] if _is_title_exact(text) else [f"{summary}:", quoting.format_quote(text)]
    return IssueText(quoting.format_issue_title(text), "\n\n".join([*blocks, instructions]))


def _is_title_exact(text: str) -> bool:
    """Return whether the issue title for `text` is neither shortened nor altered, so the body need not repeat it."""
    return quoting.format_issue_title(text) == text


def _render_bounded_header(proposal: Proposal, metadata: IssueMetadata) -> list[str]:
    """Return the header, without the last lines of its largest block quotes if it exceeds `MAX_HEADER_BYTES`.

    It has its own limit, so that a new preflight result does not move lines of the change between parts.
    """
    blocks, notices = render_header(proposal, metadata.get("conflicts", [])), []
    while estimate_stored_bytes("\n\n".join(blocks)) > MAX_HEADER_BYTES:
        index = blocks.index(max((block for block in blocks if block.startswith(">")), key=estimate_stored_bytes))
        blocks[index] = blocks[index].rpartition("\n")[0].rstrip()
        notices = ["The worker's report is too long to show in full."]
    return [*filter(None, blocks), *notices]


def _split_proposal(proposal: Proposal, metadata: IssueMetadata) -> tuple[list[str], list[str], list[list[str]]]:
    """Return the first chunk of the change, the first chunk of the metadata, and all remaining chunks.

    The two are chunked separately, so that a new sighting or step does not move lines of the change between parts.
    """
    content_blocks = sections.render_content(proposal.content, not _is_title_exact(proposal.content.what))
    change_blocks, *extra_change_chunks = split_into_chunks(content_blocks)
    metadata_blocks, *extra_metadata_chunks = split_into_chunks(
        [
            *(sections.render_sightings(metadata) if proposal.policy.is_idea else ()),
            *sections.render_earlier_proposal(metadata),
            *sections.render_labels(proposal),
            *sections.render_similar_proposals(metadata),
            *sections.render_gates(proposal, metadata),
        ]
    )
    return change_blocks, metadata_blocks, extra_change_chunks + extra_metadata_chunks


def _format_part_heading(proposal: Proposal, part_number: int, part_count: int) -> str:
    return f"**Revision {proposal.revision}, part {part_number} of {part_count}**"


def _render_instructions(proposal: Proposal, requires_code: bool) -> str:
    """Return at most two lines that say how to answer."""
    if proposal.policy.takes_answer:
        lines = [_FREE_TEXT_INSTRUCTIONS, *[_ANSWER_CODE_INSTRUCTIONS] * requires_code]
        if labels := get_option_labels(proposal.content.options):
            lines[0] = _OPTION_INSTRUCTIONS.format("number" if labels[0].isdigit() else "letter")
        return "  \n".join(lines)
    approval, alternatives = (
        (_APPROVAL_INSTRUCTIONS, _OTHER_VERDICT_INSTRUCTIONS)
        if proposal.policy.is_idea
        else (_CALL_INSTRUCTIONS, _OTHER_CALL_INSTRUCTIONS)
    )
    return f"{_APPROVAL_CODE_INSTRUCTIONS if requires_code else approval}  \n{alternatives}"


def render_held_summary(entries: Sequence[HeldSummaryEntry], date: str) -> IssueText:
    """Return the issue text of the held-proposal summary for `date`."""
    blocks = [f"these recur, but look like ideas that you rejected, so they were held. {ASK_COMMAND_INSTRUCTIONS}"]
    for number, entry in enumerate(entries, 1):
        blocks += [
            f"### {number}. Seen {entry['sightings']}×",
            quoting.format_quote(quoting.truncate_text(entry["content"]["what"], 400)),
        ]
        blocks += render_similar_citation(entry["rejection"])
    return IssueText(f"Held proposals, {date}", "\n\n".join(blocks))
