"""A real, throwaway PostgreSQL server on a free loopback port."""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg


def find_binaries():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    found = debian[-1] if debian else shutil.which("initdb")
    return Path(found).resolve().parent if found else None


class Postgres:
    def __init__(self, binaries):
        self.binaries, self.password, self._numbers = binaries, secrets.token_hex(8), itertools.count()
        # Not under pytest's directory, which the server's user may not enter.
        self.directory = Path(tempfile.mkdtemp(prefix="signoff-postgres-"))
        self._user = {}
        if os.geteuid() == 0:  # the server refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        (self.directory / "password").write_text(self.password)
        (self.directory / "password").chmod(0o644)
        self._run_program(
            "initdb", "--no-sync", "--no-locale", "-EUTF8", "-Usignoff", "-Apassword", "--pwfile=password"
        )
        with (self.directory / "data/postgresql.conf").open("a") as settings:
            settings.write(f"port={self.port}\nlisten_addresses='127.0.0.1'\nunix_socket_directories=''\nfsync=off\n")
        self._start_server()
        return self

    def __exit__(self, *_):
        self._stop_server()
        shutil.rmtree(self.directory)

    def restart(self):
        self._stop_server()
        self._start_server()

    def _start_server(self):
        """Start the server as a child, not through pg_ctl, so that it ends with the test run's process group."""
        with (self.directory / "log").open("a") as log:
            command = [self.binaries / "postgres", "-D", "data"]
            self._process = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log, **self._user)
        deadline = time.monotonic() + 60
        while True:
            try:
                return self._execute_statement("SELECT 1")
            except psycopg.OperationalError:
                assert self._process.poll() is None, (self.directory / "log").read_text()
                assert time.monotonic() < deadline, (self.directory / "log").read_text()
                time.sleep(0.05)

    def _stop_server(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait(60)

    def get_url(self, database):
        return f"postgresql://signoff:{self.password}@127.0.0.1:{self.port}/{database}"

    def create_database(self, template_url=None):
        name, template = f"ledger{next(self._numbers)}", (template_url or "template1").rpartition("/")[2]
        self._execute_statement(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.get_url(name)

    def drop_database(self, url):
        self._execute_statement(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _execute_statement(self, statement):
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _run_program(self, program, *args):
        command = [self.binaries / program, "-D", self.directory / "data", *args]
        result = subprocess.run(command, cwd=self.directory, capture_output=True, text=True, timeout=120, **self._user)
        assert result.returncode == 0, result.stdout + result.stderr
