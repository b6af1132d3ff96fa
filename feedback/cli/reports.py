"""The `report` and `audit` commands."""

import json
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import click

from feedback.cli.options import connect_client, json_option, load_cli_settings, open_ledger
from proposals.client.connection import get_daemon_url
from proposals.errors import InputError

_SQLITE_HEADER = b"SQLite format 3"
_FORMAT_BY_SUFFIX = {".html": "html", ".htm": "html", ".csv": "csv", ".json": "json"}

since_option = click.option("--since", metavar="WHEN", help="A date, a date and time, or an age such as 30d or 12w.")
until_option = click.option("--until", metavar="WHEN", help="Like --since. A date includes that whole day.")
output_option = click.option(
    "--output", "-o", type=click.Path(path_type=Path, dir_okay=False), help="Write to this file."
)


def _infer_format(output: Path | None) -> str:
    return _FORMAT_BY_SUFFIX.get(output.suffix.lower() if output else "", "text")


def write_output(chunks: Iterable[str], output: Path | None) -> None:
    """Write `chunks` to the file `output`, or to standard output if it is None or "-".

    Uses UTF-8 without newline translation, as CSV and HTML require. Refuses to overwrite a SQLite file.
    """
    encoded = (chunk.encode() for chunk in chunks)
    if output is None or output == Path("-"):
        sys.stdout.buffer.writelines(encoded)
        sys.stdout.buffer.flush()
        return
    try:
        if output.is_file():
            with output.open("rb") as existing:
                if existing.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER or output.name.endswith(("-wal", "-shm")):
                    raise InputError(f"{output} is part of a database, perhaps the ledger. Write to another file.")
        with open(output, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.writelines(encoded)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None


@click.command()
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "csv", "html"], case_sensitive=False),
    help="Default: the extension of --output, or else text.",
)
@json_option
@since_option
@until_option
@click.option("--by", type=click.Choice(["category", "scope", "source"], case_sensitive=False), default="category")
@output_option
def report(form: str | None, as_json: bool, since: str | None, until: str | None, by: str, output: Path | None) -> None:
    """Report accept rates and their trend.

    \b
    Examples:
      signoff report
      signoff report --since 12w --by source
      signoff report --output report.html
    """
    form = "json" if as_json else form or _infer_format(output)
    timezone = None if get_daemon_url() else load_cli_settings().reports.timezone  # a daemon uses its own setting
    options = {"format": form, "since": since, "until": until, "by": by, "timezone": timezone}
    reply = connect_client().call("report", {"options": options}, repeatable=True)
    write_output([f"{json.dumps(reply)}\n" if form == "json" else reply["document"]], output)


@click.command()
@click.option(
    "--format",
    "form",
    type=click.Choice(["jsonl", "csv"], case_sensitive=False),
    help="Default: csv if --output ends in .csv, or else jsonl.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines (the default).")
@since_option
@until_option
@output_option
def audit(form: str | None, as_json: bool, since: str | None, until: str | None, output: Path | None) -> None:
    """List who decided what, when and on which revision, refusals included.

    \b
    Examples:
      signoff audit --since 30d
      signoff audit --output audit.csv
    """
    from zoneinfo import ZoneInfo

    from feedback.reports.audit import COLUMNS, read_audit_entries
    from feedback.reports.periods import parse_period
    from feedback.reports.spreadsheet import generate_csv_lines

    form, loaded_settings = form or _infer_format(output), load_cli_settings()
    period = parse_period(since, until, ZoneInfo(loaded_settings.reports.timezone), time.time())
    with open_ledger(loaded_settings).read() as tx:
        entries = read_audit_entries(tx, period)
        if form == "csv" and not as_json:
            write_output(generate_csv_lines(COLUMNS, entries), output)
        else:
            write_output((f"{json.dumps(entry)}\n" for entry in entries), output)
