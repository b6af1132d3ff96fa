"""The strict parser of unified diffs, shared by the issue body and the git handler.

Every input line must be a header, a hunk line, a blank separator or part of a commit message or diffstat. The result
depends on the text alone, so the issue and the commit cannot interpret one diff differently.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto
from typing import Any, NamedTuple

from proposals.errors import InputError

REGULAR_MODE, EXECUTABLE_MODE, SYMLINK_MODE, SUBMODULE_MODE = "100644", "100755", "120000", "160000"
MAX_PATH_BYTES = 1024

_MAX_COMPONENT_BYTES = 255
NULL_PATH = "/dev/null"
_GIT_HEADER = "diff --git "
NO_NEWLINE_MARKER = "\\ No newline at end of file"
_DIFF_MARKER = re.compile(r"^(?:diff --git |@@ -[0-9]|\*\*\* Begin Patch|--- .*\n\+\+\+ .*\n@@)", re.MULTILINE)
_HUNK_HEADER = re.compile(r"@@ -([0-9]{1,9})(?:,([0-9]{1,9}))? \+([0-9]{1,9})(?:,([0-9]{1,9}))? @@(?: .*)?")
_EXTENDED_HEADER = re.compile(
    r"((?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)|(?:dis)?similarity index|index) (.+)"
)
_INDEX_VALUE = re.compile(r"([0-9a-f]{4,64})\.\.")
_COMMAND_HEADER = re.compile(r"diff -(?!-cc |-combined ).*|Index: .+|={20,}")  # from `diff -r` and Subversion
_COMMIT_HEADER = re.compile(r"From [0-9a-f]{40,64} Mon Sep 17 00:00:00 2001|commit [0-9a-f]{7,64}(?: \(.*\))?")
_BASE_HEADER = re.compile(r"(?:base-commit|prerequisite-patch-id): [0-9a-f]{40,64}")
_DIFFSTAT_LINE = re.compile(
    r" .+ \| +(?:[0-9]+ ?\+*-*|Bin.*)"  # --stat
    r"| [0-9]+ files? changed(?:, [0-9]+ (?:insertion|deletion)s?\([+-]\)){0,2}"  # --shortstat
    r"| (?:(?:create|delete) mode [0-7]{6}|mode change [0-7]{6} =>) .+| (?:rename|copy|rewrite) .+ \([0-9]+%\)"
    r"|[0-9]+\t[0-9]+\t.+"  # --numstat
)
_GIT_VERSION = re.compile(r"[0-9]+\.[0-9]+[\w .()-]{0,60}")
_QUOTED_NAME = re.compile(r'"(?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*+"')
_BACKUP_SUFFIXES = (".orig", ".old", ".bak", "~")
# The default prefixes and those of diff.mnemonicPrefix, in both orders because of `git diff -R`.
_GIT_PREFIXES = {
    (f"{old}/", f"{new}/") for pair in ("ab", "iw", "cw", "ci", "ow", "12") for old, new in (pair, reversed(pair))
}


class DiffCause(StrEnum):
    """Why a diff cannot be parsed or applied."""

    SYNTAX = auto()
    UNEXPECTED_TEXT = auto()
    BINARY = auto()
    HUNK_COUNT = auto()
    LINE_NUMBER = auto()
    PATH_PREFIX = auto()
    PATH_MISMATCH = auto()
    INVALID_PATH = auto()
    DUPLICATE_PATH = auto()
    MISSING_CONTEXT = auto()
    LINE_ENDINGS = auto()
    FINAL_NEWLINE = auto()
    WHITESPACE = auto()
    CONTENT_MISMATCH = auto()
    AMBIGUOUS = auto()
    STALE = auto()


class DiffError(InputError):
    """A diff cannot be parsed or applied. `line_number` is the 1-based line of the diff that has the error."""

    def __init__(self, cause: DiffCause, line_number: int, detail: str) -> None:
        super().__init__(f"Line {line_number} of the diff: {detail}.")
        self.cause, self.line_number, self.detail = cause, line_number, detail


class Operation(StrEnum):
    MODIFY = auto()
    CREATE = auto()
    DELETE = auto()
    RENAME = auto()
    COPY = auto()
    FILL = auto()  # a plain diff from zero lines: the file is either absent or empty


class HunkLine(NamedTuple):
    sign: str  # " ", "-" or "+"
    text: str  # with its line terminator, unless the file ends without one


@dataclass(frozen=True)
class Hunk:
    old_index: int  # the number of lines of the old file that precede the hunk
    lines: tuple[HunkLine, ...]
    line_number: int  # of its header in the diff

    def get_lines(self, signs: str) -> list[str]:
        """Return the text of each line whose sign is in `signs`: " -" is the old side, " +" the new side."""
        return [line.text for line in self.lines if line.sign in signs]


@dataclass(frozen=True)
class FileDiff:
    """One file's section. `old_path` and `new_path` differ only for a rename or a copy."""

    operation: Operation
    old_path: str
    new_path: str
    hunks: tuple[Hunk, ...]
    line_number: int  # of its first header in the diff
    old_mode: str | None = None  # set for a mode change
    new_mode: str | None = None  # set for a mode change or a new file
    old_blob_id: str | None = None  # from the `index` header; may be abbreviated

    def get_lines(self, signs: str) -> list[str]:
        return [text for hunk in self.hunks for text in hunk.get_lines(signs)]


class Diff(NamedTuple):
    files: tuple[FileDiff, ...]
    message_ranges: tuple[range, ...]  # 0-based lines of commit messages, diffstats and signatures; not applied


def get_payload_diff(payload: Any) -> str | None:
    """Return the payload's `diff`, or the payload itself if it is a diff. Return None if there is neither."""
    if isinstance(payload, str):
        return payload if looks_like_diff(payload) else None
    text = payload.get("diff") if isinstance(payload, dict) else None
    return text if isinstance(text, str) and text.strip() else None


def looks_like_diff(text: str) -> bool:
    """Return whether `text` contains a diff header, even if it does not parse."""
    return bool(_DIFF_MARKER.search(text))


def split_lines(text: str) -> list[str]:
    """Split `text` after each LF, as git does. `str.splitlines` also splits at CR, form feed and U+2028."""
    *terminated, last = text.split("\n")
    return [f"{line}\n" for line in terminated] + ([last] if last else [])


def parse_diff(text: str) -> Diff:
    """Parse `text` in linear time, or raise DiffError. The last LF is optional, since a shell's $(...) removes it."""
    return DiffParser(text).parse()


class DiffParser:
    """The state of one parse. `diff_repair` subclasses it to relax the rules on hunk headers and path prefixes."""

    def __init__(self, text: str) -> None:
        self._lines = text.removeprefix("\ufeff").removesuffix("\n").split("\n")
        self._index = 0
        self._section_line = 1
        self._in_commit = False
        self._prefix_usage: set[bool] = set()

    def parse(self) -> Diff:
        files, message_ranges = [], []
        if diffstat_length := self._get_diffstat_length():
            self._index = diffstat_length
            message_ranges.append(range(diffstat_length))
        while self._has_lines():
            line, start = self._peek_line(), self._index
            self._section_line = start + 1
            if line.startswith(_GIT_HEADER):
                files.append(self._parse_git_section())
            elif self._is_file_header():
                files.append(self._parse_plain_section())
            elif _COMMIT_HEADER.fullmatch(line) and (self._in_commit or not files):
                self._skip_commit_message()
                message_ranges.append(range(start, self._index))
            elif footer_length := self._get_mail_footer_length():
                self._index += footer_length
                message_ranges.append(range(start, self._index))
            elif not line.strip(" \t") or self._is_command_header():
                self._index += 1
            else:
                raise self._describe_unexpected_line()
            self._check_prefix_usage()
        if not files:
            raise DiffError(DiffCause.SYNTAX, 1, "there is no file header")
        _check_unique_paths(files)
        return Diff(tuple(files), tuple(message_ranges))

    def _check_prefix_usage(self) -> None:
        if len(self._prefix_usage) > 1:
            raise self._make_error(DiffCause.PATH_PREFIX, "some paths have a prefix such as a/, and some do not")

    def _has_lines(self) -> bool:
        return self._index < len(self._lines)

    def _peek_line(self, offset: int = 0) -> str:
        """Return a line for use as a header, without its CR. Past the end, return an empty string."""
        index = self._index + offset
        return self._lines[index].removesuffix("\r") if index < len(self._lines) else ""

    def _make_error(self, cause: DiffCause, message: str) -> DiffError:
        return DiffError(cause, self._section_line, message)

    def _is_file_header(self, offset: int = 0) -> bool:
        return self._peek_line(offset).startswith("--- ") and self._peek_line(offset + 1).startswith("+++ ")

    def _is_command_header(self) -> bool:
        """Return whether the line only introduces the file header that follows it."""
        precedes_header = (
            self._is_file_header(1) or self._is_file_header(2) or self._peek_line(2).startswith(_GIT_HEADER)
        )
        return precedes_header and bool(_COMMAND_HEADER.fullmatch(self._peek_line()))

    def _describe_unexpected_line(self) -> DiffError:
        line, line_number = self._peek_line(), self._index + 1
        if line.startswith(("Binary files ", "GIT binary patch")):
            return DiffError(DiffCause.BINARY, line_number, "a binary change cannot be shown for review")
        if line.startswith(("*** Begin Patch", "<<<<<<< SEARCH")):
            return DiffError(DiffCause.UNEXPECTED_TEXT, line_number, "it is not a unified diff, as `git diff` prints")
        if line.startswith("@@"):
            return DiffError(DiffCause.SYNTAX, line_number, "the hunk has no `---` and `+++` headers before it")
        return DiffError(DiffCause.UNEXPECTED_TEXT, line_number, "the text is outside any hunk, and is not a header")

    def _get_diffstat_length(self) -> int:
        """Return the line count of what `git diff --stat -p` prints before the first file, or 0 if there is none."""
        length = 0
        while _DIFFSTAT_LINE.fullmatch(self._peek_line(length)):
            length += 1
        return length if not self._peek_line(length) and self._peek_line(length + 1).startswith(_GIT_HEADER) else 0

    def _skip_commit_message(self) -> None:
        """Skip what `git format-patch` and `git show` print before the first file."""
        self._in_commit = True
        while not self._peek_line().startswith(_GIT_HEADER):
            if not self._has_lines():
                raise self._make_error(DiffCause.UNEXPECTED_TEXT, "the commit message is followed by no file")
            if self._is_file_header() or _HUNK_HEADER.fullmatch(self._peek_line()):
                raise DiffError(DiffCause.UNEXPECTED_TEXT, self._index + 1, "a commit message contains a diff")
            self._index += 1

    def _get_mail_footer_length(self, offset: int = 0) -> int:
        """Return the line count of the `git format-patch` footer at `offset`, or 0 if there is none."""
        if not self._in_commit:
            return 0
        if self._peek_line(offset) == "-- " and _GIT_VERSION.fullmatch(self._peek_line(offset + 1)):
            return 2
        return 1 if _BASE_HEADER.fullmatch(self._peek_line(offset)) else 0

    def _parse_git_section(self) -> FileDiff:
        names = self._peek_line().removeprefix(_GIT_HEADER)
        self._index += 1
        headers = self._parse_extended_headers()
        operation = self._get_operation(headers)
        if operation in (Operation.RENAME, Operation.COPY):
            old_path, new_path = (self._unquote_name(headers[f"{operation} {side}"]) for side in ("from", "to"))
            old_name, new_name = self._split_names(names, len(old_path) - len(new_path))
        else:
            old_name, new_name = self._split_names(names, 0)
            old_path = new_path = old_name if old_name == new_name else old_name[2:]
        prefixes = (old_name.removesuffix(old_path), new_name.removesuffix(new_path))
        is_prefixed = (old_name, new_name) != (old_path, new_path)
        if is_prefixed and not (prefixes in _GIT_PREFIXES and (old_name[2:], new_name[2:]) == (old_path, new_path)):
            raise self._describe_different_names(*names.partition(" ")[::2])
        self._prefix_usage.add(is_prefixed)

        hunks: tuple[Hunk, ...] = ()
        if self._is_file_header():
            (old_header, _), (new_header, _) = self._parse_file_header()
            if operation is Operation.MODIFY and "old mode" not in headers and NULL_PATH in (old_header, new_header):
                operation = Operation.CREATE if old_header == NULL_PATH else Operation.DELETE
            expected_old = NULL_PATH if operation is Operation.CREATE else old_name
            expected_new = NULL_PATH if operation is Operation.DELETE else new_name
            if (old_header, new_header) != (expected_old, expected_new):
                raise self._make_error(DiffCause.PATH_MISMATCH, "the `---` and `+++` paths contradict the git headers")
            hunks = self._parse_hunks(new_path, is_plain=False)
        elif self._peek_line().startswith(("Binary files ", "GIT binary patch", "@@")):
            raise self._describe_unexpected_line()
        elif operation is Operation.MODIFY and "old mode" not in headers:
            raise self._make_error(DiffCause.SYNTAX, "the file header is followed by no change")
        old_mode, new_mode = headers.get("old mode"), headers.get("new mode") or headers.get("new file mode")
        old_blob_id = match[1] if (match := _INDEX_VALUE.match(headers.get("index", ""))) else None
        return _validate_section(
            FileDiff(operation, old_path, new_path, hunks, self._section_line, old_mode, new_mode, old_blob_id)
        )

    def _parse_extended_headers(self) -> dict[str, str]:
        headers = {}
        while match := _EXTENDED_HEADER.fullmatch(self._peek_line()):
            name, value = match.groups()
            self._index += 1
            if name in headers:
                raise DiffError(DiffCause.SYNTAX, self._index, f"the `{name}` header is repeated")
            if name.endswith("mode") and value not in (REGULAR_MODE, EXECUTABLE_MODE, SYMLINK_MODE, SUBMODULE_MODE):
                raise DiffError(DiffCause.SYNTAX, self._index, f"the `{name}` header has a mode that git cannot store")
            headers[name] = value
        return headers

    def _get_operation(self, headers: dict[str, str]) -> Operation:
        match sorted(name for name in headers if not name.endswith("index")):
            case [] | ["new mode", "old mode"]:
                return Operation.MODIFY
            case ["new file mode"]:
                return Operation.CREATE
            case ["deleted file mode"]:
                return Operation.DELETE
            case ["rename from", "rename to"] | ["new mode", "old mode", "rename from", "rename to"]:
                return Operation.RENAME
            case ["copy from", "copy to"] | ["copy from", "copy to", "new mode", "old mode"]:
                return Operation.COPY
            case names:
                raise self._make_error(DiffCause.SYNTAX, f"incomplete or contradictory headers: {', '.join(names)}")

    def _split_names(self, names: str, length_difference: int) -> tuple[str, str]:
        """Split the two names of a `diff --git` header. Unquoted names can contain spaces, so lengths decide."""
        if quoted := _QUOTED_NAME.match(names):
            separator_index = quoted.end()
        elif names.endswith('"'):
            separator_index = names.find(' "')
        else:
            separator_index = (len(names) + length_difference - 1) // 2
        if separator_index < 0 or names[separator_index : separator_index + 1] != " ":
            raise self._describe_different_names(*names.partition(" ")[::2])
        return self._unquote_name(names[:separator_index]), self._unquote_name(names[separator_index + 1 :])

    def _unquote_name(self, name: str) -> str:
        """Decode git's C-style quoting. Bytes that are not UTF-8 become surrogate escapes."""
        if not name.startswith('"'):
            return name
        if not _QUOTED_NAME.fullmatch(name):
            raise self._make_error(DiffCause.INVALID_PATH, "a quoted path has an invalid escape or no closing quote")
        raw_bytes = name[1:-1].encode(errors="surrogateescape").decode("unicode_escape").encode("latin-1")
        return raw_bytes.decode(errors="surrogateescape")

    def _describe_different_names(self, old_name: str, new_name: str) -> DiffError:
        if old_name.split("/", 1)[-1] == new_name.split("/", 1)[-1] or old_name == f"a/{new_name}":
            return self._make_error(DiffCause.PATH_PREFIX, "the old and new paths have prefixes other than a/ and b/")
        message = "the old and new paths differ, without matching `rename from` and `rename to` headers"
        return self._make_error(DiffCause.PATH_MISMATCH, message)

    def _parse_file_header(self) -> list[tuple[str, str]]:
        """Return the name and the timestamp of the `---` line, and those of the `+++` line."""
        fields = [self._peek_line(offset)[4:].partition("\t") for offset in (0, 1)]
        self._index += 2
        return [(self._unquote_name(name), timestamp) for name, _, timestamp in fields]

    def _resolve_plain_path(self, old_name: str, old_timestamp: str, new_name: str, new_timestamp: str) -> str:
        """Return the path that the names in the `---` and `+++` headers refer to, without a `diff --git` header."""
        if old_name == NULL_PATH:
            return new_name.removeprefix("b/")
        if new_name == NULL_PATH or (old_name.startswith("a/") and new_name == f"b/{old_name[2:]}"):
            return old_name.removeprefix("a/")
        if old_name == new_name or (old_timestamp and old_name in (new_name + suffix for suffix in _BACKUP_SUFFIXES)):
            return new_name
        if new_timestamp and new_name == f"{old_name}.new":
            return old_name
        raise self._describe_different_names(old_name, new_name)

    def _parse_plain_section(self) -> FileDiff:
        (old_name, old_timestamp), (new_name, new_timestamp) = self._parse_file_header()
        path = self._resolve_plain_path(old_name, old_timestamp, new_name, new_timestamp)
        self._prefix_usage.add(path not in (old_name, new_name))

        hunks = self._parse_hunks(path, is_plain=True)
        starts_file = len(hunks) == 1 and hunks[0].old_index <= 0
        signs = {line.sign for line in hunks[0].lines} if starts_file else set()
        if old_name == NULL_PATH or (signs == {"+"} and _is_epoch(old_timestamp)):
            operation = Operation.CREATE
        elif new_name == NULL_PATH or (signs == {"-"} and _is_epoch(new_timestamp)):
            operation = Operation.DELETE
        else:
            operation = Operation.FILL if signs == {"+"} else Operation.MODIFY
        return _validate_section(FileDiff(operation, path, path, hunks, self._section_line))

    def _parse_hunks(self, path: str, *, is_plain: bool) -> tuple[Hunk, ...]:
        hunks: list[Hunk] = []
        old_end = line_shift = 0
        while not hunks or self._peek_line().startswith("@@"):
            line_number = self._index + 1
            if not (header := _HUNK_HEADER.fullmatch(self._peek_line())):
                raise DiffError(DiffCause.SYNTAX, line_number, "expected a hunk header such as `@@ -1,3 +1,4 @@`")
            old_start, old_count, new_start, new_count = (int(number or 1) for number in header.groups())
            self._index += 1
            lines = self._parse_hunk_lines(old_count, new_count, is_plain=is_plain)
            # An empty range names the line before it.
            old_index, new_index = old_start - bool(old_count), new_start - bool(new_count)
            if old_index < old_end:
                message = f"wrong line number: the hunk for {path} starts before line {old_end + 1}"
                raise DiffError(DiffCause.LINE_NUMBER, line_number, message)
            if new_index != old_index + line_shift:
                expected_start = old_index + line_shift + bool(new_count)
                message = f"wrong line number: -{old_start} implies +{expected_start}, but the hunk has +{new_start}"
                raise DiffError(DiffCause.LINE_NUMBER, line_number, message)
            hunks.append(Hunk(old_index, lines, line_number))
            old_end, line_shift = old_index + old_count, line_shift + new_count - old_count
        return tuple(hunks)

    def _parse_hunk_lines(self, old_count: int, new_count: int, *, is_plain: bool) -> tuple[HunkLine, ...]:
        start = self._index
        lines: list[HunkLine] = []
        old_remaining, new_remaining = old_count, new_count
        while (old_remaining > 0 or new_remaining > 0) and self._has_lines() and self._peek_line()[:1] in " +-":
            # Editors strip the space from an empty context line.
            line = self._lines[self._index] if self._peek_line() else f" {self._lines[self._index]}"
            self._index += 1
            if line[1:] and self._peek_line() == NO_NEWLINE_MARKER:
                self._index += 1
            else:
                line += "\n"
            lines.append(HunkLine(line[0], line[1:]))
            old_remaining -= line[0] != "+"
            new_remaining -= line[0] != "-"
        end = self._index
        while self._has_lines() and not self._peek_line().strip(" \t"):
            self._index += 1
        # Counts that are one too high consume the `---` and `+++` headers of the next file.
        consumed_header = (
            is_plain and self._peek_line().startswith("@@") and self._is_file_header(end - self._index - 2)
        )
        if old_remaining or new_remaining or consumed_header or self._is_hunk_line():
            self._index = start
            raise self._describe_wrong_counts(old_count, new_count)
        if all(line.sign == " " for line in lines):
            raise DiffError(DiffCause.SYNTAX, start, "the hunk adds and removes no line")
        return tuple(lines)

    def _is_hunk_line(self) -> bool:
        is_next_file = self._is_file_header() and self._peek_line(2).startswith("@@")
        return self._peek_line().startswith((" ", "+", "-")) and not is_next_file and not self._get_mail_footer_length()

    def _describe_wrong_counts(self, old_count: int, new_count: int) -> DiffError:
        header_line_number = self._index
        actual_old = actual_new = 0
        while self._has_lines() and (self._is_hunk_line() or self._peek_line() in ("", NO_NEWLINE_MARKER)):
            actual_old += self._peek_line()[:1] in " -"
            actual_new += self._peek_line()[:1] in " +"
            self._index += 1
        is_truncated = actual_old < old_count or actual_new < new_count
        at_header = self._peek_line().startswith(("@@", "diff ", "Index: ", "--- ", "-- "))
        if is_truncated and self._has_lines() and not at_header:
            return DiffError(DiffCause.SYNTAX, self._index + 1, "a hunk line must start with a space, `+` or `-`")
        if (actual_old, actual_new) == (old_count, new_count):
            return DiffError(DiffCause.FINAL_NEWLINE, header_line_number, "a `No newline` marker is misplaced")
        message = (
            f"wrong hunk count: the header states {old_count} old and {new_count} new lines, "
            f"but the hunk has {actual_old} and {actual_new}"
        )
        return DiffError(DiffCause.HUNK_COUNT, header_line_number, message)


def _is_epoch(timestamp: str) -> bool:
    """Return whether `timestamp` is the Unix epoch, with which `diff -N` marks an absent file."""
    with suppress(ValueError):
        return datetime.strptime(re.sub(r"\.0+ ", " ", timestamp), "%Y-%m-%d %H:%M:%S %z").timestamp() == 0
    return False


def _validate_section(file: FileDiff) -> FileDiff:
    for path in (file.old_path, file.new_path):
        encoded_path = path.encode(errors="surrogateescape")
        components = encoded_path.lower().split(b"/")
        if len(encoded_path) > MAX_PATH_BYTES or max(map(len, components)) > _MAX_COMPONENT_BYTES:
            message = f"invalid path: over {MAX_PATH_BYTES} bytes, or a component is over {_MAX_COMPONENT_BYTES}"
            raise DiffError(DiffCause.INVALID_PATH, file.line_number, message)
        if "\0" in path or not {b"", b".", b"..", b".git"}.isdisjoint(components):
            message = f"invalid path {path!r}: it must be relative to the repository, normalised, and outside .git"
            raise DiffError(DiffCause.INVALID_PATH, file.line_number, message)
    if file.operation is Operation.CREATE and file.get_lines(" -"):
        raise DiffError(DiffCause.SYNTAX, file.line_number, "a new file can have only added lines")
    if file.operation is Operation.DELETE and file.get_lines(" +"):
        raise DiffError(DiffCause.SYNTAX, file.line_number, "a deleted file can have only removed lines")
    return file


def _check_unique_paths(files: list[FileDiff]) -> None:
    """Reject sections that depend on each other: a later one could undo lines that an earlier one displays."""
    consumed: set[str] = set()
    written: set[str] = set()
    for file in files:
        consumes = file.operation not in (Operation.CREATE, Operation.COPY)
        duplicate = file.old_path if consumes and file.old_path in consumed else None
        if duplicate := duplicate or (file.new_path if file.new_path in written else None):
            message = f"{duplicate} has more than one section; combine them into one"
            raise DiffError(DiffCause.DUPLICATE_PATH, file.line_number, message)
        if consumes:
            consumed.add(file.old_path)
        if file.operation is not Operation.DELETE:
            written.add(file.new_path)
