"""Text normalisation and fingerprints. Ledgers store fingerprints, so changing them invalidates every rejection."""

import hashlib
import unicodedata
from collections.abc import Iterator

from proposals.masking.hidden_characters import is_hidden, is_invisible

# Compatibility decompositions that change the meaning, and so are not applied: x² is not x2.
_PRESERVED_DECOMPOSITIONS = ("<super>", "<sub>", "<fraction>", "<circle>")
_TRAILING_PUNCTUATION = " .!?,;:。、‽⸮؟؛،۔։՜՞।॥።፣፤፧။၊។៕།༎᠃᙮܀܁܂꓿꘎꘏꛳꛷᱾᱿꯫෴๚๛꧉᭞"


def compute_fingerprint(what: str) -> str:
    """Return the first 32 hex digits of the SHA-256 hash of the normalised `what`."""
    return hashlib.sha256(normalise_text(what).encode(errors="surrogatepass")).hexdigest()[:32]


def normalise_text(what: str) -> str:
    """Normalise the case, whitespace and Unicode form of `what`, and strip its trailing punctuation.

    Return an empty string if `what` has no visible characters.
    """
    if what.isascii() and what.isprintable():
        return _strip_trailing_punctuation(" ".join(what.lower().split()))
    # Private-use and unassigned characters are kept, because a later Unicode version may define them.
    rendered = "".join(char for char in what if char.isspace() or not is_invisible(char))
    decomposed = unicodedata.normalize("NFD", "".join(_iter_stream_safe("".join(map(_decompose_character, rendered)))))
    text = " ".join(unicodedata.normalize("NFC", decomposed.casefold()).split())
    return "" if all(char == " " or is_hidden(char) for char in text) else _strip_trailing_punctuation(text)


def _decompose_character(char: str) -> str:
    """Return the NFKD form of `char`, unless that would change its meaning."""
    if unicodedata.decomposition(char).startswith(_PRESERVED_DECOMPOSITIONS):
        return char
    return unicodedata.normalize("NFKD", char)


def _iter_stream_safe(text: str) -> Iterator[str]:
    """Yield the characters of `text`, with U+034F inserted after every 30 consecutive combining marks.

    This is the Stream-Safe Text Format of UAX #15. Normalisation sorts each run of marks in quadratic time.
    """
    combining_count = 0
    for char in text:
        combining_count = combining_count + 1 if unicodedata.combining(char) else 0
        if combining_count > 30:
            combining_count = 1
            yield "\u034f"
        yield char


def _strip_trailing_punctuation(text: str) -> str:
    """Strip trailing punctuation from `text`, unless it is the whole text or part of a path."""
    stem = text.rstrip(_TRAILING_PUNCTUATION)
    if not stem:
        return text
    suffix = text[len(stem) :]
    # One or two dots after a space or a slash are a path, as in "rm ." and "rm ../..".
    if suffix.startswith(" .") or (stem.endswith(("/", "\\")) and suffix.startswith(".")):
        after_dots = suffix.lstrip(" ").lstrip(".")
        path_suffix = suffix[: len(suffix) - len(after_dots)]
        if path_suffix.count(".") <= 2:
            return stem + path_suffix
    return stem
