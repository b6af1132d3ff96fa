"""The webhook and the deepener, against a real server on loopback."""

import base64
import json
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jsonschema
import pytest
import trustme
from standardwebhooks import Webhook, WebhookVerificationError

from proposals.errors import InputError
from proposals.model.submission import Revision
from proposals.settings.handlers import DeepenerSettings, HandlerSettings
from proposals.worker import deepener
from proposals.worker.handlers import build_handlers
from proposals.worker.worker import MAX_OUTPUT_BYTES, Outcome

pytestmark = pytest.mark.slow

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
API_KEY = "sk-not-a-real-key"
PROPOSAL = {"id": "p", "what": "Cache “tools”", "payload": {"ttl": 60}, "state": "private"}
JOB = {"job": "j1", "kind": "deepen", "proposal": PROPOSAL, "notes": ["For how long?"], "token": "lease"}
REVISION = {"how": "Keep it for ```60``` seconds"}


class ScriptedRequestHandler(BaseHTTPRequestHandler):
    """Sends `server.replies` in order, and repeats the last one."""

    def do_POST(self):
        server = self.server
        server.requests.append((self.path, dict(self.headers), self.rfile.read(int(self.headers["Content-Length"]))))
        reply = server.replies[min(len(server.requests), len(server.replies)) - 1]
        with suppress(OSError):
            reply(self) if callable(reply) else self.send_reply(*reply)

    def send_reply(self, status, text):
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(text.encode())


def send_body_slowly(request_handler):
    request_handler.send_reply(200, "")
    while not request_handler.server.shutdown_event.wait(0.02):
        request_handler.wfile.write(b" ")


def close_connection(request_handler):
    request_handler.connection.close()


def make_completion_reply(text, finish_reason="stop"):
    return 200, json.dumps({"choices": [{"message": {"content": text}, "finish_reason": finish_reason}]})


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(deepener, "FIRST_PAUSE_SECONDS", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedRequestHandler) as server:
        server.requests, server.replies, server.shutdown_event = [], [(200, "")], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown_event.set()
        server.shutdown()


def build_handler_settings(server, **limits):
    return {
        "webhook": {"url": server.url, "secret": SECRET, **limits},
        "deepener": {"url": server.url, "model": "small", "api_key": API_KEY, **limits},
    }


def run_handler(handler_name, server, *replies, stop=None, **limits):
    server.replies = replies
    return build_handlers(HandlerSettings(deepen=handler_name, **build_handler_settings(server, **limits)))["deepen"](
        JOB, stop or threading.Event()
    )


def run_work_command(harness, *args):
    result = harness.run_cli("work", "--once", "--json", *args)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def file_with_verdict(harness, comment, what="Cache the tool list", **fields):
    issue = harness.file_issue(what, age=0, **fields)  # `signoff work` uses the system clock
    harness.owner.comment(issue, comment)
    harness.poll()
    return issue


def run_jobs_in_process(harness):
    """Run every job on the harness's clock, which is advanced past the delay between attempts."""
    while job := harness.claim_job():
        outcome = build_handlers(harness.settings.handlers)[job["kind"]](job, threading.Event())
        harness.finish_job(job, outcome.ok, outcome.output)
        harness.advance_clock(3600)
        harness.poll()


def test_standardwebhooks_verifies_the_signature(server):
    assert run_handler("webhook", server, (200, "done")) == Outcome(True, "done")
    [(_, headers, body)] = server.requests
    assert Webhook(SECRET).verify(body, headers) == {key: JOB[key] for key in JOB if key != "token"}
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(body.replace(b"60", b"61"), headers)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ((307, ""), "redirects are not followed"),
        ((500, f"bad {SECRET}"), "HTTP 500\nbad ⟦signoff's secret, 50 characters⟧"),
        (close_connection, "may have arrived"),
    ],
)
def test_failed_webhook_is_sent_once(server, reply, expected):
    outcome = run_handler("webhook", server, reply)
    assert outcome.ok is False
    assert outcome.stuck is False
    assert len(server.requests) == 1
    assert expected in outcome.output


def test_unbounded_response_is_truncated(server):
    def send_unbounded_body(request_handler):
        request_handler.send_reply(200, "")
        while True:
            request_handler.wfile.write(b"x" * 65536)

    outcome = run_handler("webhook", server, send_unbounded_body)
    assert outcome.ok
    assert MAX_OUTPUT_BYTES < len(outcome.output) < 2 * MAX_OUTPUT_BYTES
    assert run_handler("deepener", server, send_unbounded_body) == Outcome(
        False, "deepener: the response exceeds the limit of 1,048,576 bytes"
    )


@pytest.mark.parametrize("handler_name", ["webhook", "deepener"])
class TestWebhookAndDeepener:
    def test_slow_response_times_out(self, server, handler_name):
        outcome = run_handler(handler_name, server, send_body_slowly, timeout_seconds=0.5)
        assert not outcome.ok
        assert "timed out" in outcome.output

    def test_stop_event_aborts_the_request(self, server, handler_name):
        stop = threading.Event()
        outcome = run_handler(
            handler_name, server, lambda request_handler: stop.set() or send_body_slowly(request_handler), stop=stop
        )
        assert not outcome.ok
        assert "stopped" in outcome.output
        assert len(server.requests) == 1

    def test_missing_settings_are_named(self, handler_name):
        with pytest.raises(InputError, match=f"handlers.{handler_name}.url"):
            build_handlers(HandlerSettings(deepen=handler_name))


def test_https_requires_a_trusted_certificate(server, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = server.url.replace("http", "https")
    assert "certificate is not trusted" in run_handler("webhook", server, (200, "")).output
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert run_handler("webhook", server, (200, "")).ok


def test_approval_webhook_is_resent_only_on_the_owners_retry(harness, server):
    harness.configure(handlers={"approve": "webhook", **build_handler_settings(server)})
    server.replies = [(503, ""), (204, "")]
    issue = file_with_verdict(harness, "approve")
    run_jobs_in_process(harness)
    assert harness.get_status(issue) == "blocked"
    assert len(server.requests) == 1
    harness.owner.comment(issue, "retry")
    harness.poll()
    run_jobs_in_process(harness)
    assert harness.get_status(issue) == "applied"
    assert (
        len({headers["webhook-id"] for _, headers, _ in server.requests}) == 2
    )  # a receiver would deduplicate a repeated id


def test_attempts_of_one_job_share_a_webhook_id(harness, server):
    harness.configure(handlers={"suppress": "webhook", **build_handler_settings(server)})
    server.replies = [(503, ""), (204, "")]
    file_with_verdict(harness, "reject")
    run_jobs_in_process(harness)
    first, second = (headers["webhook-id"] for _, headers, _ in server.requests)
    assert first == second


def test_worker_filtered_by_thread_reports_stuck(harness, server):
    harness.configure(handlers={"approve": "webhook", **build_handler_settings(server)})
    server.replies = [(424, "The disk is full")]
    other_issue, thread_issue = (
        file_with_verdict(harness, "approve", thread="a"),
        file_with_verdict(harness, "approve", "Deploy", thread="b"),
    )
    assert [job_result["stuck"] for job_result in run_work_command(harness, "--thread", "b")] == [True]
    harness.poll()
    assert harness.get_status(other_issue) == "approved"
    assert harness.get_status(thread_issue) == "blocked"
    assert "The disk is full" in harness.get_daemon_comments(thread_issue)[-1]


def test_command_receives_no_secret_of_the_other_handlers(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("HOOK", SECRET)
    outcome = build_handlers(HandlerSettings(approve=["env"], **build_handler_settings(server)))["approve"](
        JOB, threading.Event()
    )
    assert outcome.ok
    assert API_KEY not in outcome.output
    assert SECRET not in outcome.output


@pytest.mark.parametrize(
    "response_template", ["{}", "```json\n{}\n```", "Here:\n```\n{}\n```\nEnjoy.", "<think>```</think>{}"]
)
def test_deepener_sends_the_proposal_and_parses_a_revision(server, response_template):
    outcome = run_handler(
        "deepener", server, make_completion_reply(response_template.format(json.dumps(REVISION | {"payload": None})))
    )
    assert outcome.ok is True
    assert json.loads(outcome.output) == REVISION
    [(path, headers, body)] = server.requests
    assert path == "/v1/chat/completions"
    assert headers["Authorization"] == f"Bearer {API_KEY}"
    system, user = (message["content"] for message in json.loads(body)["messages"])
    assert system == deepener.INSTRUCTIONS
    assert set(json.loads(body)["response_format"]["json_schema"]["schema"]["properties"]) <= set(Revision.model_fields)
    assert json.loads(user) == {"proposal": {"what": "Cache “tools”", "payload": {"ttl": 60}}, "guidance": JOB["notes"]}


@pytest.mark.parametrize(
    ("reply", "request_count", "expected"),
    [
        ((429, ""), 3, "HTTP 429"),
        ((500, f"bad {API_KEY}"), 3, "bad ⟦signoff's secret, 17 characters⟧"),
        ((401, f"bad {API_KEY[:9]}***"), 1, "api_key"),
        ((404, "no such model"), 1, "no such model"),
        (close_connection, 3, "incomplete response"),
        ((200, "<html>"), 3, "not a chat completion"),
        (make_completion_reply(None), 3, "not a chat completion"),
        (make_completion_reply("Sorry, I cannot."), 3, "not valid JSON"),
        (make_completion_reply('{"status": "approved"}'), 3, "unknown field 'status'"),
        (make_completion_reply('{"payload": {"ttl": 60}}'), 3, "changes nothing"),
        (make_completion_reply(json.dumps({"why": API_KEY})), 3, "one of signoff's secrets"),
        (make_completion_reply('{"why": "Half"}', "length"), 3, "reached the token limit"),
    ],
)
def test_deepener_retries_only_transient_failures(server, reply, request_count, expected):
    outcome = run_handler("deepener", server, reply)
    assert outcome.ok is False
    assert len(server.requests) == request_count
    assert expected in outcome.output
    assert API_KEY[:9] not in outcome.output


def test_deepener_falls_back_from_max_completion_tokens_to_max_tokens(server):
    server.replies = [(400, "Unknown field max_completion_tokens"), make_completion_reply(json.dumps(REVISION))]
    handler = deepener.Deepener(DeepenerSettings(url=server.url, model="small", max_tokens=500, attempts=1))
    assert handler(JOB, threading.Event()).ok
    limits = [
        {key: value for key, value in json.loads(body).items() if "tokens" in key} for _, _, body in server.requests
    ]
    assert limits == [{"max_completion_tokens": 500}, {"max_tokens": 500}]


@pytest.mark.parametrize(
    ("payload", "invalid_payload"),
    [("-a\n+b", {"a": 1}), ({"a": [1]}, "a"), (["a", 1, {"b": 2}, [None]], "a"), (7, None)],
)
def test_schema_keeps_the_type_of_the_payload(server, payload, invalid_payload):
    server.replies = [make_completion_reply(json.dumps(REVISION))]
    job = JOB | {"proposal": PROPOSAL | {"payload": payload}}
    assert deepener.Deepener(DeepenerSettings(url=server.url, model="small"))(job, threading.Event()).ok
    schema = json.loads(server.requests[0][2])["response_format"]["json_schema"]["schema"]
    assert "{}" not in json.dumps(schema)
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid({"payload": payload})
    assert not validator.is_valid({"payload": invalid_payload})


def test_revision_containing_a_secret_is_not_masked(server):
    revision = {"payload": {"url": "https://bot:s3cretvalue@example.com"}}
    assert json.loads(run_handler("deepener", server, make_completion_reply(json.dumps(revision))).output) == revision
    assert json.loads(run_handler("webhook", server, (200, json.dumps(revision))).output) == revision


def test_failed_deepen_creates_no_revision_and_does_not_count_toward_max_deepen(harness, server):
    harness.configure(handlers={"deepen": "deepener", **build_handler_settings(server)}, verdicts={"max_deepen": 1})
    server.replies = [
        *[make_completion_reply("My thoughts in prose")] * 9,
        (503, ""),
        make_completion_reply('{"how": "Keep it a minute"}'),
    ]
    issue = file_with_verdict(harness, "deepen For how long?")
    run_jobs_in_process(harness)
    assert harness.get_status(issue) == "awaiting"
    assert len(server.requests) == 9
    assert "My thoughts" not in "".join([harness.linear.issue(issue).description, *harness.get_daemon_comments(issue)])
    harness.owner.comment(issue, "deepen")
    harness.poll()
    run_jobs_in_process(harness)
    assert "Keep it a minute" in harness.linear.issue(issue).description


@pytest.mark.parametrize(
    ("reply", "expected_status"),
    [
        ((200, ""), "passed"),
        ((422, "lint failed"), "failed"),
        ((424, ""), "pending"),
        ((503, ""), "pending"),
        (close_connection, "pending"),
    ],
)
def test_webhook_outage_leaves_a_proposal_unchecked(harness, server, reply, expected_status):
    server.replies = [reply]
    harness.configure(handlers={"preflight": "webhook", "webhook": build_handler_settings(server)["webhook"]})
    proposal_id = harness.submit(promote=True)["id"]
    run_work_command(harness)
    assert harness.show(proposal_id)["preflight"]["status"] == expected_status
    assert len(server.requests) == 1
