"""Each invalid input produces the same error message through the CLI, Python, HTTP and MCP."""

import json
import re
from contextlib import closing

import httpx
import pytest
from click.testing import CliRunner

from feedback.cli import main
from feedback.sandbox import Sandbox
from feedback.server import run_server
from proposals.client.client import Client
from proposals.client.local import create_local_client
from proposals.errors import InputError
from tests.feedback.server.host import start_mcp_host
from tests.harness import DaemonHarness

TOKEN = "b" * 16
IDEA = {"what": "Cache the tool list"}
CALL, QUESTION = IDEA | {"kind": "call", "tool": "deploy"}, IDEA | {"kind": "question"}
CYCLE = [{"what": "Build it", "key": "a", "needs": ["b"]}, {"what": "Ship it", "key": "b", "needs": ["a"]}]
INVALID_SUBMISSIONS = {
    "no what": ([{"why": "It is slow"}], "'what' is required"),
    "a blank what": ([{"what": " "}], "must not be blank"),
    "a misspelt field": ([IDEA | {"human_step": ["Log in"]}], "nearest known one is 'human_steps'"),
    "a verdict": ([IDEA | {"status": "approved"}], "unknown field 'status'"),
    "a wrong type": ([IDEA | {"promote": "yes"}], "'promote'"),
    "a non-object": (["Cache the tool list"], "expected a JSON object"),
    "a NUL": ([{"what": "a\0b"}], "NUL"),
    "too large to show": ([IDEA | {"source": "builder", "payload": "x" * 300_000}], "'payload'.*too large"),
    "an unknown same_as": ([IDEA | {"same_as": "nothing"}], "same_as"),
    "a reused request id": ([IDEA | {"request_id": "r"}, {"what": "Ship it", "request_id": "r"}], "2: .*request_id"),
    "non-list steps": ([IDEA | {"human_steps": "Log in"}], "'human_steps'.*list"),
    "a non-string need": ([IDEA | {"needs": [7]}], "'needs.0'"),
    "a cycle": (CYCLE, "cycle"),
    "an unknown kind": ([IDEA | {"kind": "order"}], "'kind'.*question"),
    "a call with no tool": ([IDEA | {"kind": "call"}], "'tool'"),
    "a call with options": ([CALL | {"options": ["Yes", "No"]}], "'options'"),
    "an expiry in the past": ([QUESTION | {"expires_in_seconds": -1}], "'expires_in_seconds'"),
}
# (operation, arguments, equivalent CLI command or None, expected message pattern)
INVALID_ARGUMENTS = [
    ("show", {"reference": "ENG-99"}, ["show", "ENG-99"], "No proposal has the id or issue 'ENG-99'"),
    ("list", {"statuses": ["stuck"]}, ["list", "--status", "stuck"], "Unknown status 'stuck'"),
    ("claim", {"kinds": ["verdict"]}, None, "'kinds.0'"),
    ("claim", {"kinds": ["approve"], "lease_seconds": 0}, None, "'lease_seconds'"),
    ("claim", {"kinds": ["approve"], "threat": "a"}, None, "nearest known one is 'thread'"),
    ("renew", {"job": "nothing", "token": "t"}, None, "nothing"),
    ("finish", {"job": "nothing", "token": "t"}, None, "'ok' is required"),
]


class Interfaces:
    def __init__(self, harness, url, host):
        self.harness, self.url, self.host = harness, url, host

    def collect_errors(self, operation, arguments, command, stdin=""):
        reply = httpx.post(f"{self.url}/v1/{operation}", json=arguments, headers={"Authorization": f"Bearer {TOKEN}"})
        assert reply.status_code in (400, 404), reply.text
        errors = {
            "HTTP": reply.json()["error"]["message"],
            "MCP": self.host.get_tool_error("propose" if operation == "submit" else operation, **arguments),
        }
        for backend, client in {
            "ledger": create_local_client(self.harness.operations),
            "daemon": Client.connect(self.url, TOKEN),
        }.items():
            with client, pytest.raises(InputError) as raised:
                client.call(operation, arguments)
            errors[f"Python on the {backend}"] = str(raised.value)
        if command:
            result = CliRunner().invoke(main, command, input=stdin, env=self.harness.build_environment())
            assert result.exit_code == 2
            assert result.stdout == ""
            # Only the location prefix differs: the CLI reports a line number.
            errors["CLI"] = result.stderr.strip().removeprefix("Error: ").replace("standard input, line", "submission")
        assert self.harness.operations.list_proposals() == []
        return errors


@pytest.fixture(scope="module")
def interfaces(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, Sandbox() as linear:
        patch.setattr("feedback.cli.agent.start_logging", lambda: None)  # would keep the runner's stream
        with closing(DaemonHarness(linear, tmp_path_factory.mktemp("interfaces"))) as harness:
            harness.configure(server={"listen": "127.0.0.1:0", "tokens": {"builder": TOKEN}})
            with run_server(harness.operations, harness.settings) as server, start_mcp_host(harness) as host:
                yield Interfaces(harness, server.urls[0], host)


def assert_identical_errors(errors, cause):
    assert errors == dict.fromkeys(errors, errors["HTTP"])
    assert re.search(cause, errors["HTTP"]), errors["HTTP"]


@pytest.mark.parametrize("operation", ["submit", "check"])
@pytest.mark.parametrize("name", INVALID_SUBMISSIONS)
def test_invalid_submission_has_the_same_error_on_every_interface(interfaces, operation, name):
    submissions, cause = INVALID_SUBMISSIONS[name]
    lines = "\n".join(map(json.dumps, submissions))
    assert_identical_errors(
        interfaces.collect_errors(operation, {"submissions": submissions}, [operation, "-"], lines), cause
    )


@pytest.mark.parametrize(("operation", "arguments", "command", "cause"), INVALID_ARGUMENTS)
def test_invalid_argument_has_the_same_error_on_every_interface(interfaces, operation, arguments, command, cause):
    assert_identical_errors(interfaces.collect_errors(operation, arguments, command), cause)
