"""The three-way merge of a file's hunks with the changes made to that file since the diff was written."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, takewhile
from operator import eq
from typing import NamedTuple

from proposals.model.diff import DiffCause, DiffError, FileDiff, Hunk, HunkLine, split_lines
from proposals.model.patching import iter_matches, matches_at_index

_MAX_CONTEXT = 50  # lines compared on each side, to tell similar blocks apart
_COPY_CONFLICT = "another commit added or removed a similar block, so line {line} is ambiguous"


class Edit(NamedTuple):
    """The replacement of the lines from `start` up to `end` by `added`. For an insertion, `start` equals `end`."""

    start: int
    end: int
    added: tuple[str, ...]
    line_number: int  # of its hunk's header in the diff


def iter_edits(hunk: Hunk) -> Iterator[Edit]:
    """Yield one edit for each run of changed lines in `hunk`."""
    end = hunk.old_index
    for is_context, group in groupby(hunk.lines, lambda line: line.sign == " "):
        run = Hunk(end, tuple(group), hunk.line_number)
        removed, added = run.get_lines(" -"), run.get_lines("+")
        start, end = end, end + len(removed)
        if is_context:
            continue
        # Appending to a file without a final newline removes its last line and adds it again.
        if len(removed) == 1 and len(added) > 1 and removed[0] == added[0].removesuffix("\n").removesuffix("\r"):
            start, added = end, added[1:]
        yield Edit(start, end, tuple(added), hunk.line_number)


def get_line_ending(lines: Sequence[str]) -> str:
    """Return the line terminator that most of `lines` use."""
    return "\r\n" if 2 * sum(line.endswith("\r\n") for line in lines) >= max(len(lines), 1) else "\n"


def build_hunks(edits: Sequence[Edit], lines: Sequence[str]) -> tuple[Hunk, ...]:
    """Return `edits` as zero-context hunks for `lines`, with a terminator on each line that is no longer the last."""
    hunks, ending = [], get_line_ending(lines[:-1])
    for start, end, added, line_number in edits:
        if lines and start == len(lines) and not lines[-1].endswith("\n"):
            start, added = start - 1, (lines[-1] + ending, *added)
        if added and end < len(lines) and not added[-1].endswith("\n"):
            added = (*added[:-1], added[-1] + ending)
        hunk_lines = [HunkLine("-", text) for text in lines[start:end]] + [HunkLine("+", text) for text in added]
        hunks.append(Hunk(start, tuple(hunk_lines), line_number))
    return tuple(hunks)


def merge_hunks(file: FileDiff, upstream_hunks: Sequence[Hunk], base_content: str, content: str) -> FileDiff:
    """Return `file` with its changes moved from `base_content`, which it was written for, to `content`.

    `upstream_hunks` is the zero-context diff between those versions. An insertion goes after the lines that upstream
    inserted at the same position. Raise DiffError on a conflict, or if a change could belong to two blocks.
    """
    upstream, merged = _Upstream(upstream_hunks, split_lines(base_content), split_lines(content)), []
    for hunk in file.hunks:
        # If the stated lines match too, a copy of the block is now there, and the line numbers identify it.
        if upstream.get_shift(hunk.old_index) and _matches_with_context(hunk, upstream.lines):
            raise _build_conflict_error(file, hunk.line_number, f"line {hunk.old_index + 1} starts a copy of the hunk")
        for edit in iter_edits(hunk):
            if isinstance(shift := upstream.find_shift(edit), str):
                raise _build_conflict_error(file, edit.line_number, shift.format(line=edit.start + 1))
            merged.append(edit._replace(start=edit.start + shift, end=edit.end + shift))
    return replace(file, hunks=build_hunks(merged, upstream.lines))


class _Upstream:
    """The changes from `base_lines` to `lines`.

    Where lines repeat, a diff is one of several alignments, and git's choice does not show which block is which.
    """

    def __init__(self, hunks: Sequence[Hunk], base_lines: list[str], lines: list[str]) -> None:
        self.base_lines, self.lines = base_lines, lines
        self._edits = [edit for hunk in hunks for edit in iter_edits(hunk)]
        self._ends = [edit.end for edit in self._edits]
        self._shifts = [0, *accumulate(len(edit.added) - (edit.end - edit.start) for edit in self._edits)]
        self._added_indexes: defaultdict[str, list[int]] = defaultdict(list)  # in `lines`, by text
        self._removed_indexes: defaultdict[str, list[int]] = defaultdict(list)  # in `base_lines`, by text
        for edit, shift in zip(self._edits, self._shifts, strict=False):
            for index, text in enumerate(edit.added, edit.start + shift):
                self._added_indexes[text].append(index)
            for index in range(edit.start, edit.end):
                self._removed_indexes[base_lines[index]].append(index)

    def get_shift(self, index: int) -> int:
        """Return how many lines upstream added, net, before the base line `index`."""
        return self._shifts[bisect_right(self._ends, index)]

    def find_shift(self, edit: Edit) -> int | str:
        """Return the number of lines by which `edit` moves, or why it conflicts, with a `{line}` placeholder."""
        shift = self.get_shift(edit.start)
        first, last = bisect_left(self._ends, edit.start), bisect_right(self._ends, edit.end)
        for upstream in self._edits[max(first - 1, 0) : last + 1]:
            if reason := _find_conflict(edit, upstream):
                return reason
            if edit.start < edit.end:
                continue
            earliest, latest = self._get_slide_range(upstream)
            if not upstream.added and earliest < edit.start <= latest:
                return "another commit deleted the lines before line {line}"
            if upstream.start == upstream.end and earliest <= edit.start < latest:
                is_same_position = self._get_slide_range(edit)[1] >= latest
                if edit.start > earliest and not is_same_position:
                    return _COPY_CONFLICT
                shift += len(upstream.added) * (is_same_position - (upstream.start <= edit.start))
        return _COPY_CONFLICT if edit.start < edit.end and self._has_rival_block(edit, shift) else shift

    def _get_slide_range(self, edit: Edit) -> tuple[int, int]:
        """Return the earliest start and the latest end at which an insertion or a deletion has the same result."""
        block, start, end = edit.added or self.base_lines[edit.start : edit.end], edit.start, edit.end
        while start > 0 and self.base_lines[start - 1] == block[(start - edit.start - 1) % len(block)]:
            start -= 1
        while end < len(self.base_lines) and self.base_lines[end] == block[(end - edit.end) % len(block)]:
            end += 1
        return start, end

    def _has_rival_block(self, edit: Edit, shift: int) -> bool:
        """Return whether upstream added or removed a copy of the edited lines that has more context on either side."""
        removed = self.base_lines[edit.start : edit.end]
        rivals = {
            pair
            for offset, text in enumerate(removed)
            for pair in (
                *((edit.start, index - offset) for index in self._added_indexes.get(text, ())),
                *((index - offset, edit.start + shift) for index in self._removed_indexes.get(text, ())),
            )
        }
        before, after = self._measure_context(edit.start, edit.start + shift, len(removed))
        contexts = (
            self._measure_context(base_index, index, len(removed))
            for base_index, index in rivals
            if self.base_lines[base_index : base_index + len(removed)] == self.lines[index : index + len(removed)]
            and min(base_index, index) >= 0
        )
        return any(rival_before > before or rival_after > after for rival_before, rival_after in contexts)

    def _measure_context(self, base_index: int, index: int, length: int) -> tuple[int, int]:
        """Return how many lines are equal before and after `length` lines at `base_index` and at `index`."""
        sides = [(self.base_lines, base_index), (self.lines, index)]
        preceding = (lines[max(start - _MAX_CONTEXT, 0) : start][::-1] for lines, start in sides)
        following = (lines[start + length : start + length + _MAX_CONTEXT] for lines, start in sides)
        return count_common_prefix(*preceding), count_common_prefix(*following)


def count_common_prefix(first: list[str], second: list[str]) -> int:
    """Return the length of the common prefix of `first` and `second`."""
    return len(list(takewhile(bool, map(eq, first, second, strict=False))))


def _matches_with_context(hunk: Hunk, lines: list[str]) -> bool:
    return bool(hunk.get_lines(" ")) and matches_at_index(hunk, lines)


def _find_conflict(edit: Edit, upstream: Edit) -> str | None:
    """Return why two edits cannot both be made, with a `{line}` placeholder, or None."""
    is_same_range = (edit.start, edit.end) == (upstream.start, upstream.end)
    if (is_same_range or upstream.start <= edit.start == edit.end <= upstream.end) and _contains_added_lines(
        upstream, edit
    ):
        return "it already has the change at line {line}"
    if upstream.start < edit.end and edit.start < upstream.end:
        return "another commit changed line {line}"
    # An insertion has no removed line to anchor it, so it would attach to whatever preceded the deleted lines.
    if edit.start == edit.end == upstream.end and len(upstream.added) < upstream.end - upstream.start:
        return "another commit deleted the lines before line {line}"
    return None


def _contains_added_lines(upstream: Edit, edit: Edit) -> bool:
    expected, lines = ([line.rstrip("\r\n") for line in side.added] for side in (edit, upstream))
    return next(iter_matches(expected, lines), None) is not None if expected else not lines


def _build_conflict_error(file: FileDiff, line_number: int, reason: str) -> DiffError:
    return DiffError(DiffCause.STALE, line_number, f"{file.old_path} has changed since this diff was made: {reason}")
