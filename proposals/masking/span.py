"""The location of a secret in a text."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple

MASK_PATTERN = r"⟦[A-Za-z' ]{3,20}, [0-9]{1,7} characters?⟧"


class Span(NamedTuple):
    start: int
    end: int
    kind: str
    is_ambiguous: bool = False  # a mask over it could hide a command
    variable: str = ""  # set for a non-random value, which is ambiguous if this variable is expanded

    @property
    def placeholder(self) -> str:
        length = self.end - self.start
        return f"⟦{self.kind}, {length} character{'s' * (length != 1)}⟧"


def merge_spans(spans: Sequence[Span], *, keep_ambiguous: bool) -> list[Span]:
    """Return sorted, disjoint spans. Of those with the same start, the first in `spans` determines the kind.

    An ambiguous span is dropped if `keep_ambiguous` is set, or if an unambiguous span covers it.
    """
    if not spans:
        return []
    maskable = _merge_overlaps(span for span in spans if not span.is_ambiguous)
    if keep_ambiguous:
        return maskable

    def is_covered(span: Span) -> bool:
        index = bisect_right(maskable, span.start, key=lambda other: other.start)
        return index > 0 and maskable[index - 1].end >= span.end

    return _merge_overlaps([*maskable, *(span for span in spans if not is_covered(span))])


def _merge_overlaps(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: span.start):
        if merged and span.start < (last := merged[-1]).end:
            merged[-1] = Span(last.start, max(span.end, last.end), last.kind, last.is_ambiguous or span.is_ambiguous)
        else:
            merged.append(span)
    return merged
