"""The pydantic types of submission fields and operation arguments.

Clients must start without importing pydantic, so the modules that they import defer their annotations and import these
types only under `TYPE_CHECKING`. `resolve_annotations` evaluates the annotations where validation runs.
"""

import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal, get_args, get_type_hints

from pydantic import AfterValidator, Field, GetPydanticSchema

from proposals.model.fields import MAX_CONTENT_BYTES, MAX_ITEMS, MAX_LABEL_LENGTH
from proposals.model.fingerprint import normalise_text
from proposals.model.parsing import MAX_DEPTH


def resolve_annotations(declaration: Any, **extra_names: Any) -> dict[str, Any]:
    """Evaluate the annotations of a class or function, which may also use `extra_names` and this module's names."""
    return get_type_hints(declaration, localns=globals() | extra_names, include_extras=True)


def restrict_to(values: Iterable[str]) -> GetPydanticSchema:
    """Return an annotation that validates a string as a `Literal` of `values`, such as the members of a `StrEnum`."""
    return GetPydanticSchema(lambda _, handler: handler(Literal[*map(str, values)]))


def _validate_storable(text: str) -> str:
    """Return `text`, or raise `ValueError` if it contains a NUL character or a lone surrogate."""
    if "\0" in text:
        raise ValueError("contains a NUL character")
    text.encode()  # raises UnicodeEncodeError for a lone surrogate
    return text


def _validate_not_blank(text: str) -> str:
    """Return `text`, or raise `ValueError` if it has no visible characters."""
    if not normalise_text(text):
        raise ValueError("must not be blank")
    return text


def _validate_json(value: Any, depth: int = 1) -> Any:
    """Return `value`, or raise `ValueError` unless it is JSON with string keys and at most `MAX_DEPTH` levels."""
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise ValueError(f"nesting depth exceeds the limit of {MAX_DEPTH}")
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise ValueError("contains an object key that is not a string")
        for item in value.values() if isinstance(value, dict) else value:
            _validate_json(item, depth + 1)
    if depth == 1 and value is not None:
        try:
            json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"is not JSON-serializable ({error})") from None
    return value


# Validates a tuple or `Sequence` as a list, which is how it arrives in JSON.
AS_LIST = GetPydanticSchema(lambda source, handler: handler(list[get_args(source)[0]]))  # type: ignore[misc]
NOT_BLANK = AfterValidator(_validate_not_blank)
_STORABLE, _STRIPPED = AfterValidator(_validate_storable), AfterValidator(str.strip)

Text = Annotated[str, Field(max_length=MAX_CONTENT_BYTES), _STORABLE, _STRIPPED]
Label = Annotated[str, Field(max_length=MAX_LABEL_LENGTH), _STORABLE, _STRIPPED]
Name = Annotated[str, Field(min_length=1, max_length=MAX_LABEL_LENGTH), _STORABLE]
TextList = Annotated[tuple[Text, ...], AS_LIST, Field(max_length=MAX_ITEMS)]
ShortTextList = Annotated[
    tuple[Annotated[Text, NOT_BLANK, Field(max_length=2000)], ...], AS_LIST, Field(max_length=MAX_ITEMS)
]
Json = Annotated[Any, AfterValidator(_validate_json)]

Reference = Annotated[Name, Field(description="A proposal's id, or its issue's identifier, such as ENG-12.")]
JobId = Annotated[Name, Field(description="The claimed job's `job`.")]
LeaseToken = Annotated[Name, Field(description="The claimed job's `token`.")]
LeaseSeconds = Annotated[
    float,
    Field(
        gt=0,
        le=86_400,
        description="How long the job stays yours. An approval whose lease runs out goes back to the owner.",
    ),
]
