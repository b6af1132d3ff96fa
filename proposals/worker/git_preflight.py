"""The git handler's preflight: applies a diff in a scratch clone, repairs it if necessary, and evaluates it."""

import json
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from proposals.model.diff import DiffCause, DiffError, FileDiff, Operation, get_payload_diff, parse_diff, split_lines
from proposals.model.diff_repair import fit_hunks, parse_sloppy_diff
from proposals.model.replies import JobData
from proposals.settings.handlers import GitSettings
from proposals.worker.git import open_branch
from proposals.worker.git_clone import ScratchClone
from proposals.worker.git_commit import StagedDiff, check_single_diff, stage_diff
from proposals.worker.git_evaluation import EvaluationError, Evaluator, Metrics
from proposals.worker.git_program import RefusalError, StuckError, encode_text
from proposals.worker.worker import Outcome, build_success_outcome

_HUNK_HEADING = re.compile(r"^(@@ [-+0-9, ]+ @@).*", re.MULTILINE)  # git appends a distant line of the file

type _Report = dict[str, Any]


class GitPreflight:
    """Runs in the worker's process, so that all diffs that are checked against one commit share a scratch clone."""

    def __init__(self, settings: GitSettings, *, timeout_seconds: float) -> None:
        self._branch = open_branch(settings)
        self._clone: ScratchClone | None = None
        self._evaluator = settings.evaluation and Evaluator(settings.evaluation, settings.check, timeout_seconds)
        self._lower_is_better = settings.evaluation.lower_is_better if settings.evaluation else []

    def get_base_commit(self) -> str | None:
        """Return the branch's commit, against which open diffs must have been checked, or None if it is unreadable."""
        try:
            return self._branch.get_tip()
        except StuckError:
            return None

    def __call__(self, job: JobData, stop: threading.Event) -> Outcome:
        payload = job["proposal"].get("payload")
        if (text := get_payload_diff(payload)) is None:
            return Outcome(True, json.dumps({"reason": "The payload has no diff, so there is nothing to check."}))
        try:
            clone = self._prepare_clone()
            try:
                check_single_diff(payload, text)
                report = self._check_diff(clone, text, job.get("first_commit"), stop)
            except (DiffError, RefusalError) as error:
                report = {"status": "failed", "reason": str(error)}
        except (StuckError, OSError) as error:  # a fault of the repository or the machine, not of the diff
            self._clone = None
            return Outcome(False, str(error), stuck=True)
        if stop.is_set():
            return Outcome(False, "stopped")
        return build_success_outcome(job, json.dumps({"status": "passed", "base_commit": clone.base} | report))

    def _prepare_clone(self) -> ScratchClone:
        """Return a clone of the branch's current commit, reusing the last one if the branch has not moved."""
        tip = self._branch.get_tip()
        if self._clone is None or self._clone.base != tip or not self._clone.directory.exists():
            self._clone = ScratchClone(self._branch, tip, tempfile.mkdtemp(prefix="signoff-preflight-"))
            weakref.finalize(self._clone, shutil.rmtree, self._clone.directory.parent, ignore_errors=True)
        return self._clone

    def _check_diff(self, clone: ScratchClone, text: str, first_commit: str | None, stop: threading.Event) -> _Report:
        """Return the report for a diff that applies. Raise DiffError or RefusalError for one that does not."""
        staged, report = self._stage_or_repair(clone, text, first_commit)
        report["files"] = [
            {"path": file.new_path, "bytes_before": len(encode_text(old)), "bytes_after": len(encode_text(new))}
            for file, old, new in zip(staged.files, staged.old_contents, staged.new_contents, strict=True)
        ]
        reasons = [report.get("reason", "")]
        if self._evaluator:
            paths = {path for file in staged.files for path in (file.old_path, file.new_path)}
            before: Metrics = {}
            after: Metrics = {}
            try:
                after = self._evaluator.evaluate_change(clone, text, paths, stop)
                before = self._evaluator.evaluate_base(clone, stop)
            except EvaluationError as error:
                reasons.append(f"{'The base commit' if after else 'The change'} was not evaluated: {error}")
            report["metrics"] = {
                name: {"before": before.get(name), "after": value, "lower_is_better": name in self._lower_is_better}
                for name, value in after.items()
            }
        return report | {"reason": "\n".join(filter(None, reasons))}

    def _stage_or_repair(self, clone: ScratchClone, text: str, first_commit: str | None) -> tuple[StagedDiff, _Report]:
        """Stage the diff in the clone's index. The report has git's own diff if the owner should see that instead."""
        try:
            diff = parse_diff(text)
            staged = stage_diff(clone, diff, first_commit)
        except (DiffError, RefusalError) as error:
            if isinstance(error, DiffError) and error.cause is DiffCause.STALE:
                raise
            diff = parse_sloppy_diff(text, clone.base_tree, str(self._branch.repository))
            staged = stage_diff(clone, diff, first_commit, fit_hunks)
            if (repaired := _export_diff(clone, staged)) is None:
                raise
            fault = error.cause if isinstance(error, DiffError) else DiffCause.PATH_PREFIX
            return staged, {"diff": repaired, "reason": f"The diff was repaired ({fault.replace('_', ' ')})."}
        # It would land as submitted, but it shows outdated context or none.
        is_merged = [file.hunks for file in diff.files] != [file.hunks for file in staged.files]
        is_incomplete = is_merged or any(map(_lacks_context, staged.files, staged.old_contents, strict=True))
        normalised = _export_diff(clone, staged) if is_incomplete else None
        return staged, {"normalized_diff": normalised} if normalised else {}


def _lacks_context(file: FileDiff, content: str) -> bool:
    """Return whether a hunk lacks context other than at the file's edge."""
    line_count = len(split_lines(content))
    return any(
        (hunk.lines[0].sign != " " and hunk.old_index > 0)
        or (hunk.lines[-1].sign != " " and hunk.old_index + len(hunk.get_lines(" -")) < line_count)
        for hunk in file.hunks
    )


def _export_diff(clone: ScratchClone, staged: StagedDiff) -> str | None:
    """Return git's diff of the staged change, which quotes the repository only in its context lines.

    Return None if it is not UTF-8, or shows more changed lines than were submitted, as for a copied file.
    """
    text = clone.diff_index(find_renames=any(file.operation is Operation.RENAME for file in staged.files))
    text = _HUNK_HEADING.sub(r"\1", text)
    is_utf8 = encode_text(text).decode(errors="replace") == text
    return text if is_utf8 and _count_changes(parse_diff(text).files) <= _count_changes(staged.files) else None


def _count_changes(files: Iterable[FileDiff]) -> int:
    return sum(len(file.get_lines("+-")) for file in files)
