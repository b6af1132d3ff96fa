"""Sets a payload's diff, and reports its syntax errors at submission, before any worker has checked it."""

from typing import Any

from proposals.errors import InputError
from proposals.masking import sanitize_line
from proposals.model.content import Content
from proposals.model.diff import DiffError, get_payload_diff, parse_diff
from proposals.model.diff_repair import parse_sloppy_diff
from proposals.model.kinds import IDEA_KINDS

_MAX_ERROR_LENGTH = 500


def merge_payload_diff(payload: Any, diff: str, location: str) -> dict[str, Any]:
    """Return `payload` with its `diff` key set and its other keys kept. A payload that is itself a diff is replaced."""
    if isinstance(payload, dict):
        return payload | {"diff": diff}
    if payload is None or get_payload_diff(payload):
        return {"diff": diff}
    raise InputError(f"{location}: field 'payload' is not a JSON object, so its 'diff' key cannot be set")


def list_diff_warnings(content: Content) -> list[str]:
    """Return the strict parser's error for a proposal's diff, and whether preflight may repair it."""
    if content.kind not in IDEA_KINDS or (diff := get_payload_diff(content.payload)) is None:
        return []
    try:
        parse_diff(diff)
    except DiffError as error:
        return [f"{sanitize_line(str(error), _MAX_ERROR_LENGTH)} {_describe_repair(diff, error)}"]
    return []


def _describe_repair(diff: str, strict_error: DiffError) -> str:
    """Return whether the lenient parser accepts `diff`. Only a worker can tell whether the result applies."""
    try:
        parse_sloppy_diff(diff, repository_paths=(), repository_directory="")
    except DiffError as error:
        cause = "" if str(error) == str(strict_error) else f" {sanitize_line(str(error), _MAX_ERROR_LENGTH)}"
        return f"Preflight cannot repair this.{cause}"
    return "Preflight may repair this."
