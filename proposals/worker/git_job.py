"""The git handler's subprocess: builds and checks a commit in a scratch clone, then moves the branch to it.

It runs without site-packages, so it and its imports use only the standard library.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

from proposals.model.diff import Diff, DiffCause, DiffError, get_payload_diff, parse_diff
from proposals.worker.git_branch import Branch
from proposals.worker.git_clone import ScratchClone
from proposals.worker.git_commit import check_single_diff, commit_diff, commit_revert
from proposals.worker.git_message import build_commit_message
from proposals.worker.git_program import StuckError
from proposals.worker.git_transaction import lock_repository, move_branch

_STUCK_STATUS = 75
_MAX_ATTEMPTS = 3  # another program may move the branch while the check runs

_Job = dict[str, Any]


def _parse_payload(job: _Job) -> Diff:
    payload = job["proposal"].get("payload")
    if (text := get_payload_diff(payload)) is None:
        raise StuckError('The payload has no diff. The git handler needs {"diff": "the output of git diff"}.')
    check_single_diff(payload, text)
    try:
        return parse_diff(text)
    except DiffError as error:
        raise StuckError(f"The diff is malformed. {error} Ask for a new revision with `redirect`.") from None


def _find_commit_to_revert(job: _Job, branch: Branch, own_commits: dict[str, dict[str, str]]) -> str:
    """Return the commit that the job's result names or, without a result or after a rebase, the proposal's latest."""
    proposal_id, result = job["proposal"]["id"], job.get("result")
    named = str(result.get("commit", "")) if isinstance(result, dict) else ""
    applied = [commit for commit, trailers in own_commits.items() if trailers.get("Action") == "approve"]
    if named in applied:
        return named
    if named and not (re.fullmatch(r"[0-9a-f]{40,64}", named) and named in branch.find_commits(proposal_id, named)):
        raise StuckError(f"The commit {named[:12]} was not made for this proposal, so it is not reverted.")
    if not applied:
        raise StuckError(f"{branch.name} has no commit that signoff made for this proposal. Revert it by hand.")
    return applied[0]


def _run_job(job: _Job, branch: Branch, check: list[str] | None, scratch_directory: str, title: str) -> str:
    """Return the commit on the branch that completes `job`. An earlier attempt may have made it."""
    for _ in range(_MAX_ATTEMPTS):
        tip = branch.get_tip()
        own_commits = branch.find_commits(job["proposal"]["id"], tip)
        for commit, trailers in list(own_commits.items())[:1]:
            if (trailers.get("Action"), trailers.get("Digest")) == (job["kind"], job["receipt"]["digest"]):
                return commit
        clone = ScratchClone(branch, tip, scratch_directory)
        if job["kind"] == "revert":
            reverted_commit = _find_commit_to_revert(job, branch, own_commits)
            commit = commit_revert(clone, reverted_commit, build_commit_message(job, title, reverted_commit))
        else:
            commit = commit_diff(
                clone, _parse_payload(job), job.get("first_commit"), build_commit_message(job, title, None)
            )
        # Read before the check, which can modify the clone.
        changes, pack = clone.list_changes(commit), clone.pack_commit(commit)
        if check:
            clone.run_check(commit, check)
        try:
            move_branch(branch, tip, commit, changes, pack)
        except StuckError:
            if branch.get_tip() == tip:
                raise
        else:
            return commit
    raise StuckError(f"Another program moved {branch.name} during each of {_MAX_ATTEMPTS} attempts. Retry later.")


def main() -> None:
    repository, branch_name, check, scratch_directory, title = json.loads(sys.argv[1])
    job = json.load(sys.stdin)
    branch = Branch(Path(repository), branch_name)
    try:
        branch.check_repository()
        with lock_repository(branch):
            commit = _run_job(job, branch, check, scratch_directory, title)
    except DiffError as error:
        reason = error.detail if error.cause is DiffCause.STALE else str(error).removesuffix(".")
        print(f"{reason}; ask for a new revision with `redirect`.")
        sys.exit(_STUCK_STATUS)
    except (StuckError, OSError) as error:
        print(error)
        sys.exit(_STUCK_STATUS)
    action = "Reverted by" if job["kind"] == "revert" else "Committed"
    print(json.dumps({"summary": f"{action} {commit[:7]} on {branch_name}", "commit": commit}))
