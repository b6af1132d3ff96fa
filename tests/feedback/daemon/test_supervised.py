"""The daemon as a subprocess, with the test acting as systemd."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pytest

from feedback.daemon.supervisor import Supervisor
from tests.harness import SIGNOFF

pytestmark = pytest.mark.slow

# Socket activation, as systemd performs it between fork and exec.
SOCKET_ACTIVATION_SCRIPT = (
    "import os, sys; os.dup2(int(sys.argv[1]), 3); "
    "os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS='1'); os.execv(sys.argv[2], sys.argv[2:])"
)


@pytest.fixture
def notify_socket(tmp_path_factory):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(tmp_path_factory.mktemp("s") / "notify"))
        listener.settimeout(40)
        yield listener


def wait_for_notification(notify_socket, prefix):
    deadline = time.monotonic() + 40
    while not (message := notify_socket.recv(4096).decode()).startswith(prefix):
        assert time.monotonic() < deadline, f"no notification starting with {prefix!r} within 40 seconds"
    return message


@contextmanager
def start_daemon(harness, notify_socket, activation_socket=None, **env):
    env = harness.build_environment(NOTIFY_SOCKET=notify_socket.getsockname(), WATCHDOG_USEC="300000", **env)
    prefix, fds = (
        (
            [sys.executable, "-c", SOCKET_ACTIVATION_SCRIPT, str(activation_socket.fileno())],
            [activation_socket.fileno()],
        )
        if activation_socket
        else ([], [])
    )
    with subprocess.Popen(
        [*prefix, *SIGNOFF, "run"], env=env, pass_fds=fds, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            wait_for_notification(notify_socket, "READY=1")
            yield process
        finally:
            process.kill()


def test_revoked_credential_at_start_is_retried_and_logged_in_journal_format(harness, notify_socket):
    harness.configure(linear={"interval_seconds": 0.2})
    harness.linear.revoke()
    with start_daemon(harness, notify_socket, JOURNAL_STREAM="8:1") as process:
        assert "credential" in wait_for_notification(notify_socket, "STATUS=Retrying")
        wait_for_notification(notify_socket, "WATCHDOG=1")
        harness.linear.restore()
        wait_for_notification(notify_socket, "STATUS=Polling")
        process.terminate()
        wait_for_notification(notify_socket, "STOPPING=1")
        logs = process.communicate(timeout=20)[1]
    assert process.returncode == 0
    assert "\n<4>cycle_failed error=" in logs
    assert "\n<6>cycle_recovered" in logs
    assert harness.linear.api_key not in logs


def test_sigterm_does_not_wait_for_a_hung_request(harness, notify_socket):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        unresponsive_server.settimeout(40)
        harness.configure(linear={"url": f"http://127.0.0.1:{unresponsive_server.getsockname()[1]}"}, log_format="json")
        with start_daemon(harness, notify_socket, JOURNAL_STREAM="") as process, unresponsive_server.accept()[0]:
            wait_for_notification(notify_socket, "WATCHDOG=1")
            process.terminate()
            logs = process.communicate(timeout=15)[1]  # shorter than the request timeout
    assert process.returncode == 0
    assert [json.loads(line)["event"] for line in logs.splitlines()][-1] == "daemon_started"


def test_activated_socket_serves_metrics_and_submissions_are_filed_between_polls(harness, notify_socket):
    harness.configure(linear={"interval_seconds": 3600})
    path = notify_socket.getsockname() + ".sock"
    with socket.socket(socket.AF_UNIX) as activation_socket:
        activation_socket.bind(path)
        activation_socket.listen()
        with (
            start_daemon(harness, notify_socket, activation_socket),
            httpx.Client(transport=httpx.HTTPTransport(uds=path)) as client,
        ):
            wait_for_notification(notify_socket, "STATUS=Polling")
            assert "signoff_healthy 1.0" in client.get("http://localhost/metrics", timeout=30).text
            result = harness.run_cli(
                "submit", "-", stdin='{"what": "Retry", "promote": true}', SIGNOFF_URL=f"unix://{path}"
            )
            assert result.returncode == 0, result.stderr
            deadline = time.monotonic() + 20
            while not harness.linear.issues() and time.monotonic() < deadline:
                wait_for_notification(notify_socket, "WATCHDOG=1")
    assert len(harness.linear.issues()) == 1


def test_stalled_operation_stops_watchdog_notifications():
    name = f"signoff-test-{os.getpid()}"
    supervisor = Supervisor({"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "30000"}, stall_seconds=0)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{name}")
        listener.settimeout(0.2)
        with supervisor.track_operation(), supervisor, pytest.raises(TimeoutError):
            listener.recv(99)
        supervisor.notify_status("a\nREADY=1")
        assert wait_for_notification(listener, "STATUS") == "STATUS=a READY=1"
