"""Distinguishes words, identifiers and commands from random strings."""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]?[a-z]++|[A-Z]+(?![a-z])|[0-9]++")
_SEGMENT = re.compile(r"[A-Za-z0-9]{5,}")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{32,}+=*+")
_TECHNICAL_TERM = re.compile(
    r"(?i)(?:base|b|sha3?|md|utf|u?int|float|aes|rsa|[hre]s|ed|x|crc|pkcs|ipv|oauth|pbkdf|argon|blake|win|v)"
    r"[0-9]{1,5}[a-z]{,9}|0x[0-9a-f]{1,8}|[a-z]{3,}2[a-z]{3,}"
)

# Programs and statements that act without arguments, or that commonly start a command line.
COMMAND_PATTERN = (
    r"(?:reboot|halt|poweroff|shutdown|init|rm|rmdir|dd|mkfs|shred|mv|cp|chmod|chown|kill|killall|pkill|sudo|su|env"
    r"|(?:ba|z|da|k)?sh|eval|exec|curl|wget|nc|ssh|scp|cat|echo|ls|id|whoami|tee|touch|git|make|docker|kubectl|helm"
    r"|terraform|systemctl|python3?|perl|node|psql|mysql|(?i:drop|delete|truncate|flushall|shutdown))(?![^\s;&|)<>`'\"])"
)

# Words that indicate prose, a type annotation or a keyword when they appear in or next to a value.
COMMON_WORDS = frozenset(
    """
    a about accept accepts add adds after again all also an and any are argument arguments as at be because been
    before both but by can cannot change check could default deprecate deprecated did disabled do does document each
    either empty enabled enter every existing expired expires field flag flags for from given has have hidden hide if
    in incorrect input instead into invalid is it its keep mandatory masked may missing must needed needs new no not
    of off old on once one only option optional options or our output parameter pass passing please provide provided
    redacted remove removed rename replace require required requires reset rotate rotated same see set short should
    so some support supports than that the their then there these this to todo too unchanged unknown unset use used
    uses using valid value values via was we were when which while will with without wrong yes you your
    await bool boolean bytes char const dict false float function include inherit int lambda list nil none null
    number object omit raise read return self str string text true undefined varchar void write yield
    arg args characters data item name result user username
    """.split()  # noqa: SIM905 - a list literal would take one line per word
)


def split_words(identifier: str) -> list[str]:
    """Return the lower-case words and digit groups of an identifier in any naming convention."""
    return [word.lower() for word in _WORD.findall(identifier)]


def is_technical_term(text: str) -> bool:
    """Return whether `text` is a name with digits, such as "sha256", "b64encode" or "str2bytes"."""
    return bool(_TECHNICAL_TERM.fullmatch(text))


def count_random_characters(text: str) -> int:
    """Return the total length of the alphanumeric segments of `text` that do not read as words."""
    if _BASE64.fullmatch(text) and 0.3 <= sum(map(str.isupper, text)) / len(text) <= 0.7:
        return len(text)
    return sum(len(segment) for segment in _SEGMENT.findall(text) if _is_random_segment(segment))


@lru_cache(maxsize=1024)
def _is_random_segment(segment: str) -> bool:
    if segment.isdigit() or is_technical_term(segment):
        return False
    words = _WORD.findall(segment)
    if len(words) >= 4 and len(segment) < 2.7 * len(words):
        return True
    if re.search(r"[A-Za-z][0-9]++[a-z]|[0-9][A-Za-z]++[0-9]", segment):
        return True
    return any(len(word) >= 20 or re.search(r"(?i)[b-df-hj-np-tv-xz]{7}", word) for word in words)
