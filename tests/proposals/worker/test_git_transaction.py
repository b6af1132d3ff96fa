"""The git handler under concurrency, failures and kills."""

import itertools
import os
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.proposals.worker.git_repository import EDIT, FILES, create_repository, make_creation_diff

pytestmark = pytest.mark.slow

DIFF = (
    EDIT
    + "diff --git a/bare.txt b/moved.txt\nrename from bare.txt\nrename to moved.txt\n"
    + "diff --git a/dos.txt b/dos.txt\nold mode 100644\nnew mode 100755\n"
    + make_creation_diff("new/deep/file")
)
NEW_FILES = {name: content for name, content in FILES.items() if name != "bare.txt"} | {
    "a.txt": b"one\n2 \nthree\n",
    "moved.txt": FILES["bare.txt"],
    "new/deep/file": b"x\n",
}
# Only the job's subprocess runs `git clone`, so the recorded process group is the handler's, never pytest's.
WRAPPER = """#!/bin/bash
real_git={real_git}
cd {directory}
case " $* " in *" clone "*) cut -d' ' -f5 /proc/$$/stat > group;; esac
kill_job() {{ touch triggered; kill -9 -- -$(cat group) 0; }}
if test -e group -a ! -e triggered; then
    {script}
fi
exec $real_git "$@"
"""


@pytest.fixture
def repo(tmp_path):
    return create_repository(tmp_path / "repo", FILES)


@pytest.fixture
def intercept_git(tmp_path, monkeypatch):
    """Return a function that installs a shell script to run before each git command of a job, until it triggers."""
    real_git, directory = shutil.which("git"), tmp_path / "bin"
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")

    def install_script(script):
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        (directory / "git").write_text(WRAPPER.format(real_git=real_git, directory=directory, script=script))
        (directory / "git").chmod(0o755)
        return directory

    return install_script


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def assert_committed_once(repo):
    assert repo.git("rev-list", "--count", "main") == "2\n"
    assert repo.read_files() == NEW_FILES
    assert repo.git("status", "-s") == ""
    assert [*repo.path.rglob("*.lock"), *repo.path.rglob("signoff*")] == []


def test_two_workers_commit_twenty_independent_diffs(repo):
    def run_job(number):
        return repo.run_job(make_creation_diff(f"file{number}"), proposal=f"p{number}")

    with ThreadPoolExecutor(2) as workers:
        assert [outcome for outcome in workers.map(run_job, range(20)) if not outcome.ok] == []
    assert repo.git("rev-list", "--count", "main") == "21\n"
    assert repo.read_files() == FILES | {f"file{number}": b"x\n" for number in range(20)}
    assert repo.git("status", "-s") == ""


def test_two_workers_with_one_job_commit_once(repo):
    with ThreadPoolExecutor(2) as workers:
        first, second = workers.map(repo.run_job, [DIFF, DIFF])
    assert first == second
    assert_committed_once(repo)


def test_kill_after_any_command_of_the_transaction_is_recovered(tmp_path, intercept_git):
    for step in itertools.count(1):
        directory = intercept_git(
            f"test -d {tmp_path}/repo{step}/.git/signoff-transaction && echo >> steps && "
            f'test $(wc -l < steps) = {step} && {{ $real_git "$@"; kill_job; }}'
        )
        repo = create_repository(tmp_path / f"repo{step}", FILES)
        outcome = repo.run_job(DIFF)
        if not (directory / "triggered").exists():
            break
        assert outcome.output.startswith("killed by signal 9")
        assert repo.run_job(DIFF).ok
        assert_committed_once(repo)
    assert step > 10
    assert_committed_once(repo)


KILL_DURING_CHECKOUT = """case " $* " in *" -m -u "*)
    GIT_INDEX_FILE=$PWD/index; cp ../repo/.git/index .; $real_git "$@"
    : > ../repo/a.txt; rm ../repo/moved.txt; touch ../repo/.git/signoff-index.lock; kill_job;; esac"""
KILL_WITH_REF_LOCKED = """case " $* " in *" update-ref -m "*)
    { printf 'start\\nupdate %s %s %s\\nprepare\\n' "${@: -3}"; sleep 60; } |
    $real_git "${@:1:$#-3}" --stdin | { read; read; kill_job; };; esac"""


@pytest.mark.parametrize("script", [KILL_DURING_CHECKOUT, KILL_WITH_REF_LOCKED], ids=["checkout", "ref"])
def test_kill_inside_git_is_rolled_back_by_any_later_job(repo, intercept_git, script):
    initial_state = repo.get_state()
    intercept_git(script)
    assert repo.run_job(DIFF).output.startswith("killed by signal 9")
    assert len(list(repo.path.rglob("*.lock"))) == 2
    assert "no diff" in repo.run_job(None, proposal="p2").output
    assert repo.get_state() == initial_state
    assert repo.git("status", "-s") == ""
    assert repo.run_job(DIFF).ok
    assert_committed_once(repo)


def test_recovery_keeps_a_file_that_was_edited_after_the_kill(repo, intercept_git):
    intercept_git(KILL_WITH_REF_LOCKED)
    repo.run_job(DIFF)
    repo.write({"a.txt": b"one\n"})
    assert "Uncommitted changes" in repo.run_job(DIFF).output
    assert repo.read_files() == FILES | {"a.txt": b"one\n"}
    assert repo.git("status", "-s") == " M a.txt\n"


def test_recovery_keeps_the_live_locks_of_another_program(repo, intercept_git):
    intercept_git('case " $* " in *" update-ref -m "*) kill_job;; esac')
    repo.run_job(DIFF)
    other_commit = repo.git("commit-tree", "-p", "main", "-m", "Other", "main:").strip()
    command = ["git", "-C", repo.path, "update-ref", "--stdin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as other:
        other.stdin.write(f"start\nupdate refs/heads/main {other_commit}\nprepare\n")
        assert [other.stdout.readline() for _ in range(2)] == ["start: ok\n", "prepare: ok\n"]
        assert "Another program holds" in repo.run_job(DIFF).output
        assert other.communicate("commit\n")[0] == "commit: ok\n"
    assert repo.run_job(DIFF).ok
    assert repo.git("log", "--format=%s") == "Apply: Tune\nOther\nBy hand\n"


def test_another_programs_index_lock_is_kept_and_waited_for(repo):
    lock = repo.path / ".git/index.lock"
    lock.touch()
    repo.assert_stuck(f"Another program holds {lock}", DIFF)
    with ThreadPoolExecutor(1) as worker:
        outcome = worker.submit(repo.run_job, DIFF)
        wait_until((repo.path / ".git/signoff-transaction/lock-template").exists)
        lock.unlink()
        assert outcome.result().ok
    assert_committed_once(repo)


@pytest.mark.parametrize("command", ["-m -u", "update-ref -m"])
def test_failure_after_files_were_written_is_rolled_back(repo, intercept_git, command):
    run_first = '$real_git "$@";' if command == "-m -u" else ""
    intercept_git(f'case " $* " in *" {command} "*) touch triggered; {run_first} echo No space >&2; exit 1;; esac')
    repo.assert_stuck("No space", DIFF)
    assert repo.git("status", "-s") == ""


@pytest.mark.parametrize(("command", "commit_count"), [("reset --hard", "1\n"), ("-m -u", "2\n")])
def test_stopped_worker_commits_atomically(repo, intercept_git, command, commit_count):
    pause = "touch triggered; until test -e resume; do sleep 0.05; done"
    directory = intercept_git(f'case " $* " in *" {command} "*) {pause};; esac')
    stop = threading.Event()
    with ThreadPoolExecutor(1) as worker:
        outcome = worker.submit(repo.run_job, DIFF, check=["true"], stop=stop)
        wait_until((directory / "triggered").exists)
        stop.set()
        assert outcome.result().output.startswith("stopped")
    (directory / "resume").touch()
    wait_until(lambda: not (repo.path / ".git/signoff-transaction").exists())
    assert repo.git("rev-list", "--count", "main") == commit_count
    assert repo.git("status", "-s") == ""
    assert repo.run_job(DIFF).ok
    assert_committed_once(repo)


@pytest.mark.parametrize(
    "corruption",
    [
        "100644 $(printf 'one\\n2\\nthree\\n' | $in_clone hash-object -w --stdin) a.txt",
        "100644 $(printf 'one\\nthree\\n2 \\n' | $in_clone hash-object -w --stdin) a.txt",
        "100755 $($in_clone rev-parse :a.txt) a.txt",
        "100644 $($in_clone rev-parse :a.txt) extra.txt",
    ],
    ids=["line", "order", "mode", "path"],
)
def test_commit_that_differs_from_the_parsed_diff_is_refused(repo, intercept_git, corruption):
    intercept_git(
        f"""case " $* " in *" write-tree "*) in_clone="$real_git ${{*:1:$#-1}}"
        $in_clone update-index --add --cacheinfo {corruption};; esac"""
    )
    repo.assert_stuck("differs from the approved diff", DIFF)
