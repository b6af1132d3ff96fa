"""Run the `signoff` command without paying for an interpreter start and its imports.

Each command runs in a fork of a server that has only imported signoff. A call in pytest's own process would share the
registered secrets, log handlers and signal handlers of the test, and so could hide a missing mask.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

SIGNOFF = [sys.executable, "-m", "feedback"]
TIMEOUT_SECONDS = 120
_STREAMS = ("stdin", "stdout", "stderr")
_INTERPRETER_VARIABLE_PREFIXES = ("PYTHON", "LANG", "LC_", "TZ")

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        __name__,
        "feedback.cli",
        "feedback.daemon.main_loop",
        "feedback.reports.html",
        "feedback.sandbox.harness",
        "feedback.server.http",
        "feedback.tracker.linear.adapter",
        "proposals.worker.worker",
        "sqlalchemy.dialects.sqlite",
    ]
)


def run_cli_process(args, env, cwd=None, stdin=""):
    """Run the command in a new interpreter, for a test or benchmark of the process itself."""
    return subprocess.run(
        [*SIGNOFF, *args], input=stdin, env=env, cwd=cwd, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )


def run_cli(args, env, cwd=None, stdin=""):
    """Run the command in a fork, or in a new interpreter if `env` changes how the interpreter starts."""
    if any(name.startswith(_INTERPRETER_VARIABLE_PREFIXES) for name, _ in env.items() ^ os.environ.items()):
        return run_cli_process(args, env, cwd, stdin)
    args = [str(argument) for argument in args]
    with tempfile.TemporaryDirectory() as directory:
        stdin_path, *output_paths = stream_paths = [Path(directory, name) for name in _STREAMS]
        stdin_path.write_text(stdin)
        process = _context.Process(target=_execute_command, args=(args, env, cwd or Path.cwd(), stream_paths))
        process.start()
        process.join(TIMEOUT_SECONDS)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(args, TIMEOUT_SECONDS)
        return subprocess.CompletedProcess(args, process.exitcode, *(path.read_text() for path in output_paths))


def _execute_command(args, env, cwd, stream_paths):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for descriptor, path in enumerate(stream_paths):
        with path.open("w" if descriptor else "r") as stream:
            os.dup2(stream.fileno(), descriptor)
    sys.stdin = os.fdopen(0, closefd=False)  # multiprocessing replaced it with the null device
    sys.argv[1:] = args
    runpy.run_module("feedback", run_name="__main__", alter_sys=True)
