"""Conversion between a `Proposal` and its row. Fields without a column are stored in the JSON column `course`."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, fields
from operator import itemgetter
from typing import Any

from sqlalchemy import Row

from proposals.ledger.tables import proposals
from proposals.model.content import Content, normalise_label, to_canonical_json
from proposals.model.enums import CauseCode, Verdict
from proposals.model.kinds import KIND_POLICIES
from proposals.model.preflight import Preflight
from proposals.model.proposal import (
    EXECUTION_TRANSITIONS,
    REJECTED_STATUSES,
    UNDECIDED_STATUSES,
    UNFILED_STATUSES,
    Cause,
    Execution,
    ExecutionState,
    JobKind,
    Proposal,
    Receipt,
    Status,
)

# The column or `course` key of each field whose stored name differs.
_STORED_NAMES = {
    "idea_id": "idea",
    "predecessor_id": "earlier",
    "is_reserved": "reserved",
    "has_scoped_keys": "private_keys",
    "pending_content": "pending",
    "has_agent_revision": "corrected",
    "agent_revision_count": "corrections",
    "deepen_count": "rounds",
    "deferred_until": "wake_at",
    "original_id": "original",
    "original_issue_id": "original_issue",
    "review_request_count": "asks",
    "review_cause": "ask",
}
_FIELDS = {
    _STORED_NAMES.get(field.name, field.name): field
    for field in fields(Proposal)
    if field.name not in ("content", "review_status", "execution")
}
_FIELD_BY_COLUMN = {column: field.name for column, field in _FIELDS.items() if column in proposals.c}
_FIELD_BY_COURSE_KEY = {key: field for key, field in _FIELDS.items() if key not in proposals.c}
# Access by index is much faster than by column name.
_get_row_values = itemgetter(*map(proposals.c.keys().index, ["status", "content", "course", *_FIELD_BY_COLUMN]))

_COURSE_DECODERS: dict[str, Callable[[Any], object]] = {
    "receipt": lambda stored: Receipt(**stored | {"verdict": Verdict(stored["verdict"])}),
    "pending": Content.from_json,
    "preflight": Preflight.from_json,
    **dict.fromkeys(("block", "ask", "notice"), lambda stored: Cause(CauseCode(stored["code"]), stored["detail"])),
    **dict.fromkeys(("notes", "owner_steps", "diff_repair"), tuple),
}
_STATUS_BY_VALUE = {status.value: status for status in Status}
_STORED_REVERT_STATES = {
    ExecutionState.PENDING: "asked",
    ExecutionState.CLAIMED: "running",
    ExecutionState.FAILED: "failed",
}
_REVERT_STATE_BY_VALUE = {value: state for state, value in _STORED_REVERT_STATES.items()}
# The execution that each status implies if `course` has neither `revert` nor `answer_unclaimed`.
_EXECUTION_BY_STATUS = {
    **{entry.status: key for key, entry in EXECUTION_TRANSITIONS.items() if key[0] is JobKind.APPROVE},
    Status.REVERTED: (JobKind.REVERT, ExecutionState.SUCCEEDED),
    Status.ANSWERED: (JobKind.ANSWER, ExecutionState.CLAIMED),
}


def hash_payload(payload: Any) -> str:
    return hashlib.sha256(to_canonical_json(payload).encode()).hexdigest()[:32]


def serialize_proposal(proposal: Proposal) -> dict[str, Any]:
    """Return the row for `proposal`. `course` omits the fields that have their default."""
    content, is_refused = proposal.content, proposal.status in REJECTED_STATUSES or proposal.helped is False
    course = _serialize_execution(proposal.execution) | {
        key: value
        for key, field in _FIELD_BY_COURSE_KEY.items()
        if (value := getattr(proposal, field.name)) != field.default
    }
    course |= {key: asdict(value) for key, value in course.items() if isinstance(value, Receipt | Cause | Preflight)}
    if proposal.pending_content:
        course["pending"] = proposal.pending_content.to_json()
    return {column: getattr(proposal, name) for column, name in _FIELD_BY_COLUMN.items()} | {
        "kind": content.kind,
        "status": proposal.status,
        "checked": proposal.preflight is not None and proposal.is_checked,
        "expires_at": proposal.deadline if proposal.deadline and _can_expire(proposal) else None,
        "refused_payload": hash_payload(content.payload) if content.payload and is_refused else None,
        "category": normalise_label(content.category),
        "scope": normalise_label(content.scope),
        "source": content.source.casefold(),
        "content": content.to_json(),
        "course": course,
    }


def deserialize_proposal(row: Row[Any]) -> Proposal:
    stored_status, stored_content, stored_course, *values = _get_row_values(row)
    status, content = _STATUS_BY_VALUE[stored_status], Content.from_json(stored_content)
    record = dict(zip(_FIELD_BY_COLUMN.values(), values, strict=True))
    if stored_course or status not in UNFILED_STATUSES:  # most rows are unfiled, with only defaults
        course = {
            key: _COURSE_DECODERS[key](value) if key in _COURSE_DECODERS else value
            for key, value in stored_course.items()
        }
        record |= {_FIELDS[key].name: value for key, value in course.items() if key in _FIELDS}
        record["execution"] = _deserialize_execution(status, content, course)
    return Proposal(**record, content=content, review_status=None if status in _EXECUTION_BY_STATUS else status)


def _serialize_execution(execution: Execution) -> dict[str, Any]:
    """Return the `course` entries for the parts of `execution` that the `status` column does not imply."""
    entries = {
        "revert": execution.is_reverting and _STORED_REVERT_STATES[execution.state],
        "answer_unclaimed": execution.has_pending_answer,
        "claims": execution.claim_count,
        "block": execution.failure,
        "answer": execution.answer,
    }
    return {key: value for key, value in entries.items() if value or value == ""}


def _deserialize_execution(status: Status, content: Content, course: dict[str, Any]) -> Execution:
    kind, state = _EXECUTION_BY_STATUS.get(status, (JobKind.APPROVE, ExecutionState.IDLE))
    if "revert" in course:
        kind, state = JobKind.REVERT, _REVERT_STATE_BY_VALUE[course["revert"]]
    elif course.get("answer_unclaimed"):
        state = ExecutionState.PENDING
    elif state is ExecutionState.FAILED and KIND_POLICIES[content.kind].takes_answer:
        kind = JobKind.ANSWER
    return Execution(kind, state, course.get("claims", 0), course.get("block"), course.get("answer"))


def _can_expire(request: Proposal) -> bool:
    """Return whether the deadline applies in the current status. An approval expires only if the agent set it."""
    has_explicit_deadline = request.content.expires_in_seconds is not None
    return request.status in UNDECIDED_STATUSES | UNFILED_STATUSES or (
        has_explicit_deadline and request.status is Status.APPROVED
    )
