"""Renders a diff's changed lines as block quotes, which wrap on a phone, with the changed words emphasised.

This view collapses whitespace and omits the context, so the exact diff always follows it. Every change that it omits is
announced by a notice.
"""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, groupby
from pathlib import PurePosixPath

from feedback.rendering import quoting
from proposals.model.diff import REGULAR_MODE, DiffError, FileDiff, Operation, parse_diff
from proposals.model.merging import count_common_prefix

_PROSE_SUFFIXES = {"", ".adoc", ".j2", ".jinja", ".markdown", ".md", ".mdc", ".mdx", ".prompt", ".rst", ".txt"}
_MAX_CODE_LINES = 12  # per run of changed lines; a longer run of code is more readable in the diff
_MAX_LINE_BYTES = 5000  # a line cannot be split between comments, and a tracker's autolinks can quintuple its size
_MAX_TOTAL_BYTES = 20_000
_MAX_COMPARED_ITEMS = 600  # lines or words; comparison takes quadratic time or worse

_FILE_OPERATION_NOTICE = (
    "**This also creates, deletes, renames or copies a file, or sets its mode.** See the list below."
)
_WHITESPACE_NOTICE = "**Indentation and other whitespace are not shown above.** Check them in the diff below."

ChangedRange = tuple[int, int, int, int]  # the start and end indexes of the removed items, then of the added items


def render_changed_lines(diff_text: str, paths: Sequence[str]) -> Iterator[str]:
    """Yield the blocks for `diff_text`, whose files have the display names `paths`.

    There are none if it changes only code lines that fit a phone's screen.
    """
    # The whole diff is masked at once, because a secret can span lines or be identified by its context.
    try:
        files = parse_diff(quoting.sanitize_content(diff_text).replace("⟦U+000D⟧\n", "\n")).files
    except DiffError:  # a mask replaced several lines
        return
    is_needed = any(_is_prose(file) or quoting.exceeds_phone_width("".join(file.get_lines("+-")), 1) for file in files)
    if not is_needed or len(files) != len(paths):
        return
    blocks, remaining_bytes, omitted_count = [], _MAX_TOTAL_BYTES, 0
    omits_whitespace = "\r\n" in diff_text  # `files` has normalised line endings
    for file, path in zip(files, paths, strict=True):
        path_line = quoting.format_wrapped_code(path)
        paragraphs: list[str] = []
        for removed, added in _iter_changed_runs(file):
            fits = sum(map(len, removed + added)) <= remaining_bytes
            is_eligible = fits and (_is_prose(file) or len(removed + added) <= _MAX_CODE_LINES)
            lines = _render_run(removed, added) if is_eligible else []
            sizes = [len(line.encode()) for line in lines]
            if lines and max(sizes) <= _MAX_LINE_BYTES and sum(sizes) <= remaining_bytes:
                paragraphs.append("  \n".join(lines))
                remaining_bytes -= sum(sizes) + len(path_line)
                omits_whitespace |= _has_omitted_whitespace(removed, added)
            else:
                omitted_count += len(removed + added)
        blocks += [f"{path_line}  \n" + "\n>\n".join(paragraphs)] if paragraphs else []
    if not blocks:
        return
    yield from ("**Changed lines**", *blocks)
    if omitted_count:
        yield f"**Not every changed line is above.** The diff below has {omitted_count:,} more."
    if omits_whitespace:
        yield _WHITESPACE_NOTICE
    if any(map(_has_omitted_operation, files)):
        yield _FILE_OPERATION_NOTICE


def find_changed_ranges(old: list[str], new: list[str]) -> list[ChangedRange]:
    """Return the index ranges that differ between `old` and `new`.

    If more than `_MAX_COMPARED_ITEMS` remain without the common prefix and suffix, they are returned as one range.
    """
    prefix_length = count_common_prefix(old, new)
    suffix_length = count_common_prefix(old[prefix_length:][::-1], new[prefix_length:][::-1])
    old, new = old[prefix_length : len(old) - suffix_length], new[prefix_length : len(new) - suffix_length]
    if max(len(old), len(new)) > _MAX_COMPARED_ITEMS:
        return [(prefix_length, prefix_length + len(old), prefix_length, prefix_length + len(new))]
    opcodes = SequenceMatcher(None, old, new).get_opcodes()
    return [
        (prefix_length + old_start, prefix_length + old_end, prefix_length + new_start, prefix_length + new_end)
        for tag, old_start, old_end, new_start, new_end in opcodes
        if tag != "equal"
    ]


def _is_prose(file: FileDiff) -> bool:
    return PurePosixPath(file.new_path).suffix.lower() in _PROSE_SUFFIXES


def _has_omitted_operation(file: FileDiff) -> bool:
    """Return whether `file` has a change besides its hunks. A new regular file's hunk implies its creation."""
    is_content_only = file.operation in {Operation.MODIFY, Operation.CREATE, Operation.FILL} and bool(file.hunks)
    return not is_content_only or file.old_mode is not None or file.new_mode not in {None, REGULAR_MODE}


def _has_omitted_whitespace(removed: list[str], added: list[str]) -> bool:
    """Return whether `_render_run` drops whitespace, other than indentation common to all of `removed` and `added`."""
    indentation = removed[0].removesuffix(removed[0].lstrip(" \t")) if removed and added else ""
    return any(line != f"{indentation}{' '.join(line.split())}\n" for line in removed + added)


def _iter_changed_runs(file: FileDiff) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the removed and the added lines of each run of consecutive changed lines."""
    for hunk in file.hunks:
        for is_context, group in groupby(hunk.lines, lambda line: line.sign == " "):
            if not is_context:
                run = list(group)
                yield [line.text for line in run if line.sign == "-"], [line.text for line in run if line.sign == "+"]


def _render_run(removed: list[str], added: list[str]) -> list[str]:
    """Return a block quote line for each line, with the removed words struck through and the added words in bold."""
    ranges = find_changed_ranges(" ".join(removed).split(), " ".join(added).split())
    removed_indexes = {index for start, end, _, _ in ranges for index in range(start, end)}
    added_indexes = {index for _, _, start, end in ranges for index in range(start, end)}
    return [*_render_lines(removed, removed_indexes, "-", "~~"), *_render_lines(added, added_indexes, "+", "**")]


def _render_lines(lines: list[str], changed_indexes: set[int], sign: str, emphasis: str) -> Iterator[str]:
    """Yield each of `lines` after `sign`. `changed_indexes` count the words of all `lines`.

    Only whole words are emphasised, because emphasis is reliable for arbitrary text only between spaces.
    """
    word_lists = [line.split() for line in lines]
    for words, offset in zip(word_lists, accumulate(map(len, word_lists), initial=0), strict=False):
        fragments = [f"> `{sign}`"]
        for is_changed, group in groupby(enumerate(words, offset), lambda item: item[0] in changed_indexes):
            text = quoting.escape_inline(quoting.SanitizedText(" ".join(word for _, word in group)))
            fragments.append(f"{emphasis}{text}{emphasis}" if is_changed else text)
        yield " ".join(fragments)
