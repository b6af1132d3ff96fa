"""The `signoff sandbox` command and its HTTP server, without a browser."""

import os
import re
import signal
import socket
import time
from pathlib import Path

import httpx
import pytest

from feedback.sandbox.page import render_markdown
from tests.cli_runner import run_cli

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_the_sandbox_and_removes_its_directory(sandbox_process, signal_number):
    directory = Path(sandbox_process.exports["SIGNOFF_CONFIG"]).parent
    assert httpx.get(sandbox_process.page_url, trust_env=False).is_success
    assert directory.exists()
    sandbox_process.process.send_signal(signal_number)
    assert sandbox_process.process.wait(30) == 0
    assert "Traceback" not in sandbox_process.process.stderr.read()
    assert not directory.exists()


def test_port_in_use_is_named_in_the_error():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        result = run_cli(["sandbox", "--port", port], dict(os.environ))
    assert result.returncode == 2
    assert f"port {port}" in result.stderr


def test_actions_require_the_pages_token_host_and_origin(sandbox_process):
    sandbox_process.submit_proposal(what="Cache the tool list")
    with httpx.Client(base_url=sandbox_process.page_url, trust_env=False, timeout=30) as client:
        deadline = time.monotonic() + 30
        while (page := client.get("issue/ENG-1")).status_code == 404 and time.monotonic() < deadline:
            time.sleep(0.05)
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        token = re.search(r'name="token" content="(.+)"', page.text)[1]
        form = {"token": token, "who": "owner", "action": "label", "value": "Approved"}

        def post_action(headers=None, **overrides):
            return client.post("issue/ENG-1", data=form | overrides, headers=headers).status_code

        assert client.get("", headers={"Host": "other.example"}).status_code == 403
        assert post_action({"Host": "other.example"}) == post_action({"Origin": "http://other.example"}) == 403
        assert post_action(token="") == post_action(token="é") == 403
        assert post_action(who="bot") == post_action(action="purge") == post_action(value="No such label") == 400
        assert 'aria-pressed="true"' not in client.get("issue/ENG-1").text
        assert post_action() == 204
        assert "In Progress" in client.get("issue/ENG-1").text


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        "a <img src=x onerror=alert(1)>",
        "![a](http://other.example/a.png)",
        "[a](javascript:alert(1)) [b](http://other.example) <http://other.example>",
        '```"><img src=x>\n<b>\n```',
    ],
)
def test_rendered_markdown_has_no_script_image_or_link(text):
    assert set(re.findall(r"<(\w+)", render_markdown(text))) <= {"p", "span", "pre", "code"}
