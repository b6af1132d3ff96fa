"""Renders the header of a proposal's issue: the preflight result and the conflicting proposals.

The header describes the content and is not part of it, so it can change while a revision is under review. Worker text
appears only in block quotes, which wrap on a phone.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from feedback.rendering import quoting
from proposals.masking import truncate_escaped
from proposals.model.diff import get_payload_diff
from proposals.model.preflight import MAX_METRIC_NAME_LENGTH, FileSize, Metric, Preflight, PreflightStatus
from proposals.model.proposal import Proposal

MAX_LISTED_CONFLICTS = 10
_MAX_LISTED_FILES, _MAX_PATH_LENGTH = 10, 120
_MAX_REASON_LINES, _MAX_REASON_LENGTH = 8, 900
_COMMIT_ID = re.compile(r"[0-9a-f]{7,64}")
_COMMIT_ID_LENGTH = 12
_PLAIN_PATH = re.compile(r"(?!.*linear\.app)[\w ./-]+", re.ASCII | re.IGNORECASE)


def render_header(proposal: Proposal, conflicts: Sequence[str]) -> list[str]:
    """Return the header's Markdown blocks, if any. `conflicts` are the identifiers of the conflicting issues."""
    return [*_render_preflight(proposal), *_render_conflicts(conflicts)]


def compute_header_checksum(proposal: Proposal, conflicts: Sequence[str]) -> str:
    """Return a hash of the header, or "" if it is empty. The commit id is omitted, so a new one causes no write."""
    preflight = proposal.preflight and replace(proposal.preflight, base_commit=None)
    text = "\n\n".join(render_header(replace(proposal, preflight=preflight), conflicts))
    return text and hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def render_reason(reason: str) -> list[str]:
    """Return a worker's `reason` as a truncated block quote, or no block if it is blank."""
    lines = [line for line in quoting.sanitize_output(reason).split("\n") if line.strip()]
    if len(lines) > _MAX_REASON_LINES:  # the last lines are kept, because a command's output ends with its error
        lines[_MAX_REASON_LINES // 2 - 1 : -_MAX_REASON_LINES // 2] = ["…"]
    max_length = _MAX_REASON_LENGTH if sum(map(len, lines)) <= _MAX_REASON_LENGTH else _MAX_REASON_LENGTH // len(lines)
    return _quote_lines([truncate_escaped(line, max_length) for line in lines])


def _render_preflight(proposal: Proposal) -> Iterator[str]:
    if proposal.preflight is None:
        return
    preflight = proposal.get_preflight(proposal.content)
    if proposal.pending_content and proposal.has_failed_preflight:
        yield "**The agent's new revision failed its preflight,** so it is not shown. The worker reports:"
        yield from render_reason(proposal.preflight.reason)
    elif proposal.pending_content:
        yield "**The agent has revised this.** You will be asked when the new revision is shown here."
    elif preflight and preflight.status is not PreflightStatus.PENDING:
        yield from _render_result(preflight, has_diff=get_payload_diff(proposal.content.payload) is not None)
    elif preflight and preflight.reason:
        yield "**This is unchecked.** The worker reports that it could not check it:"
        yield from render_reason(preflight.reason)
    else:
        yield "**This is unchecked.** No worker has checked it yet."


def _render_result(preflight: Preflight, has_diff: bool) -> Iterator[str]:
    """Yield the blocks for a preflight that passed or failed."""
    commit = preflight.base_commit or ""
    is_commit_id = bool(_COMMIT_ID.fullmatch(commit))
    commit_clause = f" on commit `{commit[:_COMMIT_ID_LENGTH]}`" if is_commit_id else ""
    outcome = "The diff applies" if has_diff else "Preflight passed"
    if preflight.status is PreflightStatus.FAILED:
        outcome = "Preflight failed"
    yield f"**{outcome}**{commit_clause}, as reported by the worker."
    yield from _quote_lines([_format_metric(metric) for metric in preflight.metrics])
    yield from render_reason(preflight.reason)
    if preflight.files:
        yield "  \n".join(map(_quote_file_size, preflight.files[:_MAX_LISTED_FILES]))
    if unlisted := preflight.files[_MAX_LISTED_FILES:]:
        growth = sum(file.bytes_after - file.bytes_before for file in unlisted)
        yield f"Other files ({len(unlisted)}): {growth:+,} bytes."
    if commit and not is_commit_id:
        yield from _quote_lines([f"Base: {_sanitize_name(commit, MAX_METRIC_NAME_LENGTH)}"])


def _render_conflicts(conflicts: Sequence[str]) -> Iterator[str]:
    if conflicts:
        overflow = " and others" if len(conflicts) > MAX_LISTED_CONFLICTS else ""
        yield (
            f"**This changes the same lines as** {', '.join(conflicts[:MAX_LISTED_CONFLICTS])}{overflow}. "
            "If one is applied, the rest may no longer apply."
        )


def _format_metric(metric: Metric) -> str:
    name, before, after = _sanitize_name(metric.name, MAX_METRIC_NAME_LENGTH), metric.before, metric.after
    if before is None:
        return f"{name}: {_format_number(after)} (no earlier value)"
    if before == after:
        return f"{name}: {_format_number(before)} → {_format_number(after)} (unchanged)"
    # Two different values must not be rounded to the same text.
    digits = next((count for count in range(4, 17) if f"{before:.{count}g}" != f"{after:.{count}g}"), 17)
    direction = "better" if (after < before) == metric.lower_is_better else "worse"
    return f"{name}: {_format_number(before, digits)} → {_format_number(after, digits)} ({direction})"


def _format_number(value: float, significant_digits: int = 4) -> str:
    """Return `value` with at least `significant_digits`, and with its whole integer part if that is below 1e15."""
    integer_digits = len(f"{abs(value):.0f}")
    return f"{value:.{max(significant_digits, integer_digits if integer_digits <= 15 else 0)}g}"


def _quote_file_size(file: FileSize) -> str:
    """Return a block quote line with the growth, which unlike the two sizes is unaffected by other commits."""
    growth = file.bytes_after - file.bytes_before
    change = f"{growth:+,} {'byte' if abs(growth) == 1 else 'bytes'}" if growth else "same size"
    if _PLAIN_PATH.fullmatch(path := _sanitize_name(file.path, _MAX_PATH_LENGTH)):
        return f"> `{path}`: {change}"  # outside a code span, Linear links a name such as prompt.md
    return quoting.format_quote(quoting.SanitizedText(f"{path}: {change}"))


def _sanitize_name(name: str, max_length: int) -> str:
    return truncate_escaped(" ".join(quoting.sanitize_output(name).split()), max_length)


def _quote_lines(sanitized_lines: Sequence[str]) -> list[str]:
    return [quoting.format_quote(quoting.SanitizedText("\n".join(sanitized_lines)))] if sanitized_lines else []
