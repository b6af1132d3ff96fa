"""Binds a request to the content of the files that it edits, without disclosing that content."""

import hashlib
import hmac
import os
import secrets
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from proposals.model.content import RESERVED_STATE_MARKER


def create_state(paths: Sequence[Path]) -> dict[str, Any]:
    """Return the `state` for a request that edits `paths`.

    The hash is salted because `state` contributes to the content digest, which the tracker may show. An unsalted
    hash would let a reader confirm a guess at a file's content.
    """
    salt = secrets.token_hex(16)
    return {RESERVED_STATE_MARKER: {"salt": salt, "files": _hash_files(paths, salt)}}


def matches_state(paths: Sequence[Path], state: Any) -> bool:
    """Return whether `paths` have the same targets and content as when `create_state` returned `state`."""
    binding = state.get(RESERVED_STATE_MARKER) if isinstance(state, dict) else None
    return isinstance(binding, dict) and binding.get("files") == _hash_files(paths, str(binding.get("salt")))


def _hash_files(paths: Sequence[Path], salt: str) -> str:
    digest = hmac.new(salt.encode(), digestmod="sha256")
    for path in paths:
        digest.update(b"%b\0%b\0" % (os.fsencode(path.resolve()), _hash_content(path).encode()))
    return digest.hexdigest()


def _hash_content(path: Path) -> str:
    try:
        if not stat.S_ISREG(mode := path.stat().st_mode):  # reading a pipe or a device could block
            return f"file type {stat.S_IFMT(mode)}"
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        return f"errno {error.errno}"
