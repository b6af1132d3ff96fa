"""Build the configured matcher, and locate and install its embedding model."""

import os
from pathlib import Path

from proposals.ledger import Ledger
from proposals.ledger.sqlite import SQLite
from proposals.matching import model_files
from proposals.settings.layers import SYSTEM_CONFIG_PATH, SYSTEM_STATE_DIRECTORY
from proposals.settings.model import Settings, get_state_directory
from proposals.workflow.matcher import Matcher


def open_matcher(settings: Settings) -> Matcher | None:
    """Return a matcher, or None if `matching.lookalikes` is off.

    Without the `semantic` extra or the model files, it compares terms only. Nothing is downloaded.
    """
    if not settings.matching.lookalikes:
        return None
    model_directory = get_model_directory(settings)
    if not (should_use_embeddings(settings) and model_files.is_model_installed(model_directory)):
        return Matcher()
    return Matcher(model_directory, settings.database)


def should_use_embeddings(settings: Settings) -> bool:
    """Return whether embeddings are enabled in `settings` and their runtime is installed."""
    return settings.matching.lookalikes and settings.matching.embeddings and not model_files.diagnose_runtime()


def get_model_directory(settings: Settings) -> Path:
    """Return the model directory, which is the same for `setup`, `doctor` and `run`.

    It is `matching.model` if set, or else next to a SQLite ledger, or else in the daemon's state directory.
    """
    if settings.matching.model:
        return settings.matching.model
    backend = Ledger(settings.database).backend if settings.database.startswith("sqlite") else None
    if isinstance(backend, SQLite):
        return backend.path.parent / "model"
    is_service_command = not os.environ.get("STATE_DIRECTORY") and _is_system_installation(settings)
    return (Path(SYSTEM_STATE_DIRECTORY) if is_service_command else get_state_directory()) / "model"


def _is_system_installation(settings: Settings) -> bool:
    """Return whether a command outside systemd runs as the service's user or uses the service's database."""
    try:
        owner_uid = Path(SYSTEM_STATE_DIRECTORY).stat().st_uid
        return owner_uid == os.geteuid() != 0 or settings.database.encode() in Path(SYSTEM_CONFIG_PATH).read_bytes()
    except OSError:
        return False


def install_model(settings: Settings, ledger: Ledger) -> Path | None:
    """Download the model if it is missing, update the stored vectors, and return the model directory.

    Return None if embeddings are disabled or unavailable.
    """
    if not should_use_embeddings(settings):
        return None
    model_directory = get_model_directory(settings)
    if not model_files.is_model_installed(model_directory):
        if settings.matching.model:  # never write to a directory that the user configured
            raise model_files.ModelError(f"matching.model: {model_directory} lacks tokenizer.json or model.onnx.")
        umask = os.umask(0o022)  # root may download files that the daemon's user must read
        try:
            model_files.download_model(model_directory)
        finally:
            os.umask(umask)
    Matcher(model_directory).rebuild_vectors(ledger)
    return model_directory
