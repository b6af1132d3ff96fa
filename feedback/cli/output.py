"""Print results to standard output and logs to standard error, escaping agent text for the terminal."""

import io
import json
import logging
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

import click

from proposals.masking import escape_around_masks, escape_hidden_characters, mask_text, mask_value, sanitize_line
from proposals.model.replies import MetricResult, PreflightResult, Similar


def escape_for_terminal(text: str) -> str:
    """Escape control and invisible characters in `text`, leaving mask placeholders intact."""
    return escape_around_masks(text, escape_hidden_characters) if "⟦" in text else escape_hidden_characters(text)


def print_json(objects: Iterable[Any]) -> None:
    """Print `objects` as JSON Lines."""
    encode = json.JSONEncoder(check_circular=False).encode
    # Skip ANSI stripping: JSON has no escape codes.
    click.echo("".join(f"{encode(item)}\n" for item in objects), nl=False, color=True)


def print_lines(lines: Iterable[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal's encoding may lack a character
    click.echo("".join(f"{escape_for_terminal(line)}\n" for line in lines), nl=False)


def indent_lines(text: str, prefix: str = "  | ") -> list[str]:
    """Return the lines of `text` with `prefix`, so that they cannot be mistaken for signoff's own output."""
    return [prefix + line for line in text.split("\n")]


_MASK_BRACKETS = {r"\u27e6": "⟦", r"\u27e7": "⟧"}
_SYSLOG_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


def format_similar_proposal(similar: Similar) -> list[str]:
    """Return the lines that describe a similar proposal and the owner's reason, if there is one."""
    relation = "like" if similar["alike"] else "near"
    header = f"  {relation} {similar['id']} ({similar['status']}): {sanitize_line(similar['what'], 70)}"
    return [header, *(indent_lines(similar["reason"], "    the owner said: ") if similar["reason"] else [])]


def format_preflight(preflight: PreflightResult | None, indent: str = "  ") -> Iterator[str]:
    """Yield the lines for a preflight's status, commit, metrics and reason, or none if there is no preflight."""
    if preflight is None:
        return
    commit = f" on {sanitize_line(preflight['base_commit'], 200)[:12]}" if preflight["base_commit"] else ""
    yield f"{indent}preflight: {preflight['status']}{commit}"
    for name, metric in preflight["metrics"].items():
        yield f"{indent}  {sanitize_line(name, 200)}: {_format_metric(metric)}"
    if preflight["reason"]:
        yield from indent_lines(preflight["reason"], f"{indent}  | ")


def _format_metric(metric: MetricResult) -> str:
    before, after = metric["before"], metric["after"]
    if before is None:
        return f"{after:.10g}"
    direction = (
        "unchanged" if before == after else "better" if (after < before) == metric["lower_is_better"] else "worse"
    )
    return f"{before:.10g} -> {after:.10g} ({direction})"


class _MaskingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return mask_text(super().format(record))


def mask_tracebacks() -> None:
    """Mask secrets in uncaught exceptions and in log records that have no handler."""

    def print_traceback(error: BaseException | None) -> None:
        if not isinstance(error, SystemExit):
            sys.stderr.write(mask_text("".join(traceback.format_exception(error))))

    sys.excepthook = lambda _, error, __: print_traceback(error)
    threading.excepthook = lambda hook_args: print_traceback(hook_args.exc_value)
    if logging.lastResort:
        logging.lastResort.setFormatter(_MaskingFormatter())


class _EventFormatter(logging.Formatter):
    """Formats each event as one text or JSON line.

    With `journal`, a syslog priority prefix replaces the timestamp, which journald adds itself.
    """

    def __init__(self, as_json: bool, journal: bool) -> None:
        super().__init__()
        self._as_json, self._journal = as_json, journal

    def format(self, record: logging.LogRecord) -> str:
        # Masked before they are serialized, because escaping changes the syntax that identifies a secret.
        fields = mask_value(json.loads(json.dumps(getattr(record, "fields", {}), default=str)))
        event, level = mask_text(record.getMessage()), record.levelname.lower()
        timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        prefix = f"<{_SYSLOG_PRIORITIES.get(record.levelno, 7)}>" if self._journal else ""
        if self._as_json:
            header = ({} if self._journal else {"time": timestamp}) | {"level": level, "event": event}
            return prefix + _dump_json(header | fields | header)
        parts = [event, *(f"{name}={_format_log_value(value)}" for name, value in fields.items())]
        return (prefix or f"{timestamp} {level} ") + " ".join(parts)


def _format_log_value(value: Any) -> str:
    """Return `value` unquoted if it is one printable ASCII word, or else as JSON."""
    is_plain = isinstance(value, str) and value.isascii() and value.isprintable() and " " not in value
    return value if is_plain and value else _dump_json(value)


def _dump_json(value: Any) -> str:
    """Return `value` as JSON that is ASCII except for the brackets of masks."""
    return re.sub(r"\\(?:\\|u27e6|u27e7)", lambda escape: _MASK_BRACKETS.get(escape[0], escape[0]), json.dumps(value))


def start_logging(log_format: str = "text") -> None:
    """Send the `signoff` logger's records at INFO and above to standard error, as "text" or "json"."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_EventFormatter(log_format == "json", journal=bool(os.environ.get("JOURNAL_STREAM"))))
    logger = logging.getLogger("signoff")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
