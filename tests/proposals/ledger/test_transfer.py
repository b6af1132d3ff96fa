import io
import itertools
import json
import shutil

import pytest
from sqlalchemy import Column, Integer, LargeBinary, Table, select

from proposals.errors import InputError, LedgerError
from proposals.ledger import Ledger, schema
from proposals.ledger.metadata import MetadataKey
from proposals.ledger.tables import REVISION, jobs, metadata
from proposals.ledger.transfer import MAX_LINE_BYTES, ExportFile, export_ledger, import_ledger, read_lines
from proposals.operations import Operations

pytestmark = pytest.mark.slow


def export_database(database):
    export_lines = []
    with Ledger.open(database) as ledger:
        export_ledger(ledger, export_lines.append)
    return export_lines


def import_database(database, export_lines):
    with Ledger(database) as ledger:
        return import_ledger(ledger, ExportFile(export_lines, "backup.jsonl"))


def sort_row_lines(export_lines):
    """Return the row lines, without the last poll time. They are sorted because the databases' collations differ."""
    return sorted(line for line in export_lines[1:-1] if MetadataKey.LAST_GOOD_POLL.encode() not in line)


@pytest.fixture
def export_lines(harness, database):
    harness.owner.comment(
        harness.file_issue(payload={"text": "naïve 😀", "n": [0.1, None]}, request_id="r1"), "approve"
    )
    harness.poll(2)
    with harness.ledger.write() as tx:
        tx.metadata.set("odd", "\0 \ud800")
    return export_database(database)


def test_export_round_trips_through_the_other_database(harness, export_lines, database_kind, new_database):
    other_database = new_database("sqlite" if database_kind == "postgresql" else "postgresql")
    final_database = new_database(database_kind)
    import_database(
        other_database,
        [
            b"\xef\xbb\xbf" + export_lines[0],
            b"\r\n",
            *(line.replace(b"\n", b"\r\n") for line in export_lines[1:]),
            b"\n",
        ],
    )
    Ledger.create(final_database).close()
    import_database(final_database, export_database(other_database))
    assert sort_row_lines(export_database(final_database)) == sort_row_lines(export_lines)

    with Ledger.open(other_database) as ledger:
        operations = Operations(ledger, harness.settings, harness.now)
        assert operations.submit([("test", {"what": "Retry failed searches"})])[0]["outcome"] == "new"


def test_imported_job_requires_a_fresh_poll(harness, export_lines, database_kind, new_database):
    import_database(target := new_database(database_kind), export_lines)
    harness.ledger.close()
    harness.ledger = Ledger.open(target)
    harness.configure(database=target)
    assert harness.claim_job() is None
    harness.poll()
    assert harness.claim_job()["kind"] == "approve"


def test_invalid_export_reports_the_line_and_creates_no_ledger(export_lines, database_kind, new_database):
    row_index = next(number for number, line in enumerate(export_lines) if b'"table":"proposals"' in line)

    def replace_row_values(**values):
        entry = json.loads(export_lines[row_index])
        entry["row"] |= values
        return [*export_lines[:row_index], json.dumps(entry).encode(), *export_lines[row_index + 1 :]]

    target = new_database(database_kind)
    for invalid_lines, message in [
        ([], "1: expected the header"),
        ([b"\xff\xfe"], "1: not UTF-8"),
        ([export_lines[0].replace(b'"version":1', b'"version":2')], "1: .*newer"),
        ([export_lines[0].replace(REVISION.encode(), b"9999")], "1: .*newer"),
        (export_lines[:-1], f"{len(export_lines) - 1}: .*truncated"),
        ([*export_lines[:-1], export_lines[-1][:5]], f"{len(export_lines)}: not valid JSON"),
        ([export_lines[0], export_lines[-1]], "2: the trailer states"),
        (export_lines + export_lines, f"{len(export_lines) + 1}: unexpected data after"),
        ([export_lines[0], b'{"table":"alembic_version","row":{}}', *export_lines[1:]], "2: .*unknown table"),
        ([*export_lines[: row_index + 1], *export_lines[row_index:]], f"{row_index + 2}: the database rejected"),
        (replace_row_values(revision=2**70), f"{row_index + 1}: the database rejected"),
        (replace_row_values(revision="one"), f"{row_index + 1}: proposals.revision"),
        (replace_row_values(colour="red"), f"{row_index + 1}: .*colour"),
    ]:
        with pytest.raises(InputError, match=f"backup.jsonl, line {message}"):
            import_database(target, invalid_lines)
        with pytest.raises(LedgerError, match="There is no ledger"):
            Ledger.open(target)


def test_a_line_over_the_limit_is_refused_without_reading_the_rest(export_lines, database_kind, new_database):
    target, prefix = new_database(database_kind), b"".join(export_lines[:-1])
    stream = io.BytesIO(prefix + bytes(MAX_LINE_BYTES + 1000))
    with pytest.raises(InputError, match=f"line {len(export_lines)}: the line exceeds the limit of 64 MiB"):
        import_database(target, read_lines(stream))
    assert stream.tell() == len(prefix) + MAX_LINE_BYTES + 1
    with pytest.raises(LedgerError, match="There is no ledger"):
        Ledger.open(target)


def test_too_many_blank_lines_are_refused_even_after_the_trailer(export_lines, database_kind, new_database):
    target = new_database(database_kind)
    with pytest.raises(InputError, match=f"line {len(export_lines) + 1001}: more than 1,000 consecutive blank lines"):
        import_database(target, itertools.chain(export_lines, itertools.repeat(b" \r\n", 5000)))
    with pytest.raises(LedgerError, match="There is no ledger"):
        Ledger.open(target)


def test_the_largest_handler_result_survives_export_and_import(
    harness, export_lines, database, database_kind, new_database
):
    output = "😀" * 2**20  # 12 bytes a character in an export
    with harness.ledger.write() as tx:
        tx.db.execute(jobs.update().values(output=output))
    import_database(target := new_database(database_kind), read_lines(io.BytesIO(b"".join(export_database(database)))))
    with Ledger.open(target) as ledger, ledger.read() as tx:
        assert tx.db.scalar(select(jobs.c.output)) == output


def test_import_into_a_nonempty_ledger_is_refused_without_changes(export_lines, database):
    with pytest.raises(InputError, match="not empty"):
        import_database(database, export_lines)
    assert export_database(database) == export_lines


def test_import_applies_later_migrations(export_lines, database_kind, new_database, tmp_path, monkeypatch):
    migrations_directory = shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations")
    (migrations_directory / "versions/later.py").write_text(
        f"from alembic import op\nrevision, down_revision = '9000', '{REVISION}'\n"
        "def upgrade():\n    op.execute(\"UPDATE facts SET name = 'renamed' WHERE name = 'odd'\")\n"
    )
    monkeypatch.setattr(schema, "MIGRATIONS", migrations_directory)
    monkeypatch.setattr(schema, "REVISION", "9000")
    import_database(target := new_database(database_kind), export_lines)
    with Ledger.open(target) as ledger, ledger.read() as tx:
        assert tx.metadata.get("renamed") == "\0 \ud800"


def test_new_table_with_binary_values_is_exported_and_imported(
    database, database_kind, new_database, tmp_path, monkeypatch
):
    migrations_directory = shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations")
    with next((migrations_directory / "versions").glob(f"{REVISION}_*.py")).open("a") as migration:
        migration.write(
            "\nearlier = upgrade\ndef upgrade():\n    earlier()\n"
            "    op.create_table('blobs', sa.Column('n', sa.Integer, primary_key=True),"
            " sa.Column('raw', sa.LargeBinary))\n"
        )
    monkeypatch.setattr(schema, "MIGRATIONS", migrations_directory)
    blobs = Table("blobs", metadata, Column("n", Integer, primary_key=True), Column("raw", LargeBinary))
    try:
        with Ledger.create(database) as ledger, ledger.write() as tx:
            tx.db.execute(blobs.insert(), {"raw": bytes(range(256))})
        import_database(target := new_database(database_kind), export_database(database))
    finally:
        metadata.remove(blobs)
    with Ledger.open(target) as ledger, ledger.read() as tx:
        assert tx.db.scalar(select(blobs.c.raw)) == bytes(range(256))


def test_export_and_import_commands_round_trip(harness, export_lines, new_database):
    export_path, target = harness.directory / "backup.jsonl", new_database("sqlite")
    assert harness.run_cli("export", export_path.name).returncode == 0
    assert export_path.stat().st_mode & 0o777 == 0o600
    assert export_path.read_bytes() == b"".join(export_lines)
    result = harness.run_cli("import", "-", stdin=harness.run_cli("export").stdout, SIGNOFF_DATABASE=target)
    assert result.returncode == 0, result.stderr
    assert sort_row_lines(export_database(target)) == sort_row_lines(export_lines)
    assert (
        "the ledger itself"
        in harness.run_cli("export", target.removeprefix("sqlite:///"), SIGNOFF_DATABASE=target).stderr
    )
