"""Reads a diff that the strict parser or an exact match refuses, where it has exactly one reading.

The result is never committed: preflight replaces the agent's diff by git's own, which the owner then reviews.
"""

import posixpath
import re
from collections.abc import Container
from dataclasses import replace
from itertools import islice, pairwise

from proposals.model.diff import (
    NO_NEWLINE_MARKER,
    NULL_PATH,
    Diff,
    DiffCause,
    DiffError,
    DiffParser,
    FileDiff,
    Hunk,
    HunkLine,
    split_lines,
)
from proposals.model.merging import Edit, build_hunks, get_line_ending, iter_edits
from proposals.model.patching import diagnose_mismatch, iter_matches

UNKNOWN_INDEX = -1  # the `old_index` of a hunk whose header has no line number

_BOM = "\ufeff"
_FENCED_DIFF = re.compile(r"(\s*)(`{3,})(?:diff|patch)?(\r?\n.*\n)\2\s*", re.DOTALL)
_OLD_RANGE = re.compile(r"@@+ *-([0-9]{1,9})\b")
_CONVENTIONAL_PREFIX = re.compile(r"[abciow]/")
_MAX_LISTED_LINES = 5


def parse_sloppy_diff(text: str, repository_paths: Container[str], repository_directory: str) -> Diff:
    """Parse `text`, ignoring hunk counts and resolving path prefixes against the files in `repository_paths`."""
    if fenced := _FENCED_DIFF.fullmatch(text.removeprefix(_BOM)):
        text = fenced[1] + fenced[3]  # error messages keep their line numbers
    return _LenientParser(text, repository_paths, repository_directory).parse()


class _LenientParser(DiffParser):
    def __init__(self, text: str, repository_paths: Container[str], repository_directory: str) -> None:
        super().__init__(text)
        self._repository_paths, self._repository_directory = repository_paths, repository_directory

    def _parse_git_section(self) -> FileDiff:
        """Ignore a `diff --git` line that adds nothing to the `---` and `+++` headers after it."""
        header_length = 2 if self._peek_line(1).startswith("index ") else 1
        if self._is_file_header(header_length):
            start = self._index
            try:
                return super()._parse_git_section()
            except DiffError as error:
                self._index = start + header_length
                if error.cause not in (DiffCause.PATH_PREFIX, DiffCause.PATH_MISMATCH, DiffCause.INVALID_PATH):
                    raise
                file = self._parse_plain_section()
                if not self._lines[start].rstrip('"\r').endswith(file.new_path):
                    raise
                return file
        return super()._parse_git_section()

    def _check_prefix_usage(self) -> None:
        """Accept sections with different prefixes, since each is resolved against the repository."""

    def _resolve_plain_path(self, old_name: str, old_timestamp: str, new_name: str, new_timestamp: str) -> str:
        old_name, new_name = self._normalise_name(old_name), self._normalise_name(new_name)
        if new_name == NULL_PATH:
            new_name = old_name
        if old_name == NULL_PATH:
            return new_name.removeprefix("b/")
        old_suffix, new_suffix = old_name.split("/", 1)[-1], new_name.split("/", 1)[-1]
        if old_name == new_name:
            is_prefixed = _CONVENTIONAL_PREFIX.match(old_name) and old_name not in self._repository_paths
            return old_suffix if is_prefixed else old_name
        # If the old name is a file too, the headers may mean a rename.
        if old_name == new_suffix and _CONVENTIONAL_PREFIX.match(new_name):
            return old_name
        if old_suffix in (new_name, new_suffix) and old_name not in self._repository_paths:
            return old_suffix
        return super()._resolve_plain_path(old_name, old_timestamp, new_name, new_timestamp)

    def _normalise_name(self, name: str) -> str:
        """Return `name` without `./` components and without the repository's own absolute path."""
        if name == NULL_PATH or ".." in name.split("/"):
            return name
        name = posixpath.normpath(name.rstrip(" "))
        absolute = re.fullmatch(rf"([ab]?){re.escape(self._repository_directory)}/(.+)", name)
        return posixpath.join(*absolute.groups()) if absolute else name

    def _parse_hunks(self, path: str, *, is_plain: bool) -> tuple[Hunk, ...]:
        hunks: list[Hunk] = []
        while not hunks or self._peek_line().startswith("@@"):
            line_number, old_range = self._index + 1, _OLD_RANGE.match(self._peek_line())
            if not self._peek_line().startswith("@@"):
                raise DiffError(DiffCause.SYNTAX, line_number, "expected a hunk header such as `@@ -1,3 +1,4 @@`")
            self._index += 1
            hunk = Hunk(UNKNOWN_INDEX, self._parse_uncounted_lines(), line_number)
            if not hunk.get_lines("+-"):
                raise DiffError(DiffCause.SYNTAX, line_number, "the hunk adds and removes no line")
            # An empty range names the line before it.
            old_index = int(old_range[1]) - bool(hunk.get_lines(" -")) if old_range else UNKNOWN_INDEX
            hunks.append(replace(hunk, old_index=old_index))
        return tuple(hunks)

    def _parse_uncounted_lines(self) -> tuple[HunkLine, ...]:
        """Read lines up to the next header. Trailing blank lines may be separators, so they are dropped."""
        lines: list[HunkLine] = []
        while self._has_lines() and (self._is_hunk_line() or not self._peek_line()):
            line = self._lines[self._index] if self._peek_line() else " "
            self._index += 1
            if self._peek_line() == NO_NEWLINE_MARKER:
                self._index += 1
            else:
                line += "\n"
            lines.append(HunkLine(line[0], line[1:]))
        while lines and lines[-1].sign == " " and not lines[-1].text.strip():
            lines.pop()
        return tuple(lines)


def fit_hunks(file: FileDiff, content: str) -> FileDiff:
    """Return `file` with each hunk at the only position of `content` where it fits, in the file's line endings.

    The stated line numbers decide between several positions only if they are right for every hunk.
    """
    lines = split_lines(content)
    stripped_lines = [_strip_line(line) for line in lines]
    hunks = list(file.hunks)
    if not all(_fits_as_stated(hunk, stripped_lines) for hunk in hunks):
        hunks = [replace(hunk, old_index=_find_only_index(file, hunk, lines, stripped_lines)) for hunk in hunks]
    edits = sorted((edit for hunk in hunks for edit in iter_edits(hunk)), key=lambda edit: edit[:2])
    for previous, edit in pairwise(edits):
        if edit.start < previous.end or edit[:2] == previous[:2]:
            message = f"two hunks change line {edit.start + 1} of {file.old_path}"
            raise DiffError(DiffCause.AMBIGUOUS, edit.line_number, message)
    ending = get_line_ending(lines[:-1] or lines)
    return replace(file, hunks=build_hunks([_adopt_file_format(edit, lines, ending) for edit in edits], lines))


def _strip_line(line: str) -> str:
    return line.removesuffix("\n").removesuffix("\r").removeprefix(_BOM)


def _fits_as_stated(hunk: Hunk, stripped_lines: list[str]) -> bool:
    expected = [_strip_line(line) for line in hunk.get_lines(" -")]
    actual = stripped_lines[hunk.old_index : hunk.old_index + len(expected)]
    return 0 <= hunk.old_index <= len(stripped_lines) and actual == expected


def _find_only_index(file: FileDiff, hunk: Hunk, lines: list[str], stripped_lines: list[str]) -> int:
    """Return the only index at which the old side of `hunk` matches, or raise DiffError."""
    expected = [_strip_line(line) for line in hunk.get_lines(" -")]
    if not expected and lines:
        message = f"the hunk has neither context lines nor a reliable line number in {file.old_path}"
        raise DiffError(DiffCause.MISSING_CONTEXT, hunk.line_number, message)
    indexes = list(islice(iter_matches(expected, stripped_lines), _MAX_LISTED_LINES))
    if len(indexes) > 1:
        positions = " and at ".join(f"line {index + 1}" for index in indexes)
        message = f"the hunk is ambiguous: it fits {file.old_path} at {positions}. Add context lines"
        raise DiffError(DiffCause.AMBIGUOUS, hunk.line_number, message)
    if expected and not indexes:
        raise diagnose_mismatch(file.old_path, hunk, lines)
    return indexes[0] if expected else 0


def _adopt_file_format(edit: Edit, lines: list[str], ending: str) -> Edit:
    """Return `edit` with the file's line `ending`, keeping its byte order mark and its lack of a final newline."""
    if not lines:
        return edit
    end, added = edit.end, [_strip_line(line) + ending * line.endswith("\n") for line in edit.added]
    if added and edit.start < end == len(lines) and not lines[-1].endswith("\n"):
        added[-1] = added[-1].removesuffix(ending)
    if edit.start == 0 and lines[0].startswith(_BOM) and added:
        if end == 0:
            end, added = 1, [*added, lines[0].removeprefix(_BOM)]
        added[0] = _BOM + added[0]
    return edit._replace(end=end, added=tuple(added))
