import os
import socket
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme

from feedback.server import run_server
from proposals.client.client import Client
from proposals.errors import InputError, NotFoundError, SignoffError
from proposals.wire import MAX_BODY_BYTES, UnauthorizedError, UnreachableError

pytestmark = pytest.mark.slow

TOKENS = {"builder": "b" * 16, "tester": "t" * 16}
TCP_SETTINGS = {"listen": "127.0.0.1:0", "tokens": TOKENS}
SUBMISSIONS = [("idea", {"what": "Cache the tool list", "source": "tester", "promote": True})]


def test_nothing_is_served_without_an_address(harness):
    with run_server(harness.operations, harness.settings) as server:
        server.wake()
        assert server.urls == ()


def test_stale_socket_is_replaced_and_a_live_socket_is_kept(harness, socket_url, socket_directory):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(socket_directory / "agent.sock"))
    with run_server(harness.operations, harness.settings):
        assert stat.S_IMODE((socket_directory / "agent.sock").stat().st_mode) == 0o660
        with pytest.raises(SignoffError, match="another program"), run_server(harness.operations, harness.settings):
            pass
        assert Client.connect(socket_url).list_proposals() == []


def test_submission_after_a_restart_counts_once(harness, socket_url):
    client, changes = Client.connect(socket_url), []
    for sightings in (1, 2, 3):
        with run_server(harness.operations, harness.settings, on_change=lambda: changes.append(1)):
            assert client.submit(SUBMISSIONS)[0]["sightings"] == sightings
            assert len(changes) == sightings
    with pytest.raises(UnreachableError, match="Is the daemon running"):
        client.submit(SUBMISSIONS)


def test_shutdown_completes_pending_long_polls(harness, socket_url):
    with ThreadPoolExecutor() as pool, run_server(harness.operations, harness.settings) as server:
        claim = pool.submit(Client.connect(socket_url).claim, ["approve"], 60, 60)
        time.sleep(0.5)
    server.wake()
    assert claim.result() is None


def test_token_sets_the_source_and_restricts_access_to_its_jobs(harness, socket_directory, monkeypatch):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(socket_directory / "server.pem")
    authority.cert_pem.write_to_path(socket_directory / "ca.pem")
    harness.configure(server=TCP_SETTINGS | {"tls_cert": str(socket_directory / "server.pem")})
    with run_server(harness.operations, harness.settings) as server:
        with pytest.raises(UnreachableError, match="certificate"):
            Client.connect(server.urls[0], TOKENS["builder"]).list_proposals()
        monkeypatch.setenv("SSL_CERT_FILE", str(socket_directory / "ca.pem"))
        builder, tester, unauthorized = (Client.connect(server.urls[0], token) for token in (*TOKENS.values(), "wrong"))
        with pytest.raises(UnauthorizedError):
            unauthorized.submit(SUBMISSIONS)
        harness.owner.comment(harness.file_issue("Log less"), "approve")
        proposal_id = builder.submit(SUBMISSIONS)[0]["id"]
        harness.poll()
        harness.advance_clock(200)
        harness.owner.comment(builder.show(proposal_id)["issue"]["identifier"], "approve")
        harness.poll()
        assert tester.claim(["approve"], 60) is None
        job = builder.claim(["approve"], 60)
        assert job["proposal"]["id"] == proposal_id
        assert job["proposal"]["source"] == "builder"
        with pytest.raises(NotFoundError):
            tester.finish(job["job"], job["token"], True)


@pytest.mark.parametrize(
    ("server", "message"),
    [({"listen": "127.0.0.1:0"}, "tokens"), (TCP_SETTINGS | {"listen": "0.0.0.0:0"}, "needs TLS")],
)
def test_tcp_without_tokens_or_tls_is_refused_at_startup(harness, server, message):
    harness.configure(server=server)
    with pytest.raises(InputError, match=message), run_server(harness.operations, harness.settings):
        pass


def test_metrics_endpoint_authentication_and_request_limits(harness):
    harness.configure(server=TCP_SETTINGS | {"requests_per_second": 5})
    headers = {"Authorization": f"Bearer {TOKENS['builder']}"}
    with (
        run_server(harness.operations, harness.settings, metrics=lambda: "up 1\n") as server,
        httpx.Client(base_url=server.urls[0], headers=headers, trust_env=False) as http,
    ):
        assert http.get("/metrics").text == "up 1\n"
        assert http.get("/metrics", headers={"Authorization": ""}).status_code == 401
        assert "duplicate key" in http.post("/v1/show", content='{"a": 1, "a": 2}').text
        assert http.post("/v1/submit", content=b" " * (MAX_BODY_BYTES + 1)).status_code == 413
        assert 429 in {http.get("/metrics").status_code for _ in range(50)}
        assert Client.connect(server.urls[0], TOKENS["builder"]).list_proposals() == []


SOCKET_ACTIVATION_SCRIPT = """
import os, sys
os.dup2(int(sys.argv[1]), 3)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS="1")
from feedback.server import run_server
from feedback.settings import load_settings
from proposals.operations import Operations
from proposals.ledger import Ledger
settings = load_settings()
with run_server(Operations(Ledger.open(settings.database), settings), settings):
    sys.stdin.read()
"""


def test_activated_socket_is_served_and_not_unlinked(harness, socket_url, socket_directory):
    with socket.create_server(os.fspath(socket_directory / "agent.sock"), family=socket.AF_UNIX) as listener:
        argv = [sys.executable, "-c", SOCKET_ACTIVATION_SCRIPT, str(listener.fileno())]
        with subprocess.Popen(
            argv, pass_fds=[listener.fileno()], env=harness.build_environment(), stdin=subprocess.PIPE
        ):
            listener.close()
            assert Client.connect(socket_url).submit(SUBMISSIONS)[0]["outcome"] == "new"
    assert (socket_directory / "agent.sock").is_socket()
