"""Locate, download and verify the embedding model's files. Imports no large library at module level."""

import hashlib
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from proposals.errors import SignoffError

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOKENIZER_FILE, WEIGHTS_FILE = "tokenizer.json", "onnx/model_quantized.onnx"  # paths in the hub repository
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
SHA256 = {
    TOKENIZER_FILE: "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
    WEIGHTS_FILE: "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
}
FIRST_PYTHON_WITHOUT_RUNTIME = (3, 15)  # matches the environment markers of the `semantic` extra


class ModelError(SignoffError):
    """The embedding model cannot be fetched or used."""


class MissingRuntime(NamedTuple):
    cause: str
    remedy: str


def diagnose_runtime() -> MissingRuntime | None:
    """Return why this environment cannot compute embeddings, or None if it can."""
    if all(find_spec(name) for name in ("onnxruntime", "tokenizers", "huggingface_hub")):
        return None
    if sys.version_info >= FIRST_PYTHON_WITHOUT_RUNTIME:
        return MissingRuntime(
            f"onnxruntime, which computes embeddings, has no build for Python 3.{sys.version_info[1]}",
            "Install signoff[semantic] on Python 3.14",
        )
    return MissingRuntime("the extra `semantic` is not installed", "Install signoff[semantic]")


def get_weights_path(model_directory: Path) -> Path:
    """Return the path of the weights: model.onnx if a user put one in `model_directory`, or else `WEIGHTS_FILE`."""
    return (
        model_directory / "model.onnx" if (model_directory / "model.onnx").is_file() else model_directory / WEIGHTS_FILE
    )


def is_model_installed(model_directory: Path) -> bool:
    """Return whether `model_directory` contains a tokenizer file and a weights file."""
    return (model_directory / TOKENIZER_FILE).is_file() and get_weights_path(model_directory).is_file()


def has_pinned_checksums(model_directory: Path) -> bool:
    """Return whether the files in `model_directory` have the checksums in `SHA256`."""
    return all(_compute_checksum(model_directory / name) == expected for name, expected in SHA256.items())


def download_model(model_directory: Path | str) -> None:
    """Download the model, verify it, and write each file atomically to `model_directory`.

    The files are copied out of the hub's cache, which a sandboxed daemon cannot read.
    """
    for name in SHA256:
        source, target = _download_file(name), Path(model_directory) / name
        partial_path = target.with_suffix(".partial")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, partial_path)
            partial_path.replace(target)
        except OSError as error:
            raise ModelError(f"Cannot write the model to {model_directory}: {error.strerror}.") from None


def _download_file(name: str) -> str:
    """Return the path of the file `name` in the hub's cache, downloading it unless its checksum matches."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(REPOSITORY, name, revision=REVISION)
        if isinstance(cached, str) and _compute_checksum(Path(cached)) == SHA256[name]:
            return cached
        # If the hub is unreachable, this request fails immediately, whereas a download would retry.
        get_hf_file_metadata(hf_hub_url(REPOSITORY, name, revision=REVISION))
        path = str(hf_hub_download(REPOSITORY, name, revision=REVISION, force_download=True))
    except Exception as error:  # the exception classes depend on the HTTP library that the hub client uses
        # Report only the class name: the message may contain a proxy password or a signed URL.
        raise ModelError(f"Cannot fetch {REPOSITORY} from the model hub ({type(error).__name__}).") from error
    if (actual := _compute_checksum(Path(path))) != SHA256[name]:
        raise ModelError(
            f"The model was not installed: {name} of {REPOSITORY} has the SHA-256 checksum {actual}, "
            f"not {SHA256[name]}. The download is corrupt, or a mirror or proxy modified it."
        )
    return path


def _compute_checksum(path: Path) -> str | None:
    """Return the SHA-256 hex digest of the file, or None if it cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
