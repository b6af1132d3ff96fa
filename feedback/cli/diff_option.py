"""The `--diff FILE` option of `submit`, `check` and `revise`."""

import os
from collections.abc import Sequence
from typing import Any, BinaryIO

import click

from feedback.cli.options import get_input_name
from proposals.errors import InputError
from proposals.model.fields import MAX_CONTENT_BYTES
from proposals.model.parsing import LocatedSubmissions

diff_option = click.option(
    "--diff",
    "diff_file",
    type=click.File("rb"),
    metavar="FILE",
    help="Set the payload's `diff` to this file, and keep its other keys; - is standard input.",
)


def read_diff(file: BinaryIO, json_files: Sequence[BinaryIO]) -> str:
    """Return the text of `file` with its line endings and without a BOM. It must not be one of `json_files`."""
    name = get_input_name(file)
    if any(os.path.sameopenfile(file.fileno(), json_file.fileno()) for json_file in json_files):
        raise click.UsageError(
            "Standard input or a file can supply either --diff or the other fields, not both. "
            "Pass the fields as options such as --what, or in another file."
        )
    data = file.read(MAX_CONTENT_BYTES + 1)
    if len(data) > MAX_CONTENT_BYTES:
        raise InputError(f"{name}: the diff is larger than {MAX_CONTENT_BYTES // 1024} KiB; split the change")
    try:
        diff = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line_number}: the diff is not valid UTF-8") from None
    if not diff.strip():
        raise InputError(f"{name}: the diff is empty. `git diff` omits staged and untracked files.")
    return diff


def attach_diff(submissions: LocatedSubmissions, diff: str) -> list[tuple[str, Any]]:
    """Return the only submission in `submissions`, with `diff` in its payload."""
    from proposals.model.payload_diff import merge_payload_diff  # deferred: the diff parser slows every startup

    location, submission = submissions[-1]
    if len(submissions) > 1 or not isinstance(submission, dict):
        raise InputError(f"{location}: --diff needs exactly one proposal, as a JSON object")
    return [(location, submission | {"payload": merge_payload_diff(submission.get("payload"), diff, location)})]
