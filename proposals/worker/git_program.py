"""Runs the git program, without hooks and without inherited variables that would select another repository."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

UNCONFIGURED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.protectHFS=true",
    "core.protectNTFS=true",
    "i18n.logOutputEncoding=UTF-8",
    "trailer.separators=:",
)
_GIT = ["git", "--literal-pathspecs", "--no-replace-objects", *(word for each in _SETTINGS for word in ("-c", each))]
_KEPT_VARIABLES = ("GIT_EXEC_PATH", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


class StuckError(Exception):
    """The job cannot proceed, and the repository is unchanged. The message is the reason shown to the owner."""


class RefusalError(StuckError):
    """The diff itself is unacceptable or does not fit the branch, so only a revision can help."""


class TreeEntry(NamedTuple):
    mode: str
    object_id: str


class Change(NamedTuple):
    """A path's entries in two trees. None means that the path is absent."""

    old: TreeEntry | None
    new: TreeEntry | None


def get_environment() -> dict[str, str]:
    """Return the process environment without variables such as GIT_DIR."""
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_") or name in _KEPT_VARIABLES}


def encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def decode_bytes(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def run_git(directory: Path, *arguments: str, stdin: str = "", failure: str = "git failed", **variables: str) -> str:
    """Return git's standard output, or raise StuckError with `failure` and its standard error.

    Bytes pass unchanged in both directions, line endings included.
    """
    process = subprocess.run(
        [*_GIT, "-C", str(directory), *arguments],
        input=encode_text(stdin),
        capture_output=True,
        env=get_environment() | {"LC_ALL": "C"} | variables,
        close_fds=False,  # git inherits the repository lock, so an orphaned git process still excludes other workers
        check=False,
    )
    if process.returncode:
        raise StuckError(f"{failure}: {process.stderr.decode(errors='replace').strip()}".removesuffix(": "))
    return decode_bytes(process.stdout)


def split_records(output: str) -> list[str]:
    """Split the output of a command that was run with `-z`."""
    return output.split("\0")[:-1]


def join_records(records: list[str]) -> str:
    return "".join(f"{record}\0" for record in records)


def parse_changes(output: str) -> dict[str, Change]:
    """Parse the output of `diff-tree` or `diff-index` with `--raw -z --no-renames`."""
    records = split_records(output)
    changes = {}
    for fields, path in zip(records[::2], records[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, _ = fields.removeprefix(":").split()
        old, new = TreeEntry(old_mode, old_id), TreeEntry(new_mode, new_id)
        changes[path] = Change(old if int(old_mode) else None, new if int(new_mode) else None)
    return changes


def format_index_info(entries: dict[str, TreeEntry | None], id_length: int) -> str:
    """Return the input of `update-index -z --index-info`. Removals come first, so a directory can replace a file."""
    removals = [f"0 {'0' * id_length}\t{path}" for path, entry in entries.items() if entry is None]
    additions = [f"{entry.mode} {entry.object_id}\t{path}" for path, entry in entries.items() if entry]
    return join_records(removals + additions)


def list_parents(path: str) -> list[str]:
    """Return the directories that contain `path`, outermost first."""
    return [path[:index] for index, character in enumerate(path) if character == "/"]
