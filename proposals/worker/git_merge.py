"""Finds the version of a file that a diff was written for, and merges the diff into the branch's version."""

import re
from collections.abc import Callable, Iterable
from itertools import chain

from proposals.model.diff import DiffCause, DiffError, FileDiff
from proposals.model.merging import merge_hunks
from proposals.model.patching import can_apply
from proposals.worker.git_clone import ScratchClone

_COMMIT_ID = re.compile(r"[0-9a-f]{40,64}")

HunkFitter = Callable[[FileDiff, str], FileDiff]
"""Returns a file's hunks at their positions in the given content, or raises DiffError."""


def locate_hunks(
    clone: ScratchClone,
    files: list[FileDiff],
    blob_ids: list[str | None],
    contents: list[str],
    fit: HunkFitter,
    first_commit: str | None,
) -> list[FileDiff]:
    """Return `files` with their hunks positioned in `contents`, whose ids on the branch are `blob_ids`.

    A hunk moves only by a three-way merge from a version that it fits. Matching context alone never moves it, because
    that context may belong to another block. That version is the one in the `index` header, or else the newest as of
    `first_commit`, on which the diff first passed preflight, or else the newest on the branch.
    """
    is_pinned = first_commit != clone.base and _COMMIT_ID.fullmatch(first_commit or "")
    start_commit = first_commit if first_commit and is_pinned and clone.has_commit(first_commit) else clone.base
    pairs = zip(files, blob_ids, strict=True)
    outdated_names = {
        file.old_blob_id
        for file, blob_id in pairs
        if file.hunks and file.old_blob_id and blob_id and not blob_id.startswith(file.old_blob_id)
    }
    named_ids = clone.resolve_blobs(outdated_names)
    versions = clone.read_blobs(set(named_ids.values()))
    located, outdated = list(files), dict[int, tuple[str, str]]()
    for index, (file, blob_id, content) in enumerate(zip(files, blob_ids, contents, strict=True)):
        if blob_id is None or not file.hunks:
            located[index] = fit(file, content)
            continue
        versions[blob_id] = content
        base_id = blob_id if blob_id.startswith(file.old_blob_id or "-") else named_ids.get(file.old_blob_id or "")
        if base_id is None or not can_apply(file, versions[base_id]):
            current, history = [(blob_id, content)], clone.iter_versions(file.old_path, start_commit)
            candidates = chain(current, history) if start_commit == clone.base else chain(history, current)
            base_id, versions[base_id], located[index] = _find_fitting_version(file, candidates, fit)
        if base_id != blob_id:
            outdated[index] = (base_id, blob_id)
    for index, upstream in clone.diff_blobs(outdated).items():
        located[index] = merge_hunks(located[index], upstream.hunks, versions[outdated[index][0]], contents[index])
    return located


def _find_fitting_version(
    file: FileDiff, versions: Iterable[tuple[str, str]], fit: HunkFitter
) -> tuple[str, str, FileDiff]:
    """Return the first (id, content) that `file` fits, and its hunks there. Otherwise raise the first error."""
    errors: list[DiffError] = []
    for version_id, content in versions:
        try:
            return version_id, content, fit(file, content)
        except DiffError as error:
            errors.append(error)
            if errors[0].cause in (DiffCause.AMBIGUOUS, DiffCause.MISSING_CONTEXT):
                break
    raise errors[0]
