"""A fixture that runs `signoff sandbox` as a subprocess."""

import json
import os
import re
import subprocess

import pytest

from tests.cli_runner import SIGNOFF, run_cli


class SandboxProcess:
    def __init__(self, process):
        self.process, self.banner = process, ""
        while "Ctrl-C" not in self.banner:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            self.banner += line
        self.page_url = re.search(r"http://\S+", self.banner)[0]
        self.exports = dict(re.findall(r"export (\w+)=(\S+)", self.banner))

    def run_agent_command(self, *args, stdin=""):
        result = run_cli(args, os.environ | self.exports, stdin=stdin)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def submit_proposal(self, **fields):
        return json.loads(self.run_agent_command("submit", "-", "--json", stdin=json.dumps(fields)))

    def run_worker(self):
        return [
            (job["kind"], job["ok"])
            for job in map(json.loads, self.run_agent_command("work", "--once", "--json").splitlines())
        ]


@pytest.fixture
def sandbox_process(tmp_path):
    """Start the sandbox with invalid user settings, which it must ignore."""
    (tmp_path / "broken.toml").write_text("not = = toml")
    env = os.environ | {"SIGNOFF_CONFIG": str(tmp_path / "broken.toml"), "SIGNOFF_PROMOTION__MAX_OPEN": "many"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*SIGNOFF, "sandbox"], env=env, text=True, **pipes) as process:
        try:
            yield SandboxProcess(process)
        finally:
            process.terminate()
            process.communicate(timeout=30)
