"""The input and result types of matching, and serialization of embeddings. Imports large libraries lazily."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


MIN_CITATION_SCORE = 0.42  # below every threshold that holds a proposal, since a needless citation hides nothing
_STORAGE_DTYPE = "<f2"  # float16: half the size of float32, and more precise than the model's quantization
_BATCH_SIZE = 250


@dataclass(frozen=True, slots=True)
class Wording:
    """The text of one submission, as it is compared with others."""

    fingerprint: str
    what: str
    why: str


@dataclass(frozen=True, slots=True)
class Match:
    """An idea that a search found, with its similarity to the query."""

    idea: str
    score: float  # 0 to 1; higher is more similar
    alike: bool  # the score reaches the threshold, and the changes do not conflict
    explanation: str  # human-readable shared terms and differences

    @property
    def is_citable(self) -> bool:
        """Whether the idea is alike, or scores high enough to be cited on the proposal issue."""
        return self.alike or self.score >= MIN_CITATION_SCORE


class EmbeddingEncoder:
    """Converts wordings to serialized embeddings. `name` identifies the model and the input format."""

    def __init__(self, model_directory: Path) -> None:
        from proposals.matching.embedding import Embedder

        self._embedder = Embedder(model_directory)
        # Stored vectors also become stale if the choice of embedded fields changes.
        input_format_hash = hashlib.sha256(repr(get_embedding_inputs(Wording("", "what", "why"))).encode()).hexdigest()[
            :6
        ]
        self.name = f"{self._embedder.name}-{input_format_hash}"

    def encode(self, wordings: Sequence[Wording], progress: Callable[[int], None] | None = None) -> list[bytes]:
        """Return the serialized embeddings of each wording, embedding each distinct text once.

        `progress` is called with the size of each completed batch.
        """
        vector_by_text: dict[str, bytes] = {}
        encoded = []
        for batch in batched(map(get_embedding_inputs, wordings), _BATCH_SIZE, strict=False):
            new_texts = list(dict.fromkeys(text for texts in batch for text in texts if text not in vector_by_text))
            vectors = self._embedder.embed(new_texts).astype(_STORAGE_DTYPE)
            vector_by_text.update(zip(new_texts, (vector.tobytes() for vector in vectors), strict=True))
            encoded += [b"".join(vector_by_text[text] for text in texts) for texts in batch]
            if progress:
                progress(len(batch))
        return encoded


def decode_embeddings(encoded: Sequence[bytes | None]) -> NDArray[np.float32] | None:
    """Deserialize embeddings into an array of shape [wording, text, dimension], or return None if there are none."""
    if not (joined := b"".join(blob or b"" for blob in encoded)):
        return None
    import numpy as np

    from proposals.matching.embedding import DIMENSIONS

    return np.frombuffer(joined, _STORAGE_DTYPE).astype(np.float32).reshape(len(encoded), -1, DIMENSIONS)


def get_embedding_inputs(wording: Wording) -> tuple[str, ...]:
    """Return the texts whose embeddings represent `wording`."""
    return (f"{wording.what} {wording.why}".strip(),)
