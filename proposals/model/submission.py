"""Validates submissions against the declared fields, and checks that an issue can display them completely."""

import json
from collections.abc import Iterable
from dataclasses import MISSING
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo

from proposals.errors import InputError
from proposals.masking import escape_hidden_characters, find_ambiguous_secret, sanitize_line
from proposals.model.content import FIELD_METADATA, REVISABLE_FIELDS, SUBMISSION_FIELDS, Content, Delivery
from proposals.model.field_types import resolve_annotations
from proposals.model.fields import MAX_CONTENT_BYTES
from proposals.model.fingerprint import normalise_text
from proposals.model.payload import measure_payload_bytes, split_payload

# Bytes of the content after formatting and placeholders. This bounds the number of continuation comments.
MAX_RENDERED_BYTES = 1024 * 1024
MAX_STATE_BYTES = 256 * 1024
_ITEM_OVERHEAD_BYTES = 100  # bytes of Markdown that the issue adds around one item
_OVERHEAD_BYTES = {"\n": 8, ".": 16, "@": 16, "://": 32}  # the most that each occurrence adds in an issue
_FIELD_TYPES = resolve_annotations(Content) | resolve_annotations(Delivery)


class StrictModel(BaseModel):
    # Building is deferred because a CLI command uses only one or two of the models.
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


def _build_submission_model(names: Iterable[str], fallback_default: Any = ...) -> type[StrictModel]:
    """Build a model of the submission fields in `names`. A field without a default gets `fallback_default`."""
    definitions: dict[str, Any] = {}
    for name in names:
        default, metadata = SUBMISSION_FIELDS[name].default, FIELD_METADATA[name]
        default = fallback_default if default is MISSING else [] if default == () else default
        # Retries are compared by `model_dump`, so advisory fields are excluded from it.
        field = Field(default, description=metadata.description, exclude=metadata.advisory)
        definitions[name] = (_FIELD_TYPES[name], field)
    return create_model("Fields", __base__=StrictModel, **definitions)


class Submission(_build_submission_model(SUBMISSION_FIELDS)):  # type: ignore[misc]
    """The validated fields of one submission: its content and its delivery options."""

    def check_kind(self, location: str) -> None:
        """Raise `InputError` if the fields do not match `kind`, or if two options are equal after normalisation."""
        for name, metadata in FIELD_METADATA.items():
            if metadata.kinds and getattr(self, name) and self.kind not in metadata.kinds:
                raise InputError(
                    f"{location}: field '{name}' is only for the kind {' or '.join(map(repr, metadata.kinds))}"
                )
        if self.kind == "call" and self.tool is None:
            raise InputError(f"{location}: field 'tool' is required for a call")
        if len(set(map(normalise_text, self.options))) < len(self.options):
            raise InputError(f"{location}: field 'options': two options are equal after normalisation")

    def to_content(self) -> Content:
        """Return the submitted `Content`, with duplicate human steps and needs removed."""
        content = Content.extract_from(vars(self))
        return content.merge_gates(content) if content.human_steps or content.needs else content


class Revision(_build_submission_model(REVISABLE_FIELDS, None)):  # type: ignore[misc]
    """The fields that `revise` and a `deepen` handler may change."""

    def apply_to(self, content: Content) -> Content:
        """Return `content` with the fields that this revision sets replaced."""
        changes = {name: getattr(self, name) for name in self.model_fields_set}
        return Content.from_json(content.to_json() | changes)


def validate_input[Model: BaseModel](model: type[Model], value: Any, location: str) -> Model:
    """Validate `value` against `model`. Raise `InputError`, starting with `location`, for up to five errors."""
    if not isinstance(value, dict):
        raise InputError(f'{location}: expected a JSON object, such as {{"what": "Cache the tool list"}}')
    model_fields = model.model_fields
    input_values = {
        k: v
        for k, v in value.items()
        if v is not None or k not in model_fields or _is_null_significant(k, model_fields[k])
    }
    try:
        return model.model_validate(input_values)
    except ValidationError as error:
        messages = [_format_validation_error(detail, model_fields) for detail in error.errors(include_input=False)[:5]]
        raise InputError(f"{location}: {'; '.join(messages)}") from None


def _is_null_significant(name: str, field: FieldInfo) -> bool:
    """Return whether null is a value of the field: for `payload`, or where it overrides a non-null default.

    Elsewhere null is treated as omitted, because language models send it for arguments that they do not set.
    """
    return name == "payload" or (field.default is not None and type(None) in get_args(field.annotation))


def _format_validation_error(detail: Any, field_names: Iterable[str]) -> str:
    """Format one pydantic error `detail`. For an unknown field, suggest the closest of `field_names`."""
    field = sanitize_line(".".join(str(segment) for segment in detail["loc"]), 60)
    if detail["type"] == "extra_forbidden":
        nearest = get_close_matches(field.lower(), field_names, n=1, cutoff=0)[0]
        return f"unknown field '{field}' (the nearest known one is '{nearest}')"
    if detail["type"] == "missing":
        return f"field '{field}' is required"
    return f"field '{field}': {detail['msg'].removeprefix('Value error, ')}"


def _check_total_size(sizes: dict[str, int], limit: int, unit: str, location: str) -> None:
    """Raise `InputError`, naming the largest field, if the sum of `sizes` exceeds `limit`."""
    if (total := sum(sizes.values())) > limit:
        raise InputError(
            f"{location}: field '{max(sizes, key=sizes.__getitem__)}' makes the content too large to show "
            f"({total:,} {unit}; the limit is {limit:,}). Split the proposal."
        )


def check_displayable(content: Content, location: str) -> None:
    """Raise `InputError` if `content` is too large to display or has a secret that cannot be masked."""
    _check_limits(content, location)
    check_secrets(content, location)


def check_secrets(content: Content, location: str) -> None:
    """Raise `InputError` if masking a secret in `content` could hide a command from the owner."""
    values = [(name, text) for name, texts in content.get_quoted_texts().items() for text in texts if text]
    for name, value in [*values, ("payload", content.payload)]:
        if secret := find_ambiguous_secret(value):
            raise InputError(
                f"{location}: field '{name}' contains a secret ({secret.kind}, {secret.end - secret.start} characters) "
                "that cannot be masked without possibly hiding a command from the owner. "
                "Pass it by reference instead, such as an environment variable or a file path."
            )


def _check_limits(content: Content, location: str) -> None:
    """Raise `InputError` if the raw size, the rendered size or `state` exceeds its limit."""
    texts = content.get_quoted_texts() | {
        "needs": [" ".join(content.needs)]
    }  # the issue joins the needs into one paragraph
    sizes = {name: len("".join(field_texts).encode()) for name, field_texts in texts.items()}
    sizes["payload"] = 0 if content.payload is None else measure_payload_bytes(content.payload)
    _check_total_size(sizes, MAX_CONTENT_BYTES, "bytes", location)
    if content.state is not None and len(json.dumps(content.state)) > MAX_STATE_BYTES:
        raise InputError(f"{location}: field 'state' exceeds the limit of {MAX_STATE_BYTES // 1024} KiB")
    if sizes["payload"] <= 256 and sum(sizes.values()) <= 8192:
        return  # content this small cannot exceed the rendered limit, and formatting is slow
    texts["payload"] = [text for part in split_payload(content.payload) for text in (part.key or "", part.text)]
    sizes = {
        name: sum(_estimate_rendered_bytes(text) + _ITEM_OVERHEAD_BYTES for text in field_texts if text)
        for name, field_texts in texts.items()
    }
    _check_total_size(sizes, MAX_RENDERED_BYTES, "bytes after formatting and escaping hidden characters", location)


def _estimate_rendered_bytes(text: str) -> int:
    """Estimate the size of `text` in an issue in bytes, including placeholders, line prefixes and autolinks."""
    return len(escape_hidden_characters(text).encode()) + sum(
        overhead * text.count(substring) for substring, overhead in _OVERHEAD_BYTES.items()
    )
