"""A scratch clone in which commits are built and checked, away from the user's repository."""

import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from proposals.model.diff import REGULAR_MODE, FileDiff, parse_diff
from proposals.worker.git_branch import Branch
from proposals.worker.git_program import (
    UNCONFIGURED,
    Change,
    StuckError,
    TreeEntry,
    decode_bytes,
    encode_text,
    format_index_info,
    get_environment,
    join_records,
    parse_changes,
    run_git,
    split_records,
)

# The search for the version that a diff was written for covers this many commits, and this many versions of a file.
MAX_SEARCHED_COMMITS, MAX_SEARCHED_VERSIONS = 2000, 100


class ScratchClone:
    """Borrows the repository's objects, and has none of its hooks, filters or settings. The index starts at `base`."""

    def __init__(self, branch: Branch, base: str, scratch_directory: str) -> None:
        self.branch, self.base = branch, base
        self.directory = Path(mkdtemp(dir=scratch_directory))
        self._git_directory = self.directory / ".git"
        run_git(self.directory, "clone", "--shared", "--no-checkout", "--template=", "--", str(branch.repository), ".")
        self._run_git("read-tree", base)
        self.base_tree, self._is_index_modified = self.list_index(), False
        (self._git_directory / "info").mkdir(exist_ok=True)
        (self._git_directory / "info/attributes").write_text("* !merge\n")  # `merge=union` would hide a conflict

    def _run_git(self, *arguments: str, stdin: str = "", failure: str = "git failed") -> str:
        return run_git(self.directory, *arguments, stdin=stdin, failure=failure, **UNCONFIGURED)

    def list_index(self) -> dict[str, TreeEntry]:
        records = (record.partition("\t") for record in split_records(self._run_git("ls-files", "--stage", "-z")))
        return {path: TreeEntry(*fields.split()[:2]) for fields, _, path in records}

    def reset_index(self) -> None:
        if self._is_index_modified:
            self._run_git("read-tree", self.base)

    def update_index(self, entries: dict[str, TreeEntry | None]) -> None:
        self._is_index_modified = True
        self._run_git("update-index", "-z", "--index-info", stdin=format_index_info(entries, len(self.base)))

    def resolve_blobs(self, names: Collection[str]) -> dict[str, str]:
        """Return the full id for each abbreviated id or `COMMIT:PATH` in `names` that identifies exactly one blob."""
        if not names:
            return {}
        stdin = "".join(f"{name}\n" for name in names)
        lines = self._run_git("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=stdin).split("\n")
        return {name: line.split()[0] for name, line in zip(names, lines, strict=False) if line.endswith(" blob")}

    def has_commit(self, commit: str) -> bool:
        return self._run_git("cat-file", "--batch-check=%(objecttype)", stdin=f"{commit}\n") == "commit\n"

    def iter_versions(self, path: str, start_commit: str) -> Iterator[tuple[str, str]]:
        """Yield the blob id and the content of each version of `path` up to `start_commit`, newest first."""
        if "\n" in path:  # the batch protocol cannot name it
            return
        commits = self._run_git("rev-list", f"--max-count={MAX_SEARCHED_COMMITS}", start_commit, "--").split()
        blob_ids = dict.fromkeys(self.resolve_blobs([f"{commit}:{path}" for commit in commits]).values())
        for blob_id in list(blob_ids)[:MAX_SEARCHED_VERSIONS]:
            yield blob_id, self.read_blobs({blob_id})[blob_id]

    def read_blobs(self, blob_ids: set[str]) -> dict[str, str]:
        if not blob_ids:
            return {}
        output = encode_text(self._run_git("cat-file", "--batch", stdin="".join(f"{each}\n" for each in blob_ids)))
        contents, offset = {}, 0
        for blob_id in blob_ids:
            start = output.index(b"\n", offset) + 1
            if not (size := output[offset:start].split()[-1]).isdigit():
                raise StuckError(f"The blob {blob_id} is missing from the repository. Fetch it, then retry.")
            contents[blob_id] = decode_bytes(output[start : start + int(size)])
            offset = start + int(size) + 1
        return contents

    def write_blobs(self, contents: list[str]) -> list[str]:
        """Store each of `contents` byte for byte, and return the blob ids."""
        paths = [f".git/blob-{index}" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            (self.directory / path).write_bytes(encode_text(content))
        stdin = "".join(f"{path}\n" for path in paths)
        return self._run_git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=stdin).split()

    def diff_blobs(self, pairs: Mapping[int, tuple[str | None, str | None]]) -> dict[int, FileDiff]:
        """Return git's zero-context diff of each pair of blob ids that differ. None is an absent file."""
        if not pairs:
            return {}
        tree_ids = []
        for side in (0, 1):
            stdin = "".join(f"{REGULAR_MODE} blob {pair[side]}\t{key}\n" for key, pair in pairs.items() if pair[side])
            tree_ids.append(self._run_git("mktree", stdin=stdin).strip())
        output = self._run_git("diff-tree", "--patch", "--text", "--unified=0", "--no-renames", *tree_ids)
        return {int(file.new_path): file for file in parse_diff(output).files} if output else {}

    def diff_index(self, *, find_renames: bool) -> str:
        """Return git's diff of the index against `base`. With `find_renames`, any similar file counts as renamed."""
        renames = "--find-renames=1%" if find_renames else "--no-renames"
        return self._run_git("diff", "--cached", "--text", "--no-ext-diff", "--no-textconv", renames, self.base, "--")

    def list_changes(self, tree: str) -> dict[str, Change]:
        """Return git's list of the paths that differ between `base` and the tree or commit `tree`."""
        return parse_changes(self._run_git("diff-tree", "-r", "--raw", "-z", "--no-renames", self.base, tree))

    def get_attributes(self, paths: list[str], attribute: str, worktree: Path | None = None) -> dict[str, str]:
        """Return each path's value of `attribute`, by this clone's index or by the files of `worktree`.

        git runs in the user's repository, so that its info/attributes and core.attributesFile apply too.
        """
        variables = {
            "GIT_INDEX_FILE": str(self._git_directory / "index"),
            "GIT_OBJECT_DIRECTORY": str(self._git_directory / "objects"),
        }
        output = run_git(
            worktree or self.branch.repository,
            *("-c", "core.sparseCheckout=false"),  # or git ignores each .gitattributes outside the sparse checkout
            *("check-attr", "-z", "--stdin", *(() if worktree else ("--cached",)), attribute),
            stdin=join_records(paths),
            **({} if worktree else variables),
        )
        records = split_records(output)
        return dict(zip(records[::3], records[2::3], strict=True))

    def diff_commits(self, old_commit: str, new_commit: str) -> str:
        return self._run_git(
            "diff-tree", "--patch", "--binary", "--full-index", "--find-renames", old_commit, new_commit
        )

    def merge_into_index(self, diff: str) -> None:
        """Apply `diff` to the index by git's three-way merge, or raise StuckError."""
        self._is_index_modified = True
        self._run_git("apply", "--cached", "--3way", "--whitespace=nowarn", stdin=diff)

    def write_tree(self) -> str:
        return self._run_git("write-tree").strip()

    def create_commit(self, message: str) -> str:
        identity = []
        for key, default in (("user.name", "signoff"), ("user.email", "signoff@localhost")):
            value = run_git(self.branch.repository, "config", "--default", default, "--get", key).strip()
            identity += ["-c", f"{key}={value or default}"]
        return self._run_git(*identity, "commit-tree", "-p", self.base, self.write_tree(), stdin=message).strip()

    @contextmanager
    def check_out(self, commit: str) -> Iterator[Path]:
        """Yield a temporary worktree of `commit`, so that what one command writes cannot affect the next."""
        with TemporaryDirectory(dir=self.directory.parent, ignore_cleanup_errors=True) as directory:
            self._run_git("worktree", "prune")
            self._run_git("worktree", "add", "--detach", directory, commit)
            yield Path(directory)

    def run_check(self, commit: str, command: list[str]) -> None:
        self._run_git("update-ref", "--no-deref", "HEAD", commit)
        self._run_git("reset", "--hard")
        try:
            status = subprocess.call(
                command, cwd=self.directory, env=get_environment(), stdin=subprocess.DEVNULL, stdout=sys.stderr
            )
        except OSError as error:
            raise StuckError(f"The check {command[0]} could not run: {error.strerror}") from None
        if status:
            raise StuckError(f"The check failed with status {status}, so nothing was committed.")

    def pack_commit(self, commit: str) -> str:
        """Return a pack of the objects that `commit` adds to `base`."""
        return self._run_git("pack-objects", "--revs", "--stdout", stdin=f"{commit}\n^{self.base}\n")
