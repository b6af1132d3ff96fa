"""Builds a call's title and other short fields from unmasked text.

The daemon masks each field on its own, so a field may contain a secret only in a form that it detects there too.
"""

import json
import re
from typing import Any

from proposals.masking import find_secret_spans, iter_json_spans

_MAX_TITLE_ARGUMENTS = 90  # characters; arguments in the title let the owner tell calls apart in a list
_UNSTORABLE_CHARACTER = re.compile(r"[\0\ud800-\udfff]")


def create_title(label: str, payload: Any) -> str:
    """Return a title that includes `payload` if it is short and has the same secrets as text and as JSON."""
    title = f"Call {label}"
    arguments = json.dumps(payload, ensure_ascii=False, sort_keys=True, default=repr)
    if len(arguments) > _MAX_TITLE_ARGUMENTS or not arguments.isprintable():
        return title
    full_title = f"{title} {arguments}"
    expected = [text[span.start : span.end] for text, found in iter_json_spans(json.loads(arguments)) for span in found]
    detected = find_secret_spans(full_title)
    if any(span.is_ambiguous for span in detected):
        return title
    return full_title if [full_title[span.start : span.end] for span in detected] == expected else title


def truncate_line(text: str, width: int, prefix: str = "") -> str:
    """Return `prefix` and `text`, with whitespace collapsed outside secrets, in at most `width` characters.

    The result ends before any secret that would be split, undetected or ambiguous in it.
    """
    line, expected = _collapse_whitespace(_UNSTORABLE_CHARACTER.sub("\ufffd", text).strip(), prefix)
    end = len(line) if len(line) <= width else width - 1
    while end > 0:
        candidate = line if end == len(line) else f"{line[:end]}…"
        detected = {(span.start, span.end, span.is_ambiguous) for span in find_secret_spans(candidate)}
        mismatches = detected ^ {(start, stop, False) for start, stop in expected if start < end}
        if not mismatches:
            return candidate
        end = min(end - 1, *(start for start, _, _ in mismatches))
    return "…" if line else ""


def _collapse_whitespace(text: str, prefix: str) -> tuple[str, list[tuple[int, int]]]:
    """Return `prefix` and the collapsed `text`, with the start and end index of each secret in that result."""
    line, offset, ranges = prefix, 0, []
    for span in find_secret_spans(text):
        line += re.sub(r"\s+", " ", text[offset : span.start])
        ranges.append((len(line), len(line) + span.end - span.start))
        line += text[span.start : span.end]
        offset = span.end
    return line + re.sub(r"\s+", " ", text[offset:]), ranges
