"""Sentence embeddings from a small ONNX model. Requires the `semantic` extra."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped, unused-ignore]
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from proposals.matching.model_files import TOKENIZER_FILE, ModelError, get_weights_path

DIMENSIONS = 384
_MAX_TOKENS = 256  # the model's maximum sequence length
_THREAD_COUNT = min(4, os.cpu_count() or 1)
_MIN_PARALLEL_TEXT_COUNT = 16


class Embedder:
    """Computes sentence embeddings with the model in `model_directory`. Thread-safe."""

    def __init__(self, model_directory: Path | str) -> None:
        model_directory = Path(model_directory)
        options = onnxruntime.SessionOptions()
        options.enable_cpu_mem_arena = False  # an arena never releases its peak allocation
        options.intra_op_num_threads = 1  # no thread pool, which would busy-wait in an idle daemon
        options.log_severity_level = 4
        try:
            tokenizer = Tokenizer.from_file(model_directory / TOKENIZER_FILE)
            tokenizer.padding, tokenizer.truncation = None, Truncation(_MAX_TOKENS)
            self._tokenizer = tokenizer.compile()
            self._session = onnxruntime.InferenceSession(
                get_weights_path(model_directory), options, ["CPUExecutionProvider"]
            )
            shape = self._embed_text("probe").shape
        except Exception as error:  # neither library defines a base exception class
            raise ModelError(
                f"The model in {model_directory} cannot be loaded: {error} "
                "Delete it and run `signoff setup`, or set matching.embeddings = false."
            ) from error
        if shape != (DIMENSIONS,):
            raise ModelError(f"The model in {model_directory} produces vectors of shape {shape}, not ({DIMENSIONS},).")
        with get_weights_path(model_directory).open("rb") as file:
            self.name = hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a matrix with one unit vector per text."""
        if len(texts) < _MIN_PARALLEL_TEXT_COUNT:
            vectors = [self._embed_text(text) for text in texts]
        else:
            with ThreadPoolExecutor(_THREAD_COUNT) as pool:
                vectors = list(pool.map(self._embed_text, texts))
        return np.array(vectors, np.float32).reshape(len(texts), DIMENSIONS)

    def _embed_text(self, text: str) -> NDArray[np.float32]:
        # Use a batch size of 1: the int8 model computes its quantization scales per batch, so other texts in the batch
        # would change the vector.
        token_ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        inputs = {
            "input_ids": token_ids,
            "attention_mask": np.ones_like(token_ids),
            "token_type_ids": np.zeros_like(token_ids),
        }
        mean: NDArray[np.float32] = self._session.run(None, inputs)[0][0].mean(axis=0)
        mean /= np.linalg.norm(mean)
        return mean
