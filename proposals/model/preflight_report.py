"""Converts a preflight handler's untrusted output to a bounded, masked record. No output raises an error."""

import json
import re
import sys
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from proposals.masking import mask_text, sanitize_line
from proposals.model.enums import CauseCode
from proposals.model.preflight import MAX_METRIC_NAME_LENGTH, MAX_METRICS, FileSize, Metric, Preflight, PreflightStatus
from proposals.model.proposal import Cause

MAX_REASON_LENGTH, MAX_FILES, MAX_PATH_LENGTH = 2000, 50, 200
_MASKING_MARGIN = 32 * 1024  # characters masked beyond a limit, so that a secret that spans the limit is detected
_MAX_FILE_BYTES = 2**53
_COMMIT_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/+-]{0,99}")
_NO_REASON = "The handler gave no reason."
_LEASES_EXPIRED = "The worker's lease expired on every attempt."


class PreflightReport(NamedTuple):
    result: Preflight
    diff: str | None = None  # must replace the payload's diff
    normalized_diff: str | None = None  # may replace it before filing


def parse_report(output: str, digest: str) -> PreflightReport:
    """Return the report in the `output` of a handler that succeeded on the content with `digest`.

    A malformed key is ignored, except `status`: it may have meant either result, so the content is left unchecked.
    """
    data = _parse_json_object(output)
    reason = _sanitize_reason(data["reason"]) if isinstance(data.get("reason"), str) else ""
    commit = data.get("base_commit")
    is_valid_commit = isinstance(commit, str) and _COMMIT_PATTERN.fullmatch(commit) and mask_text(commit) == commit
    result = Preflight(
        digest,
        PreflightStatus.PASSED,
        reason,
        commit if is_valid_commit else None,
        _parse_metrics(data.get("metrics")),
        _parse_files(data.get("files")),
    )
    match data.get("status"):
        case None | "passed":
            return PreflightReport(result, _get_diff(data, "diff"), _get_diff(data, "normalized_diff"))
        case "failed":
            return PreflightReport(replace(result, status=PreflightStatus.FAILED, reason=reason or _NO_REASON))
    reason = _sanitize_reason(f'The handler\'s `status` is neither "passed" nor "failed". {reason}')
    return PreflightReport(Preflight(digest, PreflightStatus.PENDING, reason, result.base_commit))


def build_failure_report(cause: Cause, digest: str) -> PreflightReport:
    """Return the report for a job that ended with `cause`. Only a handler's own failure fails the content."""
    status = PreflightStatus.FAILED if cause.code is CauseCode.HANDLER_FAILED else PreflightStatus.PENDING
    reason = _LEASES_EXPIRED if cause.code is CauseCode.LEASE_EXPIRED else _sanitize_reason(cause.detail)
    return PreflightReport(Preflight(digest, status, reason or _NO_REASON))


def _parse_json_object(output: str) -> dict[str, Any]:
    """Return `output` as a JSON object, or an empty dict. Lenient, so that an invalid metric cannot hide `status`."""
    try:
        value = json.loads(output.removeprefix("\ufeff"), parse_int=float, strict=False)
    except ValueError, RecursionError:
        return {}
    return value if isinstance(value, dict) else {}


def _get_diff(data: dict[str, Any], key: str) -> str | None:
    diff = data.get(key)
    return diff if isinstance(diff, str) and diff.strip() else None


def _sanitize_reason(text: str) -> str:
    """Return `text` masked, truncated, and without NUL or lone surrogates, which cannot be stored."""
    storable = text.strip()[: MAX_REASON_LENGTH + _MASKING_MARGIN].replace("\0", "").encode(errors="replace").decode()
    return mask_text(storable)[:MAX_REASON_LENGTH]


def _sanitize_name(text: str, width: int) -> str:
    return sanitize_line(text[: width + _MASKING_MARGIN], width)


def _parse_number(value: Any) -> float | None:
    """Return `value` if it is a finite number, and otherwise None. The parser returns every number as a float."""
    return value if isinstance(value, float) and abs(value) <= sys.float_info.max else None


def _parse_metrics(value: Any) -> tuple[Metric, ...]:
    metrics: dict[str, Metric] = {}
    for raw_name, entry in islice(value.items(), MAX_METRICS) if isinstance(value, dict) else ():
        fields = entry if isinstance(entry, dict) else {"after": entry}
        name, after = _sanitize_name(raw_name, MAX_METRIC_NAME_LENGTH), _parse_number(fields.get("after"))
        if name and after is not None:
            before = _parse_number(fields.get("before"))
            metrics.setdefault(name, Metric(name, before, after, fields.get("lower_is_better") is True))
    return tuple(metrics.values())


def _parse_files(value: Any) -> tuple[FileSize, ...]:
    files = []
    for entry in value[:MAX_FILES] if isinstance(value, list) else ():
        match entry:
            case {"path": str(path), "bytes_before": float(before), "bytes_after": float(after)} if path.strip():
                if all(0 <= size <= _MAX_FILE_BYTES for size in (before, after)):
                    files.append(FileSize(_sanitize_name(path, MAX_PATH_LENGTH), int(before), int(after)))
    return tuple(files)
