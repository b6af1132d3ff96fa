"""The SQLite backend of the ledger."""

import fcntl
import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json
from sqlalchemy import URL, Connection, QueuePool, create_engine

from proposals.errors import InputError, LedgerError, LockLostError

BUSY_TIMEOUT_SECONDS = 60


def _parse_json(text: str) -> Any:
    try:
        return from_json(text)  # several times faster than `json`
    except ValueError:  # `from_json` rejects lone surrogates, which tracker text may contain
        return json.loads(text)


class SQLite:
    supports_standby = False

    def __init__(self, url: URL) -> None:
        if not url.database or url.database == ":memory:":
            raise InputError(
                "database: a SQLite URL must have a file path, such as sqlite:////var/lib/signoff/ledger.db"
            )
        self.path = Path(url.database).expanduser().resolve()
        self.name = str(self.path)
        self.engine = create_engine(
            "sqlite://",
            creator=self._connect,
            poolclass=QueuePool,
            max_overflow=-1,
            hide_parameters=True,
            json_deserializer=_parse_json,
        )
        self._lock_file_stat: os.stat_result | None = None

    def _connect(self) -> sqlite3.Connection:
        # mode=rw: a missing file must be an error, never a new and empty ledger.
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            uri=True,
            timeout=BUSY_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA foreign_keys=ON")
        return connection

    def exists(self) -> bool:
        with suppress(FileNotFoundError):  # `Path.exists` would report an inaccessible ledger as missing
            return bool(self.path.stat())
        return False

    def initialize_storage(self) -> None:
        """Create the database file with mode 0600 if it is missing, and enable WAL mode."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.exists():
            self.path.touch(mode=0o600)
        elif not self.path.stat().st_size:  # created manually, so its mode depends on the umask
            self.path.chmod(0o600)
        with self.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")

    def discard_storage(self) -> None:
        """Delete the database file, unless another process has created a schema in it."""
        with self.engine.connect() as connection:
            schema_object_count = connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").scalar()
        self.engine.dispose()
        if not schema_object_count:
            self.path.unlink()

    def begin(self, connection: Connection, write: bool) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")

    def commit(self, connection: Connection) -> None:
        self._check_daemon_lock()
        connection.commit()

    @contextmanager
    def hold_daemon_lock(self, stop_event: threading.Event | None = None) -> Iterator[Callable[[], None]]:
        """Hold the daemon lock, and yield a function that raises `LockLostError` if it has been lost.

        If another daemon holds the lock, raise `LedgerError` immediately. `stop_event` is ignored.
        """
        try:
            descriptor = os.open(f"{self.path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise LedgerError(f"Cannot open the daemon lock file {self.path}.lock: {error.strerror}.") from None
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LedgerError(f"Another daemon is already running on the ledger {self.name}.") from None
            self._lock_file_stat = os.fstat(descriptor)
            try:
                yield self._check_daemon_lock
            finally:
                self._lock_file_stat = None
        finally:
            os.close(descriptor)

    def _check_daemon_lock(self) -> None:
        """Raise `LockLostError` if the lock file was deleted or replaced, since another daemon can lock a new one."""
        lock_file_stat, lock_path = self._lock_file_stat, Path(f"{self.path}.lock")
        if lock_file_stat and not (lock_path.exists() and os.path.samestat(lock_file_stat, lock_path.stat())):
            raise LockLostError(f"This daemon lost its lock on the ledger {self.name}: {lock_path} was removed.")
