"""Opening, creating and migrating a ledger, and its transactions."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Self

from sqlalchemy import URL, Connection, make_url
from sqlalchemy.exc import ArgumentError

from proposals.errors import InputError, LedgerError
from proposals.ledger.callers import CallerLeases
from proposals.ledger.events import Events
from proposals.ledger.external_ids import ExternalIds
from proposals.ledger.issues import Issues, Outbox
from proposals.ledger.jobs import Jobs
from proposals.ledger.metadata import MetadataStore
from proposals.ledger.postgres import PostgreSQL
from proposals.ledger.proposals import ProposalStore
from proposals.ledger.schema import migrate_schema, read_schema_revision, translate_database_errors
from proposals.ledger.sqlite import SQLite
from proposals.ledger.steps import Dependants, Steps
from proposals.ledger.tables import REVISION
from proposals.ledger.wordings import Matches


class Transaction:
    """The ledger's table accessors, bound to the connection of one transaction."""

    def __init__(self, connection: Connection) -> None:
        self.db = connection
        self.proposals = ProposalStore(connection)
        self.events = Events(connection)
        self.matches = Matches(connection)
        self.jobs = Jobs(connection)
        self.callers = CallerLeases(connection)
        self.steps = Steps(connection)
        self.dependants = Dependants(connection)
        self.issues = Issues(connection)
        self.outbox = Outbox(connection)
        self.metadata = MetadataStore(connection)
        self.external_ids = ExternalIds(connection)


class Ledger(AbstractContextManager["Ledger"]):
    """A ledger database. Write transactions are serialised, so their reads are still valid at commit."""

    def __init__(self, database: str) -> None:
        try:
            url = make_url(database)
        except ArgumentError, ValueError:
            raise InputError("database: expected a URL such as sqlite:///ledger.db") from None
        self.backend = _create_backend(url)
        self.name = self.backend.name
        # Writer threads wait here. In the database, they would exhaust PostgreSQL's connection pool, or sleep and retry
        # in SQLite's busy handler, which is slow and unfair.
        self._writer_lock = threading.Lock()

    @classmethod
    def open(cls, database: str) -> Self:
        """Open and migrate the ledger at the URL `database`. Raise `LedgerError` if it does not exist."""
        ledger = cls(database)
        with translate_database_errors(ledger.name):
            if not ledger.backend.exists():
                raise LedgerError(
                    f"There is no ledger at {ledger.name}. Run `signoff setup`, or set SIGNOFF_URL to a daemon's URL."
                )
        ledger._upgrade_schema(may_create=False)
        return ledger

    @classmethod
    def create(cls, database: str) -> Self:
        """Create a ledger at the URL `database`, or open the existing one."""
        ledger = cls(database)
        with translate_database_errors(ledger.name):
            ledger.backend.initialize_storage()
        ledger._upgrade_schema(may_create=True)
        return ledger

    def read(self) -> AbstractContextManager[Transaction]:
        """Return a context manager for a transaction that reads a consistent snapshot."""
        return self._begin_transaction(write=False)

    def write(self) -> AbstractContextManager[Transaction]:
        """Return a context manager for an exclusive write transaction, which commits unless the block raises."""
        return self._begin_transaction(write=True)

    def close(self) -> None:
        self.backend.engine.dispose()

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _begin_transaction(self, write: bool) -> Iterator[Transaction]:
        writer_lock = self._writer_lock if write else nullcontext()
        with translate_database_errors(self.name), writer_lock, self.backend.engine.connect() as connection:
            self.backend.begin(connection, write)
            yield Transaction(connection)
            if write:
                self.backend.commit(connection)

    def _upgrade_schema(self, may_create: bool) -> None:
        with self.read() as tx:
            revision = read_schema_revision(tx.db, self.name, allow_empty=may_create)
        if revision != REVISION:
            with self.write() as tx:
                migrate_schema(tx.db)


def _create_backend(url: URL) -> SQLite | PostgreSQL:
    match url.get_backend_name():
        case "sqlite":
            return SQLite(url)
        case "postgresql" | "postgres":
            return PostgreSQL(url)
        case backend_name:
            raise InputError(f"database: '{backend_name}' is not supported; use sqlite or postgresql")
