"""Updates the index and the files of one worktree, and undoes an update that did not finish."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from proposals.worker.git_branch import Worktree
from proposals.worker.git_program import (
    Change,
    StuckError,
    TreeEntry,
    encode_text,
    format_index_info,
    join_records,
    list_parents,
    parse_changes,
    run_git,
    split_records,
)

_PAGE_BYTES = 4096  # a write that was interrupted ends at a page boundary


class Checkout:
    """The caller holds the worktree's `index.lock`. git works on a copy of the index, whose lock is never shared."""

    def __init__(self, worktree: Worktree) -> None:
        self._directory = worktree.directory
        self._index = worktree.git_directory / "index"
        self._index_copy = worktree.git_directory / "signoff-index"
        self._conflict_message = (
            f"Uncommitted changes in {self._directory} would be overwritten. Commit or stash them, then retry"
        )

    def _run_git(self, *arguments: str, stdin: str = "", failure: str = "git failed") -> str:
        return run_git(self._directory, *arguments, stdin=stdin, failure=failure, GIT_INDEX_FILE=str(self._index_copy))

    def remove_index_copy(self) -> None:
        self._index_copy.unlink(missing_ok=True)
        self._index_copy.with_suffix(".lock").unlink(missing_ok=True)

    @contextmanager
    def _copy_index(self) -> Iterator[None]:
        try:
            with suppress(FileNotFoundError):
                shutil.copy2(self._index, self._index_copy)  # with its mtime, which git compares with the files'
            yield
        finally:
            self.remove_index_copy()

    def check_clean(self, old_commit: str, changes: dict[str, Change]) -> None:
        """Raise StuckError if `changes` would overwrite uncommitted work. Ignored files count, unlike in git."""
        with self._copy_index():
            self._run_git("update-index", "-q", "--refresh")
            modified = self._run_git("diff-index", "--name-only", "-z", "--ignore-submodules", old_commit, "--")
        conflicts = changes.keys() & split_records(modified)
        removed_paths = {path for path, change in changes.items() if change.new is None}
        for path in (path for path, change in changes.items() if change.old is None):
            conflicts.update(set(self._list_obstacles(path)) - removed_paths)
        if conflicts:
            raise StuckError(f"{self._conflict_message}: {', '.join(sorted(conflicts))}")

    def _list_obstacles(self, path: str) -> Iterator[str]:
        """Yield the existing files that creating `path` would replace."""
        for name in (*list_parents(path), path):
            if not (self._directory / name).exists(follow_symlinks=False):
                return
            if not (self._directory / name).is_dir(follow_symlinks=False):
                yield name
                return
        for directory, _, names in (self._directory / path).walk():
            yield from (str((directory / name).relative_to(self._directory)) for name in names)

    def update_files(self, old_commit: str, new_commit: str) -> None:
        with self._copy_index():
            self._run_git("update-index", "-q", "--refresh")
            failure = f"The files in {self._directory} could not be updated"
            self._run_git("read-tree", "--no-recurse-submodules", "-m", "-u", old_commit, new_commit, failure=failure)
            self._index_copy.replace(self._index)

    def roll_back(self, old_commit: str, changes: dict[str, Change]) -> None:
        """Undo any part of `update_files` that the branch does not contain. A file that was edited since is kept."""
        committed = parse_changes(self._run_git("diff-tree", "-r", "-z", "--no-renames", old_commit, "HEAD", "--"))
        changes = {path: change for path, change in changes.items() if path not in committed}
        if not changes:
            return
        with self._copy_index():
            staged = parse_changes(self._run_git("diff-index", "--cached", "-z", "--no-renames", old_commit, "--"))
            old_entries = {path: change.old for path, change in changes.items() if staged.get(path) == change}
            for path in [path for path, change in changes.items() if self._is_written_by_update(path, change)]:
                (self._directory / path).unlink()
            for path in (path for path, change in changes.items() if change.old is None):
                for parent in reversed(list_parents(path)):
                    with suppress(OSError):  # it is not empty, or was never created
                        (self._directory / parent).rmdir()
            self._run_git("update-index", "-z", "--index-info", stdin=format_index_info(old_entries, len(old_commit)))
            # The tag S marks a path outside a sparse checkout.
            tracked = {
                record[2:] for record in split_records(self._run_git("ls-files", "-t", "-z")) if record[0] != "S"
            }
            missing = [path for path in changes if path in tracked and not any(self._list_obstacles(path))]
            self._run_git("checkout-index", "--force", "--index", "-z", "--stdin", stdin=join_records(missing))
            self._index_copy.replace(self._index)

    def _is_written_by_update(self, path: str, change: Change) -> bool:
        """Return whether the file is the new version, or an interrupted write of either version."""
        file = self._directory / path
        if list(self._list_obstacles(path)) != [path]:
            return False
        content = bytes(file.readlink()) if file.is_symlink() else file.read_bytes()
        old_versions, new_versions = self._read_versions(path, change.old), self._read_versions(path, change.new)
        if content in old_versions:
            changes_mode = change.old and change.new and change.old.mode != change.new.mode
            return bool(changes_mode) and content in new_versions
        is_truncated = len(content) % _PAGE_BYTES == 0 and any(
            version.startswith(content) for version in old_versions + new_versions
        )
        return content in new_versions or is_truncated

    def _read_versions(self, path: str, entry: TreeEntry | None) -> list[bytes]:
        """Return the blob as stored, and as converted by the attributes of `path`."""
        if entry is None:
            return []
        versions = [self._run_git("cat-file", "blob", entry.object_id)]
        with suppress(StuckError):  # a conversion that fails has written no file
            versions.append(self._run_git("cat-file", "--filters", f"--path={path}", entry.object_id))
        return list(map(encode_text, versions))
