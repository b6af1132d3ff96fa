"""Runs the owner's check and evaluator on an unapproved change, and on the commit that it is based on."""

import fcntl
import hashlib
import json
import posixpath
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from proposals.masking import sanitize_line
from proposals.model.diff import SYMLINK_MODE
from proposals.model.preflight import MAX_METRIC_NAME_LENGTH, MAX_METRICS
from proposals.settings.handlers import EvaluationSettings
from proposals.worker.command import run_command
from proposals.worker.git_clone import ScratchClone
from proposals.worker.git_program import RefusalError, get_environment, list_parents

_MAX_LINK_DEPTH = 40  # as on Linux
_MAX_CACHE_ENTRIES = 200

type Metrics = dict[str, float]


class EvaluationError(Exception):
    """The change was not evaluated. The message is the reason shown on the issue."""


class Evaluator:
    def __init__(self, settings: EvaluationSettings, check: list[str] | None, timeout_seconds: float) -> None:
        self._settings, self._check, self._timeout_seconds = settings, check, timeout_seconds
        self._base_failure: tuple[str, EvaluationError] | None = None  # the last base commit that failed, and why

    def evaluate_change(
        self, clone: ScratchClone, diff: str, changed_paths: set[str], stop: threading.Event
    ) -> Metrics:
        """Run the check and the evaluator on `diff`, which is in the clone's index, and return the metrics.

        Raise RefusalError if the check fails, and EvaluationError if the change may not be or cannot be evaluated. A
        diff that timed out is not evaluated again, since it would delay the approved jobs after every commit.
        """
        self._check_scope(clone, changed_paths)
        timeout_key = self._build_key(diff, self._timeout_seconds)
        with _open_cache(clone) as cache:
            if timeout_key in cache:
                raise EvaluationError(cache[timeout_key])
        with clone.check_out(clone.create_commit("Preflight\n")) as directory:
            if self._check:
                outcome = run_command(self._check, self._timeout_seconds, stop, directory, get_environment())
                if not outcome.ok:
                    raise RefusalError(f"The check failed: {outcome.output}")
            started_at = time.monotonic()
            try:
                return self._run_evaluator(directory, stop)
            except EvaluationError as error:
                if time.monotonic() - started_at >= self._timeout_seconds:
                    with _open_cache(clone) as cache:
                        cache[timeout_key] = str(error)
                raise

    def evaluate_base(self, clone: ScratchClone, stop: threading.Event) -> Metrics:
        """Return the metrics of the base commit, which all workers of the repository compute once."""
        if self._base_failure and self._base_failure[0] == clone.base:
            raise self._base_failure[1]
        with _open_cache(clone) as cache:
            if (key := self._build_key(clone.base)) not in cache:
                try:
                    with clone.check_out(clone.base) as directory:
                        cache[key] = self._run_evaluator(directory, stop)
                except EvaluationError as error:
                    self._base_failure = None if stop.is_set() else (clone.base, error)
                    raise
            return dict(cache[key])

    def _build_key(self, *inputs: object) -> str:
        return hashlib.sha256(json.dumps([self._settings.command, *inputs]).encode()).hexdigest()

    def _check_scope(self, clone: ScratchClone, changed_paths: set[str]) -> None:
        """Raise EvaluationError unless the change is wholly inside `paths`, also when read through symbolic links."""
        for path in sorted(changed_paths):
            if not self._is_in_scope(path):
                raise EvaluationError(f"{path} is outside evaluation.paths")
        link_ids = {path: entry.object_id for path, entry in clone.base_tree.items() if entry.mode == SYMLINK_MODE}
        blobs = clone.read_blobs(set(link_ids.values()))
        targets = {path: blobs[blob_id] for path, blob_id in link_ids.items()}
        for link in targets:
            if (target := _resolve_links(link, targets)) is None:
                continue
            for path in sorted(changed_paths):
                if PurePosixPath(path).is_relative_to(target):
                    alias = str(PurePosixPath(link) / PurePosixPath(path).relative_to(target))
                    if not self._is_in_scope(alias):
                        raise EvaluationError(f"{alias} is outside evaluation.paths, and is a symbolic link to {path}")

    def _is_in_scope(self, path: str) -> bool:
        """Return whether `path` matches a pattern, or is in a directory that `paths` names literally."""
        directories = set(list_parents(path))
        return any(
            PurePosixPath(path).full_match(pattern) or posixpath.normpath(pattern) in directories
            for pattern in self._settings.paths
        )

    def _run_evaluator(self, directory: Path, stop: threading.Event) -> Metrics:
        outcome = run_command(self._settings.command, self._timeout_seconds, stop, directory, get_environment())
        if not outcome.ok:
            raise EvaluationError(f"the evaluator failed: {outcome.output}")
        return parse_metrics(outcome.output)


@contextmanager
def _open_cache(clone: ScratchClone) -> Iterator[dict[str, Any]]:
    """Lock and yield the repository's stored base metrics and timeouts, and save them if an entry was added."""
    with (clone.branch.common_directory / "signoff-evaluations.json").open("a+") as cache_file:
        fcntl.flock(cache_file, fcntl.LOCK_EX)
        cache_file.seek(0)
        try:
            cache = json.load(cache_file)
        except ValueError:  # empty, or its writer was killed
            cache = {}
        entry_count = len(cache)
        yield cache
        if len(cache) > entry_count:
            cache_file.truncate(0)
            json.dump(dict(list(cache.items())[-_MAX_CACHE_ENTRIES:]), cache_file)


def parse_metrics(output: str) -> Metrics:
    """Return the metrics that an evaluator printed, or raise EvaluationError."""
    try:
        metrics = json.loads(output.removeprefix("\ufeff"))
    except ValueError, RecursionError:
        raise EvaluationError(
            f"the evaluator's output is not JSON. It starts with: {sanitize_line(output, 200) or 'nothing'}"
        ) from None
    if not isinstance(metrics, dict) or not 0 < len(metrics) <= MAX_METRICS:
        raise EvaluationError(f"the evaluator must print a JSON object with 1 to {MAX_METRICS} metrics")
    for name, value in metrics.items():
        if not 0 < len(name) <= MAX_METRIC_NAME_LENGTH:
            raise EvaluationError(f"a metric name must have 1 to {MAX_METRIC_NAME_LENGTH} characters")
        if type(value) not in (int, float) or not abs(value) < 1e300:
            raise EvaluationError(f"the metric {sanitize_line(name, MAX_METRIC_NAME_LENGTH)} is not a finite number")
    return metrics


def _resolve_links(path: str, targets: dict[str, str]) -> str | None:
    """Return `path` with the links in `targets` followed. Return None if it loops or leaves the repository."""
    resolved, remaining, depth = list[str](), path.split("/")[::-1], 0
    while remaining:
        name = remaining.pop()
        if (target := targets.get("/".join([*resolved, name]))) is not None:
            if (depth := depth + 1) > _MAX_LINK_DEPTH or target.startswith("/"):
                return None
            remaining += target.split("/")[::-1]
        elif name == ".." and not resolved:
            return None
        elif name == "..":
            resolved.pop()
        elif name not in ("", "."):
            resolved.append(name)
    return "/".join(resolved)
