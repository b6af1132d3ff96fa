"""Detect conflicts between two similar changes: opposite direction, negation, or a different target."""

import re
from collections.abc import Set
from dataclasses import dataclass
from itertools import groupby
from typing import Self

from proposals.matching.tokenization import MAX_CHARACTERS, get_term, tokenize_text

_ANTONYM_GROUPS = [
    (
        """increase raise extend lengthen expand grow widen enlarge boost double more higher longer larger bigger
        augmenter erhöhen aumentar увеличить повысить 增加 提高 増や""",
        """decrease lower reduce shorten shrink narrow cut halve less fewer shorter smaller
        réduire diminuer verringern senken reduzieren reducir disminuir уменьшить снизить 减少 降低 減ら""",
    ),
    (
        """add include attach enable introduce create keep preserve retain install restore
        ajouter activer hinzufügen aktivieren añadir agregar activar добавить включить 添加 启用 追加 有効""",
        """remove drop delete strip omit exclude disable discard uninstall
        supprimer désactiver entfernen deaktivieren eliminar quitar desactivar удалить отключить 删除 禁用 削除 無効""",
    ),
    ("allow permit grant accept unblock", "forbid deny block ban prohibit revoke reject disallow"),
    ("relax loosen", "tighten restrict"),
    ("show display reveal", "hide collapse conceal"),
    ("merge combine", "split separate"),
    ("upgrade", "downgrade"),
    ("start resume begin", "stop pause suspend"),
    ("before earlier avant vor antes", "after later après nach después"),
    ("synchronous synchronously sync", "asynchronous asynchronously async"),
    ("sequential sequentially serial serially", "parallel concurrent concurrently"),
    ("automatic automatically", "manual manually"),
    ("mandatory", "optional"),
    ("high", "low"),
    ("true", "false"),
]

_SHORT_TERM_COUNT = 12  # in a change with more terms, one replaced word is more likely a synonym than a target
_IDENTIFIER_OR_NUMBER = re.compile(r"`[^`\n]{1,80}`|\b[A-Za-z]\w*(?:[_./]\w\w+)+|\b[a-z]+[A-Z]\w+|\b\w*\d\w*", re.ASCII)
_LIST_MARKER = re.compile(r"(?:^|\s)\(?\d[.)](?=\s)")
_NUMERALS = dict(
    zip(tokenize_text("two three four five six seven eight nine ten"), map(str, range(2, 11)), strict=True)
)
_CLAUSE_END = re.compile(r"[,;:(\n]|\.\s|\s(?:and|so|when|if|because|that)\s")


def stem_word(word: str) -> str:
    """Return the stem of `word`, or `word` itself if it is a stop word."""
    return get_term(word) or word


# Maps a stem to (index of its antonym group, polarity 0 or 1).
DIRECTION_BY_STEM = {
    stem_word(word): (axis, polarity)
    for axis, pair in enumerate(_ANTONYM_GROUPS)
    for polarity, words in enumerate(pair)
    for word in tokenize_text(words)
}

# Words that negate the words after them. "t" is the last token of "don't".
NEGATION_WORDS = frozenset(
    tokenize_text(
        """not no never t cannot without stop cease avoid skip remove drop disable off silence strip omit eliminate
        abandon revert pas jamais sans nicht kein keine keinen nie ohne nunca sin não non не нет без никогда"""
    )
)
# Substrings that negate a whole sentence, in languages where the negated word is not the next one.
SENTENCE_NEGATIONS = ("ない", "ません", "やめ", "停止", "不要", "不再", "禁止", "않", "nicht")


@dataclass(frozen=True, slots=True)
class ParsedChange:
    """The features of a `what` field, parsed once and reused for every comparison."""

    stems: tuple[str, ...]  # in text order, including stop words
    terms: dict[str, str]  # term -> source word
    identifiers: frozenset[str]  # stems that occur in identifiers and numbers
    directions: dict[int, tuple[int, str]]  # antonym group -> (polarity, word) of its first occurrence
    negated_terms: frozenset[str]
    negation_count: int
    has_sentence_negation: bool
    preferred_terms: frozenset[str]  # X in "X instead of Y"; `replaced_terms` holds Y
    replaced_terms: frozenset[str]

    @classmethod
    def parse(cls, what: str) -> Self:
        """Parse the first `MAX_CHARACTERS` characters of `what`."""
        what = _LIST_MARKER.sub(" ", what[:MAX_CHARACTERS])
        words = [_NUMERALS.get(word, word) for word in tokenize_text(what)]
        stems = tuple(map(stem_word, words))
        directions = {
            DIRECTION_BY_STEM[word_stem][0]: (DIRECTION_BY_STEM[word_stem][1], source_word)
            for word_stem, source_word in zip(stems[::-1], words[::-1], strict=True)
            if word_stem in DIRECTION_BY_STEM
        }
        preferred_terms, replaced_terms = (frozenset(map(get_term, part)) - {""} for part in _split_alternatives(words))
        negation_count = len(NEGATION_WORDS.intersection(words))
        return cls(
            stems=stems,
            terms={get_term(word): word for word in words if get_term(word)},
            identifiers=frozenset(map(stem_word, tokenize_text(" ".join(_IDENTIFIER_OR_NUMBER.findall(what))))),
            directions=directions,
            negated_terms=_find_negated_terms(what) if negation_count else frozenset(),
            negation_count=negation_count,
            has_sentence_negation=any(negation in what for negation in SENTENCE_NEGATIONS),
            preferred_terms=preferred_terms - replaced_terms,
            replaced_terms=replaced_terms - preferred_terms,
        )


def describe_conflict(new: ParsedChange, old: ParsedChange) -> str:
    """Return a human-readable description of how `new` conflicts with `old`, or "" if no conflict is found."""
    shared_terms = new.terms.keys() & old.terms.keys()
    # With low term overlap, "remove" or "not" probably refer to different things, so they show no conflict.
    overlap = len(shared_terms) / max(1, min(len(new.terms), len(old.terms)))
    is_short = min(len(new.terms), len(old.terms)) <= _SHORT_TERM_COUNT
    for axis, (polarity, word) in new.directions.items():
        other_polarity, other_word = old.directions.get(axis, (polarity, word))
        both_lead = stem_word(word) == new.stems[0] and stem_word(other_word) == old.stems[0]
        if polarity != other_polarity and overlap >= (0.2 if both_lead else 0.5 if is_short else 0.7):
            return f"opposite direction ({word}, not {other_word})"
    if new.preferred_terms & old.replaced_terms and old.preferred_terms & new.replaced_terms:
        return "opposite direction (the two choices are swapped)"
    if overlap >= 0.4 and (_is_negation_of(new, old) or _is_negation_of(old, new)):
        return "one negates the other"
    return _describe_target_difference(new, old, overlap, is_short)


def _is_negation_of(change: ParsedChange, other: ParsedChange) -> bool:
    """Return whether `change` negates or replaces something that `other` asks for."""
    if change.has_sentence_negation and not other.has_sentence_negation and not other.negation_count:
        return True
    if (
        not other.negation_count
        and not other.replaced_terms
        and change.replaced_terms
        and change.replaced_terms <= other.terms.keys()
    ):
        return not change.preferred_terms <= other.terms.keys()
    if change.negated_terms & other.negated_terms:
        return change.negation_count > other.negation_count and change.terms.keys() == other.terms.keys()
    return any(negated in other.terms and negated not in other.replaced_terms for negated in change.negated_terms)


def _describe_target_difference(new: ParsedChange, old: ParsedChange, overlap: float, is_short: bool) -> str:
    """Describe how `new` and `old` apply the same change to different targets, or return "" if they do not."""
    if overlap < (0.4 if is_short else 0.5) and max(len(new.terms), len(old.terms)) > 3:
        return ""
    new_only, old_only = set(new.stems).difference(old.stems), set(old.stems).difference(new.stems)
    new_identifiers, old_identifiers = new_only & new.identifiers, old_only & old.identifiers
    # Two descriptions of one idea usually share some identifiers, and each has a few of its own.
    if (
        new_identifiers
        and old_identifiers
        and (overlap >= (0.6 if is_short else 0.8) or new.identifiers.isdisjoint(old.identifiers))
    ):
        return _format_targets(new, new_identifiers, old, old_identifiers)
    identifiers = new.identifiers | old.identifiers
    if (
        new.stems != old.stems
        and new.identifiers
        and _build_template(new, identifiers) == _build_template(old, identifiers)
        and not new_only | old_only
    ):
        return "another target (the same names and numbers in other places)"
    if not (0 < len(new_only) <= 4 and 0 < len(old_only) <= 4) or not is_short:
        return ""
    # Look for the same template with different values. A different leading verb, or a word with the same direction, is
    # only a paraphrase.
    if new.stems[0] in new_only and new.stems[0].isascii():
        return ""
    if any(
        DIRECTION_BY_STEM[s] == DIRECTION_BY_STEM.get(t) for s in new_only if s in DIRECTION_BY_STEM for t in old_only
    ):
        return ""
    if new_only.isdisjoint(new.terms) and old_only.isdisjoint(old.terms):
        return ""
    return (
        _format_targets(new, new_only, old, old_only)
        if _build_template(new, new_only) == _build_template(old, old_only)
        else ""
    )


def _build_template(change: ParsedChange, variable_stems: Set[str]) -> list[str]:
    """Return the stems of `change`, with each run of `variable_stems` replaced by one empty string."""
    return [s for s, _ in groupby("" if s in variable_stems else s for s in change.stems)]


def _format_targets(new: ParsedChange, new_only: set[str], old: ParsedChange, old_only: set[str]) -> str:
    """Return a message that quotes up to three words that are unique to each change."""
    new_target, old_target = (
        " ".join([change.terms.get(s, s) for s in change.stems if s in unique_stems][:3])
        for change, unique_stems in ((new, new_only), (old, old_only))
    )
    return f"another target ({new_target[:60]}, not {old_target[:60]})"


def _find_negated_terms(what: str) -> frozenset[str]:
    """Return the first two terms after each negation word, within the same clause."""
    negated_terms: list[str] = []
    for words in map(tokenize_text, _CLAUSE_END.split(what)):
        for index, word in enumerate(words):
            if word in NEGATION_WORDS:
                negated_terms += [
                    get_term(next_word) for next_word in words[index + 1 : index + 7] if get_term(next_word)
                ][:2]
    return frozenset(negated_terms)


def _split_alternatives(words: list[str]) -> tuple[list[str], list[str]]:
    """Return the preferred and the replaced words of "X instead of Y", "replace Y with X" or "from Y to X"."""
    for start_word, separator in (("replace", "with"), ("from", "to")):
        if start_word in words and separator in words[(start := words.index(start_word)) : start + 9]:
            separator_index = words.index(separator, start)
            return words[separator_index + 1 : separator_index + 6], words[start + 1 : separator_index]
    for separator in ("instead", "rather", "statt", "anstatt", "вместо"):
        if separator in words:
            separator_index = words.index(separator)
            return words[:separator_index], words[separator_index + 1 : separator_index + 8]
    return [], []
