"""Decides whether the name of a variable, flag, key or header denotes a secret."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from proposals.masking.lexicon import split_words

KEYWORD_PATTERN = (
    r"(?i:pass|pw|secret|token|key|cred|auth|identified(?: with \w{1,40})? by)"  # every secret name contains a match
)
MAX_NAME_LENGTH = 100
_MAX_QUALIFIER_WORDS = 4


class Threshold(IntEnum):
    """How unlike ordinary text a literal must be to count as a secret."""

    ANY = 0
    LONG_WORD = 1  # a long run of letters, or MIXED
    MIXED = 2  # letters with digits or symbols, such as "hunter2"
    RANDOM = 3
    LONG_RANDOM = 4


class SecretName(NamedTuple):
    kind: str
    threshold: Threshold
    words: tuple[str, ...] = ()
    variable: str = ""  # the name as an expansion spells it

    def require_threshold(self, threshold: Threshold) -> SecretName:
        """Return this name with a threshold of at least `threshold`."""
        return self if threshold <= self.threshold else self._replace(threshold=threshold)


PASSWORD = SecretName("password", Threshold.ANY)

# A trailing word that selects a variant of the same secret, as in DB_PASSWORD_PROD.
_VARIANT = re.compile(
    r"[0-9]+|v|b|old|new|prod|production|staging|stage|dev|test|live|value|base|hex|plain|raw|data|string|str"
    r"|confirm|confirmation|primary|secondary|backup|current|previous|admin|root|db"
)
# A trailing word that makes the name describe a secret, as in secretName or token_limit.
_METADATA = re.compile(
    r"(?:name|id|ref|file|filename|path|dir|url|uri|endpoint|arn|env|var|type|field|label|prefix|suffix|header|limit"
    r"|count|length|len|size|pattern|regex|re|format|chars|version|policy|command|cmd|helper|stdin|prompt|message|error"
    r"|hash|digest|fingerprint|checksum|sha|algorithm|expiry|expires|at|ttl|template|class|method|provider"
    r"|mode|backend|storage|store|source|location|hasher|encoding|encryption|strategy|scope|timeout|enabled|required"
    r"|day|hour|minute|second)s?"
)
# Rows are tried in order against the name's words, joined with "_".
_RULES = [
    (re.compile(f"(?:{pattern})$"), kind, threshold)
    for pattern, kind, threshold in (
        (r"(?:^|_)(?:no|has|is|use|show|hide|require|with|without|allow|skip|disabled?)_pass(?:word|wd)", "", None),
        (r"(?:^|_)(?:ask|prompt)_(?:[a-z]+_)?pass(?:word|wd|phrase)?|nopasswd", "", None),
        (  # the key of a message, or an action
            r"(?:^|_)(?:invalid|incorrect|wrong|weak|missing|forgot|enter|change|reset|generate|random)_password",
            "password",
            Threshold.MIXED,
        ),
        (r"pass_?(?:word|wd|phrase|code)", "password", Threshold.ANY),
        (
            r"(?:db|pg|sql|ssh|smtp|mail|ftp|redis|mq|admin|root|user|auth|proxy|store|key|require)_?(?:pass|pwd?)",
            "password",
            Threshold.ANY,
        ),
        (r"(?:^|_)(?:pass|pwd?)|passwords", "password", Threshold.LONG_WORD),
        (r"^identified_.*by", "password", Threshold.ANY),
        (r"api_?key", "API key", Threshold.ANY),
        (r"(?:secret|access|account)_?key", "key", Threshold.ANY),
        (r"(?:client|api|app|jwt|webhook|session|signing|consumer|shared|auth)_?secret", "secret", Threshold.ANY),
        (r"(?:page|next|continuation|sync|client|idempotency|cancellation|pagination)_token", "", None),
        (
            r"(?:api|access|auth|bearer|refresh|private|secret|bot|hub|lab|slack|vault|npm)_?token",
            "token",
            Threshold.ANY,
        ),
        (r"authorization", "token", Threshold.LONG_WORD),
        (r"token", "token", Threshold.LONG_WORD),
        (r"secret", "secret", Threshold.LONG_WORD),
        (
            r"(?:private|priv|signing|encryption|master|license|auth|app|hmac|shared|subscription|admin|service)_?key",
            "key",
            Threshold.LONG_WORD,
        ),
        (r"(?:^|_)(?:auth|creds?|credentials?|secrets|tokens)|api_?keys", "secret", Threshold.RANDOM),
        (
            r"(?:public|pub|host|cache|primary|foreign|sort|partition|idempotency|object|row|routing|lock|dedup|issue"
            r"|project|lookup|file|s_3|redis|storage_object|gpg|recv|map|index|hash|range)_?keys?",
            "",
            None,
        ),
        (
            r"(?:^|_)key|(?:password|passwd|secret|token|(?:api|access|private)_?key|db_pass)_.*",
            "key",
            Threshold.LONG_RANDOM,
        ),
    )
]


def classify_name(name: str) -> SecretName | None:
    """Return the kind of secret that `name` denotes and the threshold for its value, or None."""
    return _classify_suffix(name[-MAX_NAME_LENGTH:])


@lru_cache(maxsize=1024)
def _classify_suffix(name: str) -> SecretName | None:
    if not re.search(KEYWORD_PATTERN, name):
        return None
    words = split_words(name)
    while words and _VARIANT.fullmatch(words[-1]):
        words.pop()
    if not words or _METADATA.fullmatch(words[-1]):
        return None
    if not (rule := _match_rule(words)):
        return None
    kind, threshold = rule
    variable = re.split(r"\W", name)[-1]
    is_constant = variable.isupper() and not _is_bare_abbreviation(words)
    if threshold is Threshold.LONG_WORD and is_constant:
        threshold = Threshold.ANY
    elif threshold is Threshold.LONG_RANDOM:
        if stem := _match_stem(words):
            kind, is_specific = stem[0], stem[1] is Threshold.ANY
            threshold = Threshold.LONG_WORD if is_constant and is_specific else Threshold.MIXED
        elif is_constant and words[-1] == "key":
            threshold = Threshold.MIXED
    return SecretName(kind, threshold, tuple(words), variable)


def _is_bare_abbreviation(words: list[str]) -> bool:
    """Return whether the name has a common meaning besides a secret, as `PWD` and `KEY` have."""
    return words in (["pass"], ["pw"], ["pwd"], ["key"])


def _match_rule(words: list[str]) -> tuple[str, Threshold] | None:
    joined = "_".join(words)
    for pattern, kind, threshold in _RULES:
        if pattern.search(joined):
            return None if threshold is None else (kind, threshold)
    return None


def _match_stem(words: list[str]) -> tuple[str, Threshold] | None:
    """Return the rule for the secret name that a qualifier follows, such as `API_KEY` in `API_KEY_OPENAI`."""
    for length in range(len(words) - 1, max(0, len(words) - _MAX_QUALIFIER_WORDS - 1), -1):
        if _METADATA.fullmatch(words[length]):
            break
        if (rule := _match_rule(words[:length])) and rule[1] <= Threshold.LONG_WORD:
            return rule
    return None
