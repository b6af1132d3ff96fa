"""The temporary git repository to which the diffs of the demo's example proposals apply."""

import shutil
import sys
from pathlib import Path

from proposals.settings.handlers import EvaluationSettings, GitSettings
from proposals.worker.git_program import UNCONFIGURED, run_git

_TEMPLATE_DIRECTORY = Path(__file__).with_name("demo_agent")


class DemoRepository:
    """A new repository in `directory` with a prompt and its evaluator, and the git handler's `settings` for it."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        shutil.copytree(_TEMPLATE_DIRECTORY, directory, ignore=shutil.ignore_patterns("__pycache__"))
        self._run_git("init", "--initial-branch=main")
        # One example diff was written for the first commit, and conflicts with the second.
        prompt_path = directory / "prompts/router.md"
        prompt = prompt_path.read_text("utf-8")
        prompt_path.write_text(prompt.replace('"password"', '"login"'), "utf-8")
        self._commit_files("Start the agent")
        prompt_path.write_text(prompt, "utf-8")
        self._commit_files("Route password tickets to accounts")
        evaluation = EvaluationSettings(
            command=[sys.executable, "-I", "evaluate.py"], paths=["prompts/**"], lower_is_better=["prompt_words"]
        )
        self.settings = GitSettings(repository=str(directory), evaluation=evaluation)

    def list_commits(self) -> list[str]:
        """Return the abbreviated hash and subject of each commit, newest first."""
        return self._run_git("log", "--format=%h %s").splitlines()

    def get_latest_diff_lines(self) -> list[str]:
        """Return the file names and the added and removed lines of the latest commit."""
        lines = self._run_git("show", "--format=", "--no-prefix").splitlines()
        return [line.removeprefix("+++ ") for line in lines if line.startswith(("+", "-")) and line[:4] != "--- "]

    def _commit_files(self, message: str) -> None:
        self._run_git("add", "--force", ".")
        self._run_git("-c", "user.name=demo", "-c", "user.email=demo@localhost", "commit", "--message", message)

    def _run_git(self, *arguments: str) -> str:
        return run_git(self._directory, *arguments, **UNCONFIGURED)
