"""The built-in `git` handler: commits an approved diff, or reverts that commit."""

import json
import shutil
import sys
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

from proposals.errors import InputError
from proposals.masking import sanitize_line
from proposals.model.replies import JobData
from proposals.settings.handlers import GitSettings
from proposals.worker.command import CommandHandler
from proposals.worker.git_branch import Branch
from proposals.worker.git_program import StuckError
from proposals.worker.worker import Outcome

# Isolated mode ignores PYTHONPATH and the working directory, so the subprocess is given this package's location.
_IMPORT_ROOT = str(Path(__file__).parents[2])
_ENTRY_POINT = "import sys; sys.path.append(sys.argv.pop()); from proposals.worker.git_job import main; main()"


def open_branch(settings: GitSettings) -> Branch:
    """Return the configured branch. Raise InputError if it or a configured program is missing."""
    if not settings.repository:
        raise InputError("the git handler needs handlers.git.repository: the directory of a git repository")
    if shutil.which("git") is None:
        raise InputError("the git handler needs git, which is not on the PATH")
    commands = {"check": settings.check, "evaluation.command": settings.evaluation and settings.evaluation.command}
    for name, command in commands.items():
        # A program path that contains a slash is resolved in the checkout, so it cannot be validated here.
        if command and "/" not in command[0] and shutil.which(command[0]) is None:
            raise InputError(f"handlers.git.{name}: {command[0]!r} is not on the PATH")
    branch = Branch(Path(settings.repository).expanduser().absolute(), settings.branch)
    try:
        branch.check_repository()
        branch.get_tip()
    except StuckError as error:
        raise InputError(str(error)) from None
    return branch


class GitHandler:
    """Runs `git_job` as a command, so that git and the check get no secrets, and stop with the lease."""

    def __init__(self, settings: GitSettings, *, timeout_seconds: float) -> None:
        self._repository = open_branch(settings).repository
        self._settings, self._timeout_seconds = settings, timeout_seconds

    def __call__(self, job: JobData, stop: threading.Event) -> Outcome:
        title = sanitize_line(job["proposal"]["what"], 64)
        # The parent process owns the directory, so that it is deleted even if the subprocess is killed.
        with TemporaryDirectory(prefix="signoff-git-", ignore_cleanup_errors=True) as scratch:
            options = json.dumps([str(self._repository), self._settings.branch, self._settings.check, scratch, title])
            argv = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _ENTRY_POINT, options, _IMPORT_ROOT]
            return CommandHandler(argv, timeout_seconds=self._timeout_seconds)(job, stop)
