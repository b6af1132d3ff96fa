"""Parses the output of `signoff rejections --json` for `adopt --file`."""

import json
import re
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from feedback.admin.adoption import RejectedIdea, build_wording, sanitize_text
from proposals.errors import InputError
from proposals.ledger.issues import FILE_ISSUE_ID_PREFIX
from proposals.masking import sanitize_line
from proposals.model.content import Content
from proposals.model.parsing import MAX_BYTES, read_submissions
from proposals.model.submission import validate_input
from proposals.workflow.ideas import format_wording_name, list_key_names

_PROPOSAL_ONLY_FIELDS = {"how", "payload", "promote", "waiting_for"}  # of a submission or of `list --json`


class _Model(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Issue(_Model):
    identifier: str | None = None
    url: str | None = None


class _Wording(_Model):
    what: str
    why: str = ""


class _Key(_Model):
    key: str
    source: str | None = None


class _Entry(_Model):
    """One rejection. Version 0.2.0 wrote none of the fields after `at`."""

    what: str
    id: str = ""
    status: Literal["rejected", "abandoned", "duplicate", "applied", "reverted", "blocked"] = "rejected"
    reason: str = ""
    category: str = ""
    at: datetime | None = None
    source: str = ""
    issue: _Issue = _Issue()
    wordings: list[_Wording] = []
    keys: list[_Key] = []
    fingerprints: list[str] = []


def parse_rejection_file(data: bytes, name: str, now: float) -> list[RejectedIdea]:
    """Return the rejections in `data`, which is JSON Lines or an array. Raise `InputError` if any is invalid."""
    if len(data) > MAX_BYTES:
        raise InputError(f"{name}: larger than {MAX_BYTES // 2**20} MiB; split it")
    try:
        text = data.decode(json.detect_encoding(data))  # Windows PowerShell redirects output as UTF-16
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: not valid {error.encoding.upper()}; save it as UTF-8") from None
    if text.strip() in ("", "[]"):
        return []
    return [_parse_entry(value, location, now) for location, value in read_submissions(text.encode(), name)]


def _parse_entry(value: Any, location: str, now: float) -> RejectedIdea:
    if not isinstance(value, dict) or value.keys() & _PROPOSAL_ONLY_FIELDS:
        raise InputError(f"{location}: not a rejection; expected the output of `signoff rejections --json`")
    entry = validate_input(_Entry, value, location)
    wordings = [build_wording(sanitize_text(other.what), sanitize_text(other.why)) for other in entry.wordings]
    content = Content(
        sanitize_text(entry.what), category=sanitize_text(entry.category), source=sanitize_text(entry.source)
    )
    reference = sanitize_line(entry.id, 100) or content.fingerprint[:12]
    rejected_at = min(entry.at.timestamp(), now) if entry.at and entry.at.year >= 1970 else now
    return RejectedIdea(
        issue={
            "id": FILE_ISSUE_ID_PREFIX + reference,
            "identifier": sanitize_line(entry.issue.identifier or reference, 100),
            "url": sanitize_line(entry.issue.url or "", 500),
        },
        content=content,
        reason=sanitize_text(entry.reason),
        created_at=rejected_at,
        rejected_at=rejected_at,
        other_wordings=wordings,
        other_names=[
            *(list_key_names(sanitize_text(key.key), key.source)[0] for key in entry.keys),
            *(format_wording_name(sanitize_text(fingerprint)) for fingerprint in entry.fingerprints),
        ],
        preferred_id=entry.id if re.fullmatch(r"p-[0-9a-f]{12}", entry.id) else None,
    )
