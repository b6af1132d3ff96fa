"""Storage of each idea's wordings with their embedding vectors, and of similarity matches between ideas."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from proposals.ledger.tables import KEYS_PARAMETER, TableAccessor, matches, wordings
from proposals.matching.wording import Match, Wording

_COLUMNS = wordings.c
_SELECT_FINGERPRINTS = select(_COLUMNS.fingerprint).where(_COLUMNS.fingerprint.in_(KEYS_PARAMETER))
_SELECT_PAGE = select(wordings).where(_COLUMNS.seq > bindparam("seq")).order_by(_COLUMNS.seq).limit(bindparam("limit"))
_SELECT_ROW_KEYS = (
    select(_COLUMNS.seq, _COLUMNS.idea, _COLUMNS.fingerprint)
    .where(_COLUMNS.seq >= bindparam("seq"))
    .order_by(_COLUMNS.seq)
)
_UPDATE_BY_FINGERPRINT = wordings.update().where(_COLUMNS.fingerprint == bindparam("row_key"))

_SELECT_MATCHES = select(matches).where(matches.c.idea.in_(KEYS_PARAMETER))
_UPDATE_MATCH = matches.update().where(
    matches.c.idea == bindparam("idea_key"), matches.c.other == bindparam("other_key")
)

MatchesByPair = Mapping[tuple[str, str], Match]


class WordingRowKey(NamedTuple):
    """Identifies a `wordings` row uniquely, even if its `seq` is reused after a rollback."""

    seq: int
    idea: str
    fingerprint: str


class StoredWording(NamedTuple):
    row_key: WordingRowKey
    wording: Wording
    model: str | None
    vector: bytes | None


class Wordings(TableAccessor):
    def add_missing(
        self, pairs: Iterable[tuple[str, Wording]], model: str | None = None, vectors: Iterable[bytes | None] = ()
    ) -> None:
        """Insert each (idea, wording) pair whose fingerprint is new. `vectors`, if given, has one item per pair."""
        rows: dict[str, dict[str, object]] = {}
        vector_iterator = iter(vectors)
        for idea, wording in pairs:
            texts: dict[str, object] = {"fingerprint": wording.fingerprint, "what": wording.what, "why": wording.why}
            rows.setdefault(
                wording.fingerprint, {"idea": idea, "model": model, "vector": next(vector_iterator, None)} | texts
            )
        for existing_row in self.select_by_keys(_SELECT_FINGERPRINTS, rows):
            del rows[existing_row.fingerprint]
        self.execute_many(wordings.insert(), list(rows.values()))

    def list_after(self, seq: int, limit: int) -> list[StoredWording]:
        """Return up to `limit` rows whose sequence number is greater than `seq`, in order."""
        return [
            StoredWording(
                WordingRowKey(row.seq, row.idea, row.fingerprint),
                Wording(row.fingerprint, row.what, row.why),
                row.model,
                row.vector,
            )
            for row in self.db.execute(_SELECT_PAGE, {"seq": seq, "limit": limit})
        ]

    def get_by_fingerprints(self, fingerprints: Iterable[str]) -> dict[str, Wording]:
        query = _SELECT_FINGERPRINTS.add_columns(_COLUMNS.what, _COLUMNS.why)
        return {row.fingerprint: Wording(*row) for row in self.select_by_keys(query, fingerprints)}

    def list_row_keys(self, start: int = 0) -> list[WordingRowKey]:
        """Return the keys of the rows whose sequence number is at least `start`, in order."""
        return [WordingRowKey(*row) for row in self.db.execute(_SELECT_ROW_KEYS, {"seq": start})]

    def list_unembedded(self, model: str) -> list[Wording]:
        """Return the wordings that have no vector from `model`."""
        query = select(_COLUMNS.fingerprint, _COLUMNS.what, _COLUMNS.why).where(_COLUMNS.model.is_distinct_from(model))
        return [Wording(*row) for row in self.db.execute(query)]

    def set_vectors(self, model: str, by_fingerprint: Mapping[str, bytes]) -> None:
        rows = [
            {"row_key": fingerprint, "model": model, "vector": vector} for fingerprint, vector in by_fingerprint.items()
        ]
        self.execute_many(_UPDATE_BY_FINGERPRINT, rows)


class Matches(TableAccessor):
    def get_for_ideas(self, ideas: Iterable[str]) -> dict[str, dict[str, Match]]:
        """Return the stored matches of `ideas`, keyed by idea id and then by the other idea's id."""
        matches_by_idea: dict[str, dict[str, Match]] = {}
        for idea, other, alike, score, explanation in self.select_by_keys(_SELECT_MATCHES, ideas):
            matches_by_idea.setdefault(idea, {})[other] = Match(other, score, alike, explanation)
        return matches_by_idea

    def add(self, new_matches: MatchesByPair) -> None:
        self.execute_many(
            matches.insert(),
            [{"idea": idea, "other": other} | _serialize_match(match) for (idea, other), match in new_matches.items()],
        )

    def save(self, changed_matches: MatchesByPair) -> None:
        self.execute_many(
            _UPDATE_MATCH,
            [
                {"idea_key": idea, "other_key": other} | _serialize_match(match)
                for (idea, other), match in changed_matches.items()
            ],
        )


def _serialize_match(match: Match) -> dict[str, Any]:
    return {"alike": match.alike, "score": match.score, "explanation": match.explanation}
