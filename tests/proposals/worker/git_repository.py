"""A real git repository, with the git handler configured for it."""

import json
import os
import subprocess
import threading

from proposals.settings.handlers import HandlerSettings
from proposals.worker.handlers import build_handlers

FILES = {
    "a.txt": b"one\ntwo\nthree\n",
    "dos.txt": b"one\r\ntwo\r\n",
    "bare.txt": b"no newline",
    "sub/a.txt": b"one\ntwo\nthree\n",
    ".gitignore": b"*.env\n",
}
EDIT = "--- a/a.txt\n+++ b/a.txt\n@@ -1,3 +1,3 @@\n one\n-two\n+2 \n three\n"
RECEIPT = {
    "by": "u1",
    "name": "Owner",
    "at": "now",
    "means": "label",
    "revision": 1,
    "digest": "d1",
    "issue": {"identifier": "ENG-1"},
}


def make_creation_diff(path, mode="100644", line="x"):
    return f"diff --git a/{path} b/{path}\nnew file mode {mode}\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{line}\n"


def create_repository(path, files):
    repository = Repository(path)
    path.mkdir()
    repository.git("init", "-b", "main")
    repository.commit(files)
    return repository


class Repository:
    def __init__(self, path):
        self.path = path

    def git(self, *arguments):
        settings = ["-c", "user.name=Owner", "-c", "user.email=owner@example.com", "-c", "maintenance.auto=false"]
        command = ["git", "-C", self.path, *settings, *arguments]
        return subprocess.run(command, check=True, capture_output=True).stdout.decode()

    def write(self, files):
        for name, data in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).unlink() if data is None else (self.path / name).write_bytes(data)

    def commit(self, files):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", "By hand")

    def read_files(self):
        paths = (path for path in self.path.rglob("*") if ".git" not in path.parts and path.is_file())
        return {str(path.relative_to(self.path)): path.read_bytes() for path in paths}

    def get_state(self):
        """Return the refs, the index, the files, and every path outside the object store."""
        names = {os.fspath(path) for path in self.path.rglob("*") if "objects" not in path.parts}
        return self.git("for-each-ref"), self.git("ls-files", "--stage"), self.read_files(), names

    def run_job(
        self,
        diff=EDIT,
        kind="approve",
        *,
        check=None,
        stop=None,
        proposal="p1",
        what="Tune",
        result=None,
        receipt=None,
        **job_fields,
    ):
        handlers = build_handlers(HandlerSettings(approve="git", git={"repository": str(self.path), "check": check}))
        job = {
            "kind": kind,
            "proposal": {"id": proposal, "what": what, "payload": diff if isinstance(diff, dict) else {"diff": diff}},
            "receipt": RECEIPT | (receipt or {}),
            "result": result and json.loads(result.output),
        }
        return handlers[kind](job | job_fields, stop or threading.Event())

    def assert_stuck(self, reason, *arguments, **options):
        initial_state = self.get_state()
        outcome = self.run_job(*arguments, **options)
        assert outcome.ok is False, outcome
        assert outcome.stuck is True, outcome
        assert reason in outcome.output
        assert self.get_state() == initial_state
