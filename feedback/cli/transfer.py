"""The `adopt`, `export` and `import` commands."""

import getpass
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import IO

import click

from feedback.cli.options import get_input_name, json_option, load_cli_settings, open_ledger
from feedback.cli.output import print_json, print_lines
from proposals.errors import InputError, SignoffError
from proposals.masking import sanitize_line

_SKIP_MESSAGES = {
    "known": "already rejected, as {id}",
    "kept": "left as it is: {id} has an issue or a verdict of its own",
    "unusable": "left out: its title is blank or too long",
}


@click.command()
@click.option("--label", "labels", multiple=True, metavar="NAME", help="Include canceled issues with this label.")
@click.option("--project", "projects", multiple=True, metavar="NAME", help="Include this project's canceled issues.")
@click.option("--file", type=click.File("rb"), help="Adopt the output of `signoff rejections --json` instead.")
@click.option("--yes", is_flag=True, help="Store the rejections instead of only listing them.")
@click.option("--undo", is_flag=True, help="Lift the adopted rejections of these issues or proposal ids.")
@click.argument("issues", nargs=-1, metavar="[ISSUE]...")
@json_option
def adopt(
    *,
    labels: tuple[str, ...],
    projects: tuple[str, ...],
    file: IO[bytes] | None,
    yes: bool,
    undo: bool,
    issues: tuple[str, ...],
    as_json: bool,
) -> None:
    """List, import or lift past rejections.

    It finds issues with the Rejected label, so that their ideas are suppressed. It
    is idempotent, and writes nothing to the tracker.

    \b
    Examples:
      signoff adopt
      signoff adopt --project Agent --yes
      signoff adopt --file rejections.jsonl --yes
      signoff adopt --undo ENG-12 ENG-15
    """
    from feedback.admin import adoption
    from feedback.admin.rejection_file import parse_rejection_file
    from feedback.tracker import open_tracker
    from feedback.tracker.workspace_checks import require_workspace
    from proposals.model.parsing import MAX_BYTES
    from proposals.settings.matching import open_matcher

    if undo != bool(issues):
        raise click.UsageError("--undo needs at least one ISSUE, and ISSUE needs --undo.")
    if undo + bool(file) + bool(labels or projects) > 1:
        raise click.UsageError("Use only one of --undo, --file, and the filters --label and --project.")
    loaded_settings, now = load_cli_settings(), time.time()
    if not (undo or file):
        loaded_settings.require_tracker()
    ledger = open_ledger(loaded_settings)
    if undo:
        adoptions = adoption.lift_adoptions(ledger, issues, _get_user_name(), loaded_settings.matching.lookalikes, now)
    elif file:
        rejections = parse_rejection_file(file.read(MAX_BYTES + 1), get_input_name(file), now)
        adoptions = adoption.adopt_ideas(ledger, open_matcher(loaded_settings), rejections, now, store=yes)
    else:
        workspace = require_workspace(ledger, loaded_settings)
        with open_tracker(loaded_settings) as tracker:
            past_rejections = tracker.find_past_rejections(workspace, labels, projects)
        adoptions = adoption.adopt_rejections(ledger, open_matcher(loaded_settings), past_rejections, now, store=yes)
    if as_json:
        print_json(map(asdict, adoptions))
        return
    lines = []
    for entry in adoptions:
        lines.append(f"{entry.issue['identifier']}  {sanitize_line(entry.what, 100)}")
        if entry.outcome in _SKIP_MESSAGES:
            lines.append("  " + _SKIP_MESSAGES[entry.outcome].format(id=entry.id or "an issue above"))
        elif entry.reason:
            lines.append(f"  the owner said: {sanitize_line(entry.reason, 200)}")
    new_count = sum(entry.outcome is adoption.AdoptionOutcome.NEW for entry in adoptions)
    if undo:
        lines.append(f"Lifted {len(adoptions)}. The agent can propose these ideas again.")
    elif not adoptions:
        hint = "" if labels or projects or file else " To take canceled issues, name their --label or --project."
        lines.append(f"No rejections were found.{hint}")
    elif yes or not new_count:
        lines.append(f"Stored {new_count} of {len(adoptions)} as rejected.")
    else:
        lines.append(f"Nothing was stored. With --yes, {new_count} of {len(adoptions)} will be rejected.")
    print_lines(lines)


def _get_user_name() -> str:
    """Return the name of the operating system's user, or its uid if it has none."""
    try:
        return getpass.getuser()
    except OSError:
        return f"uid {os.getuid()}"


@click.command()
@click.argument("file", default="-", type=click.Path(dir_okay=False, allow_dash=True, readable=False))
def export(file: str) -> None:
    """Write the whole ledger as JSON Lines, to FILE or standard output.

    It is one snapshot, so the daemon can keep running.

    \b
    Examples:
      signoff export backup.jsonl
      signoff export | gzip > backup.jsonl.gz
    """
    from proposals.ledger.transfer import export_ledger

    ledger = open_ledger(load_cli_settings())
    if os.path.realpath(file) in {ledger.name + suffix for suffix in ("", "-wal", "-shm", ".lock")}:
        raise InputError(f"{file} is part of the ledger itself. Export to another file.")
    name = "standard output" if file == "-" else file
    with _translate_write_errors(name), _open_destination(file) as stream:
        # Each write converts its own OSError, which the enclosing transaction would report as a ledger error.
        row_count = export_ledger(ledger, _translate_write_errors(name)(stream.write))
        stream.flush()
    click.echo(f"Exported {row_count} rows to {name}.", err=True)


@click.command("import")
@click.argument("file", type=click.File("rb"))
def import_(file: IO[bytes]) -> None:
    """Import an export atomically into a missing or empty ledger.

    \b
    Examples:
      signoff import backup.jsonl
      signoff export | SIGNOFF_DATABASE=postgresql:///signoff signoff import -
    """
    from proposals.ledger import Ledger
    from proposals.ledger.transfer import ExportFile, import_ledger, read_lines

    with Ledger(load_cli_settings().database) as ledger:
        row_count = import_ledger(ledger, ExportFile(read_lines(file), get_input_name(file)))
    click.echo(f"Imported {row_count} rows into {ledger.name}. Jobs wait until the daemon has polled.", err=True)


@contextmanager
def _translate_write_errors(name: str) -> Iterator[None]:
    """Convert an OSError to a SignoffError that names the destination `name`."""
    try:
        yield
    except OSError as error:
        raise SignoffError(f"Cannot write to {name}: {error.strerror}.") from None


@contextmanager
def _open_destination(file: str) -> Iterator[IO[bytes]]:
    """Open `file` for writing: standard output for "-", a pipe or device directly, and a regular file atomically."""
    path = Path(file)
    if file == "-":
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as stream:
            yield stream
    else:
        with _open_atomic(Path(os.path.realpath(path))) as stream:
            yield stream


@contextmanager
def _open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file with mode 0600 that replaces `path` once it is fully written and synced."""
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent, prefix=".signoff-export-")
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            os.fsync(descriptor)
        Path(temporary_path).replace(path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)
    directory_fd = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory_fd)
    finally:
        os.close(directory_fd)
