"""Tokenization and stemming of text in any script."""

import re
import unicodedata
from functools import lru_cache

import Stemmer

MAX_CHARACTERS = 4000  # per field; limits the processing time of one wording

_ENGLISH_STOP_WORDS = frozenset(
    """a an the and or of to in on at for from by with as is are was were be been being it its this that these those so
    if when then than into over after before each every any all not no do does did has have had can could should would
    will may which who what while their they them we our there also only such per via rather instead but up out s t
    about both how where whenever within during""".split()  # noqa: SIM905
)
# French, German, Spanish, Portuguese, Italian and Dutch, excluding words that are also English.
_NON_ENGLISH_STOP_WORDS = frozenset(
    """le la les un une des du de et pour dans sur avec est sont au aux que qui à ce cette chaque der das den dem ein
    eine einer einen einem und mit für von zu zum zur im ist sind wird werden bei auf nach el los las una del para por
    con en y se es cada uma em ao il gli di che della nel è het een van voor op""".split()  # noqa: SIM905
)
_STOP_WORDS = _ENGLISH_STOP_WORDS | _NON_ENGLISH_STOP_WORDS
# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces; Hangul joins its particles to the word.
_UNSPACED_SCRIPT_RUN = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+)")
_NON_LATIN_LETTER = re.compile(r"[^\W\d_\x00-\u024f]")
_STEMMER = Stemmer.Stemmer("english", 0)
# Stems that occur in changes of every kind. They count towards a score, but explanations omit them.
_GENERIC_STEMS = frozenset(
    _STEMMER.stemWords(
        """add run use make get set put let keep give take have new one more other same some like just now need ensure
        implement introduce include provide change agent etc""".split()  # noqa: SIM905
    )
)
_ASCII_SEPARATOR_TABLE = bytes(code if chr(code).isalnum() else 32 for code in range(256))


def tokenize_text(text: str) -> list[str]:
    """Return the lowercase words of `text` in order. Scripts without spaces yield overlapping character bigrams."""
    text = text[:MAX_CHARACTERS]
    if text.isascii():
        return text.lower().encode().translate(_ASCII_SEPARATOR_TABLE).decode().split()
    chunks = unicodedata.normalize("NFKC", text).casefold().split()
    return [word for chunk in chunks for word in _tokenize_chunk(chunk)]


@lru_cache(maxsize=1 << 14)
def _tokenize_chunk(chunk: str) -> tuple[str, ...]:
    # Split by Unicode category, since `\w` splits Indic words at each vowel sign. Format characters (Cf) are dropped.
    categories = ((character, unicodedata.category(character)) for character in chunk)
    cleaned = "".join(
        character if category[0] in "LMN" or category == "So" else " "
        for character, category in categories
        if category != "Cf"
    )
    words: list[str] = []
    for index, run in enumerate(_UNSPACED_SCRIPT_RUN.split(cleaned)):
        words += [run[start : start + 2] for start in range(max(1, len(run) - 1))] if index % 2 else run.split()
    return tuple(words)


@lru_cache(maxsize=1 << 15)
def get_term(word: str) -> str:
    """Return the stem of `word`, or "" for a stop word. A non-ASCII word without digits is cut to 6 characters."""
    if word in _STOP_WORDS:
        return ""
    if word.isascii():
        return str(_STEMMER.stemWord(word))
    return word if any(map(str.isdigit, word)) else word[:6]


def extract_terms(words: list[str]) -> set[str]:
    """Return the distinct stems of `words`, without stop words."""
    return set(filter(None, map(get_term, words)))


def is_distinctive(term: str) -> bool:
    """Return whether `term` is distinctive: neither a generic stem nor a single ASCII character.

    Single characters come from abbreviations such as "e.g." and from list markers.
    """
    return term not in _GENERIC_STEMS and (len(term) > 1 or not term.isascii())


def is_english(text: str, words: list[str]) -> bool:
    """Return whether `text`, tokenized as `words`, appears to be English.

    The embedding model gives any two non-English texts a high similarity.
    """
    if not text.isascii():
        if len(_NON_LATIN_LETTER.findall(text)) > len(text) / 10:
            return False
        if sum(not word.isascii() for word in words) > len(words) / 6:
            return False
    non_english_count = len(_NON_ENGLISH_STOP_WORDS.intersection(words))
    return bool(words) and (not non_english_count or non_english_count <= len(_ENGLISH_STOP_WORDS.intersection(words)))
