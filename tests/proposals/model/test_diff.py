"""The diff parser, and the application of its hunks."""

import time

import pytest

from proposals.model.diff import DiffCause, DiffError, Operation, parse_diff
from proposals.model.patching import apply_hunks, is_same_change

HEADER = "--- a/f\n+++ b/f\n"
HUNK = "@@ -2,3 +2,3 @@\n b\n-c\n+C\n d\n"
EDIT = HEADER + HUNK
COMMIT = f"From {'0' * 40} Mon Sep 17 00:00:00 2001\n"
NO_NEWLINE = "\\ No newline at end of file\n"


def parse_file(text):
    (file,) = parse_diff(text).files
    return file


@pytest.mark.parametrize(
    ("header", "operation", "old_path", "new_path"),
    [
        ("--- a/x y\t\n+++ b/x y\t\n", Operation.MODIFY, "x y", "x y"),
        ("--- b/x\n+++ b/x\n", Operation.MODIFY, "b/x", "b/x"),
        ("--- x.orig\t2026-01-01\n+++ x\t2026-01-02\n", Operation.MODIFY, "x", "x"),
        ("--- x\t2026-01-01\n+++ x.new\t2026-01-02\n", Operation.MODIFY, "x", "x"),
        (f"Index: x\n{'=' * 67}\n--- x\t(revision 1)\n+++ x\t(working copy)\n", Operation.MODIFY, "x", "x"),
        ("\ufeffdiff --git b/x a/x\r\n--- b/x\r\n+++ a/x\r\n", Operation.MODIFY, "x", "x"),
        ('--- "a/\\303\\251\\t"\n+++ "b/é\\t"\n', Operation.MODIFY, "é\t", "é\t"),
        (
            "diff --git a/x b/y b/z\nrename from x b/y\nrename to z\n--- a/x b/y\n+++ b/z\n",
            Operation.RENAME,
            "x b/y",
            "z",
        ),
        ('diff --git a/x "b/\\""\ncopy from x\ncopy to "\\""\n--- a/x\n+++ "b/\\""\n', Operation.COPY, "x", '"'),
    ],
)
def test_headers_determine_the_paths(header, operation, old_path, new_path):
    file = parse_file(header + HUNK)
    assert file.operation == operation
    assert file.old_path == old_path
    assert file.new_path == new_path


@pytest.mark.parametrize(
    ("text", "cause", "line_number"),
    [
        ("", DiffCause.SYNTAX, 1),
        (HUNK, DiffCause.SYNTAX, 1),
        (HEADER + "@@\n-a\n", DiffCause.SYNTAX, 3),
        (HEADER + "@@ -1 +1 @@\n a\n", DiffCause.SYNTAX, 3),
        (EDIT.replace("+C", "C"), DiffCause.SYNTAX, 6),
        ("--- /dev/null\n+++ b/f\n" + HUNK, DiffCause.SYNTAX, 1),
        ("diff --git a/f b/g\nrename to g\n", DiffCause.SYNTAX, 1),
        ("diff --git a/f b/f\nnew file mode 104755\n", DiffCause.SYNTAX, 2),
        ("Apply this:\n" + EDIT, DiffCause.UNEXPECTED_TEXT, 1),
        (EDIT + "Only in a: g\n", DiffCause.UNEXPECTED_TEXT, 8),
        (EDIT + "Index: g\n", DiffCause.UNEXPECTED_TEXT, 8),
        (EDIT + COMMIT + "+more\n", DiffCause.UNEXPECTED_TEXT, 8),
        (COMMIT + EDIT, DiffCause.UNEXPECTED_TEXT, 2),
        ("diff --git a/f b/f\nGIT binary patch\n", DiffCause.BINARY, 2),
        (EDIT + "---\n", DiffCause.HUNK_COUNT, 3),
        (EDIT + "-- \n2.50.0\n", DiffCause.HUNK_COUNT, 3),
        (EDIT + "\n+more\n", DiffCause.HUNK_COUNT, 3),
        (EDIT + "    unmarked\n", DiffCause.HUNK_COUNT, 3),
        (EDIT.removesuffix(" d\n"), DiffCause.HUNK_COUNT, 3),
        (EDIT.removesuffix(" d\n") + EDIT.replace("/f", "/g"), DiffCause.HUNK_COUNT, 3),
        (EDIT.replace("+2,3", "+3,3"), DiffCause.LINE_NUMBER, 3),
        (EDIT + HUNK, DiffCause.LINE_NUMBER, 8),
        ("--- old/f\n+++ new/f\n" + HUNK, DiffCause.PATH_PREFIX, 1),
        ("diff --git left/f right/f\n--- left/f\n+++ right/f\n" + HUNK, DiffCause.PATH_PREFIX, 1),
        (EDIT + "--- g\n+++ g\n" + HUNK, DiffCause.PATH_PREFIX, 8),
        ("--- a/f\n+++ b/f.off\n" + HUNK, DiffCause.PATH_MISMATCH, 1),
        ("diff --git a/g b/g\n" + EDIT, DiffCause.PATH_MISMATCH, 1),
        ("diff --git a/f b/g\nrename from f\nrename to h\n", DiffCause.PATH_MISMATCH, 1),
        (EDIT.replace("/f", "/x/../f"), DiffCause.INVALID_PATH, 1),
        ('--- "a/\\000"\n+++ "b/\\000"\n' + HUNK, DiffCause.INVALID_PATH, 1),
        (EDIT.replace("/f", "/" + "f" * 256), DiffCause.INVALID_PATH, 1),
        (EDIT + EDIT, DiffCause.DUPLICATE_PATH, 8),
    ],
)
def test_a_malformed_diff_is_refused_with_its_cause_and_line(text, cause, line_number):
    with pytest.raises(DiffError) as raised:
        parse_diff(text)
    assert raised.value.cause == cause
    assert raised.value.line_number == line_number


def test_a_wrong_hunk_count_is_reported_with_the_actual_counts():
    with pytest.raises(DiffError, match="states 3 old and 3 new lines, but the hunk has 3 and 4"):
        parse_diff(EDIT + "+more\n")


@pytest.mark.parametrize(
    ("hunks", "old", "new"),
    [
        ("@@ -1,2 +1,2 @@\n\n-a\fb\n+a\u2028b\n\n\n", "\na\fb\n", "\na\u2028b\n"),
        (f"@@ -1 +1 @@\n-a\n{NO_NEWLINE}+a\n", "a", "a\n"),
        ("@@ -1 +1 @@\n--- a\n+++ b\n", "-- a\n", "++ b\n"),
        ("@@ -0,0 +1 @@\n+x\n@@ -2 +2,0 @@\n-b\n", "a\nb\n", "x\na\n"),
    ],
)
def test_hunks_are_applied_exactly(hunks, old, new):
    assert apply_hunks(parse_file(HEADER + hunks), old) == new


@pytest.mark.parametrize(
    ("hunks", "content", "cause", "detail"),
    [
        (HUNK, "b\nc\nd\n", DiffCause.LINE_NUMBER, "states line 2 of f, but its lines are at line 1"),
        ("@@ -5,0 +6 @@\n+x\n", "a\n", DiffCause.LINE_NUMBER, "follows line 5, but f has 1 lines"),
        (HUNK, "a\r\nb\r\nc\r\nd\r\n", DiffCause.LINE_ENDINGS, "has LF, but f has CRLF"),
        (HUNK, "b\r\nc\r\nd\r\n", DiffCause.LINE_ENDINGS, "has LF, but f has CRLF"),
        (HUNK.replace("\n", "\r\n"), "a\nb\nc\nd\n", DiffCause.LINE_ENDINGS, "has CRLF, but f has LF"),
        (HUNK, "a\nb\nc\nd", DiffCause.FINAL_NEWLINE, "newline at the end"),
        (f"@@ -1 +1 @@\n-a\n+A\n{NO_NEWLINE}", "a\nb\n", DiffCause.FINAL_NEWLINE, "not be the last line"),
        ("@@ -1 +1 @@\n-a\n+A\n", "\ufeffa\n", DiffCause.WHITESPACE, "byte order mark"),
        (HUNK, "a\nb\n\tc\nd\n", DiffCause.WHITESPACE, "differ in whitespace"),
        (HUNK, "a\nb\nprivate\nd\n", DiffCause.CONTENT_MISMATCH, "does not match line 3 of f"),
    ],
)
def test_a_mismatch_is_reported_with_its_cause_and_without_file_content(hunks, content, cause, detail):
    with pytest.raises(DiffError, match=detail) as raised:
        apply_hunks(parse_file(HEADER + hunks), content)
    assert raised.value.cause == cause
    assert "private" not in str(raised.value)


def test_two_alignments_are_the_same_change_and_another_order_is_not():
    move_first = parse_file(HEADER + "@@ -1,3 +1,3 @@\n-a\n b\n+a\n c\n")
    move_second = parse_file(HEADER + "@@ -1,3 +1,3 @@\n+b\n a\n-b\n c\n")
    move_further = parse_file(HEADER + "@@ -1,3 +1,3 @@\n-a\n b\n c\n+a\n")
    assert is_same_change(move_first, move_second, "a\nb\nc\n")
    assert not is_same_change(move_first, move_further, "a\nb\nc\n")


def test_many_hunks_and_a_mismatch_in_repetitive_content_take_linear_time():
    count = 40_000
    many_hunks = HEADER + "".join(f"@@ -{number} +{number} @@\n-a\n+b\n" for number in range(1, count + 1))
    mismatch = f"{HEADER}@@ -1,{count + 1} +1,{count} @@\n" + " a\n" * count + "-b\n"
    start = time.process_time()
    assert apply_hunks(parse_file(many_hunks), "a\n" * count) == "b\n" * count
    with pytest.raises(DiffError, match=f"does not match line {count + 1}"):
        apply_hunks(parse_file(mismatch), "a\n" * count * 4)
    assert time.process_time() - start < 10


def test_a_diffstat_is_accepted_only_directly_before_the_first_git_header():
    diffstat, section = " f | 2 +-\n 1 file changed, 1 insertion(+), 1 deletion(-)\n\n", "diff --git a/f b/f\n" + EDIT
    assert parse_diff(diffstat + section).message_ranges == (range(2),)
    for text in (diffstat + EDIT, section + diffstat, diffstat + "+more\n" + section, " prose\n\n" + section):
        with pytest.raises(DiffError):
            parse_diff(text)
