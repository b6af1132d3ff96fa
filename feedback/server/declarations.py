"""The operations that the daemon serves: the agent's own, and the report, which `proposals` cannot import."""

from typing import Any

from proposals import declarations
from proposals.operations import Operations


def get_report(operations: Operations, options: dict[str, Any] | None = None) -> dict[str, Any]:
    """How often the owner accepts proposals: overall, by week and by class, with the top rejections."""
    from feedback.reports.endpoint import handle_report_request  # deferred: no other operation needs these modules

    return handle_report_request(operations, options or {})


OPERATIONS = declarations.OPERATIONS | {"report": declarations.Operation(get_report, "report", read_only=True)}
