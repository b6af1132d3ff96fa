"""A temporary Gitea server on a free loopback port, and a harness with its own repository there."""

import itertools
import os
import pwd
import re
import secrets
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import httpx

from tests.harness import DaemonHarness

LOGINS = ("owner", "signoff", "stranger")
_SETTINGS = """\
RUN_USER = {user}
WORK_PATH = {directory}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[log]
LEVEL = Warn
"""


def find_binary():
    return os.environ.get("GITEA") or shutil.which("gitea")


class Gitea:
    def __init__(self, binary):
        self.binary, self.password, self._numbers = binary, secrets.token_hex(8), itertools.count()
        # Not under pytest's directory, which the server's user may not enter.
        self.directory = Path(tempfile.mkdtemp(prefix="signoff-gitea-"))
        self._user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())  # never root
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url, self.tokens = f"http://127.0.0.1:{self.port}", {}

    def __enter__(self):
        user, settings = self._user, self.directory / "app.ini"
        settings.write_text(_SETTINGS.format(user=user.pw_name, directory=self.directory, port=self.port))
        self._process_options = {
            "cwd": self.directory,
            "env": {"HOME": str(self.directory), "USER": user.pw_name, "PATH": os.defpath},
        }
        if os.geteuid() == 0:
            self._process_options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for path in (self.directory, settings):
                os.chown(path, user.pw_uid, user.pw_gid)
        self._run_program("migrate")
        for name in LOGINS:
            identity = ["--username", name, "--email", f"{name}@example.com", "--password", self.password]
            options = ["--must-change-password=false", "--access-token", "--access-token-scopes"]
            scopes = "write:issue,read:repository,read:user" if name == "signoff" else "all"
            self.tokens[name] = re.search(
                "[0-9a-f]{40}", self._run_program("admin", "user", "create", *identity, *options, scopes)
            )[0]
        self._http = httpx.Client(base_url=f"{self.url}/api/v1", trust_env=False, timeout=30)
        self._start_server()
        return self

    def _start_server(self):
        command = [self.binary, "-c", self.directory / "app.ini", "web"]
        with (self.directory / "output").open("w") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._process_options)
        deadline = time.monotonic() + 60
        while True:
            with suppress(httpx.TransportError):
                self.call("owner", "GET", "/user")
                return
            assert self._process.poll() is None, (self.directory / "output").read_text()
            assert time.monotonic() < deadline, (self.directory / "output").read_text()
            time.sleep(0.1)

    def __exit__(self, *_):
        self._http.close()
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.directory, ignore_errors=True)

    @contextmanager
    def restore_afterwards(self):
        """Back up the database; on exit, stop the server, restore the backup and start the server again."""
        database = self.directory / "data" / "gitea.db"
        with closing(sqlite3.connect(":memory:")) as backup:
            with closing(sqlite3.connect(database)) as live:
                live.backup(backup)
            yield
            self._process.kill()
            self._process.wait()
            with closing(sqlite3.connect(database)) as live:
                backup.backup(live)
        self._start_server()

    def set_entry_time(self, entry_id, timestamp):
        """Set a timeline entry's time in the database, because two requests can fall into different seconds."""
        with closing(sqlite3.connect(self.directory / "data" / "gitea.db", timeout=30)) as connection, connection:
            statement = "UPDATE comment SET created_unix = ?1, updated_unix = ?1 WHERE id = ?2"
            assert connection.execute(statement, (timestamp, entry_id)).rowcount == 1

    def create_token(self, login, scopes):
        options = ["--username", login, "--token-name", secrets.token_hex(4), "--scopes", scopes]
        return re.search("[0-9a-f]{40}", self._run_program("admin", "user", "generate-access-token", *options))[0]

    def _run_program(self, *args):
        result = subprocess.run(
            [self.binary, "-c", self.directory / "app.ini", *args],
            capture_output=True,
            text=True,
            **self._process_options,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def call(self, login, method, path, body=None):
        response = self._http.request(method, path, json=body, headers={"Authorization": f"token {self.tokens[login]}"})
        assert response.is_success, response.text
        return response.json() if response.content else None

    def new_repository(self):
        """Create a private repository of the owner, with write access for signoff and read access for a non-owner."""
        name = self.call(
            "owner", "POST", "/user/repos", {"name": f"approvals{next(self._numbers) or ''}", "private": True}
        )["full_name"]
        for login, permission in (("signoff", "write"), ("stranger", "read")):
            self.call("owner", "PUT", f"/repos/{name}/collaborators/{login}", {"permission": permission})
        return name


class Request(NamedTuple):
    method: str
    path: str
    body: bytes
    credential: str

    @property
    def is_write(self):
        return self.method != "GET"


class Proxy(ThreadingHTTPServer):
    """An HTTP proxy for Gitea. `handle` returns the response to a request, or None to close the connection."""

    def __init__(self, gitea):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.url, self.requests, self.handle = f"http://127.0.0.1:{self.server_port}", [], self.forward
        self.clock_offset_seconds = 0  # added to each `Date` header, which signoff uses as Gitea's clock
        self._http = httpx.Client(base_url=gitea.url, trust_env=False, timeout=30)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self._http.close()

    def forward(self, request):
        headers = {"Authorization": request.credential, "Content-Type": "application/json"}
        return self._http.request(request.method, request.path, content=request.body, headers=headers)


class _ProxyHandler(BaseHTTPRequestHandler):
    def forward_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(request := Request(self.command, self.path, body, self.headers["Authorization"]))
        if (reply := self.server.handle(request)) is None:
            return
        with suppress(ConnectionError):
            self.send_response_only(reply.status_code)
            self.send_header("Date", formatdate(time.time() + self.server.clock_offset_seconds, usegmt=True))
            self.send_header("Content-Length", str(len(reply.content)))
            for name in {"content-type", "link", "x-total-count"} & reply.headers.keys():
                self.send_header(name, reply.headers[name])
            self.end_headers()
            self.wfile.write(reply.content)

    do_GET = do_POST = do_PATCH = do_DELETE = forward_request


class GiteaUser:
    """A user with the interface of the sandbox's. Each action waits for the next second, Gitea's time resolution."""

    def __init__(self, gitea, repository, login):
        self.gitea, self.repository, self.login, self.url = gitea, repository, login, f"@{login}"

    def call(self, method, path, body=None):
        return self.gitea.call(self.login, method, f"/repos/{self.repository}/{path}".rstrip("/"), body)

    def call_in_next_second(self, method, issue, path, body=None):
        time.sleep(1.02 - time.time() % 1)
        return self.call(method, f"issues/{issue[1:]}/{path}", body)

    def comment(self, issue, text):
        return self.call_in_next_second("POST", issue, "comments", {"body": text})

    def label(self, issue, name):
        self.call_in_next_second("POST", issue, "labels", {"labels": [name]})

    def unlabel(self, issue, name):
        (label,) = (item["id"] for item in self.call("GET", "labels") if item["name"] == name)
        self.call_in_next_second("DELETE", issue, f"labels/{label}")

    def edit(self, issue, **changes):
        self.call_in_next_second("PATCH", issue, "", changes)


class GiteaHarness(DaemonHarness):
    """A harness on a real Gitea. `url` may be that of a proxy. `advance_clock` affects only the ledger."""

    def __init__(self, gitea, directory, database=None, url=None, repository=None, **sections):
        self.gitea, repository = gitea, repository or gitea.new_repository()
        self.owner, self.non_owner = (GiteaUser(gitea, repository, login) for login in ("owner", "stranger"))
        connection = {"url": url or gitea.url, "repository": repository, "token": gitea.tokens["signoff"]}
        self.connect_tracker(directory, database, {"owners": ["owner"], "gitea": connection}, sections)

    def advance_clock(self, seconds):
        self.clock_offset_seconds += seconds

    def get_daemon_comments(self, issue):
        comments = self.owner.call("GET", f"issues/{issue[1:]}/comments")
        return [item["body"] for item in comments if item["user"]["login"] == "signoff"]

    def issue(self, issue):
        return self.owner.call("GET", f"issues/{issue[1:]}")

    def issues(self):
        """Return the 50 newest issues, oldest first."""
        return self.owner.call("GET", "issues?state=all&limit=50")[::-1]
