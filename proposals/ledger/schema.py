"""Schema revision checks, migrations, and translation of database errors to `LedgerError`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, exc, inspect, text

from proposals.errors import LedgerError
from proposals.ledger.tables import REVISION

MIGRATIONS = Path(__file__).with_name("migrations")


def get_driver_message(error: Exception) -> str:
    """Return the first line of the driver's error message. Later lines may contain stored values."""
    return str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")


@contextmanager
def translate_database_errors(name: str) -> Iterator[None]:
    """Convert database and OS errors in the block to a `LedgerError` about the ledger `name`."""
    try:
        yield
    except (exc.DBAPIError, exc.TimeoutError, OSError) as error:
        cause = get_driver_message(error)
        is_corrupt = "malformed" in cause or "not a database" in cause
        advice = " The database is corrupt: restore it from a backup." if is_corrupt else ""
        raise LedgerError(f"Cannot use the ledger {name}: {cause}.{advice}") from None


def is_known_revision(revision: str) -> bool:
    """Return whether `revision` is a schema revision that this release has a migration for."""
    return (
        revision.isascii() and revision.isdigit() and len(revision) == len(REVISION) and "0000" < revision <= REVISION
    )


def read_schema_revision(connection: Connection, name: str, allow_empty: bool) -> str | None:
    """Return the schema revision of the ledger `name`, or None if it has no tables and that is allowed.

    Raise `LedgerError` for any other database that is not a ledger, and for a ledger from a newer release.
    """
    tables = inspect(connection).get_table_names()
    stored_revision = "alembic_version" in tables and connection.scalar(text("SELECT version_num FROM alembic_version"))
    if not stored_revision and (tables or not allow_empty):
        raise LedgerError(
            f"{name} has no schema revision: it is empty, corrupt or not a signoff ledger. "
            "Restore it from a backup, or run `signoff setup` on a new database."
        )
    if stored_revision and not is_known_revision(stored_revision):
        raise LedgerError(
            f"The ledger {name} is from a newer signoff (schema revision {stored_revision}). Upgrade signoff."
        )
    return str(stored_revision) if stored_revision else None


def migrate_schema(connection: Connection, revision: str = "head") -> None:
    from alembic import command, config  # slow to import, and seldom needed

    alembic_config = config.Config(attributes={"connection": connection})
    alembic_config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(alembic_config, revision)
