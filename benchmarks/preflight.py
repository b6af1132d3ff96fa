"""Measure how many approvals end blocked when edits share files, and what preflight costs.

The replay's files, edits and owner are synthetic. Every line is unique, so a conflict can be verified without a merge.
"""

import difflib
import json
import random
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.harness import Figure, create_harness, time_call
from benchmarks.polling import record_cycle
from feedback.sandbox import Quirks
from proposals.model.replies import JobData
from proposals.settings.handlers import GitSettings, HandlerSettings
from proposals.times import DAY
from proposals.worker import git_preflight
from proposals.worker.git_program import UNCONFIGURED, run_git
from proposals.worker.handlers import build_handlers
from proposals.worker.worker import Handler, Outcome, run_worker
from tests.harness import DaemonHarness

SEED, WEEK_COUNT, EDITS_PER_NIGHT = 1, 10, 3
LINE_COUNTS = {"config.yaml": 40, "prompts/system.md": 30, "prompts/review.md": 20}
EDIT_WEIGHTS = {"replace": 60, "append": 25, "insert": 10, "delete": 5}
VERDICT_WEIGHTS = {"approve": 70, "reject": 20, "": 10}  # an empty verdict leaves the issue for the next week
MAX_BLOCKED_SHARE, MAX_COST_RATIO, TIMING_COUNT, OPEN_DIFF_COUNT = 0.02, 3, 7, 100
_UNLIMITED_REQUESTS = Quirks(request_limit=10**9, complexity_limit=10**12)


class Edit(NamedTuple):
    path: str
    content: str  # of the whole file, after the edit
    diff: str
    required_text: str  # the line that it removes, or the key of the line that it follows
    added_line: str


class Repository:
    """A git repository whose files consist of `key: value` lines."""

    def __init__(self, directory: Path, line_counts: Mapping[str, int]) -> None:
        self.directory, self._serial_numbers = directory, count()
        self.settings = GitSettings(repository=str(directory))
        for path, line_count in line_counts.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_text("".join(self._create_line() for _ in range(line_count)))
        run_git(directory, "init", "--initial-branch=main", **UNCONFIGURED)
        self._commit_files()

    def create_edit(self, path: str, operation: str, index: int) -> Edit:
        """Return an edit of the line at `index`. Its diff has no `index` header, like one that a model writes."""
        old_lines = self.read_file(path).splitlines(keepends=True)
        new_lines, index = old_lines.copy(), len(old_lines) - 1 if operation == "append" else index
        key = old_lines[index].partition(" ")[0]
        if operation in ("append", "insert"):
            new_lines.insert(index + 1, added_line := self._create_line())
            required_text = key
        else:
            new_lines[index] = added_line = self._create_line(key) if operation == "replace" else ""
            required_text = old_lines[index]
        diff = "".join(difflib.unified_diff(old_lines, list(filter(None, new_lines)), f"a/{path}", f"b/{path}"))
        return Edit(path, "".join(new_lines), diff, required_text, added_line)

    def commit_edit(self, edit: Edit) -> None:
        (self.directory / edit.path).write_text(edit.content)
        self._commit_files()

    def has_conflict(self, edit: Edit) -> bool:
        """Return whether the line that `edit` removes has changed, or the line that it follows was deleted."""
        return edit.required_text not in self.read_file(edit.path)

    def read_file(self, path: str) -> str:
        return (self.directory / path).read_text()

    def _create_line(self, key: str = "") -> str:
        serial_number = next(self._serial_numbers)
        return f"{key or f'rule_{serial_number}:'} version {serial_number}\n"

    def _commit_files(self) -> None:
        identity = ("-c", "user.name=Owner", "-c", "user.email=owner@example.com", "-c", "gc.auto=0")
        run_git(self.directory, "add", ".", **UNCONFIGURED)
        run_git(self.directory, *identity, "commit", "--quiet", "--message=Edit", **UNCONFIGURED)


def measure() -> Iterator[Figure]:
    yield from (_measure_cost(file_count) for file_count in (100, 20_000))
    yield from _measure_rechecks()
    yield _measure_replay(has_preflight=True, reads_conflicts=True)
    yield _measure_replay(has_preflight=True, reads_conflicts=False)
    yield _measure_replay(has_preflight=False, reads_conflicts=False)


def _run_jobs(
    harness: DaemonHarness, handlers: Mapping[str, Handler], on_done: Callable[[JobData, Outcome], None] | None = None
) -> int:
    """Alternate daemon cycles and a worker until no job is left, and return the number of jobs."""
    total_count = 0
    while True:
        job_count = run_worker(
            harness.operations, handlers, once=True, lease_seconds=600, stop=threading.Event(), on_done=on_done
        )
        harness.poll(2)
        if not job_count:
            return total_count
        total_count += job_count


class Replay:
    """An agent that proposes edits every night, a maintainer who commits one midweek, and an owner who decides weekly.

    With `reads_conflicts`, the owner skips an issue that names one approved in the same session.
    """

    def __init__(self, harness: DaemonHarness, *, has_preflight: bool, reads_conflicts: bool) -> None:
        self._harness, self._reads_conflicts = harness, reads_conflicts
        self._repository = Repository(harness.directory / "agent", LINE_COUNTS)
        self._handlers = build_handlers(HandlerSettings(approve="git", git=self._repository.settings))
        if not has_preflight:
            del self._handlers["preflight"]
        self._edit_random, self._verdict_random = random.Random(SEED), random.Random(SEED + 1)
        self.edits: dict[str, Edit] = {}  # by proposal id
        self.counts: Counter[str] = Counter()
        self.failed_preflight_ids: set[str] = set()

    def run_week(self) -> None:
        for day in range(7):
            for _ in range(EDITS_PER_NIGHT):
                edit = self._generate_edit()
                reply = self._harness.submit(f"Edit {len(self.edits)}", payload={"diff": edit.diff}, promote=True)
                self.edits[reply["id"]] = edit
            if day == 3:
                self._repository.commit_edit(self._generate_edit())
            _run_jobs(self._harness, self._handlers, self._count_outcome)
            self._harness.advance_clock(DAY)
        self._harness.poll(2)
        self._decide_issues()
        self._harness.poll(2)
        _run_jobs(self._harness, self._handlers, self._count_outcome)

    def _generate_edit(self) -> Edit:
        [path] = self._edit_random.choices(list(LINE_COUNTS), list(LINE_COUNTS.values()))
        [operation] = self._edit_random.choices(list(EDIT_WEIGHTS), list(EDIT_WEIGHTS.values()))
        index = int(self._edit_random.random() * self._repository.read_file(path).count("\n"))
        return self._repository.create_edit(path, operation, index)

    def _decide_issues(self) -> None:
        approved_issues: list[str] = []
        for proposal in self._harness.operations.list_proposals(["awaiting"]):
            issue = proposal["issue"]["identifier"]
            [verdict] = self._verdict_random.choices(list(VERDICT_WEIGHTS), list(VERDICT_WEIGHTS.values()))
            named_issues = re.findall(r"ENG-\d+", self._harness.linear.issue(issue).description)
            if verdict == "approve" and self._reads_conflicts and not set(named_issues).isdisjoint(approved_issues):
                self.counts["skipped"] += 1
            elif verdict:
                self._harness.owner.comment(issue, verdict)
                self.counts[verdict] += 1
                approved_issues += [issue] if verdict == "approve" else []
        for proposal in self._harness.operations.list_proposals(["blocked"]):
            self._harness.owner.comment(proposal["issue"]["identifier"], "abandon")

    def _count_outcome(self, job: JobData, outcome: Outcome) -> None:
        """Compare the job's outcome with the branch, before a later job changes it."""
        edit = self.edits[proposal_id := job["proposal"]["id"]]
        if job["kind"] == "approve" and outcome.ok:
            assert edit.added_line in self._repository.read_file(edit.path)
            self.counts["applied"] += 1
        elif job["kind"] == "approve":
            self.counts["blocked"] += 1
            self.counts["false_conflicts"] += not self._repository.has_conflict(edit)
        elif self._harness.show(proposal_id)["preflight"]["status"] == "failed":
            self.counts["false_conflicts"] += not self._repository.has_conflict(edit)
            self.failed_preflight_ids.add(proposal_id)


def _measure_replay(*, has_preflight: bool, reads_conflicts: bool) -> Figure:
    with create_harness(_UNLIMITED_REQUESTS) as harness:
        replay = Replay(harness, has_preflight=has_preflight, reads_conflicts=reads_conflicts)
        for _ in range(WEEK_COUNT):
            replay.run_week()
        unfiled_count = sum(proposal["issue"] is None for proposal in harness.operations.list_proposals())
    counts = replay.counts
    assert counts["applied"] + counts["blocked"] == counts["approve"], counts
    blocked_share = counts["blocked"] / counts["approve"]
    return Figure(
        f"{len(replay.edits)} edits {'with' if has_preflight else 'without'} preflight, "
        f"owner {'reads' if reads_conflicts else 'ignores'} the named conflicts",
        f"{counts['blocked']} of {counts['approve']} approvals blocked ({blocked_share:.1%}), "
        f"{counts['false_conflicts']} false conflicts, {unfiled_count} never filed, "
        f"{len(replay.failed_preflight_ids) - unfiled_count} left the queue as stale, "
        f"{counts['skipped']} skipped by the owner",
        f"at most {MAX_BLOCKED_SHARE:.0%} blocked, and no false conflict" if reads_conflicts else "no false conflict",
        not counts["false_conflicts"] and (blocked_share <= MAX_BLOCKED_SHARE or not reads_conflicts),
    )


def _measure_cost(file_count: int) -> Figure:
    """Time a new handler's first preflight, which creates its clone, in alternation with the bare git commands."""
    preflight_seconds, bare_seconds = [], []
    with TemporaryDirectory() as directory:
        paths = [f"package_{index // 100}/module_{index}.yaml" for index in range(file_count)]
        repository = Repository(Path(directory, "agent"), dict.fromkeys(paths, 20))
        diff = repository.create_edit(paths[-1], "replace", 10).diff
        for _ in range(TIMING_COUNT):
            handler = git_preflight.GitPreflight(repository.settings, timeout_seconds=600)
            preflight_seconds.append(time_call(_run_preflight, handler, diff))
            with TemporaryDirectory() as clone_directory:
                bare_seconds.append(time_call(_clone_and_apply, repository.directory, Path(clone_directory), diff))
    ratio = median(preflight_seconds) / median(bare_seconds)
    return Figure(
        f"cold preflight against `git clone --shared` and `git apply`, {file_count:,} files",
        f"{ratio:.2f} times ({median(preflight_seconds) * 1000:.0f} ms against {median(bare_seconds) * 1000:.0f} ms; "
        f"medians of {TIMING_COUNT})",
        f"at most {MAX_COST_RATIO} times",
        ratio <= MAX_COST_RATIO,
    )


def _run_preflight(handler: Handler, diff: str) -> None:
    outcome = handler({"kind": "preflight", "proposal": {"payload": {"diff": diff}}}, threading.Event())
    assert json.loads(outcome.output)["status"] == "passed", outcome


def _clone_and_apply(repository_directory: Path, clone_directory: Path, diff: str) -> None:
    run_git(clone_directory, "clone", "--shared", str(repository_directory), ".", **UNCONFIGURED)
    run_git(clone_directory, "apply", stdin=diff, **UNCONFIGURED)


def _measure_rechecks() -> Iterator[Figure]:
    with create_harness(_UNLIMITED_REQUESTS) as harness:
        repository = Repository(harness.directory / "agent", {"config.yaml": OPEN_DIFF_COUNT + 1})
        handlers = build_handlers(HandlerSettings(approve="git", git=repository.settings))
        for index in range(OPEN_DIFF_COUNT):
            diff = repository.create_edit("config.yaml", "replace", index).diff
            harness.submit(f"Edit {index}", payload={"diff": diff}, promote=True)
        _run_jobs(harness, handlers)
        repository.commit_edit(repository.create_edit("config.yaml", "replace", OPEN_DIFF_COUNT))
        with patch.object(git_preflight, "ScratchClone", wraps=git_preflight.ScratchClone) as create_clone:
            job_count = _run_jobs(harness, handlers)
        assert len(harness.operations.list_proposals(["awaiting"])) == OPEN_DIFF_COUNT
        yield Figure(
            f"scratch clones to recheck {OPEN_DIFF_COUNT} open diffs after a commit",
            f"{create_clone.call_count} for {job_count} rechecks",
            f"1 for {OPEN_DIFF_COUNT}",
            create_clone.call_count == 1 and job_count == OPEN_DIFF_COUNT,
        )
        request_counts = []
        for _ in range(10):
            run_worker(harness.operations, handlers, once=True, lease_seconds=60, stop=threading.Event())
            request_counts.append(len(record_cycle(harness)))
    yield Figure(
        f"idle poll with a preflight worker and {OPEN_DIFF_COUNT} open diffs",
        f"{max(request_counts)} request (most in 10 cycles)",
        "1",
        max(request_counts) == 1,
    )
