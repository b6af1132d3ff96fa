"""Renders the differences between two revisions of a proposal."""

from collections.abc import Iterator

from feedback.rendering import quoting
from feedback.rendering.changed_lines import find_changed_ranges
from feedback.rendering.sections import sanitize_payload_part
from proposals.model.content import Content, to_canonical_json
from proposals.model.payload import split_payload

MAX_DIFF_LENGTH = 4000  # characters; the issue body always shows the complete revision
_CONTEXT_WORD_COUNT = 4  # unchanged words on each side of a change
_WORD_DIFF_LEGEND = "Words ~~removed~~ and **added**:"


def describe_changes(old: Content, new: Content) -> str:
    """Return Markdown that lists the changed fields, with a word diff and a line diff if each fits its limit."""
    before, after = _get_field_lines(old), _get_field_lines(new)
    changed = [name for name in after if to_canonical_json(getattr(old, name)) != to_canonical_json(getattr(new, name))]
    diff_lines: list[str] = []
    word_diffs: list[str] = []
    for name in changed:
        old_lines, new_lines = before[name], after[name]
        diff_lines.append(f"{name}:")
        context_end = 0
        for start, end, new_start, new_end in find_changed_ranges(old_lines, new_lines):
            removed, added = old_lines[start:end], new_lines[new_start:new_end]
            diff_lines += [f" {line}" for line in old_lines[max(start - 1, context_end) : start]]
            diff_lines += [f"-{line}" for line in removed] + [f"+{line}" for line in added]
            diff_lines += [f" {line}" for line in old_lines[end : end + 1]]
            context_end = end + 1
            if removed and added and sum(map(len, word_diffs)) <= MAX_DIFF_LENGTH:
                highlighted = " ".join(_render_word_diff(" ".join(removed).split(), " ".join(added).split()))
                word_diffs += [f"> {name}: {highlighted}"] if highlighted else []
    blocks = [f"Changed: {', '.join(changed)}."]
    if word_diffs and sum(map(len, word_diffs)) <= MAX_DIFF_LENGTH:
        blocks += [_WORD_DIFF_LEGEND, *word_diffs]
    if len(diff_text := "\n".join(diff_lines)) <= MAX_DIFF_LENGTH:
        blocks.append(quoting.format_code_block(quoting.SanitizedText(diff_text), "diff"))
    else:
        blocks.append("The lines that changed are too many to repeat here. The issue shows the whole revision.")
    return "\n\n".join(blocks)


def _render_word_diff(old: list[str], new: list[str]) -> Iterator[str]:
    """Yield Markdown fragments with the removed words struck through and the added words in bold.

    Only whole words are highlighted, because emphasis is reliable for arbitrary text only between spaces.
    """
    changes, previous_end = find_changed_ranges(old, new), 0
    for index, (start, end, new_start, new_end) in enumerate(changes):
        yield from _render_context_words(
            old[previous_end:start], _CONTEXT_WORD_COUNT if index else 0, _CONTEXT_WORD_COUNT
        )
        for run, emphasis in ((old[start:end], "~~"), (new[new_start:new_end], "**")):
            if run:
                yield f"{emphasis}{quoting.escape_inline(quoting.SanitizedText(' '.join(run)))}{emphasis}"
        previous_end = end
    if changes:
        yield from _render_context_words(old[previous_end:], _CONTEXT_WORD_COUNT, 0)


def _render_context_words(words: list[str], leading_count: int, trailing_count: int) -> Iterator[str]:
    """Yield unchanged `words` as Markdown, eliding all but the first `leading_count` and last `trailing_count`."""
    if len(words) > leading_count + trailing_count + 1:
        words = [*words[:leading_count], "…", *words[len(words) - trailing_count :]]
    if words:
        yield quoting.escape_inline(quoting.SanitizedText(" ".join(words)))


def _get_field_lines(content: Content) -> dict[str, list[str]]:
    """Return the masked lines of each field. `state` has none, because the owner is told only that it changed."""
    texts = content.get_quoted_texts() | {
        "payload": [text for part in split_payload(content.payload) for text in sanitize_payload_part(part)]
    }
    for name, value in content.to_json().items():
        if name not in texts:
            texts[name] = [] if name == "state" or value is None else [str(value)]
    return {
        name: [line for text in field_texts if text for line in quoting.sanitize_content(text).split("\n")]
        for name, field_texts in texts.items()
    }
