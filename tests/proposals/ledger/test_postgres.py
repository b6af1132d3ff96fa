import subprocess
import sys
import threading
import time

import pytest

from feedback.sandbox import Sandbox
from proposals.errors import InputError, LedgerError, LockLostError, SignoffError
from proposals.ledger import Ledger
from tests.harness import SIGNOFF, DaemonHarness

pytestmark = pytest.mark.slow


@pytest.fixture
def database_url(new_database):
    return new_database("postgresql")


@pytest.fixture
def ledger(database_url):
    with Ledger.create(database_url.replace("postgresql:", "postgres:")) as created_ledger:
        yield created_ledger


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    "address",
    ["signoff:hunter2@{}/postgres", "signoff@{}/postgres?password=hunter2", "signoff:x@hunter2@{}/postgres"],
)
def test_connection_errors_omit_the_password(postgres, address):
    with pytest.raises(SignoffError, match=r"authentication failed|%40") as raised:
        Ledger.open("postgresql://" + address.format(f"127.0.0.1:{postgres.port}"))
    assert "hunter2" not in str(raised.value)


def test_missing_driver_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(InputError, match=r"signoff\[postgres\]"):
        Ledger("postgresql:///signoff")


def test_connection_sets_tcp_keepalive_options(ledger):
    with ledger.read() as tx:
        names = ("keepalives_idle", "keepalives_interval", "keepalives_count", "user_timeout")
        assert [tx.db.exec_driver_sql(f"SHOW tcp_{name}").scalar() for name in names] == ["2", "1", "3", "5000"]


def test_server_restart_releases_the_lock_and_keeps_the_data(postgres, ledger):
    with ledger.backend.hold_daemon_lock() as check_lock:
        with ledger.write() as tx:
            tx.metadata.set("by", "holder")
        postgres.restart()
        with pytest.raises(LockLostError), ledger.write() as tx:
            tx.metadata.set("by", "loser")
        for _ in range(2):
            with pytest.raises(LockLostError):
                check_lock()
    with ledger.backend.hold_daemon_lock(threading.Event()), ledger.write() as tx:
        assert tx.metadata.get("by") == "holder"


def test_stop_event_interrupts_standby(ledger, database_url):
    stop = threading.Event()
    with Ledger.open(database_url) as other_ledger, ledger.backend.hold_daemon_lock():
        threading.Timer(0.2, stop.set).start()
        with pytest.raises(LedgerError, match="Stopped"), other_ledger.backend.hold_daemon_lock(stop):
            pass


def test_standby_daemon_takes_over_from_a_killed_daemon(database_url, tmp_path):
    daemons = []

    def start_daemon(log_path):
        with log_path.open("w") as stream:
            daemons.append(
                subprocess.Popen([*SIGNOFF, "run"], env=harness.build_environment(), cwd=tmp_path, stderr=stream)
            )
        return log_path

    def submit_and_wait_until_filed(what):
        proposal_id = harness.submit(what, promote=True)["id"]
        wait_until(lambda: harness.show(proposal_id)["issue"])

    with Sandbox() as sandbox:
        harness = DaemonHarness(sandbox, tmp_path, database_url)
        harness.configure(linear={"interval_seconds": 0.2})
        try:
            start_daemon(tmp_path / "first.log")
            submit_and_wait_until_filed("Cache the tool list")
            log_path = start_daemon(tmp_path / "second.log")
            wait_until(lambda: "Standing by" in log_path.read_text() or daemons[1].poll() is not None)
            assert daemons[1].poll() is None, log_path.read_text()
            daemons[0].kill()
            daemons[0].wait()
            submit_and_wait_until_filed("Retry failed searches")
            assert daemons[1].poll() is None
        finally:
            for daemon in daemons:
                daemon.kill()
                daemon.wait()
            harness.close()
