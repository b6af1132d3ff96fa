"""Structured logging of named events. The application configures the handlers and the format."""

import logging
from typing import Any

_logger = logging.getLogger("signoff")
_logger.addHandler(logging.NullHandler())


def log_event(event: str, level: int = logging.INFO, /, **fields: Any) -> None:
    _logger.log(level, event, extra={"fields": fields})


def get_trace_id(proposal_id: str) -> str:
    """Return the trace id that correlates all log events of one proposal."""
    return f"system:feedback:{proposal_id}"
