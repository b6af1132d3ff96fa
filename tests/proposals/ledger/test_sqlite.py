import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from proposals.errors import LedgerError, LockLostError
from proposals.ledger import Ledger
from proposals.ledger.events import Event


@pytest.fixture
def ledger_path(tmp_path):
    return tmp_path / "ledger.db"


@pytest.fixture
def ledger(ledger_path, template_ledger):
    shutil.copy(template_ledger, ledger_path)
    with Ledger.open(f"sqlite:///{ledger_path}") as created_ledger:
        yield created_ledger


def execute_sql(ledger_path, statement):
    with closing(sqlite3.connect(ledger_path, isolation_level=None)) as connection:
        connection.execute(statement)


@pytest.mark.parametrize("file_exists", [False, True])
def test_new_ledger_has_mode_0600_and_durability_pragmas(ledger_path, file_exists):
    if file_exists:
        ledger_path.touch(mode=0o644)
    with Ledger.create(f"sqlite:///{ledger_path}") as ledger, ledger.read() as tx:
        pragmas = [
            tx.db.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("journal_mode", "synchronous", "foreign_keys")
        ]
        assert pragmas == ["wal", 2, 1]
        assert {file.stat().st_mode & 0o777 for file in ledger_path.parent.glob("ledger.db*")} == {0o600}


def test_open_does_not_create_a_missing_file(ledger_path):
    with pytest.raises(LedgerError, match="signoff setup"):
        Ledger.open(f"sqlite:///{ledger_path}")
    assert not ledger_path.exists()


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda ledger_path: ledger_path.write_bytes(b""), "empty"),
        (lambda ledger_path: ledger_path.write_bytes(b"not a ledger" * 500), "corrupt"),
        (lambda ledger_path: ledger_path.write_bytes(ledger_path.read_bytes()[:6000]), "corrupt"),
        (lambda ledger_path: execute_sql(ledger_path, "UPDATE alembic_version SET version_num = '9999'"), "newer"),
    ],
)
def test_corrupt_or_newer_ledger_is_refused_and_not_modified(ledger, ledger_path, corrupt_file, message):
    ledger.close()
    corrupt_file(ledger_path)
    original_bytes = ledger_path.read_bytes()
    with pytest.raises(LedgerError, match=f"(is|from a) {message}"):
        Ledger.open(f"sqlite:///{ledger_path}")
    assert ledger_path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    "statement", ["UPDATE events SET type = 'x'", "DELETE FROM events", "REPLACE INTO events SELECT * FROM events"]
)
def test_triggers_keep_events_append_only(ledger, ledger_path, statement):
    with ledger.write() as tx:
        tx.events.add([Event(None, 0, "seen", {})])
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        execute_sql(ledger_path, statement)


def test_unopenable_lock_file_raises_ledger_error(ledger, ledger_path):
    Path(f"{ledger_path}.lock").mkdir()
    with pytest.raises(LedgerError, match="Cannot open"), ledger.backend.hold_daemon_lock():
        pass


def test_removing_the_lock_file_prevents_commits(ledger, ledger_path):
    with ledger.backend.hold_daemon_lock() as check_lock:
        Path(f"{ledger_path}.lock").unlink()
        with pytest.raises(LockLostError):
            check_lock()
        with pytest.raises(LockLostError), ledger.write() as tx:
            tx.metadata.set("late", True)
    with ledger.read() as tx:
        assert tx.metadata.get("late") is None
