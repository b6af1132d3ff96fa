"""Moves the branch and its checkouts to a commit as one transaction, and recovers from one that was killed.

Workers exclude each other with flock, which the kernel releases when its holders exit. git's own locks are files that
outlive a kill, so recovery removes one only if its content proves that this module created it.
"""

import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from proposals.worker.git_branch import Branch, Worktree
from proposals.worker.git_checkout import Checkout
from proposals.worker.git_program import Change, StuckError, parse_changes, run_git

_LOCK_TIMEOUT_SECONDS = 5
_LOCK_POLL_SECONDS = 0.05
_INDEX_LOCK_CONTENT = b"locked by the signoff git handler\n"


@contextmanager
def lock_repository(branch: Branch) -> Iterator[None]:
    """Wait until no other worker uses the repository, then recover any transaction that was killed."""
    descriptor = os.open(branch.common_directory, os.O_RDONLY)
    try:
        os.set_inheritable(descriptor, True)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        _Transaction(branch).recover()
        yield
    finally:
        os.close(descriptor)


def move_branch(branch: Branch, old_commit: str, new_commit: str, changes: dict[str, Change], pack: str) -> None:
    """Move `branch` to `new_commit`, whose objects are in `pack`, or raise StuckError. Requires `lock_repository`.

    The transaction runs in a new session, so it finishes even if the handler's process group is killed.
    """
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        status = 1
        try:
            os.setsid()
            _Transaction(branch).run(old_commit, new_commit, changes, pack)
            status = 0
        except (StuckError, OSError) as error:
            os.write(writer, str(error).encode(errors="replace"))
        finally:
            os._exit(status)
    os.close(writer)
    with os.fdopen(reader, encoding="utf-8") as pipe:
        reason = pipe.read()
    if os.waitpid(child, 0)[1]:
        _Transaction(branch).recover()
        raise StuckError(reason or f"Moving {branch.name} was interrupted. It is safe to retry.")


class _Transaction:
    """Its state directory exists from before the first lock is taken until after the last is released."""

    def __init__(self, branch: Branch) -> None:
        self._branch = branch
        self._state_directory = branch.common_directory / "signoff-transaction"
        self._journal = self._state_directory / "journal.json"

    def run(self, old_commit: str, new_commit: str, changes: dict[str, Change], pack: str) -> None:
        """Update the checkouts, then the ref, which is the commit point. After a failure, call `recover`."""
        branch = self._branch
        self._state_directory.mkdir()
        shutil.copymode(branch.common_directory, self._state_directory)  # workers may run as several users
        worktrees = branch.list_checkouts()
        with ExitStack() as locks:
            checkouts = [locks.enter_context(self._lock_index(worktree)) for worktree in worktrees]
            _wait_for_release(self._get_ref_lock(branch.ref), time.monotonic() + _LOCK_TIMEOUT_SECONDS)
            if branch.get_tip() != old_commit or branch.list_checkouts() != worktrees:
                raise StuckError(f"{branch.name} was moved or checked out during the job. It is safe to retry.")
            for checkout in checkouts:
                checkout.check_clean(old_commit, changes)
            run_git(branch.repository, "-c", "core.fsync=objects", "unpack-objects", stdin=pack)
            self._write_journal(old_commit, new_commit, worktrees)
            for checkout in checkouts:
                checkout.update_files(old_commit, new_commit)
            self._update_ref(old_commit, new_commit)
            self._journal.unlink()
        shutil.rmtree(self._state_directory)

    def recover(self) -> None:
        """Remove the locks of an unfinished transaction, and roll back its checkouts unless the ref was updated."""
        if not self._state_directory.exists():
            return
        worktrees = self._branch.list_worktrees()
        for worktree in worktrees:
            _remove_own_lock(worktree.git_directory / "index.lock", _INDEX_LOCK_CONTENT)
            Checkout(worktree).remove_index_copy()
        if self._journal.exists():
            journal = json.loads(self._journal.read_text())
            ref, old_commit, new_commit = journal["ref"], journal["old_commit"], journal["new_commit"]
            _remove_own_lock(self._get_ref_lock(ref), new_commit.encode())  # git writes the new id into a ref's lock
            arguments = ("diff-tree", "-r", "-z", "--no-renames", "--ignore-missing", old_commit, new_commit, "--")
            changes = parse_changes(run_git(self._branch.repository, *arguments))
            for worktree in worktrees:
                if worktree.ref == ref and str(worktree.git_directory) in journal["git_directories"]:
                    with self._lock_index(worktree) as checkout:
                        checkout.roll_back(old_commit, changes)
        shutil.rmtree(self._state_directory)

    def _get_ref_lock(self, ref: str) -> Path:
        return self._branch.common_directory / f"{ref}.lock"

    @contextmanager
    def _lock_index(self, worktree: Worktree) -> Iterator[Checkout]:
        """Hold the worktree's `index.lock`, as git does."""
        lock, template = worktree.git_directory / "index.lock", self._state_directory / "lock-template"
        template.unlink(missing_ok=True)
        _write_durably(template, _INDEX_LOCK_CONTENT)
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while True:
            _wait_for_release(lock, deadline)
            with suppress(FileExistsError):
                _create_lock(lock, template)
                break
        try:
            yield Checkout(worktree)
        finally:
            _remove_own_lock(lock, _INDEX_LOCK_CONTENT)

    def _write_journal(self, old_commit: str, new_commit: str, worktrees: list[Worktree]) -> None:
        journal = {
            "ref": self._branch.ref,
            "old_commit": old_commit,
            "new_commit": new_commit,
            "git_directories": [str(worktree.git_directory) for worktree in worktrees],
        }
        draft = self._journal.with_suffix(".tmp")
        _write_durably(draft, json.dumps(journal).encode())
        draft.replace(self._journal)

    def _update_ref(self, old_commit: str, new_commit: str) -> None:
        """Update the ref from a git directory with a detached HEAD.

        From a checkout of the branch, git would also create HEAD.lock, which is empty and so cannot be identified.
        """
        (self._state_directory / "HEAD").write_text(f"{old_commit}\n")
        (self._state_directory / "commondir").write_text("..\n")
        run_git(
            self._state_directory,
            *("-c", f"core.filesRefLockTimeout={_LOCK_TIMEOUT_SECONDS * 1000}"),
            *("update-ref", "-m", "signoff", self._branch.ref, new_commit, old_commit),
            failure=f"{self._branch.name} could not be moved",
            GIT_DIR=str(self._state_directory),
        )


def _write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _wait_for_release(lock: Path, deadline: float) -> None:
    while lock.exists(follow_symlinks=False):
        if time.monotonic() >= deadline:
            raise StuckError(
                f"Another program holds {lock}. Retry when it has finished; if git is not running, delete the file."
            )
        time.sleep(_LOCK_POLL_SECONDS)


def _create_lock(lock: Path, template: Path) -> None:
    """Create `lock` with the content of `template`, or raise FileExistsError."""
    try:
        lock.hardlink_to(template)  # atomic, so the lock never exists without its identifying content
    except OSError:  # the file system may have no hard links
        with lock.open("xb") as file:
            file.write(template.read_bytes())


def _remove_own_lock(lock: Path, own_content: bytes) -> None:
    with suppress(FileNotFoundError):
        if lock.read_bytes().strip() == own_content.strip():
            lock.unlink()
