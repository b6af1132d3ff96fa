"""Ledger behavior that SQLite and PostgreSQL share."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from proposals.errors import LedgerError
from proposals.ledger import Ledger
from proposals.ledger.events import Event
from proposals.ledger.schema import MIGRATIONS
from proposals.ledger.tables import REVISION, metadata

pytestmark = pytest.mark.slow

# Imports once and then forks, which is much faster than starting 16 interpreters.
CLAIM_SCRIPT = """
import multiprocessing, os, sys
from pathlib import Path
from proposals.workflow import leases
from proposals.ledger import Ledger

def claim_job():
    with Ledger.open(sys.argv[1]) as ledger:
        barrier.wait(120)
        with ledger.write() as tx:
            journal = leases.ClaimJournal(Path(os.devnull))
            job_filter, now = leases.JobFilter(["approve"]), float(sys.argv[2])
            job = leases.claim_next_job(tx, job_filter, 600, leases.VerdictPolicy(), journal, now).job
    os.write(1, f"{job is not None} ".encode())

Ledger.open(sys.argv[1]).close()  # imports the database driver
context = multiprocessing.get_context("fork")
barrier = context.Barrier(16)
for _ in range(16):
    context.Process(target=claim_job).start()
"""


@pytest.fixture
def ledger(database):
    with Ledger.create(database) as created_ledger:
        yield created_ledger


def test_open_does_not_create_a_ledger(database):
    with pytest.raises(LedgerError, match="signoff setup"):
        Ledger.open(database)
    with Ledger(database) as unopened:
        assert not unopened.backend.exists()
        Ledger.create(database).close()
        assert unopened.backend.exists()


def test_newer_schema_is_refused(ledger, database):
    with ledger.write() as tx:
        tx.db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(LedgerError, match="newer"):
        Ledger.open(database)


def test_migrations_produce_the_declared_schema(ledger):
    with ledger.read() as tx:
        assert compare_metadata(MigrationContext.configure(tx.db), metadata) == []
    assert ScriptDirectory(str(MIGRATIONS)).get_heads() == [REVISION]


@pytest.mark.parametrize("statement", ["UPDATE events SET type = 'x'", "DELETE FROM events"])
def test_events_are_append_only(ledger, statement):
    with ledger.write() as tx:
        tx.events.add([Event(None, 0, "seen", {})])
    with pytest.raises(LedgerError, match="append-only"), ledger.write() as tx:
        tx.db.exec_driver_sql(statement)


def test_json_round_trips_exactly(ledger):
    value = {"z": "nul \0 lone \ud800 \udc00 😀", "a": [2**70, 0.1, None]}
    with ledger.write() as tx:
        tx.metadata.set("odd", value)
    with ledger.read() as tx:
        assert list(tx.metadata.get("odd").items()) == list(value.items())


def test_read_transaction_sees_one_snapshot(ledger):
    with ledger.read() as read_tx:
        assert read_tx.metadata.get("later") is None
        with ledger.write() as tx:
            tx.metadata.set("later", 1)
        assert read_tx.metadata.get("later") is None


def test_write_transactions_are_serialized(ledger, database):
    def increment_counter(_):
        with Ledger.open(database) as thread_ledger:
            for _ in range(10):
                with thread_ledger.write() as tx:
                    tx.metadata.set("count", (tx.metadata.get("count") or 0) + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_counter, range(4)))
    with ledger.read() as tx:
        assert tx.metadata.get("count") == 40


def test_daemon_lock_is_exclusive(ledger, database):
    with Ledger.open(database) as other_ledger:
        with (
            ledger.backend.hold_daemon_lock(),
            pytest.raises(LedgerError, match="Another"),
            other_ledger.backend.hold_daemon_lock(),
        ):
            pass
        with other_ledger.backend.hold_daemon_lock() as check_lock:
            check_lock()


def test_exactly_one_of_sixteen_processes_claims_the_job(harness, database):
    harness.owner.comment(harness.file_issue(), "approve")
    harness.poll(2)
    command = [sys.executable, "-c", CLAIM_SCRIPT, database, str(harness.now())]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert sorted(result.stdout.split()) == ["False"] * 15 + ["True"], result.stderr
