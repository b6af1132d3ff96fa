"""Read-only queries on the configured branch of the user's repository."""

import re
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from proposals.worker.git_program import StuckError, run_git, split_records

_OPERATION_HEADS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")


class Worktree(NamedTuple):
    directory: Path
    git_directory: Path
    ref: str | None  # None if HEAD is detached


class Branch:
    def __init__(self, repository: Path, name: str) -> None:
        self.repository, self.name, self.ref = repository, name, f"refs/heads/{name}"

    @cached_property
    def common_directory(self) -> Path:
        """The git directory that all worktrees share."""
        return _resolve_path(self.repository, "--git-common-dir")

    def check_repository(self) -> None:
        """Raise StuckError unless `repository` is the top-level directory of a git repository."""
        failure = f"handlers.git.repository: {self.repository} is not the top-level directory of a git repository"
        if run_git(self.repository, "rev-parse", "--show-prefix", failure=failure).strip():
            raise StuckError(failure)

    def get_tip(self) -> str:
        """Return the branch's commit id. Raise StuckError if there is no such branch."""
        failure = f"handlers.git.branch: {self.repository} has no branch {self.name!r}"
        return run_git(self.repository, "show-ref", "--verify", "--hash", self.ref, failure=failure).strip()

    def find_commits(self, proposal_id: str, start: str) -> dict[str, dict[str, str]]:
        """Return the `Signoff-` trailers of the proposal's commits that `start` contains, newest first."""
        search = ("--topo-order", "--fixed-strings", f"--grep=Signoff-Proposal: {proposal_id}")
        output = run_git(
            self.repository,
            "rev-list",
            "--ignore-missing",
            *search,
            "--format=%(trailers:only,unfold)%x00",
            start,
            "--",
        )
        commits = {
            record.split()[1]: dict(re.findall(r"^Signoff-(\w+): (.*)", record, re.MULTILINE))
            for record in split_records(output)
        }
        return {commit: trailers for commit, trailers in commits.items() if trailers.get("Proposal") == proposal_id}

    def list_worktrees(self) -> list[Worktree]:
        """Return the repository's worktrees that exist on disk, on any branch."""
        worktrees = []
        for record in run_git(self.repository, "worktree", "list", "--porcelain", "-z").split("\0\0")[:-1]:
            attributes = dict(line.partition(" ")[::2] for line in record.split("\0"))
            directory = Path(attributes["worktree"])
            if "bare" not in attributes and directory.is_dir():
                git_directory = _resolve_path(directory, "--git-dir")
                if directory == git_directory:  # git lists a submodule or a --separate-git-dir worktree by that path
                    is_configured = _resolve_path(self.repository, "--git-dir") == git_directory
                    directory = _resolve_path(self.repository if is_configured else directory, "--show-toplevel")
                worktrees.append(Worktree(directory, git_directory, attributes.get("branch")))
        return worktrees

    def list_checkouts(self) -> list[Worktree]:
        """Return the worktrees that have the branch checked out. Raise StuckError during a merge or a rebase."""
        worktrees = self.list_worktrees()
        for directory, git_directory, ref in worktrees:
            if any(path.read_text().strip() == self.ref for path in git_directory.glob("rebase-*/head-name")):
                raise StuckError(f"{self.name} is being rebased in {directory}. Finish that, then retry.")
            if ref == self.ref and any((git_directory / name).exists() for name in _OPERATION_HEADS):
                raise StuckError(f"A merge is in progress in {directory}. Finish it, then retry.")
        return [worktree for worktree in worktrees if worktree.ref == self.ref]


def _resolve_path(directory: Path, option: str) -> Path:
    return Path(run_git(directory, "rev-parse", "--path-format=absolute", option).removesuffix("\n"))
