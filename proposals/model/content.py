"""The declarations of all submission fields. A job carries the `Content`, which is frozen at filing."""

# ruff: noqa: RUF009 - `declare_field` returns a dataclass field

from __future__ import annotations

import hashlib
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from itertools import count, product
from operator import attrgetter
from string import ascii_uppercase
from typing import TYPE_CHECKING, Annotated, Any, Self

from proposals.model.fields import FieldMetadata, declare_field
from proposals.model.fingerprint import compute_fingerprint
from proposals.times import DAY

if TYPE_CHECKING:
    from pydantic import Field

    from proposals.model.field_types import (
        AS_LIST,
        NOT_BLANK,
        Json,
        Label,
        Name,
        ShortTextList,
        Text,
        TextList,
        restrict_to,
    )

_NUMBER_WORD = re.compile(
    r"zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|dozen|once|twice"
    r"|first|second|third|(?:four|fif|six|seven|eigh|nin|ten)th"
)


# If `state` is this value, or has it as its only key, only a claim that names the proposal gets its jobs.
RESERVED_STATE_MARKER = "signoff:reserved"


class Kind(StrEnum):
    PROPOSAL = "proposal"
    CALL = "call"
    QUESTION = "question"


def normalise_label(label: str) -> str:
    """Return a category or scope in the form used for comparison: NFKC-normalised and case-folded."""
    return unicodedata.normalize("NFKC", label).casefold()


def get_option_labels(options: Sequence[str]) -> list[str]:
    """Return the label that the issue shows for each option: 1, 2…, or A, B… if any option contains a number.

    A letter that occurs as a word in another option is skipped, so that an answer is unambiguous.
    """
    word_sets = [set(re.findall(r"[^\W_]+", normalise_label(option))) for option in options]
    if not any(
        _NUMBER_WORD.fullmatch(word) or any(map(str.isnumeric, word))
        for option_words in word_sets
        for word in option_words
    ):
        return [str(number) for number in range(1, len(options) + 1)]
    # After Z, use consonants only, so that no label spells a word such as "no" or "ok".
    letter_labels = (
        "".join(letters)
        for length in count(1)
        for letters in product(ascii_uppercase if length == 1 else "BCDFGHJLMPQRSTVWXZ", repeat=length)
    )
    labels: list[str] = []
    for index in range(len(options)):
        other_words = set().union(*word_sets[:index], *word_sets[index + 1 :])
        labels.append(next(label for label in letter_labels if label.lower() not in other_words))
    return labels


def to_canonical_json(value: Any) -> str:
    """Serialise `value` as compact JSON with sorted keys, for hashing and comparison."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


_GATED_KINDS = (Kind.PROPOSAL.value, Kind.CALL.value)
_REQUEST_KINDS = (Kind.CALL.value, Kind.QUESTION.value)
# The issue body describes these fields or, for `payload`, formats it separately. It quotes every other field.
_UNQUOTED_FIELDS = ("kind", "expires_in_seconds", "state", "payload")


@dataclass(init=False, eq=False, repr=False)
class Delivery:
    """The submission fields that control intake. They are not included in jobs."""

    key: Name | None = declare_field("Your stable name for the idea.", None)
    same_as: Name | None = declare_field(
        "The id of the proposal that this one rewords.", None, option="--same-as ID", advisory=True
    )
    request_id: Name | None = declare_field("An idempotency key, so that a retry counts once.", None)
    promote: bool = declare_field("File it without waiting for more sightings.", False, option_type=bool)


@dataclass(frozen=True, slots=True)
class Content:
    """The fields that the owner decides on.

    Validation, the size check, the CLI, the MCP schema and the issue body are all derived from these declarations.
    """

    what: Annotated[Text, NOT_BLANK] = declare_field(
        "The change, the purpose of the call, or the question, in one sentence.", revisable=True
    )
    why: Text = declare_field("The reason for the change.", "", revisable=True)
    how: Text = declare_field("How to make the change.", "", revisable=True)
    category: Label = declare_field("A free label, for reports and ranking.", "")
    scope: Label = declare_field("A free label for what the change affects.", "")
    source: Label = declare_field("The submitting agent's name.", "")
    evidence: TextList = declare_field("Short supporting facts.", (), revisable=True)
    payload: Json = declare_field(
        "Any JSON: the exact data to apply, or all the tool's arguments. The owner sees it in full.",
        None,
        revisable=True,
        option_type=object,
    )
    thread: Name | None = declare_field("Your conversation or task. Returned with every job.", None)
    state: Json = declare_field("Any JSON needed to resume. Returned with every job.", None, option_type=object)
    human_steps: ShortTextList = declare_field(
        "Manual work to do first, such as provisioning a secret. Once filed, no step can be removed.",
        (),
        kinds=_GATED_KINDS,
        revisable=True,
        option="--human-step",
    )
    needs: Annotated[tuple[Name, ...], AS_LIST, Field(max_length=1000)] = (
        declare_field(  # contains only ids after filing
            "Ids or keys of proposals that must be applied first. Once filed, no need can be removed.",
            (),
            kinds=_GATED_KINDS,
            revisable=True,
            option="--needs ID_OR_KEY",
        )
    )
    kind: Annotated[str, restrict_to(Kind)] = declare_field(
        "proposal (the default), call or question.", Kind.PROPOSAL.value
    )
    tool: Annotated[Name, NOT_BLANK] | None = declare_field(
        "The name of the tool to run.", None, kinds=[Kind.CALL.value]
    )
    options: ShortTextList = declare_field(
        "The answers to choose from. Omit for free text.", (), kinds=[Kind.QUESTION.value], option="--option"
    )
    expires_in_seconds: Annotated[float, Field(gt=0, le=366 * DAY)] | None = declare_field(
        "How long the owner has to reply.", None, kinds=_REQUEST_KINDS, option_type=float
    )

    @property
    def is_request(self) -> bool:
        """Whether this is a call or question. Each request is independent, and an agent is waiting for it."""
        return self.kind != Kind.PROPOSAL

    @property
    def is_reserved(self) -> bool:
        """Whether only a claim that names the proposal may get its jobs."""
        return self.state == RESERVED_STATE_MARKER or (
            isinstance(self.state, dict) and self.state.keys() == {RESERVED_STATE_MARKER}
        )

    @property
    def fingerprint(self) -> str:
        """The hash that a rejection applies to: of `what` or, for a request, of its kind, thread and arguments."""
        if not self.is_request:
            return compute_fingerprint(self.what)
        request_fields = [self.tool, self.payload] if self.kind == Kind.CALL else [self.what, self.options]
        return hashlib.sha256(to_canonical_json([self.kind, self.thread, *request_fields]).encode()).hexdigest()[:32]

    def merge_gates(self, other: Content) -> Content:
        """Return a copy with the human steps and needs of `other` added, without duplicates.

        Gates only accumulate, so that no submission can remove one.
        """
        first_by_fingerprint = {
            compute_fingerprint(step): step for step in reversed(self.human_steps + other.human_steps)
        }
        unique_steps = tuple(
            dict.fromkeys(
                step
                for step in self.human_steps + other.human_steps
                if first_by_fingerprint[compute_fingerprint(step)] == step
            )
        )
        return replace(self, human_steps=unique_steps, needs=tuple(dict.fromkeys(self.needs + other.needs)))

    @property
    def digest(self) -> str:
        """The SHA-256 hash that identifies this revision of the content."""
        # Fields with default values are omitted, so that adding a field does not change stored digests.
        non_default_values = {f.name: value for f in _FIELDS if (value := getattr(self, f.name)) != f.default}
        return hashlib.sha256(to_canonical_json(non_default_values).encode()).hexdigest()

    def get_quoted_texts(self) -> dict[str, Sequence[str]]:
        """Return the strings of each field that the issue body quotes, by field name."""
        return {name: _to_strings(getattr(self, name)) for name in _FIELD_NAMES if name not in _UNQUOTED_FIELDS}

    def to_json(self) -> dict[str, Any]:
        data = dict(zip(_FIELD_NAMES, _get_field_values(self), strict=True))
        for name in _LIST_FIELDS:
            data[name] = list(data[name])
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        values = data.copy()
        for name in _LIST_FIELDS:
            values[name] = tuple(data.get(name, ()))
        return cls(**values)

    @classmethod
    def extract_from(cls, data: Mapping[str, Any]) -> Self:
        """Build the content from the content keys of `data`, such as a reply or job, ignoring all other keys."""
        return cls.from_json({name: data[name] for name in _FIELD_NAMES if name in data})


def _to_strings(value: Any) -> list[str]:
    """Return a field's value as a list of strings, serialising non-string items as JSON."""
    items = value if isinstance(value, tuple) else () if value is None else (value,)
    return [item if isinstance(item, str) else to_canonical_json(item) for item in items]


_FIELDS = fields(Content)
_FIELD_NAMES = [f.name for f in _FIELDS]
_get_field_values = attrgetter(*_FIELD_NAMES)
_LIST_FIELDS = [f.name for f in _FIELDS if f.default == ()]

SUBMISSION_FIELDS = {field.name: field for field in (*_FIELDS, *fields(Delivery))}
FIELD_METADATA: dict[str, FieldMetadata] = {
    name: field.metadata[FieldMetadata] for name, field in SUBMISSION_FIELDS.items()
}
REVISABLE_FIELDS = [name for name, metadata in FIELD_METADATA.items() if metadata.revisable]
