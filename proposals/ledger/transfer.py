"""Export and import: the whole ledger as JSON Lines, with a header, a line per row, and a trailer that counts them."""

import base64
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import IO, Any, NamedTuple

from sqlalchemy import JSON, Column, Connection, Float, MetaData, Table, func, select
from sqlalchemy.exc import DataError, IntegrityError

from proposals.errors import InputError, LedgerError
from proposals.ledger.ledger import Ledger
from proposals.ledger.metadata import MetadataKey
from proposals.ledger.schema import (
    get_driver_message,
    is_known_revision,
    migrate_schema,
    read_schema_revision,
    translate_database_errors,
)
from proposals.ledger.tables import REVISION, facts, metadata

EXPORT_FORMAT = "signoff-ledger"
EXPORT_VERSION = 1  # of the line format; the header's revision determines the tables and columns

# The largest row is a job: 1 Mi characters of handler result, at up to 12 bytes each when escaped, and its content.
MAX_LINE_BYTES = 64 * 2**20
MAX_CONSECUTIVE_BLANK_LINES = 1000

_BATCH_ROWS, _BATCH_BYTES = 500, 8 * 2**20  # limits of one INSERT
_FETCH_ROWS = 50  # held in memory at once during an export
_FORMAT_HINT = "Expected the output of `signoff export`, with one row per line."
_INVALID_ROW_ERRORS = (DataError, IntegrityError, OverflowError, UnicodeEncodeError)


def export_ledger(ledger: Ledger, write: Callable[[bytes], object]) -> int:
    """Pass one snapshot to `write` line by line, in foreign-key order of tables, and return the row count."""
    row_count = 0
    with ledger.read() as tx:
        write(_encode_line({"format": EXPORT_FORMAT, "version": EXPORT_VERSION, "revision": REVISION}))
        for table in metadata.sorted_tables:
            query = select(table).order_by(*table.primary_key).execution_options(yield_per=_FETCH_ROWS)
            try:
                with tx.db.execute(query) as rows:
                    for row in rows:
                        write(_encode_line({"table": table.name, "row": row._asdict()}))
                        row_count += 1
            except json.JSONDecodeError:
                raise LedgerError(
                    f"The ledger {ledger.name} is corrupt: table {table.name} contains invalid JSON."
                ) from None
    write(_encode_line({"end": True, "rows": row_count}))
    return row_count


def _encode_line(entry: dict[str, Any]) -> bytes:
    """Encode `entry` as one JSON line. The output is ASCII, so that lone surrogates are preserved."""
    return json.dumps(entry, separators=(",", ":"), default=lambda raw: base64.b64encode(raw).decode()).encode() + b"\n"


def read_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Iterate over `stream` for `ExportFile`, reading no more of a line than proves it longer than MAX_LINE_BYTES."""
    return iter(partial(stream.readline, MAX_LINE_BYTES + 1), b"")


class ExportedRow(NamedTuple):
    location: str
    table: str
    row: dict[str, Any]
    byte_count: int


class ExportFile:
    """A streaming parser for an export. The constructor validates the header; rows are validated as they are read."""

    def __init__(self, lines: Iterable[bytes], name: str) -> None:
        self._location, self._line_bytes = f"{name}, line 1", 0
        self._objects = self._parse_lines(lines, name)
        header = next(self._objects, {})
        version, revision = header.get("version"), header.get("revision")
        if (
            header.get("format") != EXPORT_FORMAT
            or type(version) is not int
            or version < 1
            or not isinstance(revision, str)
        ):
            raise self._build_input_error("expected the header that `signoff export` writes")
        if version > EXPORT_VERSION or not is_known_revision(revision):
            raise self._build_input_error(
                f"the export is from a newer signoff (version {version}, revision {revision}). Upgrade signoff"
            )
        self.revision = revision

    def iter_rows(self) -> Iterator[ExportedRow]:
        """Yield the exported rows, and raise `InputError` if the trailer is missing or has another row count."""
        for row_count, record in enumerate(self._objects):
            if record.get("end") is True:
                if record.get("rows") != row_count:
                    raise self._build_input_error(
                        f"the trailer states {record.get('rows')} rows, but found {row_count}"
                    )
                if next(self._objects, None) is not None:
                    raise self._build_input_error("unexpected data after the export's trailer")
                return
            if not isinstance(record.get("table"), str) or not isinstance(record.get("row"), dict):
                raise self._build_input_error("expected a string `table` and an object `row`")
            yield ExportedRow(self._location, record["table"], record["row"], self._line_bytes)
        raise self._build_input_error("the export is truncated: its trailer is missing")

    def _parse_lines(self, lines: Iterable[bytes], name: str) -> Iterator[dict[str, Any]]:
        last_nonblank_number = 0
        for number, line in enumerate(lines, 1):
            location = f"{name}, line {number}"
            if len(line) > MAX_LINE_BYTES:
                raise InputError(
                    f"{location}: the line exceeds the limit of {MAX_LINE_BYTES // 2**20} MiB. {_FORMAT_HINT}"
                )
            if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
                if number - last_nonblank_number > MAX_CONSECUTIVE_BLANK_LINES:
                    raise InputError(
                        f"{location}: more than {MAX_CONSECUTIVE_BLANK_LINES:,} consecutive blank lines. {_FORMAT_HINT}"
                    )
                continue
            self._location, self._line_bytes, last_nonblank_number = location, len(line), number
            try:
                record = json.loads(line.decode())
            except UnicodeDecodeError:
                raise self._build_input_error("not UTF-8 text") from None
            except ValueError, RecursionError:
                raise self._build_input_error("not valid JSON; the export is corrupt or truncated") from None
            if not isinstance(record, dict):
                raise self._build_input_error("expected a JSON object")
            yield record

    def _build_input_error(self, message: str) -> InputError:
        return InputError(f"{self._location}: {message}.")


def import_ledger(ledger: Ledger, export: ExportFile) -> int:
    """Import `export` into `ledger`, which must be empty or not exist yet, and return the row count."""
    backend = ledger.backend
    with translate_database_errors(ledger.name), ExitStack() as on_failure:
        if not backend.exists():
            backend.initialize_storage()
            on_failure.callback(backend.discard_storage)
        with ledger.read() as tx:
            _require_empty(tx.db, ledger.name)
        backend.initialize_storage()
        with backend.hold_daemon_lock(), ledger.write() as tx:
            _require_empty(tx.db, ledger.name)
            _drop_schema(tx.db)
            # The rows match the schema at `export.revision`. They are then migrated like those of a live ledger.
            migrate_schema(tx.db, export.revision)
            tx.db.execute(facts.delete())  # the export has its own metadata, including the ledger's name
            row_count = _import_rows(tx.db, export)
            migrate_schema(tx.db)
            # The owner may have revoked a verdict since the export.
            tx.db.execute(facts.delete().where(facts.c.name == MetadataKey.LAST_GOOD_POLL))
        on_failure.pop_all()
    return row_count


def _reflect_tables(db: Connection) -> dict[str, Table]:
    reflected = MetaData()
    reflected.reflect(db, only=lambda name, _: name != "alembic_version")
    return dict(reflected.tables)


def _require_empty(db: Connection, name: str) -> None:
    """Raise `InputError` if a table has rows. Metadata from `setup` is ignored, since the import replaces it."""
    read_schema_revision(db, name, allow_empty=True)
    for table in _reflect_tables(db).values():
        if table.name != facts.name and db.execute(select(1).select_from(table).limit(1)).first():
            raise InputError(f"The ledger {name} is not empty. Import into a new database; nothing was changed.")


def _drop_schema(db: Connection) -> None:
    migrate_schema(db)  # so that the existing tables match `metadata`
    metadata.drop_all(db)
    db.exec_driver_sql("DROP TABLE alembic_version")


def _import_rows(db: Connection, export: ExportFile) -> int:
    tables, row_count = _reflect_tables(db), 0
    for table in tables.values():
        for column in table.c:
            if isinstance(column.type, JSON):
                column.type.none_as_null = bool(column.nullable)
    for batch in _batch_entries(export.iter_rows()):
        if (name := batch[0].table) not in tables:
            raise InputError(f"{batch[0].location}: unknown table '{name}'.")
        _insert_batch(db, tables[name], batch)
        row_count += len(batch)
    if db.dialect.name == "postgresql":  # SQLite continues from the highest key automatically
        for table in tables.values():
            if (serial := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, serial.name)
                db.execute(select(func.setval(sequence, func.max(serial))))
    return row_count


def _batch_entries(entries: Iterable[ExportedRow]) -> Iterator[list[ExportedRow]]:
    """Group consecutive entries of one table. A batch ends when it reaches _BATCH_ROWS or _BATCH_BYTES."""
    batch: list[ExportedRow] = []
    byte_count = 0
    for entry in entries:
        if batch and (entry.table != batch[0].table or len(batch) == _BATCH_ROWS or byte_count >= _BATCH_BYTES):
            yield batch
            batch, byte_count = [], 0
        batch.append(entry)
        byte_count += entry.byte_count
    if batch:
        yield batch


def _insert_batch(db: Connection, table: Table, batch: Sequence[ExportedRow]) -> None:
    rows = [_decode_row(table, entry) for entry in batch]
    try:
        with db.begin_nested():
            db.execute(table.insert(), rows)
    except _INVALID_ROW_ERRORS as error:
        if len(batch) == 1:
            raise InputError(
                f"{batch[0].location}: the database rejected this row: {get_driver_message(error)}."
            ) from None
        for entry in batch:  # retry row by row to identify the invalid line
            _insert_batch(db, table, [entry])


def _decode_row(table: Table, entry: ExportedRow) -> dict[str, Any]:
    if mismatched_columns := entry.row.keys() ^ set(table.c.keys()):
        raise InputError(
            f"{entry.location}: missing or unknown columns in {table.name}: {', '.join(sorted(mismatched_columns))}."
        )
    row = {}
    for name, value in entry.row.items():
        try:
            row[name] = _decode_value(table.c[name], value)
        except ValueError:
            raise InputError(f"{entry.location}: {table.name}.{name} has a value of the wrong type.") from None
    return row


def _decode_value(column: Column[Any], value: Any) -> Any:
    """Convert `value` to the type of `column`, or raise `ValueError`. SQLite does not enforce column types."""
    if isinstance(column.type, JSON) or (value is None and column.nullable and not column.primary_key):
        return value
    expected_type = column.type.python_type
    if expected_type is bytes and isinstance(value, str):
        return base64.b64decode(value, validate=True)
    if type(value) is expected_type or (isinstance(column.type, Float) and type(value) in (int, float)):
        return value
    raise ValueError(column.name)
