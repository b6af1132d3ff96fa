"""An in-memory similarity index of all stored wordings."""

from array import array
from collections.abc import Iterable, Sequence, Set
from functools import lru_cache
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from proposals.matching.differences import ParsedChange, describe_conflict
from proposals.matching.tokenization import extract_terms, is_distinctive, is_english, tokenize_text
from proposals.matching.wording import MIN_CITATION_SCORE, Match, Wording

NEIGHBOUR_COUNT = 10
_EXCLUDED_NEIGHBOUR_COUNT = 2  # excluded from the neighbour mean: the second nearest may also be a repeat
_THRESHOLD_MARGIN = 0.15  # added to the neighbour mean
_SHORT_TEXT_MARGIN = 0.2  # extra margin at 8 terms, where scores are noisy; falls quadratically with length
_MIN_THRESHOLD = 0.47  # a small ledger has too few neighbours to estimate the scores of unrelated ideas
_MAX_THRESHOLD = 0.8  # otherwise many repeats of one idea would raise the threshold above their own scores

# IDF assumes this many extra unrelated texts, so that a shared term keeps its weight in a small ledger.
_IDF_SMOOTHING_COUNT = 20
_COMMON_TERM_FREQUENCY = 1 / 16

_MAX_NEAREST, _MAX_ALIKE, _MAX_WATCHED_ALIKE = 3, 8, 3
# Long repeats share identifiers and short ones only their meaning, so the lexical weight grows with the length.
_LEXICAL_WEIGHT, _LONG_TERM_COUNT = 0.2, 40  # the full weight applies from this term count; embeddings get the rest
_NON_ENGLISH_WEIGHT = 0.35  # for non-English text, embeddings can order results but cannot reach the threshold
_SHORT_TEXT_PENALTY = 0.6  # short texts often match by chance, so one shorter than the query is penalised
_SAME_CHANGE_OVERLAP = 0.8  # from this overlap of two `what` fields, `why` only breaks ties
_BATCH_ROW_COUNT = 64


_parse_change = lru_cache(maxsize=1024)(ParsedChange.parse)


def _compute_threshold(neighbour_scores: Sequence[float], term_count: int) -> float:
    """Return the minimum score at which a wording with `term_count` terms is alike.

    `neighbour_scores` holds the scores of its nearest ideas in descending order.
    """
    baseline_scores = neighbour_scores[_EXCLUDED_NEIGHBOUR_COUNT:] or [0]
    return min(
        max(
            sum(baseline_scores) / len(baseline_scores)
            + _THRESHOLD_MARGIN
            + _SHORT_TEXT_MARGIN * (8 / max(term_count, 4)) ** 2,
            _MIN_THRESHOLD,
        ),
        _MAX_THRESHOLD,
    )


def _find_shared_distinctive_terms(new: ParsedChange, old: ParsedChange) -> list[str]:
    """Return the distinctive terms that occur in both changes."""
    return [term for term in new.terms if term in old.terms and is_distinctive(term)]


class TermIndex:
    """An inverted index that scores rows of terms by cosine similarity, with IDF weights if `use_idf` is set."""

    def __init__(self, use_idf: bool) -> None:
        self._use_idf = use_idf
        self._term_ids: dict[str, int] = {}
        self._postings: list[array[int]] = []  # term id -> rows that contain the term
        self._row_terms = array("q")  # the term ids of all rows, concatenated
        self._row_offsets = array("q", [0])
        self._cached_weights: tuple[NDArray[np.float32], NDArray[np.float32]] | None = None

    def add(self, terms: Iterable[str]) -> None:
        """Append one row that holds `terms`."""
        row, term_ids, postings = len(self._row_offsets) - 1, self._term_ids, self._postings
        for term in terms:
            term_id = term_ids.get(term)
            if term_id is None:
                term_id = term_ids[term] = len(postings)
                postings.append(array("i"))
            postings[term_id].append(row)
            self._row_terms.append(term_id)
        self._row_offsets.append(len(self._row_terms))
        self._cached_weights = None

    def truncate(self, row_count: int) -> None:
        """Remove all rows after the first `row_count`."""
        for term_id in self._row_terms[self._row_offsets[row_count] :]:
            self._postings[term_id].pop()
        del self._row_terms[self._row_offsets[row_count] :], self._row_offsets[row_count + 1 :]
        while self._postings and not self._postings[-1]:
            self._postings.pop()
            self._term_ids.popitem()
        self._cached_weights = None

    def count_terms(self, row: int) -> int:
        return self._row_offsets[row + 1] - self._row_offsets[row]

    def count_rows_with(self, term: str) -> int:
        """Return the number of rows that contain `term`."""
        return len(self._postings[self._term_ids[term]]) if term in self._term_ids else 0

    def count_terms_per_row(self) -> NDArray[np.int64]:
        return np.diff(np.array(self._row_offsets))

    def compute_scores(self, rows: Sequence[int]) -> NDArray[np.float32]:
        """Return the cosine similarity, from 0 to 1, of each of `rows` with every row."""
        weights, inverse_norms = self._cached_weights = self._cached_weights or self._compute_weights()
        row_count, postings = len(inverse_norms), self._postings
        queries = [self._row_terms[self._row_offsets[row] : self._row_offsets[row + 1]] for row in rows]

        # Score common terms with one matrix product. Otherwise a ledger of near-duplicates would be scanned once per
        # term per query row.
        common_terms = sorted(
            {
                term_id
                for query in queries
                for term_id in query
                if len(postings[term_id]) > row_count * _COMMON_TERM_FREQUENCY
            }
        )
        column_by_term = {term_id: column for column, term_id in enumerate(common_terms)}
        term_matrix = np.zeros((len(common_terms), row_count), np.float32)
        for column, term_id in enumerate(common_terms):
            term_matrix[column, np.array(postings[term_id])] = weights[term_id]
        query_matrix = np.zeros((len(rows), len(common_terms)), np.float32)
        for query_index, query in enumerate(queries):
            query_matrix[query_index, [column_by_term[term_id] for term_id in query if term_id in column_by_term]] = 1
        scores = query_matrix @ term_matrix

        for query_index, query in enumerate(queries):
            if rare_terms := [term_id for term_id in query if term_id not in column_by_term]:
                posting_lists = [postings[term_id] for term_id in rare_terms]
                matching_rows = np.frombuffer(b"".join(posting_lists), np.intc)
                np.add.at(
                    scores[query_index],
                    matching_rows,
                    weights[rare_terms].repeat([len(posting_list) for posting_list in posting_lists]),
                )
        scores *= inverse_norms
        scores *= inverse_norms[list(rows), None]
        return scores

    def _compute_weights(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the squared weight of each term and the inverse norm of each row."""
        terms, offsets = np.frombuffer(self._row_terms, np.int64), np.array(self._row_offsets)
        weights = np.ones(len(self._postings), np.float32)
        if self._use_idf:
            weights[:] = np.maximum(np.log((len(offsets) + _IDF_SMOOTHING_COUNT) / (np.bincount(terms) + 1)), 1) ** 2
        is_nonempty = offsets[:-1] < offsets[1:]
        inverse_norms = np.zeros(len(is_nonempty), np.float32)
        inverse_norms[is_nonempty] = np.add.reduceat(weights[terms], offsets[:-1][is_nonempty]) ** -0.5
        return weights, inverse_norms


class SimilarityIndex:
    """Scores wordings by term overlap and, if available, embeddings. Each row is one wording of an idea."""

    def __init__(self) -> None:
        self._ideas: list[str] = []
        self._whats: list[str] = []
        self._rows_by_idea: dict[str, array[int]] = {}
        # No IDF: many near-duplicates would reduce the weight of the terms that they share with a rejection to zero.
        self._what_index = TermIndex(use_idf=False)
        self._full_text_index = TermIndex(use_idf=True)
        self._vectors: NDArray[np.float32] | None = None  # over-allocated for appends
        self._is_english = bytearray()
        self._watched: Set[str] = frozenset()
        self._is_watched = bytearray()

    def __len__(self) -> int:
        return len(self._ideas)

    def add(self, ideas: Sequence[str], wordings: Sequence[Wording], vectors: NDArray[np.float32] | None) -> None:
        """Append one row per wording.

        `vectors` has the shape [wording, text, dimension] and holds unit vectors. Without embeddings it must be None in
        every call.
        """
        if vectors is not None and len(vectors):
            self._append_vectors(vectors[:, 0])
        for idea, wording in zip(ideas, wordings, strict=True):
            what, why = tokenize_text(wording.what), tokenize_text(wording.why)
            what_terms = extract_terms(what) or set(what)
            self._what_index.add(what_terms)
            self._full_text_index.add(what_terms | extract_terms(why))
            self._is_english.append(vectors is not None and is_english(wording.what + wording.why, what + why))
            self._rows_by_idea.setdefault(idea, array("q")).append(len(self._ideas))
            self._ideas.append(idea)
            self._whats.append(wording.what)

    def truncate(self, row_count: int) -> None:
        """Remove all rows after the first `row_count`."""
        if row_count >= len(self):
            return
        for idea in self._ideas[row_count:]:
            self._rows_by_idea[idea].pop()
            if not self._rows_by_idea[idea]:
                del self._rows_by_idea[idea]
        del self._ideas[row_count:], self._whats[row_count:], self._is_english[row_count:], self._is_watched[row_count:]
        self._what_index.truncate(row_count)
        self._full_text_index.truncate(row_count)

    def search(self, rows: Sequence[int], watched: Set[str], earlier_only: bool) -> list[list[Match]]:
        """Return the matches of each of `rows`, in descending order of score.

        They are the nearest other ideas, the alike ideas, and the alike ideas in `watched`. With `earlier_only`, a row
        is compared only with the rows before it.
        """
        if watched is not self._watched:
            self._watched, self._is_watched = watched, bytearray()
        self._is_watched.extend(idea in watched for idea in self._ideas[len(self._is_watched) :])
        unwatched_penalty = np.where(np.array(self._is_watched), np.float32(0), np.float32(-2))
        results = []
        for batch in batched(rows, _BATCH_ROW_COUNT, strict=False):
            for row, scores in zip(batch, self._compute_scores(batch), strict=True):
                scores[self._rows_by_idea[self._ideas[row]]] = -1
                end = row if earlier_only else len(self)
                results.append(self._build_matches(row, scores, unwatched_penalty, end) if end else [])
        return results

    def rank(self, row: int, candidates: Set[str]) -> list[str]:
        """Return the ideas in `candidates`, in descending order of similarity to `row`."""
        order = np.argsort(-self._compute_scores([row])[0], kind="stable").tolist()
        return [idea for idea in dict.fromkeys(self._ideas[other_row] for other_row in order) if idea in candidates]

    def _append_vectors(self, vectors: NDArray[np.float32]) -> None:
        start, end = len(self), len(self) + len(vectors)
        if self._vectors is None or end > len(self._vectors):
            resized = np.empty((end + end // 2, vectors.shape[1]), np.float32)
            if self._vectors is not None:
                resized[:start] = self._vectors[:start]
            self._vectors = resized
        self._vectors[start:end] = vectors

    def _compute_scores(self, rows: Sequence[int]) -> NDArray[np.float32]:
        """Return the combined lexical and embedding score of each of `rows` against every row."""
        lexical_scores = self._full_text_index.compute_scores(rows)
        term_counts = self._full_text_index.count_terms_per_row().astype(np.float32)
        noise = _SHORT_TEXT_PENALTY * np.maximum(term_counts, 4) ** -0.4
        length_penalty = np.maximum(noise - noise[list(rows), None], 0)
        # The exponent maps lexical scores to approximately the scale of embedding scores.
        scores: NDArray[np.float32] = np.maximum(lexical_scores**0.55 - length_penalty, 0)
        if self._vectors is not None:
            is_english_row = np.array(self._is_english, bool)
            fused_scores = self._vectors[list(rows)] @ self._vectors[: len(self)].T
            fused_scores += (
                _LEXICAL_WEIGHT
                * np.minimum(term_counts[list(rows), None] / _LONG_TERM_COUNT, 1)
                * (lexical_scores - fused_scores)
            )
            fused_scores -= length_penalty
            np.maximum(fused_scores, 0, out=fused_scores)
            np.maximum(scores, fused_scores * _NON_ENGLISH_WEIGHT, out=scores)
            np.copyto(scores, fused_scores, where=is_english_row & is_english_row[list(rows), None])
        what_scores = self._what_index.compute_scores(rows)
        # An equal `what` scores above the threshold whatever the `why`. Among those, the most similar `why` ranks
        # first.
        np.copyto(scores, 0.9 + (what_scores + scores) / 20, where=what_scores >= _SAME_CHANGE_OVERLAP)
        return scores

    def _find_nearest(self, scores: NDArray[np.float32], end: int) -> list[tuple[int, float]]:
        """Return (best row, score) for each of the nearest ideas, among the rows before `end`.

        Rows with a negative score are skipped. The rows of each returned idea are set to -1 in `scores`.
        """
        nearest: list[tuple[int, float]] = []
        candidate_scores = scores[:end]
        while len(nearest) < NEIGHBOUR_COUNT and (score := scores.item(row := int(candidate_scores.argmax()))) >= 0:
            nearest.append((row, score))
            idea_rows = self._rows_by_idea[self._ideas[row]]
            scores[row if len(idea_rows) == 1 else idea_rows] = -1
        return nearest

    def _build_matches(
        self, row: int, scores: NDArray[np.float32], unwatched_penalty: NDArray[np.float32], end: int
    ) -> list[Match]:
        """Return the matches of `row` among the rows before `end`, in descending order of score."""
        # Rank watched ideas separately too, so that many pending repeats cannot raise their threshold.
        watched = self._find_nearest(scores + unwatched_penalty, end)
        nearest = self._find_nearest(scores, end)
        alike = dict(
            self._filter_alike(row, nearest)[:_MAX_ALIKE] + self._filter_alike(row, watched)[:_MAX_WATCHED_ALIKE]
        )
        listed = [(other_row, score) for other_row, score in nearest[:_MAX_NEAREST] if score > 0]
        cited = [(other_row, score) for other_row, score in watched[:1] if score >= MIN_CITATION_SCORE]
        selected = sorted((dict(listed + cited) | alike).items(), key=lambda pair: -pair[1])
        return [
            Match(
                self._ideas[other_row],
                min(score, 1.0),
                other_row in alike,
                self._explain_match(row, other_row, other_row in alike),
            )
            for other_row, score in selected
        ]

    def _filter_alike(self, row: int, nearest: list[tuple[int, float]]) -> list[tuple[int, float]]:
        """Return the entries of `nearest` that reach the threshold and do not conflict with the change in `row`."""
        change, threshold = (
            _parse_change(self._whats[row]),
            _compute_threshold([s for _, s in nearest], self._full_text_index.count_terms(row)),
        )
        alike = []
        for other_row, score in nearest:
            if score < threshold:
                break
            old = _parse_change(self._whats[other_row])
            # One agent's `why` fields tend to be similar, so require a higher score if no distinctive term is shared.
            if (
                _find_shared_distinctive_terms(change, old) or score >= _MIN_THRESHOLD + _THRESHOLD_MARGIN / 2
            ) and not describe_conflict(change, old):
                alike.append((other_row, score))
        return alike

    def _explain_match(self, row: int, other_row: int, alike: bool) -> str:
        """Return a human-readable explanation of what the two rows share and how they differ."""
        new, old = _parse_change(self._whats[row]), _parse_change(self._whats[other_row])
        shared = _find_shared_distinctive_terms(new, old)
        rarest = sorted(shared, key=self._full_text_index.count_rows_with)[:6]
        words = ", ".join(new.terms[term][:40] for term in shared if term in rarest)
        summary = f"shares {words}" if shared else "shares no telling word of the change"
        if alike:
            return summary if shared else "near in meaning or in its reason, in other words"
        return f"{summary}; {describe_conflict(new, old) or 'not near enough to be the same idea'}"
