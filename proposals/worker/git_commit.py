"""Stages a parsed diff or a revert in a scratch clone, and builds and verifies its commit."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from proposals.model.diff import (
    REGULAR_MODE,
    SUBMODULE_MODE,
    SYMLINK_MODE,
    Diff,
    DiffError,
    FileDiff,
    Operation,
    looks_like_diff,
    parse_diff,
)
from proposals.model.patching import apply_hunks, fit_exactly, is_same_change
from proposals.model.payload import split_payload
from proposals.worker.git_clone import ScratchClone
from proposals.worker.git_merge import HunkFitter, locate_hunks
from proposals.worker.git_program import RefusalError, StuckError, TreeEntry, list_parents

_Tree = dict[str, TreeEntry]


class StagedDiff(NamedTuple):
    """A diff's files with their hunks at the branch's lines, and each file's content before and after."""

    files: list[FileDiff]
    old_contents: list[str]
    new_contents: list[str]


def check_single_diff(payload: Any, text: str) -> None:
    """Refuse a payload that shows the owner other diffs than `text`."""
    if any(not part.is_json and part.text != text and looks_like_diff(part.text) for part in split_payload(payload)):
        raise RefusalError("The payload has several diffs, but only its `diff` would be applied. Combine them.")


def stage_diff(clone: ScratchClone, diff: Diff, first_commit: str | None, fit: HunkFitter = fit_exactly) -> StagedDiff:
    """Make the clone's index equal `clone.base` with `diff` applied.

    Raise DiffError if a hunk does not apply, and RefusalError for any other fault of the diff.
    """
    clone.reset_index()
    files = [_resolve_operation(file, clone.base_tree) for file in diff.files]
    paths = _list_paths(files)
    _check_filters(clone, paths)  # before the hunks, which cannot match a blob that is encrypted or a pointer
    _check_paths(files, clone.base_tree)

    sources = [None if file.operation is Operation.CREATE else clone.base_tree[file.old_path] for file in files]
    blob_ids = [source.object_id if source else None for source in sources]
    blobs = clone.read_blobs(set(filter(None, blob_ids)))
    contents = [blobs[blob_id] if blob_id else "" for blob_id in blob_ids]
    files = locate_hunks(clone, files, blob_ids, contents, fit, first_commit)
    staged = StagedDiff(files, contents, list(map(apply_hunks, files, contents, strict=True)))
    clone.update_index(_build_entries(clone, staged, sources))

    if any(path.endswith(".gitattributes") for path in paths):
        _check_filters(clone, paths)
    _check_line_endings(clone, files, contents)
    if new_paths := {file.new_path for file in files} - clone.base_tree.keys():
        for path in new_paths - clone.list_index().keys():
            raise RefusalError(f"{path} is an invalid path: git reserves that name.")
    return staged


def commit_diff(clone: ScratchClone, diff: Diff, first_commit: str | None, message: str) -> str:
    """Return the id of a commit on `clone.base` that makes exactly the changes in `diff`."""
    for checkout in clone.branch.list_checkouts():
        _check_filters(clone, _list_paths(diff.files), checkout.directory)
    staged = stage_diff(clone, diff, first_commit)
    commit = clone.create_commit(message)
    _verify_commit(clone, commit, staged.files, staged.old_contents)
    return commit


def commit_revert(clone: ScratchClone, reverted_commit: str, message: str) -> str:
    """Return the id of a commit on `clone.base` that undoes `reverted_commit`."""
    diff, short_id = clone.diff_commits(reverted_commit, f"{reverted_commit}^"), reverted_commit[:7]
    try:
        clone.merge_into_index(diff)  # which handles binary files and links too
    except StuckError:
        try:
            stage_diff(clone, parse_diff(diff), None)  # which merges changes to adjacent lines too
        except DiffError, RefusalError:
            raise StuckError(
                f"Later changes on {clone.branch.name} overlap {short_id}, so revert it by hand."
            ) from None
    if not (changes := clone.list_changes(clone.write_tree())):
        raise StuckError(f"{short_id} is already undone on {clone.branch.name}, so there is nothing to revert.")
    for worktree in (None, *(checkout.directory for checkout in clone.branch.list_checkouts())):
        _check_filters(clone, [path for path, change in changes.items() if change.new], worktree)
    return clone.create_commit(message)


def _resolve_operation(file: FileDiff, base_tree: _Tree) -> FileDiff:
    if file.operation is not Operation.FILL:
        return file
    return replace(file, operation=Operation.MODIFY if file.old_path in base_tree else Operation.CREATE)


def _list_paths(files: Iterable[FileDiff]) -> list[str]:
    return [path for file in files for path in (file.old_path, file.new_path)]


def _list_removed_paths(files: list[FileDiff]) -> set[str]:
    return {file.old_path for file in files if file.operation in (Operation.DELETE, Operation.RENAME)}


def _get_new_mode(file: FileDiff, source: TreeEntry | None) -> str:
    return file.new_mode or (source.mode if source else REGULAR_MODE)


def _check_filters(clone: ScratchClone, paths: list[str], worktree: Path | None = None) -> None:
    """Refuse paths with a `filter` attribute. Without the filter, their content would be committed as plaintext."""
    for path, value in clone.get_attributes(paths, "filter", worktree).items():
        if value not in ("unspecified", "unset"):
            raise RefusalError(
                f"{path} has the attribute filter={value}. The git handler runs no filters, "
                "and would commit it as plaintext. Make this change by hand."
            )


def _check_line_endings(clone: ScratchClone, files: list[FileDiff], contents: list[str]) -> None:
    """Refuse CRLF where git normalises it: every checkout would report the committed file as modified."""
    paths = [
        file.new_path
        for file, content in zip(files, contents, strict=True)
        if any(line.endswith("\r\n") for line in file.get_lines("+")) and "\r\n" not in content
    ]
    if not paths:
        return
    text_values, eol_values = clone.get_attributes(paths, "text"), clone.get_attributes(paths, "eol")
    for path in paths:
        if text_values[path] == "set" or (text_values[path] == "unspecified" and eol_values[path] in ("lf", "crlf")):
            raise RefusalError(
                f"Wrong line endings: the diff adds CRLF lines, but git attributes store {path} with LF."
            )


def _check_paths(files: list[FileDiff], base_tree: _Tree) -> None:
    """Refuse a missing source, an occupied destination, a link, and paths that a file system could confuse."""
    kept_paths = base_tree.keys() - _list_removed_paths(files)
    added_paths = []
    for file in files:
        source = None if file.operation is Operation.CREATE else base_tree.get(file.old_path)
        if source is None and file.operation is not Operation.CREATE:
            raise RefusalError(f"The diff does not apply: {file.old_path} is not a file on the branch.")
        is_deletion = file.operation is Operation.DELETE
        modes = {_get_new_mode(file, source), source and source.mode}
        if SUBMODULE_MODE in modes or (SYMLINK_MODE in modes and not is_deletion):
            raise RefusalError(f"{file.new_path} would be a symbolic link or a submodule, which is not allowed.")
        if source and file.old_mode not in (None, source.mode):
            raise RefusalError(f"The diff does not apply: {file.old_path} has mode {source.mode}, not {file.old_mode}.")
        if file.operation in (Operation.CREATE, Operation.RENAME, Operation.COPY):
            if file.new_path in kept_paths:
                raise RefusalError(f"The diff does not apply: {file.new_path} already exists on the branch.")
            added_paths.append(file.new_path)

    file_paths = kept_paths.union(added_paths)
    directories = {parent for path in file_paths for parent in list_parents(path)}
    spelling_counts = Counter(map(_fold_case, file_paths | directories))
    for path in added_paths:
        for name in (*list_parents(path), path):
            if name in file_paths and name in directories:
                raise RefusalError(f"{name} would be both a directory and a file, symbolic link or submodule.")
            if spelling_counts[_fold_case(name)] > 1:
                raise RefusalError(f"{path} differs from another path only in case, so one could replace the other.")


def _fold_case(path: str) -> str:
    return unicodedata.normalize("NFD", path).casefold()


def _build_entries(
    clone: ScratchClone, staged: StagedDiff, sources: list[TreeEntry | None]
) -> dict[str, TreeEntry | None]:
    """Store the new contents, and return the index entries to set or to remove."""
    entries: dict[str, TreeEntry | None] = dict.fromkeys(_list_removed_paths(staged.files))
    blob_ids = clone.write_blobs(staged.new_contents)
    for file, source, content, blob_id in zip(staged.files, sources, staged.new_contents, blob_ids, strict=True):
        if file.operation is not Operation.DELETE:
            entries[file.new_path] = entry = TreeEntry(_get_new_mode(file, source), blob_id)
            if entry == clone.base_tree.get(file.new_path):
                raise RefusalError(f"The diff changes nothing in {file.new_path}.")
        elif content:
            raise RefusalError(f"The diff deletes {file.old_path}, but does not show all of its lines.")
    return entries


def _verify_commit(clone: ScratchClone, commit: str, files: list[FileDiff], contents: list[str]) -> None:
    """Compare git's own diff of `commit` with `files`: the paths, the modes, and the added and removed lines."""
    changes = clone.list_changes(commit)
    expected_modes: dict[str, str | None] = dict.fromkeys(_list_removed_paths(files))
    blob_pairs: dict[int, tuple[str | None, str | None]] = {}
    for index, file in enumerate(files):
        source = None if file.operation is Operation.CREATE else clone.base_tree[file.old_path]
        is_written = file.operation is not Operation.DELETE and file.new_path in changes
        target = changes[file.new_path].new if is_written else None
        blob_pairs[index] = (source.object_id if source else None, target.object_id if target else None)
        if file.operation is not Operation.DELETE:
            expected_modes[file.new_path] = _get_new_mode(file, source)

    actual_modes = {path: change.new.mode if change.new else None for path, change in changes.items()}
    differing_paths = {path for path, _ in expected_modes.items() ^ actual_modes.items()}
    actual_files = clone.diff_blobs(blob_pairs)
    for index, file in enumerate(files):
        actual = actual_files.get(index, replace(file, hunks=()))
        if (file.hunks or actual.hunks) and not is_same_change(file, actual, contents[index]):
            differing_paths.add(file.new_path)
    if differing_paths:
        raise StuckError(f"git's diff of the commit differs from the approved diff in {min(differing_paths)}.")
