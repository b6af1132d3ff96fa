"""The PostgreSQL backend of the ledger."""

import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event, func, inspect, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from proposals.errors import InputError, LedgerError, LockLostError
from proposals.ledger.schema import translate_database_errors

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.5

# Advisory locks belong to one database, so ledgers on the same server do not conflict.
WRITER_LOCK_KEY = int.from_bytes(b"signoffW")
DAEMON_LOCK_KEY = int.from_bytes(b"signoffD")

# Client and server drop an unresponsive peer after about five seconds, which releases that peer's locks.
_CONNECTION_PARAMETERS = {
    "connect_timeout": "5",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "3",
    "tcp_user_timeout": "5000",
    "client_encoding": "utf8",
    "application_name": "signoff",
}
_SESSION_SETTINGS_SQL = (
    "SET tcp_keepalives_idle = 2; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3; "
    "SET tcp_user_timeout = 5000; SET lock_timeout = '60s'"
)


class PostgreSQL:
    supports_standby = True

    def __init__(self, url: URL) -> None:
        # With an unescaped @, the rest of a password is parsed into URL components that error messages include.
        if any("@" in part for part in (url.host or "", url.database or "", *url.query)):
            raise InputError("database: write @ as %40 in a user name or password")
        self.name = URL.create("postgresql", url.username, None, url.host, url.port, url.database).render_as_string()
        try:
            self.engine = create_engine(
                url.set(drivername="postgresql+psycopg", query=_CONNECTION_PARAMETERS | dict(url.query)),
                # A writer must see what was committed while it waited for the writer lock.
                isolation_level="READ COMMITTED",
                pool_pre_ping=True,
                hide_parameters=True,
            )
        except ImportError:
            raise InputError(
                "database: PostgreSQL requires the `postgres` extra: pip install 'signoff[postgres]'"
            ) from None
        except ArgumentError:
            raise InputError("database: expected a URL such as postgresql://user@host:5432/signoff") from None
        event.listen(self.engine, "connect", _configure_session)
        self._fencing_key: int | None = None

    def exists(self) -> bool:
        with translate_database_errors(self.name), self.engine.connect() as connection:
            return bool(inspect(connection).get_table_names())

    def initialize_storage(self) -> None:
        """Do nothing: the administrator creates the database."""

    def discard_storage(self) -> None:
        """Do nothing: the rollback has already removed every table."""

    def begin(self, connection: Connection, write: bool) -> None:
        if write:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({WRITER_LOCK_KEY})")
        else:
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def commit(self, connection: Connection) -> None:
        """Commit, or raise `LockLostError` if this process has lost the daemon lock.

        The advisory lock on the fencing key is available only if the session that held the daemon lock has ended.
        """
        if (fencing_key := self._fencing_key) and connection.scalar(
            select(func.pg_try_advisory_xact_lock_shared(fencing_key))
        ):
            raise self._build_lock_lost_error()
        connection.commit()

    @contextmanager
    def hold_daemon_lock(self, stop_event: threading.Event | None = None) -> Iterator[Callable[[], None]]:
        """Hold the daemon lock, and yield a function that raises `LockLostError` if it has been lost.

        If another daemon holds the lock, raise `LedgerError`. With `stop_event`, first retry until the lock is acquired
        or the event is set.
        """
        fencing_key = 2**61 + secrets.randbits(60)
        session = (
            self._wait_for_daemon_lock(fencing_key, stop_event)
            if stop_event
            else self._try_acquire_daemon_lock(fencing_key)
        )
        if session is None:
            raise LedgerError(f"Another daemon is already running on the ledger {self.name}.")
        session_lock = threading.Lock()

        def check_lock() -> None:
            with session_lock:
                # An invalidated connection would reconnect as a new session, which holds no locks.
                if session.invalidated or session.closed:
                    raise self._build_lock_lost_error()
                try:
                    session.exec_driver_sql("SELECT 1")
                except DBAPIError:
                    raise self._build_lock_lost_error() from None

        self._fencing_key = fencing_key
        try:
            yield check_lock
        finally:
            self._fencing_key = None
            with session_lock:
                _release_session(session)

    def _wait_for_daemon_lock(self, fencing_key: int, stop_event: threading.Event) -> Connection:
        logged_reason = None
        while not stop_event.is_set():
            try:
                if session := self._try_acquire_daemon_lock(fencing_key):
                    return session
                reason = "Another daemon holds the lock."
            except LedgerError as error:  # the server may be restarting
                reason = str(error)
            if reason != logged_reason:
                log.warning("Standing by. %s", logged_reason := reason)
            stop_event.wait(RETRY_SECONDS)
        raise LedgerError(f"Stopped while standing by for the ledger {self.name}.")

    def _try_acquire_daemon_lock(self, fencing_key: int) -> Connection | None:
        """Return a session that holds the daemon lock and `fencing_key`, or None if another daemon holds the lock."""
        with translate_database_errors(self.name), ExitStack() as cleanup:
            session = self.engine.connect()
            cleanup.callback(_release_session, session)
            session.execution_options(isolation_level="AUTOCOMMIT")
            if not session.scalar(select(func.pg_try_advisory_lock(DAEMON_LOCK_KEY))):
                cleanup.pop_all()
                session.close()
                return None
            session.execute(select(func.pg_advisory_lock(fencing_key)))
            session.exec_driver_sql(
                "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'"
            )
            # Wait for any commit that the previous lock holder had already begun.
            self.begin(session, write=True)
            cleanup.pop_all()
            return session

    def _build_lock_lost_error(self) -> LockLostError:
        return LockLostError(f"This daemon lost its lock on the ledger {self.name}; another may have taken over.")


def _configure_session(connection: Any, _: object) -> None:
    connection.execute(_SESSION_SETTINGS_SQL)
    connection.commit()


def _release_session(session: Connection) -> None:
    """Release the advisory locks of `session` and close it, without returning it to the pool.

    The explicit unlock is needed because the server detects a closed session only after a delay.
    """
    if not session.invalidated:
        with suppress(DBAPIError):  # a disconnected session holds no locks
            session.exec_driver_sql("SELECT pg_advisory_unlock_all()")
        session.invalidate()
    session.close()
