import json
import subprocess
import sys
import time

import pytest
from jsonschema import Draft202012Validator
from mcp import MCPError

from feedback.server import run_server
from feedback.server.declarations import OPERATIONS
from feedback.server.mcp import TOOLS
from proposals.client.client import Client
from proposals.client.local import create_local_client
from tests.feedback.server.host import start_in_process_mcp_host, start_mcp_host
from tests.harness import SIGNOFF

pytestmark = pytest.mark.slow

TOKEN = "b" * 16
PLAN = [
    {"what": "Build the index", "key": "index", "promote": True, "payload": {"shards": 2}},
    {"what": "Search with the index", "needs": ["index"], "promote": True},
]


@pytest.fixture(params=["ledger", "daemon"])
def daemon_url(harness, request):
    """The URL of a running server, or None if the tools are to open the ledger directly."""
    if request.param == "ledger":
        yield None
        return
    harness.configure(server={"listen": "127.0.0.1:0", "tokens": {"builder": TOKEN}})
    with run_server(harness.operations, harness.settings) as server:
        yield server.urls[0]


@pytest.fixture
def host(harness, daemon_url):
    client = Client.connect(daemon_url, TOKEN) if daemon_url else create_local_client(harness.operations, OPERATIONS)
    with start_in_process_mcp_host(client) as mcp_host:
        yield mcp_host
    if daemon_url:
        client.close()


@pytest.fixture
def stdio_host(harness, daemon_url):
    env = {"SIGNOFF_URL": daemon_url, "SIGNOFF_TOKEN": TOKEN, "SIGNOFF_CONFIG": "absent.toml"} if daemon_url else {}
    with start_mcp_host(harness, **env) as mcp_host:
        yield mcp_host


def give_verdict(harness, reply, comment):
    harness.poll(2)
    harness.owner.comment(harness.show(reply["id"])["issue"]["identifier"], comment)
    harness.poll(2)


def test_every_model_facing_operation_is_a_tool_and_none_gives_a_verdict(harness):
    assert {getattr(tool, "operation", "submit") for tool in TOOLS.values()} == set(OPERATIONS) - {"attend", "release"}
    with start_mcp_host(harness) as host:
        tools = host.list_tools()
        assert "`rejections` before you propose" in host.client.instructions
        with pytest.raises(MCPError, match="Unknown tool 'approve'"):
            host.call_tool("approve")
    assert list(tools) == list(TOOLS)
    for tool in tools.values():
        Draft202012Validator.check_schema(tool.input_schema)
        assert "$ref" not in json.dumps(tool.input_schema)
    for name in ("propose", "request_call", "ask", "show", "list"):
        assert "never permission to act" in tools[name].description
    validator = Draft202012Validator(tools["propose"].input_schema)
    assert validator.is_valid({"submissions": PLAN})
    assert not validator.is_valid({"submissions": [{"why": "It is slow"}]})
    assert tools["request_call"].input_schema["required"] == ["what", "tool"]


def test_dependent_jobs_are_claimed_in_order_and_a_stuck_job_blocks(harness, host):
    assert host.call_tool("check", submissions=PLAN[:1])["replies"][0]["id"] is None
    first, second = host.call_tool("propose", submissions=PLAN)["replies"]
    give_verdict(harness, second, "approve")
    assert host.call_tool("claim") == {"job": None}
    give_verdict(harness, first, "approve")
    job = host.call_tool("claim")["job"]
    assert job["proposal"]["payload"] == {"shards": 2}
    host.call_tool("renew", job=job["job"], token=job["token"])
    assert host.call_tool("finish", job=job["job"], token=job["token"], ok=True)["status"] == "applied"
    job = host.call_tool("claim", proposal=second["id"], wait_seconds=5)["job"]
    harness.advance_clock(1800)  # the default lease is longer than a long model turn
    harness.poll()
    host.call_tool("finish", job=job["job"], token=job["token"], ok=False, stuck=True, output="The disk is full")
    assert [proposal["id"] for proposal in host.call_tool("list", statuses=["blocked"])["proposals"]] == [second["id"]]
    assert "The disk is full" in json.dumps(host.call_tool("show", reference=second["id"]))
    assert host.call_tool("report")["approved"] == 2


def test_call_question_and_rejection_verdicts_reach_the_model(harness, host):
    call = host.call_tool("request_call", what="Deploy", tool="deploy", payload={"to": "prod"}, thread="a", state=[1])
    question = host.call_tool("ask", what="Which region?", options=["Europe", "Asia"], thread="b")
    (idea,) = host.call_tool("propose", submissions=[{"what": "Drop the tests", "promote": True}])["replies"]
    for reply, comment in [(call, "approve"), (question, "2"), (idea, "reject we need them")]:
        give_verdict(harness, reply, comment)
    job = host.call_tool("claim", thread="b")["job"]
    assert job["kind"] == "answer", job
    assert job.get("answer") == "Asia", job
    job = host.call_tool("claim", thread="a")["job"]
    assert job["kind"] == "approve"
    assert [job["proposal"][name] for name in ("tool", "payload", "state")] == ["deploy", {"to": "prod"}, [1]]
    assert "we need them" in host.call_tool("rejections")["text"]


def test_cancelled_claim_takes_no_job(harness, stdio_host):
    (reply,) = stdio_host.call_tool("propose", submissions=PLAN[:1])["replies"]
    pending_claim = stdio_host.portal.start_task_soon(stdio_host.client.call_tool, "claim", {"wait_seconds": 60})
    assert len(stdio_host.call_tool("list")["proposals"]) == 1  # a pending claim does not block other tools
    pending_claim.cancel()
    time.sleep(0.5)
    give_verdict(harness, reply, "approve")
    time.sleep(0.5)
    assert harness.get_status(reply["id"]) == "approved"


def test_unreachable_daemon_is_reported_as_a_tool_error(harness):
    with start_mcp_host(harness, SIGNOFF_URL=f"unix://{harness.directory}/no") as host:
        assert "No response from the daemon" in host.get_tool_error("list")


def test_logs_go_to_stderr_and_closing_stdin_ends_a_pending_claim(harness):
    harness.owner.comment(harness.file_issue("Drop the tests"), "reject")
    harness.poll()
    initialize_params = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    messages = [
        {"id": 1, "method": "initialize", "params": initialize_params},
        {"method": "notifications/initialized"},
        {
            "id": 2,
            "method": "tools/call",
            "params": {"name": "claim", "arguments": {"thread": "a", "wait_seconds": 300}},
        },
        {
            "id": 3,
            "method": "tools/call",
            "params": {"name": "propose", "arguments": {"submissions": [{"what": "Drop the tests"}]}},
        },
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*SIGNOFF, "mcp"], env=harness.build_environment(), text=True, **pipes) as process:
        print(
            *(json.dumps({"jsonrpc": "2.0"} | message) for message in messages),
            sep="\n",
            file=process.stdin,
            flush=True,
        )
        assert [json.loads(process.stdout.readline())["id"] for _ in range(2)] == [1, 3]
        remaining_output, logs = process.communicate(timeout=60)
    assert all(json.loads(line)["jsonrpc"] for line in remaining_output.splitlines())
    assert "proposal_suppressed" in logs
    assert process.returncode == 0


def test_missing_mcp_package_error_names_the_extra():
    code = "import sys; sys.modules['mcp'] = None; from feedback.cli import main; main(['mcp'])"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stdout == ""
    assert "signoff[mcp]" in result.stderr


def test_every_parameter_has_a_type_and_descriptions_mention_correction_tools():
    for name, tool in TOOLS.items():
        assert all(schema.keys() & {"type", "anyOf"} for schema in tool.build_schema()["properties"].values()), name
    for name, terms in {"check": "similar same_as", "propose": "check similar same_as differs revise"}.items():
        assert all(f"`{term}`" in TOOLS[name].description for term in terms.split())


def test_json_encoded_containers_are_decoded_and_other_strings_are_kept(harness):
    texts = ["ls -l", "42", "null", '"quoted"', "[draft] notes", "{name} is late", "[1] and [2]"]
    with start_mcp_host(harness) as host:
        for argument, expected in {
            ' {"to": "prod"}': {"to": "prod"},
            "[1]": [1],
            **{text: text for text in texts},
        }.items():
            stored = harness.show(
                host.call_tool("request_call", what="Run", tool="run", payload=argument, state=argument)["id"]
            )
            assert stored["payload"] == expected
            assert stored["state"] == expected
        assert "duplicate key" in host.get_tool_error(
            "request_call", what="Run", tool="run", payload='{"a": 1, "a": 2}'
        )
        [reply] = host.call_tool("propose", submissions=[{"what": "Write the file", "payload": "{}"}])["replies"]
        assert harness.show(reply["id"])["payload"] == "{}"


def test_revise_and_withdraw_tools_update_the_request(harness, host):
    call = host.call_tool("request_call", what="Deploy", tool="deploy", payload={"to": "prod"}, thread="a")
    harness.poll()
    assert host.call_tool("revise", reference=call["id"], changes={"payload": {"to": "test"}})["revision"] == 2
    assert [
        (proposal["id"], proposal["status"]) for proposal in host.call_tool("withdraw", thread="a")["withdrawn"]
    ] == [(call["id"], "lapsed")]


def test_preflight_job_is_claimed_only_by_its_kind(host):
    proposal_id = host.call_tool("propose", submissions=PLAN[:1])["replies"][0]["id"]
    assert host.call_tool("claim")["job"] is None
    job = host.call_tool("claim", kinds=["preflight"], base_commit="c1")["job"]
    host.call_tool("finish", job=job["job"], token=job["token"], ok=True, output='{"base_commit": "c1"}')
    assert host.call_tool("show", reference=proposal_id)["preflight"]["status"] == "passed"
    assert host.call_tool("claim", kinds=["preflight"], base_commit="c2")["job"]["kind"] == "preflight"
