"""Similarity search over an index kept in sync with the ledger's wordings. numpy and the model load lazily."""

import threading
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

from proposals.ledger import Ledger, Transaction
from proposals.ledger.wordings import StoredWording, WordingRowKey, Wordings
from proposals.matching.wording import EmbeddingEncoder, Match, Wording, decode_embeddings
from proposals.model.content import Content
from proposals.model.fingerprint import compute_fingerprint
from proposals.workflow.similarity import SimilarityGraph

if TYPE_CHECKING:
    from proposals.matching.index import SimilarityIndex

_PAGE_SIZE = 1000  # wordings


@dataclass(frozen=True, slots=True)
class EmbeddedWording:
    """A wording with its embedding vector, which is None if there is no model."""

    wording: Wording
    vector: bytes | None = None


class IndexSession:
    """Exclusive use of the index. Rows added here are removed at exit, and reloaded from the ledger if committed."""

    def __init__(self, index: SimilarityIndex, stored_wordings: Wordings, model: str | None) -> None:
        self._index, self._wordings, self._model = index, stored_wordings, model
        self._unflushed: list[tuple[str, EmbeddedWording]] = []

    def find_matches(self, items: Sequence[tuple[str, EmbeddedWording]], watched: Set[str]) -> list[list[Match]]:
        """Return the matches of each (idea, wording) item among other ideas' stored wordings and earlier items."""
        if not items:
            return []
        self._unflushed += items
        return self._index.search(self._add_to_index(items), watched, earlier_only=True)

    def rank_ideas(self, topic: EmbeddedWording, ideas: Set[str]) -> list[str]:
        """Return `ideas` sorted by similarity to `topic`, most similar first."""
        (row,) = self._add_to_index([("", topic)])
        try:
            return self._index.rank(row, ideas)
        finally:
            self._index.truncate(row)

    def flush(self) -> None:
        """Store the new wordings matched so far. Their ideas must already be stored."""
        items, self._unflushed = self._unflushed, []
        pairs = [(idea, prepared.wording) for idea, prepared in items]
        self._wordings.add_missing(pairs, self._model, [prepared.vector for _, prepared in items])

    def _add_to_index(self, items: Sequence[tuple[str, EmbeddedWording]]) -> range:
        start = len(self._index)
        vectors = decode_embeddings([prepared.vector for _, prepared in items])
        self._index.add([idea for idea, _ in items], [prepared.wording for _, prepared in items], vectors)
        return range(start, len(self._index))


class Matcher:
    """Owns the embedding model and the similarity index. Thread-safe.

    Open the transaction before the session, so that a session never waits for the ledger's write lock.

    `model` is the embedding model's directory; without it, matching is lexical only. With `database`, the first use
    also embeds that ledger's outdated wordings, so that no writer waits for a rebuild.
    """

    def __init__(self, model: Path | None = None, database: str | None = None) -> None:
        self.model, self._database = model, database
        self._encoder_lock = threading.Lock()
        self._encoder: EmbeddingEncoder | None = None
        self._index_lock = threading.Lock()
        self._index: SimilarityIndex | None = None
        self._row_keys: list[WordingRowKey] = []  # one for each index row that came from the ledger
        self._unstored_vectors: dict[str, bytes] = {}  # rebuilt vectors by fingerprint, for the next writer to store

    def clone_with_new_index(self) -> Matcher:
        """Return a matcher with the same model and a separate index.

        Long searches use it because the daemon waits for the shared index while it holds the ledger's write lock.
        """
        clone = Matcher(self.model)
        clone._encoder, clone._unstored_vectors = self._load_encoder(), dict(self._unstored_vectors)
        return clone

    def embed_wordings(
        self, wordings: Sequence[Wording], progress: Callable[[int], None] | None = None
    ) -> list[EmbeddedWording]:
        """Embed `wordings`. This is slow, so call it outside any transaction.

        `progress` is called with the number of wordings completed since its previous call.
        """
        if encoder := self._load_encoder():
            return list(map(EmbeddedWording, wordings, encoder.encode(wordings, progress), strict=True))
        if progress:
            progress(len(wordings))
        return [EmbeddedWording(wording) for wording in wordings]

    @contextmanager
    def open_session(self, tx: Transaction, write: bool) -> Iterator[IndexSession]:
        """Lock the index, sync it with the wordings visible in `tx`, and yield a session.

        With `write`, also store the vectors that were rebuilt.
        """
        from proposals.matching.index import SimilarityIndex

        encoder, stored_wordings = self._load_encoder(), Wordings(tx.db)
        with self._index_lock:
            index = self._index = SimilarityIndex() if self._index is None else self._index
            try:
                self._drop_invisible_rows(index, stored_wordings)
                while page := stored_wordings.list_after(self._row_keys[-1].seq if self._row_keys else 0, _PAGE_SIZE):
                    index.add(
                        [row.row_key.idea for row in page],
                        [row.wording for row in page],
                        decode_embeddings(self._get_vectors(page)),
                    )
                    self._row_keys += [row.row_key for row in page]
                if write and encoder:
                    stored_wordings.set_vectors(encoder.name, self._unstored_vectors)
                    self._unstored_vectors = {}
                yield IndexSession(index, stored_wordings, encoder.name if encoder else None)
            finally:
                index.truncate(len(self._row_keys))

    def rebuild_vectors(self, ledger: Ledger) -> int:
        """Compute and store the vectors that are missing or from another model, and return their count."""
        if not (encoder := self._load_encoder()):
            return 0
        with ledger.read() as tx:
            outdated = Wordings(tx.db).list_unembedded(encoder.name)
        for page in batched(outdated, _PAGE_SIZE, strict=False):
            vectors = _encode_by_fingerprint(encoder, page)
            with ledger.write() as tx:
                Wordings(tx.db).set_vectors(encoder.name, vectors)
        return len(outdated)

    def _load_encoder(self) -> EmbeddingEncoder | None:
        with self._encoder_lock:
            if self.model and not self._encoder:
                encoder = EmbeddingEncoder(self.model)
                if self._database:
                    with Ledger.open(self._database) as ledger, ledger.read() as tx:
                        outdated = Wordings(tx.db).list_unembedded(encoder.name)
                    self._unstored_vectors = _encode_by_fingerprint(encoder, outdated)
                self._encoder = encoder
            return self._encoder

    def _drop_invisible_rows(self, index: SimilarityIndex, stored_wordings: Wordings) -> None:
        """Remove the index rows that the transaction cannot see: newer than its snapshot, or rolled back."""
        if self._row_keys and stored_wordings.list_row_keys(self._row_keys[-1].seq)[:1] != self._row_keys[-1:]:
            visible = stored_wordings.list_row_keys()
            differing = (
                position
                for position, (indexed_key, visible_key) in enumerate(zip(self._row_keys, visible, strict=False))
                if indexed_key != visible_key
            )
            del self._row_keys[next(differing, len(visible)) :]
            index.truncate(len(self._row_keys))

    def _get_vectors(self, page: Sequence[StoredWording]) -> list[bytes | None]:
        """Return a vector for each row of `page`, recomputing outdated ones, or an empty list without a model."""
        if not (encoder := self._encoder):
            return []
        outdated = [
            row.wording
            for row in page
            if row.model != encoder.name and row.wording.fingerprint not in self._unstored_vectors
        ]
        self._unstored_vectors |= _encode_by_fingerprint(encoder, outdated)
        return [self._unstored_vectors.get(row.wording.fingerprint, row.vector) for row in page]


def _encode_by_fingerprint(encoder: EmbeddingEncoder, wordings: Sequence[Wording]) -> dict[str, bytes]:
    return dict(zip((wording.fingerprint for wording in wordings), encoder.encode(wordings), strict=True))


def build_wording(content: Content) -> Wording:
    return Wording(compute_fingerprint(content.what), content.what, content.why)


class SimilaritySearch:
    """Similarity search within one transaction. The index loads lazily. Without a matcher, wordings are only stored."""

    def __init__(self, tx: Transaction, matcher: Matcher | None, write: bool, stack: ExitStack) -> None:
        self._tx, self._matcher, self._is_writable, self._stack = tx, matcher, write, stack
        self._session: IndexSession | None = None
        self._filed_ideas: frozenset[str] = frozenset()
        self._unmatched: list[tuple[str, Wording]] = []
        self.embedded_wordings: dict[Wording, EmbeddedWording] = {}

    def find_matches(self, lookalikes: SimilarityGraph, queries: Sequence[tuple[str, Wording]]) -> list[list[Match]]:
        """Return the matches of each (idea, wording) in `queries`, and record them in `lookalikes`."""
        if self._matcher is None or not queries:
            self._unmatched += queries
            return [[] for _ in queries]
        self.embedded_wordings |= embed_wordings(
            self._matcher, [wording for _, wording in queries if wording not in self.embedded_wordings]
        )
        if self._session is None:
            self._session = self._stack.enter_context(self._matcher.open_session(self._tx, self._is_writable))
            self._filed_ideas = self._tx.proposals.get_filed_idea_ids()
        match_lists = self._session.find_matches(
            [(idea, self.embedded_wordings[wording]) for idea, wording in queries], self._filed_ideas
        )
        lookalikes.add_matches([(idea, matches) for (idea, _), matches in zip(queries, match_lists, strict=True)])
        return match_lists

    def flush(self) -> None:
        """Store the queried wordings. Their ideas must already be stored."""
        if self._session:
            self._session.flush()
        if self._unmatched:
            Wordings(self._tx.db).add_missing(self._unmatched)
        self._unmatched = []


@contextmanager
def open_similarity_search(tx: Transaction, matcher: Matcher | None, write: bool) -> Iterator[SimilaritySearch]:
    with ExitStack() as stack:
        yield SimilaritySearch(tx, matcher, write, stack)


def embed_wordings(
    matcher: Matcher | None, wordings: Sequence[Wording], progress: Callable[[int], None] | None = None
) -> dict[Wording, EmbeddedWording]:
    """Return the embedded form of each of `wordings`, or an empty dict if `matcher` is None."""
    if matcher is None or not wordings:
        return {}
    return dict(zip(wordings, matcher.embed_wordings(wordings, progress), strict=True))
