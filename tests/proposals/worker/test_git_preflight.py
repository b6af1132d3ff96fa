"""The git handler's preflight on real repositories: repair, failure causes and evaluation."""

import json
import re
import sys
import threading
import time

import pytest

from proposals.errors import InputError
from proposals.settings.handlers import HandlerSettings
from proposals.worker import git_preflight
from proposals.worker.handlers import build_handlers
from tests.proposals.worker.git_repository import create_repository, make_creation_diff

pytestmark = pytest.mark.slow

ROWS = "".join(f"row {number}\n" for number in range(1, 8))
EDITED_ROWS = ROWS.replace("row 4", "four")
HEADERS = "--- a/f.txt\n+++ b/f.txt\n"
BODY = " row 3\n-row 4\n+four\n row 5\n"
EDIT = f"{HEADERS}@@ -3,3 +3,3 @@\n{BODY}"


def create_text_repository(tmp_path, files):
    return create_repository(tmp_path / "repo", {path: text.encode() for path, text in files.items()})


def get_last_diff(repository):
    """Return git's diff of the last commit, without the heading after each hunk header."""
    return re.sub(r"(?m)^(@@ .*? @@).*", r"\1", repository.git("diff", "HEAD^"))


def build_preflight(repository, timeout_seconds=60, **git_settings):
    git = {"repository": str(repository.path), **git_settings}
    return build_handlers(HandlerSettings(approve="git", git=git, timeout_seconds=timeout_seconds))["preflight"]


def run_preflight(handler, diff):
    outcome = handler({"kind": "preflight", "proposal": {"payload": {"diff": diff}}}, threading.Event())
    assert outcome.ok, outcome
    return json.loads(outcome.output)


def test_correct_diff_passes_unchanged_and_leaves_the_repository_untouched(tmp_path):
    repository = create_text_repository(tmp_path, {"f.txt": ROWS})
    initial_state, object_counts = repository.get_state(), repository.git("count-objects")
    assert run_preflight(build_preflight(repository), EDIT) == {
        "status": "passed",
        "reason": "",
        "base_commit": repository.git("rev-parse", "main").strip(),
        "files": [{"path": "f.txt", "bytes_before": 42, "bytes_after": 41}],
    }
    assert repository.get_state() == initial_state
    assert repository.git("count-objects") == object_counts


def test_payload_without_a_diff_passes(tmp_path):
    report = run_preflight(build_preflight(create_text_repository(tmp_path, {"f.txt": ROWS})), None)
    assert report == {"reason": "The payload has no diff, so there is nothing to check."}


def replace_headers(old_name, new_name):
    return EDIT.replace(HEADERS, f"--- {old_name}\n+++ {new_name}\n")


REPAIRS = {
    "line number off by one": (ROWS, EDIT.replace("-3,3 +3,3", "-2,3 +2,3"), EDITED_ROWS),
    "inconsistent new line number": (ROWS, EDIT.replace("+3,3", "+9,3"), EDITED_ROWS),
    "counts too low": (ROWS, EDIT.replace(",3", ",2"), EDITED_ROWS),
    "counts too high": (ROWS, EDIT.replace(",3", ",7"), EDITED_ROWS),
    "bare hunk header": (ROWS, f"{HEADERS}@@\n{BODY}", EDITED_ROWS),
    "elided hunk header": (ROWS, f"{HEADERS}@@ ... @@\n{BODY}\n\n", EDITED_ROWS),
    "bare header and no context": (ROWS, f"{HEADERS}@@\n-row 4\n+four\n", EDITED_ROWS),
    "insertion without context": (ROWS, f"{HEADERS}@@ -1,0 +2 @@\n+new\n", ROWS.replace("row 2", "new\nrow 2")),
    "hunks out of order": (
        ROWS,
        f"{HEADERS}@@\n-row 7\n+seven\n@@\n{BODY}",
        EDITED_ROWS.replace("row 7", "seven"),
    ),
    "dot paths": (ROWS, replace_headers("./f.txt", "./f.txt"), EDITED_ROWS),
    "dot paths after a prefix": (ROWS, replace_headers("a/./f.txt", "b/./f.txt"), EDITED_ROWS),
    "dot paths in a git header": (
        ROWS,
        "diff --git ./f.txt ./f.txt\n" + replace_headers("./f.txt", "./f.txt"),
        EDITED_ROWS,
    ),
    "other prefixes": (ROWS, replace_headers("old/f.txt", "new/f.txt"), EDITED_ROWS),
    "equal prefixes": (ROWS, replace_headers("a/f.txt", "a/f.txt"), EDITED_ROWS),
    "one prefix": (ROWS, replace_headers("f.txt", "b/f.txt"), EDITED_ROWS),
    "absolute paths": (ROWS, replace_headers("REPOSITORY/f.txt", "REPOSITORY/f.txt"), EDITED_ROWS),
    "code fence": (ROWS, f"```diff\n{EDIT}```\n", EDITED_ROWS),
    "LF diff for a CRLF file": (ROWS.replace("\n", "\r\n"), EDIT, EDITED_ROWS.replace("\n", "\r\n")),
    "CRLF diff for an LF file": (ROWS, EDIT.replace("\n", "\r\n"), EDITED_ROWS),
    "byte order mark": ("\ufeffa\nb\n", f"{HEADERS}@@ -1,2 +1,2 @@\n-a\n+A\n b\n", "\ufeffA\nb\n"),
    "blank context line stripped": ("a\nb\n\n", f"{HEADERS}@@ -1,3 +1,3 @@\n a\n-b\n+B", "a\nB\n\n"),
    "unmarked missing newline": ("a\nb", f"{HEADERS}@@ -1,2 +1,2 @@\n a\n-b\n+B\n", "a\nB"),
    "append after a missing newline": ("a\nb", f"{HEADERS}@@ -1,2 +1,3 @@\n a\n b\n+c\n", "a\nb\nc\n"),
    "removed line of dashes": (
        "BEGIN;\n--\nDELETE FROM t\n",
        f"{HEADERS}@@ -1,3 +1,2 @@\n BEGIN;\n---\n DELETE FROM t\n+WHERE old;\n",
        "BEGIN;\nDELETE FROM t\nWHERE old;\n",
    ),
}


@pytest.mark.parametrize(("content", "diff", "expected"), REPAIRS.values(), ids=REPAIRS)
def test_repaired_diff_is_gits_own_and_lands_exactly(tmp_path, content, diff, expected):
    repository = create_text_repository(tmp_path, {"f.txt": content})
    report = run_preflight(build_preflight(repository), diff.replace("REPOSITORY", str(repository.path)))
    assert report["status"] == "passed", report
    assert repository.run_job(report["diff"]).ok
    assert repository.read_files() == {"f.txt": expected.encode()}
    assert get_last_diff(repository) == report["diff"]


def test_new_file_with_a_bare_hunk_header_is_repaired(tmp_path):
    repository = create_text_repository(tmp_path, {"f.txt": ROWS})
    report = run_preflight(build_preflight(repository), "--- /dev/null\n+++ ./new.md\n@@\n+a\n+b\n")
    assert repository.run_job(report["diff"]).ok
    assert repository.read_files()["new.md"] == b"a\nb\n"


def test_diff_without_trailing_context_is_normalised_but_needs_no_repair(tmp_path):
    repository = create_text_repository(tmp_path, {"f.txt": ROWS})
    diff = f"{HEADERS}@@ -3,2 +3,2 @@\n row 3\n-row 4\n+four\n"
    report = run_preflight(build_preflight(repository), diff)
    assert "diff" not in report
    assert repository.run_job(diff).ok
    assert get_last_diff(repository) == report["normalized_diff"]


FAILURES = {
    "missing file": (EDIT.replace("f.txt", "docs/f.txt"), "docs/f.txt is not a file on the branch"),
    "wrong context": (EDIT.replace("row 5", "row 50"), "does not match line 5 of f.txt"),
    "wrong context under a bare header": (f"{HEADERS}@@\n-row 40\n+x\n", "f.txt does not contain line 4 of the diff"),
    "two positions": ("--- a/twice\n+++ b/twice\n@@\n a\n-b\n+B\n", "fits twice at line 1 and at line 4"),
    "two positions, wrong line": ("--- a/twice\n+++ b/twice\n@@ -2,2 +2,2 @@\n a\n-b\n+B\n", "line 1 and at line 4"),
    "no position": (f"{HEADERS}@@\n+new\n", "neither context lines nor a reliable line number"),
    "overlapping hunks": (f"{HEADERS}@@\n{BODY}@@\n-row 4\n+4\n", "two hunks change line 4"),
    "lines without a sign": ("--- /dev/null\n+++ b/n\n@@ -0,0 +1 @@\n+if a:\n    b\n", "only added lines"),
    "different names": (replace_headers("a/f.txt", "b/f.txt.off"), "the old and new paths differ"),
    "rename or prefix": (replace_headers("old/twice", "new/twice"), "prefixes other than"),
    "foreign directive": (f"{EDIT}*** Delete File: twice\n", "outside any hunk"),
    "path outside the repository": (replace_headers("/etc/f.txt", "/etc/f.txt"), "invalid path"),
    "parent directory": (replace_headers("x/../f.txt", "x/../f.txt"), "invalid path"),
    "symbolic link": (make_creation_diff("link", "120000"), "symbolic link"),
    "repair that would quote a whole file": (
        "diff --git a/f.txt b/old.txt\nrename from f.txt\nrename to old.txt\n"
        + make_creation_diff("f.txt").replace("+1 @@", "+1,2 @@"),
        "wrong hunk count",
    ),
    "another patch format": ("*** Begin Patch\n*** Update File: f.txt\n@@\n-row 4\n+4\n", "not a unified diff"),
    "no change": (EDIT.replace("+four", "+row 4"), "changes nothing"),
}


@pytest.mark.parametrize(("diff", "reason"), FAILURES.values(), ids=FAILURES)
def test_unusable_diff_fails_with_its_cause(tmp_path, diff, reason):
    repository = create_text_repository(tmp_path, {"f.txt": ROWS, "twice": "a\nb\nc\na\nb\n", "old/twice": "x\n"})
    report = run_preflight(build_preflight(repository), diff)
    assert report["status"] == "failed"
    assert reason in report["reason"]
    assert "diff" not in report


@pytest.mark.parametrize("diff", [EDIT, f"{HEADERS}@@\n{BODY}"], ids=["exact", "sloppy"])
@pytest.mark.parametrize(
    ("later_line", "reason"), [("4", "another commit changed line 4"), ("four", "it already has the change at line 4")]
)
def test_stale_diff_fails_with_the_conflicting_line(tmp_path, diff, later_line, reason):
    repository = create_text_repository(tmp_path, {"f.txt": ROWS})
    repository.commit({"f.txt": ROWS.replace("row 4", later_line).encode()})
    report = run_preflight(build_preflight(repository), diff)
    assert report["status"] == "failed"
    assert f"f.txt has changed since this diff was made: {reason}" in report["reason"]


def test_diffs_checked_against_one_commit_share_a_clone_that_is_then_deleted(tmp_path, monkeypatch):
    directories, original = [], git_preflight.ScratchClone

    def record_clone(*arguments):
        directories.append((clone := original(*arguments)).directory)
        return clone

    monkeypatch.setattr(git_preflight, "ScratchClone", record_clone)
    repository = create_text_repository(tmp_path, {"f.txt": ROWS})
    handler = build_preflight(repository)
    for commit_count in (1, 2):
        statuses = [run_preflight(handler, diff)["status"] for diff in (EDIT, "x", make_creation_diff("n"), EDIT)]
        assert statuses == ["passed", "failed", "passed", "passed"]
        assert len(directories) == commit_count
        repository.commit({})
    assert not directories[0].exists()


def test_missing_branch_is_not_a_failure_of_the_diff(tmp_path):
    repository = create_text_repository(tmp_path, {"f.txt": ROWS})
    handler = build_preflight(repository)
    repository.git("branch", "-m", "trunk")
    outcome = handler({"kind": "preflight", "proposal": {"payload": {"diff": EDIT}}}, threading.Event())
    assert outcome.stuck
    assert handler.get_base_commit() is None


PROMPT_EDIT = EDIT.replace("f.txt", "prompts/p")
SCORE_SCRIPT = 'echo "{\\"score\\": $(grep -c four prompts/p), \\"cost\\": $(wc -c < prompts/p)}"'


@pytest.fixture
def repository(tmp_path):
    return create_text_repository(tmp_path, {"prompts/p": ROWS, "f.txt": ROWS})


@pytest.fixture
def run_log(tmp_path):
    (path := tmp_path / "runs").touch()
    return path


def build_evaluating_preflight(repository, run_log, script=SCORE_SCRIPT, check="true", paths=("prompts/**",), **more):
    def build_command(name, script):
        return ["sh", "-c", f'echo {name} >> "$0"; {script}', str(run_log)]

    evaluation = {"command": build_command("evaluate", script), "paths": paths, "lower_is_better": ["cost"]}
    return build_preflight(repository, check=build_command("check", check), evaluation=evaluation, **more)


@pytest.mark.parametrize("pattern", ["prompts/**", "prompts", "./prompts/", "**/p"])
def test_metrics_are_measured_before_and_after(repository, run_log, pattern):
    report = run_preflight(build_evaluating_preflight(repository, run_log, paths=[pattern]), PROMPT_EDIT)
    assert report["metrics"] == {
        "score": {"before": 0, "after": 1, "lower_is_better": False},
        "cost": {"before": 42, "after": 41, "lower_is_better": True},
    }
    assert run_log.read_text().split() == ["check", "evaluate", "evaluate"]
    assert repository.git("status", "-s") == ""


def test_base_is_evaluated_once_per_commit_across_workers(repository, run_log):
    for expected_count in (2, 3):
        run_preflight(build_evaluating_preflight(repository, run_log), PROMPT_EDIT)
        assert run_log.read_text().count("evaluate") == expected_count
    repository.commit({"prompts/p": f"{ROWS}four\n".encode()})
    report = run_preflight(build_evaluating_preflight(repository, run_log), PROMPT_EDIT)
    assert run_log.read_text().count("evaluate") == 5
    assert report["metrics"]["score"] == {"before": 1, "after": 2, "lower_is_better": False}


def test_files_written_by_one_evaluation_do_not_reach_the_next(repository, run_log):
    handler = build_evaluating_preflight(repository, run_log, f"{SCORE_SCRIPT}; echo four >> prompts/p; git add -A")
    assert run_preflight(handler, PROMPT_EDIT) == run_preflight(handler, PROMPT_EDIT)
    assert run_preflight(handler, PROMPT_EDIT)["metrics"]["score"]["before"] == 0


def make_move_diff(operation, old_path, new_path):
    return f"diff --git a/{old_path} b/{new_path}\n{operation} from {old_path}\n{operation} to {new_path}\n"


@pytest.mark.parametrize(
    ("diff", "links", "reason"),
    [
        (PROMPT_EDIT + EDIT, {}, "f.txt is outside evaluation.paths"),
        (make_move_diff("rename", "prompts/p", "run.sh"), {}, "run.sh is outside"),
        (make_move_diff("rename", "f.txt", "prompts/q"), {}, "f.txt is outside"),
        (make_move_diff("copy", "f.txt", "prompts/q"), {}, "f.txt is outside"),
        (make_creation_diff("prompts-other/x"), {}, "prompts-other/x is outside"),
        (PROMPT_EDIT, {"run.sh": "prompts/p"}, "run.sh is outside evaluation.paths, and is a symbolic link"),
        (PROMPT_EDIT, {"bin": "prompts/alias", "prompts/alias": "../prompts"}, "bin/p is outside"),
        (make_creation_diff("prompts/link", "120000", "../f.txt"), {}, "symbolic link"),
        (PROMPT_EDIT.replace("prompts/p", "prompts/up/f.txt"), {"prompts/up": ".."}, "not a file on the branch"),
    ],
)
def test_nothing_is_executed_for_a_change_outside_the_paths(repository, run_log, diff, links, reason):
    for path, target in links.items():
        (repository.path / path).symlink_to(target)
    repository.commit({})
    report = run_preflight(build_evaluating_preflight(repository, run_log), diff)
    assert reason in report["reason"]
    assert not report.get("metrics")
    assert run_log.read_text() == ""


def test_check_is_not_executed_without_evaluation(repository, run_log):
    handler = build_preflight(repository, check=["sh", "-c", 'echo check >> "$0"', str(run_log)])
    assert run_preflight(handler, PROMPT_EDIT)["status"] == "passed"
    assert run_log.read_text() == ""


def test_failed_check_fails_the_preflight(repository, run_log):
    handler = build_evaluating_preflight(repository, run_log, check="echo 3 tests failed; exit 1")
    report = run_preflight(handler, PROMPT_EDIT)
    assert report["status"] == "failed"
    assert "3 tests failed" in report["reason"]
    assert run_log.read_text() == "check\n"


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("sleep 60", "timed out after 2 s"),
        ("echo no dataset >&2; exit 3", "exit status 3\nno dataset"),
        ("kill -9 $$", "killed by signal 9"),
        ("echo Score: 82%", "It starts with: Score: 82%"),
        ("true", "It starts with: nothing"),
        ("echo '[0.8]'", "must print a JSON object"),
        ("""echo '{"score": "high"}'""", "score is not a finite number"),
        ("""echo '{"score": true}'""", "score is not a finite number"),
        ("""echo '{"score": NaN}'""", "score is not a finite number"),
    ],
)
def test_faulty_evaluator_passes_the_preflight_with_its_cause(repository, run_log, script, reason):
    report = run_preflight(build_evaluating_preflight(repository, run_log, script, timeout_seconds=2), PROMPT_EDIT)
    assert report["status"] == "passed"
    assert report["reason"].startswith("The change was not evaluated: ")
    assert reason in report["reason"]
    assert report["metrics"] == {}


def test_diff_that_timed_out_is_not_evaluated_again(repository, run_log):
    for _ in range(2):
        handler = build_evaluating_preflight(repository, run_log, "sleep 60", timeout_seconds=2)
        assert "timed out" in run_preflight(handler, PROMPT_EDIT)["reason"]
        repository.commit({})
    assert run_log.read_text().count("evaluate") == 1


def test_failure_on_the_base_keeps_the_new_metrics_and_is_not_repeated(repository, run_log):
    handler = build_evaluating_preflight(repository, run_log, f"grep -q four prompts/p && {SCORE_SCRIPT}")
    for _ in range(2):
        report = run_preflight(handler, PROMPT_EDIT)
        assert report["reason"].startswith("The base commit was not evaluated")
        assert report["metrics"]["score"] == {"before": None, "after": 1, "lower_is_better": False}
    assert run_log.read_text().count("evaluate") == 3


def test_evaluator_gets_no_secret_and_leaves_no_process(repository, run_log, monkeypatch):
    monkeypatch.setenv("SIGNOFF_LINEAR__API_KEY", "secret")
    script = f'test -z "$SIGNOFF_LINEAR__API_KEY" && {SCORE_SCRIPT}; (sleep 1; echo orphan >> "$0") >/dev/null 2>&1 &'
    assert run_preflight(build_evaluating_preflight(repository, run_log, script), PROMPT_EDIT)["metrics"]
    time.sleep(1.2)
    assert "orphan" not in run_log.read_text()


def test_evaluation_settings_are_validated(repository):
    with pytest.raises(ValueError, match="paths"):
        build_preflight(repository, evaluation={"command": [sys.executable]})
    with pytest.raises(InputError, match=r"handlers\.git\.evaluation\.command"):
        build_preflight(repository, evaluation={"command": ["no-such-program"], "paths": ["prompts"]})
