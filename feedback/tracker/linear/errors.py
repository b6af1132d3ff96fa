"""Converts a Linear response to data or an exception, based on its body: most errors have HTTP status 200 or 400."""

from typing import Any

from pydantic import BaseModel, Field, ValidationError

from feedback.tracker.protocol import (
    CredentialError,
    DeclinedError,
    IssueCapError,
    MissingError,
    RateLimitedError,
    TrackerError,
    UnavailableError,
)
from proposals.masking import mask_text

INVALID_CREDENTIAL_MESSAGE = (
    "Linear does not accept the credential. Check linear.api_key, or linear.client_id and "
    "linear.client_secret and that the OAuth app has client credentials enabled."
)
_TRANSIENT_ERROR_TYPES = {"internal error", "lock timeout", "network error", "bootstrap error", "internal server error"}
_PERMANENT_ERROR_TYPES = {
    "invalid input",
    "input error",
    "forbidden",
    "feature not accessible",
    "user error",
    "graphql error",
}


class ExistsError(DeclinedError):
    """Linear reports that the resource already exists. The report can be false, so callers must verify it."""


class TooComplexError(DeclinedError):
    """The query exceeds Linear's complexity limit."""


class _ErrorExtensions(BaseModel):
    type: str | None = None
    code: str | None = None
    user_error: bool | None = Field(default=None, alias="userError")
    detail: str | None = Field(default=None, alias="userPresentableMessage")


class _ErrorEntry(BaseModel):
    message: str = ""
    extensions: _ErrorExtensions | None = None


def extract_response_data(status: int, body: object, wait_seconds: float) -> dict[str, Any]:
    """Return the response's `data`, or raise the matching `TrackerError`.

    Data that accompanies errors is incomplete, and is discarded. `wait_seconds` is the delay for a rate-limit error.
    """
    envelope = body if isinstance(body, dict) else {}
    errors, data = envelope.get("errors"), envelope.get("data")
    if status == 200 and not errors and isinstance(data, dict):
        return data
    try:
        entries = [_ErrorEntry.model_validate(error) for error in errors] if isinstance(errors, list) else []
    except ValidationError:
        entries = []
    failures = [_classify_error(status, entry, wait_seconds) for entry in entries]
    # Errors that affect every request take precedence over errors specific to this one.
    for error_class in (CredentialError, RateLimitedError, UnavailableError, TrackerError):
        for failure in failures:
            if isinstance(failure, error_class):
                raise failure
    if status == 401 and isinstance(body, dict):
        raise CredentialError(INVALID_CREDENTIAL_MESSAGE)
    if status == 429:
        raise RateLimitedError("Linear's rate limit is exhausted.", wait_seconds)
    raise UnavailableError(f"Linear returned no valid response (HTTP {status}).")


def _classify_error(status: int, entry: _ErrorEntry, wait_seconds: float) -> TrackerError:
    extensions = entry.extensions or _ErrorExtensions()
    error_types = {
        error_type.lower().replace("_", " ") for error_type in (extensions.type, extensions.code) if error_type
    }
    detail = "; ".join(dict.fromkeys(filter(None, (entry.message, extensions.detail))))
    detail = "".join(char if char.isprintable() else " " for char in mask_text(detail)[:400])
    text = detail.lower()
    if "ratelimited" in error_types or status == 429:
        return RateLimitedError("Linear's rate limit is exhausted.", wait_seconds)
    if "authentication error" in error_types or status == 401:
        return CredentialError(INVALID_CREDENTIAL_MESSAGE)
    if "usage limit exceeded" in error_types:
        return IssueCapError(f"Linear's plan allows no more issues; archive some or upgrade ({detail}).")
    is_permanent = error_types & _PERMANENT_ERROR_TYPES or extensions.user_error or status in (400, 403)
    if status >= 500 or error_types & _TRANSIENT_ERROR_TYPES or not is_permanent:
        return UnavailableError(f"Linear failed (HTTP {status}): {detail}")
    message = f"Linear refused: {detail}"
    if "too complex" in text:
        return TooComplexError(message)
    if "conflict on insert" in text or ("with id" in text and "already exists" in text):
        return ExistsError(message)
    if "not found" in text or "could not find" in text:
        return MissingError(message)
    return DeclinedError(message)
