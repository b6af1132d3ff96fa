"""Applies parsed hunks to a file's content, exactly, and diagnoses a hunk that does not match.

Error messages are posted on the issue, so they name line numbers and never quote the file.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from proposals.model.diff import DiffCause, DiffError, FileDiff, Hunk, split_lines

# In order of increasing tolerance. The first normalisation under which a hunk matches identifies the cause.
_NORMALISATIONS: tuple[tuple[DiffCause, Callable[[str], str], str], ...] = (
    (
        DiffCause.FINAL_NEWLINE,
        lambda line: line.removesuffix("\n"),
        "the hunk and {path} disagree on the newline at the end of the file",
    ),
    (
        DiffCause.LINE_ENDINGS,
        lambda line: line.rstrip("\r\n"),
        "wrong line endings: the hunk has {hunk_endings}, but {path} has {file_endings}",
    ),
    (
        DiffCause.WHITESPACE,
        lambda line: line.rstrip("\r\n").removeprefix("\ufeff"),
        "the hunk and {path} disagree on the byte order mark (BOM)",
    ),
    (DiffCause.WHITESPACE, lambda line: "".join(line.split()), "the hunk and {path} differ in whitespace"),
)


def apply_hunks(file: FileDiff, content: str) -> str:
    """Return `content` with each hunk of `file` applied at its stated line, or raise DiffError."""
    old_lines = split_lines(content)
    new_lines: list[str] = []
    copied_count = 0
    for hunk in file.hunks:
        if hunk.old_index < copied_count or not matches_at_index(hunk, old_lines):
            raise diagnose_mismatch(file.old_path, hunk, old_lines)
        new_lines += old_lines[copied_count : hunk.old_index] + hunk.get_lines(" +")
        copied_count = hunk.old_index + len(hunk.get_lines(" -"))
    new_lines += old_lines[copied_count:]
    if not all(line.endswith("\n") for line in new_lines[:-1]):
        message = f"a line without a newline would not be the last line of {file.new_path}"
        raise DiffError(DiffCause.FINAL_NEWLINE, file.line_number, message)
    return "".join(new_lines)


def can_apply(file: FileDiff, content: str) -> bool:
    """Return whether every hunk of `file` matches `content` at its stated line."""
    lines = split_lines(content)
    return all(matches_at_index(hunk, lines) for hunk in file.hunks)


def fit_exactly(file: FileDiff, content: str) -> FileDiff:
    """Return `file` if each hunk matches `content` at its stated line and has a line to confirm that position."""
    lines = split_lines(content)
    for hunk in file.hunks:
        if hunk.old_index < len(lines) and not hunk.get_lines(" -"):
            message = f"the hunk has no context lines, and no `index` header names a version of {file.old_path}"
            raise DiffError(DiffCause.MISSING_CONTEXT, hunk.line_number, message)
        if not matches_at_index(hunk, lines):
            raise diagnose_mismatch(file.old_path, hunk, lines)
    return file


def is_same_change(first: FileDiff, second: FileDiff, content: str) -> bool:
    """Return whether two diffs of `content` add and remove the same lines.

    Diff algorithms align a change differently: one may remove and add again a line that another keeps as context.
    Such pairs cancel in the net counts, and equal results prove that the order is the same too.
    """
    first_lines = Counter(first.get_lines("+") + second.get_lines("-"))
    second_lines = Counter(second.get_lines("+") + first.get_lines("-"))
    return first_lines == second_lines and apply_hunks(first, content) == apply_hunks(second, content)


def matches_at_index(hunk: Hunk, lines: list[str]) -> bool:
    expected = hunk.get_lines(" -")
    return 0 <= hunk.old_index <= len(lines) and lines[hunk.old_index : hunk.old_index + len(expected)] == expected


def iter_matches(expected: Sequence[str], lines: Sequence[str]) -> Iterator[int]:
    """Yield each index at which `lines` contains the run `expected`. No item of either may contain an LF."""
    text, pattern = "\n".join(["", *lines, ""]), "\n".join(["", *expected, ""])
    offset = -1
    while (offset := text.find(pattern, offset + 1)) >= 0:
        yield text.count("\n", 0, offset)


def _describe_endings(lines: list[str]) -> str:
    endings = {"CRLF" if line.endswith("\r\n") else "LF" for line in lines if line.endswith("\n")}
    return " and ".join(sorted(endings)) or "no line ending"


def diagnose_mismatch(path: str, hunk: Hunk, lines: list[str]) -> DiffError:
    """Return the error that explains why `hunk` does not match `lines` at its stated line."""
    expected = hunk.get_lines(" -")
    actual = lines[hunk.old_index : hunk.old_index + len(expected)]
    if not expected:
        message = f"wrong line number: the hunk follows line {hunk.old_index}, but {path} has {len(lines)} lines"
        return DiffError(DiffCause.LINE_NUMBER, hunk.line_number, message)

    def describe_difference(found: list[str]) -> DiffError | None:
        for cause, normalise, template in _NORMALISATIONS:
            if list(map(normalise, found)) == list(map(normalise, expected)):
                endings = {"hunk_endings": _describe_endings(expected), "file_endings": _describe_endings(found)}
                return DiffError(cause, hunk.line_number, template.format(path=path, **endings))
        return None

    if actual != expected and (error := describe_difference(actual)):
        return error
    for _, normalise, _ in _NORMALISATIONS:
        for index in iter_matches(list(map(normalise, expected)), list(map(normalise, lines))):
            found = lines[index : index + len(expected)]
            if found != expected and (error := describe_difference(found)):
                return error
            message = (
                f"wrong line number: the hunk states line {hunk.old_index + 1} of {path}, "
                f"but its lines are at line {index + 1}"
            )
            return DiffError(DiffCause.LINE_NUMBER, hunk.line_number, message)
    if hunk.old_index < 0:
        present = {line.rstrip("\r\n") for line in lines}
        absent = (
            f"line {number} of the diff"
            for number, line in enumerate(hunk.lines, hunk.line_number + 1)
            if line.sign != "+" and line.text.rstrip("\r\n") not in present
        )
        message = f"the hunk does not apply: {path} does not contain {next(absent, 'its lines in that order')}"
        return DiffError(DiffCause.CONTENT_MISMATCH, hunk.line_number, message)
    pairs = enumerate(zip(expected, actual, strict=False))
    offset = next((index for index, (left, right) in pairs if left != right), len(actual))
    message = (
        f"the hunk does not apply: it does not match line {hunk.old_index + offset + 1} of {path}. "
        "Either the file was edited, or the diff's context is wrong"
    )
    return DiffError(DiffCause.CONTENT_MISMATCH, hunk.line_number, message)
