"""Process isolation between Unix users. The tests use numeric ids, so they create no accounts."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import time
from contextlib import closing
from pathlib import Path

import pytest

from feedback.sandbox import Sandbox
from tests.harness import DaemonHarness

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="only root can run as other users")]

DAEMON_UID, AGENT_UID, OTHER_UID, AGENTS_GID = 61001, 61002, 61003, 61010
ROOT = Path(__file__).parents[3]
# Runs the CLI with SYSTEM_CONFIG set to the first argument, which is the daemon's settings file.
SIGNOFF_SCRIPT = """
import pathlib, sys
from proposals.settings import loading
loading.SYSTEM_CONFIG = pathlib.Path(sys.argv.pop(1))
from feedback.cli import main
main()
"""


def ensure_world_accessible(path, copy_path, *ignored_patterns):
    """Return `path`, or a copy at `copy_path` if other users cannot traverse it, as in a private home directory."""
    path = Path(path).resolve()
    if all(directory.stat().st_mode & 0o001 for directory in (path, *path.parents)):
        return path
    return shutil.copytree(path, copy_path, symlinks=True, ignore=shutil.ignore_patterns(*ignored_patterns))


@pytest.fixture
def start_python(socket_directory):
    home = ensure_world_accessible(
        sys.base_prefix, socket_directory / "python", "site-packages", "test", "*.a", "*.opt-?.pyc", "include"
    )
    paths = [
        ensure_world_accessible(ROOT, socket_directory / "code", ".*"),
        ensure_world_accessible(sysconfig.get_path("purelib"), socket_directory / "packages"),
    ]
    env = {"PYTHONHOME": home, "LD_LIBRARY_PATH": home / "lib", "PYTHONPATH": ":".join(map(str, paths))}
    env |= {
        "PATH": os.defpath,
        "HOME": socket_directory / "agent",
        "SIGNOFF_URL": f"unix://{socket_directory}/daemon/agent.sock",
    }

    def start_python(uid, *args):
        return subprocess.Popen(
            [home / f"bin/python{sysconfig.get_python_version()}", "-c", *args],
            user=uid,
            group=uid,
            extra_groups=[] if uid == OTHER_UID else [AGENTS_GID],
            env=env,
            cwd=socket_directory / "agent",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start_python


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def test_agent_user_can_submit_and_work_but_cannot_read_the_ledger_or_credentials(socket_directory, start_python):
    state_directory, home = socket_directory / "daemon", socket_directory / "agent"
    config = state_directory / "signoff.toml"
    state_directory.mkdir()
    home.mkdir()
    os.chown(home, AGENT_UID, AGENT_UID)

    def run_signoff(uid, *args):
        return start_python(uid, SIGNOFF_SCRIPT, config, *args).communicate(timeout=60)[0]

    with Sandbox() as linear:
        server = {"socket": str(state_directory / "agent.sock"), "group": AGENTS_GID}
        with closing(DaemonHarness(linear, state_directory)) as harness:
            harness.configure(server=server, linear={"interval_seconds": 0.2})
        config.chmod(0o600)
        for path in (state_directory, *state_directory.iterdir()):
            os.chown(path, DAEMON_UID, DAEMON_UID)
        with start_python(DAEMON_UID, SIGNOFF_SCRIPT, config, "run", "--config", config) as daemon:
            try:
                wait_until(lambda: (state_directory / "agent.sock").exists() or daemon.poll() is not None)
                assert daemon.poll() is None, daemon.stdout.read()
                proposal_id = json.loads(run_signoff(AGENT_UID, "submit", "--what", "Log less", "--promote", "--json"))[
                    "id"
                ]
                issue = wait_until(lambda: json.loads(run_signoff(AGENT_UID, "show", proposal_id, "--json"))["issue"])
                linear.advance(200)
                linear.owner.comment(issue["identifier"], "approve")
                assert "No handlers are set" in run_signoff(AGENT_UID, "work", "--once")
                (home / "signoff.toml").write_text('[handlers]\napprove = ["touch", "applied"]\n')
                wait_until(lambda: "done" in run_signoff(AGENT_UID, "work", "--once"))
                assert (home / "applied").stat().st_uid == AGENT_UID
                assert "socket's group" in run_signoff(OTHER_UID, "list")
                for private_path in (config, state_directory / "ledger.db", state_directory / "ledger.db-wal"):
                    assert "PermissionError" in start_python(AGENT_UID, f"open({str(private_path)!r})").communicate()[0]
            finally:
                daemon.terminate()
