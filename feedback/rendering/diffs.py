"""Renders a payload's multi-line text as Markdown blocks: a diff after the list of its files, and other text as is."""

import json
from collections.abc import Iterator
from itertools import groupby

from feedback.rendering import quoting
from feedback.rendering.changed_lines import render_changed_lines
from proposals.model.diff import (
    EXECUTABLE_MODE,
    SUBMODULE_MODE,
    SYMLINK_MODE,
    Diff,
    DiffError,
    FileDiff,
    Operation,
    parse_diff,
    split_lines,
)

_CRLF_PLACEHOLDER = "⟦U+000D⟧\n"
_CRLF_NOTICE = "Every line below ends in CR LF."
_WIDTH_NOTICE = "Lines below are wider than a phone: scroll right."
_MAX_WRAPPED_LINES = 2000  # each wrapped line adds up to 14 bytes of markup
_OPERATION_LABELS = {
    Operation.CREATE: "new",
    Operation.DELETE: "deleted",
    Operation.RENAME: "renamed",
    Operation.COPY: "copied",
    Operation.FILL: "new or was empty",
}
_MODE_LABELS = {EXECUTABLE_MODE: "executable", SYMLINK_MODE: "link", SUBMODULE_MODE: "submodule"}


def render_code(text: str, language: str = "") -> Iterator[str]:
    """Yield `text` as a code block if that fits a phone's screen, and otherwise as code that wraps."""
    text = quoting.sanitize_content(text)
    block = quoting.format_code_block(text, language)
    if not quoting.exceeds_phone_width(block):
        yield block
    elif block.count("\n") > _MAX_WRAPPED_LINES:
        yield from (_WIDTH_NOTICE, block)
    else:  # JSON needs no line numbers, because its strings are quoted and have no line breaks
        yield quoting.format_wrapped_code(text, has_line_numbers=language != "json" and "\n" in text)


def render_text(text: str) -> Iterator[str]:
    """Yield `text` as code. If all of its lines end in CRLF, one note replaces their placeholders."""
    if _has_only_crlf(text):
        yield _CRLF_NOTICE
    yield from render_code(_remove_cr(text) if _has_only_crlf(text) else text)


def render_diff(text: str, name: str) -> Iterator[str]:
    """Yield the changed lines, the list of files and the diff, which the heading calls `name`.

    If `text` does not parse, the error replaces the changed lines and the list.
    """
    try:
        diff = parse_diff(text)
    except DiffError as error:
        yield f"**The exact {name}** is not a valid git diff, so its files are not listed. Read all of it."
        yield quoting.format_quote(str(error))
        yield from _render_diff_block(text, _has_only_crlf(text))
        return
    yield from render_changed_lines(text, [_quote_path(file.new_path) for file in diff.files])
    yield f"**The exact {name}**"
    yield quoting.format_wrapped_code("\n".join(map(_describe_file, diff.files)))

    hunk_lines = [line for file in diff.files for line in file.get_lines(" +-")]
    is_crlf = bool(hunk_lines) and all(line.endswith("\r\n") for line in hunk_lines)
    for is_message, segment in _split_segments(text, diff):
        if is_message:
            yield from ("Text from the patch's commit, which is not applied:", *render_text(segment))
        else:
            yield from _render_diff_block(segment, is_crlf)


def _render_diff_block(text: str, is_crlf: bool) -> Iterator[str]:
    """Yield a diff's code block, after notices of its width and, if `is_crlf`, of its line endings."""
    block = quoting.format_code_block(_remove_cr(text) if is_crlf else text, "diff")
    if is_crlf:
        yield _CRLF_NOTICE if _has_only_crlf(text) else "The files' lines below all end in CR LF."
    if quoting.exceeds_phone_width(block):
        yield _WIDTH_NOTICE
    yield block


def _has_only_crlf(text: str) -> bool:
    return 0 < text.count("\r\n") == text.count("\n")


def _remove_cr(text: str) -> quoting.SanitizedText:
    return quoting.SanitizedText(quoting.sanitize_content(text).replace(_CRLF_PLACEHOLDER, "\n"))


def _split_segments(text: str, diff: Diff) -> Iterator[tuple[bool, str]]:
    """Separate commit messages from file sections, so that a message's "- item" is not coloured as a removal."""
    message_indexes = {index for message_range in diff.message_ranges for index in message_range}
    for is_message, lines in groupby(enumerate(split_lines(text)), lambda item: item[0] in message_indexes):
        if (segment := "".join(line for _, line in lines)).strip():
            yield is_message, segment


def _describe_file(file: FileDiff) -> str:
    """Return one entry of the list. The counts come first, where a path cannot imitate them."""
    labels = [_OPERATION_LABELS[file.operation]] if file.operation in _OPERATION_LABELS else []
    if file.old_mode:
        labels.append(f"mode {file.old_mode} to {file.new_mode}")
    elif file.new_mode in _MODE_LABELS:
        labels.append(_MODE_LABELS[file.new_mode])
    paths = " → ".join(map(_quote_path, dict.fromkeys((file.old_path, file.new_path))))
    return f"+{len(file.get_lines('+'))} -{len(file.get_lines('-'))} {', '.join(labels) or 'changed'}: {paths}"


def _quote_path(path: str) -> str:
    """Quote a path that could be misread as a second entry, a rename or another path."""
    is_plain = path == path.strip() and not any(character in path for character in '\n"→')
    return path if is_plain else json.dumps(path, ensure_ascii=False)
