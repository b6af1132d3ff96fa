"""Runs every detector on a text, and finds the variables that it expands, in time linear in the text's length."""

import re
from collections.abc import Iterable
from functools import lru_cache

from proposals.masking.assignments import find_assigned_secrets
from proposals.masking.formats import find_formatted_secrets
from proposals.masking.json_values import find_embedded_json_secrets
from proposals.masking.names import KEYWORD_PATTERN, classify_name
from proposals.masking.options import find_option_secrets
from proposals.masking.private_keys import find_private_keys
from proposals.masking.span import Span
from proposals.masking.urls import find_url_secrets

_MIN_TEXT_LENGTH = len("pw=x")
# The more specific kinds come first.
_DETECTORS = (
    find_formatted_secrets,
    find_private_keys,
    find_url_secrets,
    find_assigned_secrets,
    find_option_secrets,
    find_embedded_json_secrets,
)
_EXPANSION = re.compile(
    r"(?:\$env:|\$\{\{ ?env\.|\$[{(]?!?(?!printenv )|%(?=\w{1,100}+%)|printenv |(?:environ\[|getenv\()[\"'])"
    r"(?P<variable>\w++)(?![\"']\] ?=[^=])(?P<assignment>(?= ?= ?[\"']))?"
)
_ALIAS = re.compile(r"""(?:^|[\s"'])[-+]?(\w++)["']?(?:=|: )["']?$""")
_MAX_ALIAS_LENGTH = 100


@lru_cache(maxsize=32)  # an issue is rendered several times, and JSON repeats its keys
def detect_secrets(text: str) -> tuple[Span, ...]:
    """Return the spans of all detectors, which may overlap."""
    return tuple(span for detect in _DETECTORS for span in detect(text)) if len(text) >= _MIN_TEXT_LENGTH else ()


def find_expanded_variables(texts: Iterable[str]) -> set[str]:
    """Return the secret variables that `texts` expand. A mask over the value of one could hide a command.

    `$name = "…"` is an assignment in PHP and PowerShell, and an expansion in a shell. The result contains `name` for
    every expansion, and also `$name` for one that cannot be an assignment. An expansion that only sets another secret
    variable, as in `PGPASSWORD=$DB_PASSWORD`, counts only if that variable is expanded too.
    """
    expanded: set[str] = set()
    aliases: set[tuple[str, str]] = set()
    for text in texts:
        if not re.search(KEYWORD_PATTERN, text):
            continue
        for match in _EXPANSION.finditer(text):
            if not classify_name(variable := match["variable"]):
                continue
            alias = _ALIAS.search(text, max(0, match.start() - _MAX_ALIAS_LENGTH), match.start())
            if alias and classify_name(alias[1]):
                aliases.add((alias[1], variable))
            else:
                expanded.update([variable] if match["assignment"] is not None else [variable, f"${variable}"])
    aliases = {(target, source) for target, source in aliases if target != source}
    referenced = expanded | {source for _, source in aliases}
    return expanded | {prefix + source for target, source in aliases if target in referenced for prefix in ("", "$")}
