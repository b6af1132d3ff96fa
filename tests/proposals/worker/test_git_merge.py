"""Approved diffs that were written for an earlier commit land by a three-way merge, or not at all."""

import difflib
import random

import pytest

from proposals.model.diff import DiffCause, DiffError, parse_diff
from proposals.model.merging import merge_hunks
from proposals.model.patching import apply_hunks
from tests.inputs import FUZZ_TIMES
from tests.proposals.worker.git_repository import create_repository

pytestmark = pytest.mark.slow


def make_diff(repository, diff_format, old, new):
    """Return the change of the file `f` from `old` to `new`, as git or difflib writes it."""
    if diff_format == "git":
        repository.write({"f": new.encode()})
        diff = repository.git("diff")
        repository.write({"f": old.encode()})
        return diff
    lines = difflib.unified_diff(old.splitlines(keepends=True), new.splitlines(keepends=True), "a/f", "b/f")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def apply_versions(tmp_path, diff_format, base, versions):
    """Run one approval for each of `versions`, all diffed against `base`. Return the outcomes and the file."""
    repository = create_repository(tmp_path / "repo", {"f": base.encode()})
    diffs = [make_diff(repository, diff_format, base, version) for version in versions]
    first_commit = repository.git("rev-parse", "main").strip()
    outcomes = [
        repository.run_job(diff, proposal=f"p{index}", first_commit=first_commit) for index, diff in enumerate(diffs)
    ]
    return outcomes, repository.read_files()["f"].decode()


MERGES = {
    "adjacent lines": ("a\nb\nc\nd\n", ["a\nB\nc\nd\n", "a\nb\nc\nD\n", "a\nb\nC\nd\n"], "a\nB\nC\nD\n"),
    "appends": ("a\nb\n", ["a\nb\n1\n", "a\nb\n2\n3\n", "a\nb\n4\n"], "a\nb\n1\n2\n3\n4\n"),
    "appends of paragraphs": ("a\n", ["a\n\n1\n", "a\n\n2\n", "a\n\n3\n"], "a\n\n1\n\n2\n\n3\n"),
    "appends without a final newline": ("a\nb", ["a\nb\n1", "a\nb\n2", "a\nb\n3"], "a\nb\n1\n2\n3"),
    "appends with CRLF": ("a\r\n", ["a\r\n1\r\n", "a\r\n2\r\n"], "a\r\n1\r\n2\r\n"),
    "appends to an empty file": ("", ["1\n", "2\n"], "1\n2\n"),
    "sections that start with a blank line": (
        "a\n\nz\n",
        ["a\n\n1\n\nz\n", "a\n\n2\n\nz\n", "a\n\n3\n\nz\n"],
        "a\n\n1\n\n2\n\n3\n\nz\n",
    ),
    "insertions in the middle": ("a\nb\n", ["a\n1\nb\n", "a\n2\nb\n", "a\n3\nb\n"], "a\n1\n2\n3\nb\n"),
    "insertions at the start": ("a\n", ["1\na\n", "2\na\n"], "1\n2\na\n"),
    "append after a changed last line": ("a\nb\n", ["a\nB\n", "a\nb\n1\n", "a\nb\n2\n"], "a\nB\n1\n2\n"),
    "last line changed after an append": ("a\nb", ["a\nb\n1", "a\nB"], "a\nB\n1"),
}
CONFLICTS = {
    "same line": ("a\nb\nc\n", "a\n1\nc\n", "a\n2\nc\n", "another commit changed line 2"),
    "deleted line": ("a\nb\nc\n", "a\nc\n", "a\n2\nc\n", "another commit changed line 2"),
    "insertion into deleted lines": ("a\nb\nc\nd\n", "a\nd\n", "a\nb\n2\nc\nd\n", "another commit changed line 3"),
    "insertion after deleted lines": ("a\nb\nc\n", "a\nc\n", "a\nb\n2\nc\n", "deleted the lines before line 3"),
    "deletion around an insertion": ("a\nb\nc\nd\n", "a\nb\n1\nc\nd\n", "a\nd\n", "another commit changed line 2"),
    "similar block": ("[t]\noff\nA\n", "[t]\noff\nB\n[t]\noff\nA\n", "[t]\non\nA\n", "line 2 is ambiguous"),
    "same append after a changed line": ("a\n", "A\n1\n2\n", "a\n2\n", "it already has the change"),
    "same append": ("a\n", "a\n1\n2\n", "a\n2\n", "it already has the change"),
}


@pytest.mark.parametrize("diff_format", ["git", "difflib"])
@pytest.mark.parametrize(("base", "versions", "expected"), MERGES.values(), ids=MERGES)
def test_independent_changes_all_land_in_order(tmp_path, diff_format, base, versions, expected):
    outcomes, content = apply_versions(tmp_path, diff_format, base, versions)
    assert all(outcome.ok for outcome in outcomes), outcomes
    assert content == expected


@pytest.mark.parametrize("diff_format", ["git", "difflib"])
@pytest.mark.parametrize(("base", "first", "second", "reason"), CONFLICTS.values(), ids=CONFLICTS)
def test_conflicting_change_is_stuck(tmp_path, diff_format, base, first, second, reason):
    (_, outcome), content = apply_versions(tmp_path, diff_format, base, [first, second])
    assert outcome.stuck
    assert reason in outcome.output
    assert content == first


@pytest.mark.parametrize("seed", range(6 * FUZZ_TIMES))
def test_random_edits_land_unless_they_change_the_same_line(tmp_path, seed):
    """The oracle keeps one slot per line and per gap between lines, and knows nothing of diffs."""
    rng = random.Random(seed)
    base_slots = [f"line {index // 2}\n" if index % 2 else "" for index in range(17)]
    expected_slots, versions, expected_successes = list(base_slots), [], []
    for number in range(6):
        index, text = rng.choice([16, rng.randrange(17)]), f"edit {number}\n"
        versions.append("".join([*base_slots[:index], text, *base_slots[index + 1 :]]))
        expected_successes.append(index % 2 == 0 or expected_slots[index] == base_slots[index])
        if expected_successes[-1]:
            expected_slots[index] = text if index % 2 else expected_slots[index] + text
    outcomes, content = apply_versions(tmp_path, rng.choice(["git", "difflib"]), "".join(base_slots), versions)
    assert [outcome.ok for outcome in outcomes] == expected_successes, outcomes
    assert content == "".join(expected_slots)


def test_insertion_without_trailing_context_lands_where_it_is_shown(tmp_path):
    repository = create_repository(tmp_path / "repo", {"f": b"[dev]\n"})
    repository.commit({"f": b"[dev]\n[prod]\n"})
    assert repository.run_job("--- a/f\n+++ b/f\n@@ -1 +1,2 @@\n [dev]\n+auth = false\n").ok
    assert repository.read_files()["f"] == b"[dev]\nauth = false\n[prod]\n"


def test_diff_does_not_land_in_a_block_that_took_its_line_numbers_after_preflight(tmp_path):
    block = b"enabled = true\ntimeout = 30\nretries = 3\n"
    repository = create_repository(tmp_path / "repo", {"f": b"[search]\n" + block})
    first_commit = repository.git("rev-parse", "main").strip()
    repository.commit({"f": b"[deploy]\n" + block + b"[search]\n" + block})
    diff = "--- a/f\n+++ b/f\n@@ -2,3 +2,3 @@\n enabled = true\n-timeout = 30\n+timeout = 900\n retries = 3\n"
    repository.assert_stuck("starts a copy of the hunk", diff, first_commit=first_commit)


@pytest.mark.parametrize("seed", range(300 * FUZZ_TIMES))
def test_edit_of_one_of_several_similar_blocks_never_lands_in_another(seed):
    rng = random.Random(seed)
    name_index = rng.randrange(4)

    def render_blocks(names, edited_name=None):
        blocks = [["[[tool]]\n", "enabled = false\n", "retries = 3\n"] for _ in names]
        for name, block in zip(names, blocks, strict=True):
            block.insert(name_index, f"name = {name}\n")
            if name == edited_name:
                block[edit_index : edit_index + is_replacement] = ["edited\n"]
        return [line for block in blocks for line in block]

    def diff_lines(old, new):
        return parse_diff("".join(difflib.unified_diff(old, new, "a/f", "b/f", n=0))).files[0]

    names, is_replacement = ["a", "b", "c"], rng.random() < 0.5
    edit_index = rng.choice([index for index in range(4) if index != name_index] if is_replacement else [1, 2, 3])
    edited_name, later_names = rng.choice(names), list(names)
    if rng.random() < 0.5:
        later_names.insert(rng.randint(0, 3), "new")
    else:
        later_names.remove(rng.choice(names))
    base, later = render_blocks(names), render_blocks(later_names)
    file, upstream = diff_lines(base, render_blocks(names, edited_name)), diff_lines(base, later)
    try:
        merged = merge_hunks(file, upstream.hunks, "".join(base), "".join(later))
    except DiffError as error:
        assert error.cause is DiffCause.STALE
    else:
        assert apply_hunks(merged, "".join(later)) == "".join(render_blocks(later_names, edited_name))


def test_change_is_reverted_after_a_later_append(tmp_path):
    repository = create_repository(tmp_path / "repo", {"f": b"a\n"})
    applied = repository.run_job(make_diff(repository, "git", "a\n", "a\n1\n"))
    repository.commit({"f": b"a\n1\n2\n"})
    assert repository.run_job(kind="revert", result=applied).ok
    assert repository.read_files()["f"] == b"a\n2\n"
