"""The git handler, on real repositories."""

import json
import os
import subprocess

import pytest

from proposals.errors import InputError
from proposals.settings.handlers import HandlerSettings
from proposals.worker.handlers import build_handlers
from tests.proposals.worker.git_repository import EDIT, FILES, Repository, create_repository, make_creation_diff

pytestmark = pytest.mark.slow

UNPREFIXED_EDIT = EDIT.replace("--- a/", "--- sub/").replace("+++ b/", "+++ sub/")


@pytest.fixture
def repo(tmp_path):
    repo = create_repository(tmp_path / "repo", FILES)
    (repo.path / "out").symlink_to(tmp_path)
    repo.git("add", "out")
    repo.git("commit", "--amend", "--no-edit")
    return repo


@pytest.mark.parametrize(
    "change",
    [
        {"a.txt": None, "né w.txt": FILES["a.txt"]},
        {"new/file": b"x \n", "empty": b"", "dos.txt": None},
        {"dos.txt": b"one\r\n2\r\n"},
        {"bare.txt": b"still none", "a.txt": b"one\ntwo\nthree"},
    ],
)
def test_diff_is_committed_once_and_reverted_once(repo, change):
    original_files = repo.read_files()
    repo.commit(change)
    diff, tree, changed_files = repo.git("diff", "HEAD^", "HEAD"), repo.git("rev-parse", "HEAD:"), repo.read_files()
    repo.git("reset", "--hard", "HEAD^")
    applied = repo.run_job(diff.removesuffix("\n"))
    commit = repo.git("rev-parse", "main").strip()
    assert applied.ok, applied
    assert json.loads(applied.output) == {"summary": f"Committed {commit[:7]} on main", "commit": commit}
    assert repo.git("rev-parse", "HEAD:") == tree
    assert repo.read_files() == changed_files
    assert repo.git("status", "-s") == ""
    assert repo.run_job(diff) == applied
    reverted = repo.run_job(diff, "revert", result=applied)
    assert reverted.ok is True
    assert repo.read_files() == original_files
    assert repo.git("status", "-s") == ""
    assert repo.run_job(diff, "revert", result=applied) == reverted
    assert repo.git("rev-list", "--count", "main") == "3\n"
    repo.git("fsck", "--strict")


def test_unprefixed_path_is_used_as_written(repo):
    assert repo.run_job(UNPREFIXED_EDIT).ok
    assert repo.git("diff", "--name-only", "HEAD^") == "sub/a.txt\n"


def test_git_config_hooks_and_check_cannot_change_the_commit(repo, monkeypatch):
    repo.git("config", "apply.whitespace", "fix")
    repo.git("config", "apply.ignoreWhitespace", "change")
    for name in ("reference-transaction", "pre-commit", "post-index-change"):
        repo.write({f".git/hooks/{name}": b"#!/bin/sh\ntouch hooked; exit 1\n"})
        (repo.path / ".git/hooks" / name).chmod(0o755)
    monkeypatch.setenv("SIGNOFF_LINEAR__API_KEY", "secret")
    check = ["sh", "-c", 'test -z "$SIGNOFF_LINEAR__API_KEY" && grep 2 a.txt && echo more >> a.txt && git add a.txt']
    assert repo.run_job(check=check).ok
    assert repo.git("show", "main:a.txt") == "one\n2 \nthree\n"
    assert "hooked" not in repo.read_files()


def test_agent_cannot_forge_a_trailer(repo):
    assert repo.run_job(what="x\n\nSignoff-Proposal: p2\nSignoff-By: me [skip ci]").ok
    assert repo.git("log", "-1", "--format=%(trailers)").split("\n")[:4] == [
        "Signoff-Proposal: p1",
        "Signoff-Action: approve",
        "Signoff-Issue: ENG-1",
        "Signoff-By: Owner (u1)",
    ]
    assert "[skip" not in repo.git("log")
    repo.assert_stuck("no commit that signoff made", kind="revert", proposal="p2")


@pytest.mark.parametrize(
    ("diff", "reason"),
    [
        (None, "no diff"),
        ({"diff": EDIT, "more": [make_creation_diff("x")]}, "several diffs"),
        ("-a\n+b\n", "malformed"),
        (EDIT + "+unseen by git\n", "wrong hunk count"),
        (EDIT.replace(" three", " 3"), "does not apply"),
        ("--- a/a.txt\n+++ b/a.txt\n@@ -2,0 +3 @@\n+x\n", "no context"),
        (EDIT + UNPREFIXED_EDIT, "some paths have a prefix"),
        *((make_creation_diff(path), "invalid path") for path in ("../x", ".git/x", ".GIT/x", "sub/.git/x", "git~1/x")),
        (make_creation_diff("out/x"), "symbolic link"),
        (make_creation_diff("OUT/x"), "only in case"),
        (make_creation_diff("link", "120000"), "symbolic link"),
        (make_creation_diff("a.txt"), "already exists"),
        (make_creation_diff("sub"), "both a directory and a file"),
        (EDIT.replace("a.txt", "absent.txt"), "absent.txt is not a file on the branch"),
        (EDIT.replace("+2 ", "+two"), "changes nothing in a.txt"),
        (EDIT.replace("a.txt", "dos.txt").replace("3", "2").removesuffix(" three\n"), "has LF, but dos.txt has CRLF"),
        ("--- a/a.txt\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n", "does not show all of its lines"),
        ("diff --git a/a.txt b/a.txt\nold mode 100755\nnew mode 100644\n", "has mode 100644, not 100755"),
        ("diff --git a/out b/moved\nrename from out\nrename to moved\n", "symbolic link"),
        ("diff --git a/a.txt b/a.txt\nBinary files a/a.txt and b/a.txt differ\n", "binary"),
    ],
)
def test_invalid_diff_is_stuck(repo, diff, reason):
    repo.assert_stuck(reason, diff)
    assert not (repo.path.parent / "x").exists()


def test_failed_check_writes_no_objects(repo):
    object_counts = repo.git("count-objects")
    repo.assert_stuck("3 tests failed", check=["sh", "-c", "echo 3 tests failed; exit 1"])
    assert repo.git("count-objects") == object_counts


def test_unrelated_uncommitted_changes_are_preserved(repo):
    repo.write({"dos.txt": b"staged"})
    repo.git("add", "dos.txt")
    repo.write({"bare.txt": b"edited", "notes": b"new"})
    os.utime(repo.path / "a.txt", (1, 1))
    status = repo.git("--no-optional-locks", "status", "-s")
    assert repo.run_job().ok
    assert repo.git("status", "-s") == status


@pytest.mark.parametrize(
    ("uncommitted_files", "staged", "diff"),
    [
        ({"a.txt": b"mine"}, False, EDIT),
        ({"a.txt": b"mine"}, True, EDIT),
        ({"a.txt": None}, False, EDIT),
        ({"x.env": b"ignored"}, False, make_creation_diff("x.env")),
        ({"x.env": b"ignored"}, False, make_creation_diff("x.env/y")),
        ({"d/x.env": b"ignored"}, False, make_creation_diff("d")),
    ],
)
def test_conflicting_uncommitted_changes_are_preserved_and_the_job_is_stuck(repo, uncommitted_files, staged, diff):
    repo.write(uncommitted_files)
    if staged:
        repo.git("add", "-A")
    repo.assert_stuck("Uncommitted changes", diff)


def test_bare_repository_and_its_linked_worktree_are_updated(repo, tmp_path):
    bare, linked = Repository(tmp_path / "bare"), Repository(tmp_path / "linked")
    repo.git("clone", "--bare", ".", bare.path)
    assert bare.run_job().ok
    bare.git("worktree", "add", linked.path, "main")
    assert bare.run_job(kind="revert").ok
    assert linked.read_files() == repo.read_files()
    assert linked.git("status", "-s") == ""


def test_worktree_with_a_separate_git_directory_is_updated(repo, tmp_path):
    repo.git("init", "--separate-git-dir", tmp_path / "git-directory")
    repo.write({"x.env": b"ignored"})
    repo.assert_stuck("Uncommitted changes", make_creation_diff("x.env"))
    assert repo.run_job().ok
    assert repo.read_files()["a.txt"] == b"one\n2 \nthree\n"
    assert repo.git("status", "-s") == ""


def test_commit_made_during_the_check_is_kept(repo):
    commit_once_script = (
        'cd "$0"; test -e ../done || { touch ../done; git -c user.name=o -c user.email=o@x commit --allow-empty -mx; }'
    )
    assert repo.run_job(check=["sh", "-c", commit_once_script, str(repo.path)]).ok
    assert repo.git("log", "--format=%s") == "Apply: Tune\nx\nBy hand\n"


def test_revert_refuses_another_proposals_commit_and_conflicting_later_changes(repo):
    applied, other = repo.run_job(), repo.run_job(make_creation_diff("x"), proposal="p2")
    repo.assert_stuck("not made for this proposal", kind="revert", result=other)
    repo.commit({"a.txt": b"one\nlater\nthree\n"})
    repo.assert_stuck("Later changes", kind="revert", result=applied)


BLOCK = b"a\nb\nc\nX\nd\ne\nf\n"
FIRST_BLOCK_DIFF = "--- a/m.txt\n+++ b/m.txt\n@@ -2,7 +2,7 @@\n a\n b\n c\n-X\n+Y\n d\n e\n f\n"
STALE_REASON = "m.txt has changed since this diff was made: {}; ask for a new revision with `redirect`."


def make_two_block_file(first_value, second_value, prefix=b""):
    return {
        "m.txt": prefix + b"[one]\n" + BLOCK.replace(b"X", first_value) + b"[two]\n" + BLOCK.replace(b"X", second_value)
    }


def create_first_block_diff(repo):
    repo.commit(make_two_block_file(b"X", b"X"))
    repo.write(make_two_block_file(b"Y", b"X"))
    diff = repo.git("diff")
    repo.git("checkout", ".")
    return diff


@pytest.mark.parametrize("has_index_line", [False, True])
@pytest.mark.parametrize("later_values", [(b"Z", b"X"), (b"Y", b"X"), (b"Z", b"Z")])
def test_stale_diff_is_never_applied_to_another_block(repo, has_index_line, later_values):
    diff = create_first_block_diff(repo)
    diff = diff if has_index_line else FIRST_BLOCK_DIFF
    repo.commit(make_two_block_file(*later_values))
    conflict = "it already has the change at line 5" if later_values[0] == b"Y" else "another commit changed line 5"
    repo.assert_stuck(STALE_REASON.format(conflict), diff)


@pytest.mark.parametrize("has_index_line", [False, True])
def test_moved_hunk_is_applied_by_a_three_way_merge(repo, has_index_line):
    diff = create_first_block_diff(repo)
    repo.commit(make_two_block_file(b"X", b"X", b"new\n" * 2))
    assert repo.run_job(diff if has_index_line else FIRST_BLOCK_DIFF).ok
    assert repo.read_files()["m.txt"] == make_two_block_file(b"Y", b"X", b"new\n" * 2)["m.txt"]


def test_hunk_is_not_moved_by_matching_context_alone(repo):
    repo.commit(make_two_block_file(b"X", b"X", b"new\n" * 2))
    repo.assert_stuck("states line 2 of m.txt, but its lines are at line 4", FIRST_BLOCK_DIFF)


def test_hunk_is_not_merged_if_a_copy_now_has_its_line_numbers(repo):
    diff = create_first_block_diff(repo)
    repo.commit(make_two_block_file(b"X", b"X", b"[new]\n" + BLOCK))
    repo.assert_stuck(STALE_REASON.format("line 2 starts a copy of the hunk"), diff)


def test_revert_never_changes_another_block(repo):
    repo.commit(make_two_block_file(b"X", b"Y") | {".gitattributes": b"* merge=union\n"})
    applied = repo.run_job(FIRST_BLOCK_DIFF)
    for manual_value, reason in ((b"X", "already undone"), (b"Z", "Later changes")):
        repo.commit(make_two_block_file(manual_value, b"Y"))
        repo.assert_stuck(reason, kind="revert", result=applied)
    repo.commit(make_two_block_file(b"Y", b"Y", b"new\n" * 3))
    assert repo.run_job(kind="revert", result=applied).ok
    assert repo.read_files()["m.txt"] == make_two_block_file(b"X", b"Y", b"new\n" * 3)["m.txt"]


def test_invalid_settings_are_refused_before_any_job(repo):
    for settings, cause in (
        ({"repository": None}, "needs handlers.git.repository"),
        ({"repository": str(repo.path / "sub")}, "not the top-level directory"),
        ({"branch": "trunk"}, "no branch 'trunk'"),
        ({"check": ["no-such-program"]}, "handlers.git.check"),
    ):
        with pytest.raises(InputError, match=cause):
            build_handlers(HandlerSettings(approve="git", git={"repository": str(repo.path)} | settings))


@pytest.mark.parametrize(
    ("diff", "path"),
    [
        ("--- a/x\n+++ a/x\n@@ -1 +1 @@\n-1\n+2\n", "a/x"),
        ("diff --git a/x a/x\n--- a/x\n+++ a/x\n@@ -1 +1 @@\n-1\n+2\n", "a/x"),
        ("diff --git c/x w/x\n--- c/x\n+++ w/x\n@@ -1 +1 @@\n-1\n+2\n", "x"),
        ("--- a/y\n+++ b/y\n@@ -0,0 +1 @@\n+2\n", "y"),
    ],
)
def test_commit_changes_the_parsed_path(repo, diff, path):
    repo.commit({"x": b"1\n", "a/x": b"1\n", "w/x": b"1\n"})
    assert repo.run_job(diff).ok
    assert repo.git("diff", "--name-only", "HEAD^") == f"{path}\n"
    assert repo.read_files()[path] == b"2\n"


def test_recursive_diff_output_creates_changes_and_deletes_files(repo, tmp_path):
    new_files = FILES | {"a.txt": b"one\n2\nthree\n", "new file": b"new\n"}
    del new_files["bare.txt"]
    Repository(tmp_path / "a").write(FILES)
    Repository(tmp_path / "b").write(new_files)
    environment = os.environ | {"TZ": "EST5", "LC_ALL": "C"}
    diff = subprocess.run(["diff", "-ruN", "a", "b"], cwd=tmp_path, env=environment, capture_output=True).stdout
    assert repo.run_job(diff.decode()).ok
    assert repo.read_files() == new_files


def test_patch_series_for_different_files_becomes_one_commit(repo):
    repo.commit({"a.txt": b"first\n"})
    repo.commit({"bare.txt": b"second\n"})
    series, tree = repo.git("format-patch", "--stdout", "--base=HEAD~2", "-2"), repo.git("rev-parse", "HEAD:")
    repo.git("reset", "--hard", "HEAD~2")
    assert repo.run_job(series).ok
    assert repo.git("rev-parse", "HEAD:") == tree


def test_file_and_directory_can_replace_each_other(repo):
    repo.git("rm", "-r", "sub", "a.txt", "out")
    repo.commit({"sub": b"file\n", "a.txt/inner": b"inner\n", "out": b"was a link\n"})
    diff, expected_files = repo.git("diff", "HEAD^"), repo.read_files()
    repo.git("reset", "--hard", "HEAD^")
    assert repo.run_job(diff).ok
    assert repo.read_files() == expected_files
    assert repo.git("status", "-s") == ""


def test_zero_context_hunk_follows_its_lines_to_their_new_position(repo):
    repo.write({"a.txt": b"one\ntwo\ninserted\nthree\n"})
    diff = repo.git("diff", "-U0")
    repo.commit({"a.txt": b"zero\none\ntwo\nthree\n"})
    assert repo.run_job(diff).ok
    assert repo.read_files()["a.txt"] == b"zero\none\ntwo\ninserted\nthree\n"


@pytest.mark.parametrize(
    ("attribute", "old", "new"),
    [
        ("text eol=crlf", b"1\r\n2\r\n", b"1\r\n3\r\n"),
        ("ident", b"$Id$\n2\n", b"$Id$\n3\n"),
        ("working-tree-encoding=UTF-16LE", "é\n2\n".encode("utf-16-le"), "é\n3\n".encode("utf-16-le")),
        ("-diff merge=union whitespace=error", b"1\n2\n", b"1\n3 \n"),
    ],
)
def test_attributes_convert_the_checkout_and_never_the_commit(repo, attribute, old, new):
    repo.commit({".gitattributes": f"f {attribute}\n".encode(), "f": old})
    repo.commit({"f": new})
    repo.git("checkout", "HEAD^")
    repo.git("checkout", "main")
    diff, tree, expected_files = repo.git("diff", "--text", "HEAD^"), repo.git("rev-parse", "HEAD:"), repo.read_files()
    repo.git("reset", "--hard", "HEAD^")
    assert repo.run_job(diff).ok
    assert repo.git("rev-parse", "HEAD:") == tree
    assert repo.read_files() == expected_files
    assert repo.git("status", "-s") == ""


def test_crlf_is_refused_where_attributes_normalise_it(repo):
    repo.commit({".gitattributes": b"*.bat eol=crlf\n"})
    repo.assert_stuck("store run.bat with LF", make_creation_diff("run.bat", line="echo\r"))


FILTER_RULE = "*.key filter=crypt"
FILTERED_CREATION = make_creation_diff("sub/db.key")


@pytest.mark.parametrize("location", ["committed", "outside the sparse checkout", "untracked", "info", "bare", "diff"])
def test_filtered_path_is_refused_without_changes(repo, tmp_path, location):
    diff = make_creation_diff("notes") + FILTERED_CREATION
    if location == "diff":
        diff += make_creation_diff(".gitattributes", line=FILTER_RULE)
    else:
        repo.write({".git/info/attributes" if location == "info" else "sub/.gitattributes": FILTER_RULE.encode()})
    if location in ("committed", "outside the sparse checkout", "bare"):
        repo.commit({})
    if location == "outside the sparse checkout":
        repo.git("sparse-checkout", "set", "--cone", "other")
    if location == "bare":
        repo.git("clone", "--bare", ".", tmp_path / "bare")
        repo = Repository(tmp_path / "bare")
    repo.git("config", "filter.crypt.required", "true")
    object_counts = repo.git("count-objects")
    repo.assert_stuck("sub/db.key has the attribute filter=crypt", diff)
    assert repo.git("count-objects") == object_counts


def test_diff_cannot_evade_a_filter_by_removing_the_attribute_or_renaming(repo):
    repo.commit({".gitattributes": f"{FILTER_RULE}\n".encode()})
    removal = f"--- a/.gitattributes\n+++ /dev/null\n@@ -1 +0,0 @@\n-{FILTER_RULE}\n"
    repo.assert_stuck("filter=crypt", removal + FILTERED_CREATION)
    repo.assert_stuck("filter=crypt", "diff --git a/a.txt b/a.key\nrename from a.txt\nrename to a.key\n")


def test_revert_does_not_restore_plaintext_under_a_later_filter(repo):
    repo.commit({"db.key": b"x\n"})
    applied = repo.run_job("--- a/db.key\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n")
    repo.commit({".gitattributes": FILTER_RULE.encode()})
    repo.assert_stuck("filter=crypt", kind="revert", result=applied)


@pytest.mark.parametrize(
    ("title", "subject"),
    [
        ("Fixes #7, closes acme/app#3", "Fixes no. 7, closes acme/app no. 3"),
        ("Resolve GH-4, gh-5 and !6", "Resolve GH\u20114, gh\u20115 and no. 6"),
        ("Closes https://git.test/acme/app/issues/9 now", "Closes (link) now"),
        ("Fix git.test/acme/app/pulls/9", "Fix (link)"),
        ("Fixes eng-4 like OPS-12, for gpt-5", "Fixes eng\u20114 like OPS\u201112, for gpt-5"),
        ("Ask @dana [ci skip] ***NO_CI***", "Ask (at)dana (ci skip) *NO_CI*"),
        ("Cut 50%2 and $5 by ~3, see &4", "Cut 50%2 and $5 by ~3, see & 4"),
        ("Use 50% of C# workers!", "Use 50% of C# workers!"),
    ],
)
def test_commit_messages_reference_nothing_in_the_repository(repo, title, subject):
    options = {"what": title, "receipt": {"name": "@kim fixes #1", "issue": {"identifier": "#12"}}}
    for kind, prefix in (("approve", "Apply"), ("revert", "Revert")):
        assert repo.run_job(kind=kind, **options).ok
        lines = repo.git("log", "-1", "--format=%B").splitlines()
        assert lines[0] == f"{prefix}: {subject}"
        assert {"Signoff-Issue: no. 12", "Signoff-By: (at)kim fixes no. 1 (u1)"} <= set(lines)


def test_commit_with_the_message_format_of_release_0_2_0_is_recognised_and_reverted(repo):
    trailers = "Signoff-Proposal: p1\nSignoff-Action: approve\nSignoff-Issue: #12\nSignoff-Digest: d1"
    repo.write({"a.txt": b"one\n2 \nthree\n"})
    repo.git("commit", "-a", "-m", f"Apply: Fixes #7\n\n{trailers}")
    repo.git("config", "trailer.separators", "=")
    commit = repo.git("rev-parse", "main").strip()
    applied = repo.run_job()
    assert json.loads(applied.output)["commit"] == commit
    assert repo.run_job(kind="revert", result=applied).ok
    assert repo.read_files() == FILES


@pytest.mark.parametrize("options", ["--stat", "--stat --summary", "--compact-summary", "--numstat --shortstat"])
def test_diff_with_a_diffstat_is_applied(repo, options):
    repo.write({"a.txt": b"one\n2\nthree\n", "bare.txt": None, "moved.txt": b"no newline", "new.txt": b"new\n"})
    repo.git("add", "-A")
    diff, expected_files = repo.git("diff", "--cached", "-p", *options.split()), repo.read_files()
    repo.git("reset", "--hard")
    assert repo.run_job(diff).ok
    assert repo.read_files() == expected_files
