"""A file outside the ledger that lists the claims that started work.

With no daemon running, a claim leaves no marker in the tracker until the next `run --once`. The file is not part of a
backup, so it shows that a restored ledger has forgotten such a claim.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from proposals.ledger.ledger import Ledger
from proposals.ledger.sqlite import SQLite
from proposals.model.proposal import Proposal


def format_claim_key(proposal: Proposal) -> bytes:
    """Return the key of the proposal's next claim, built from values that survive a restore, unlike a job id."""
    return f"{proposal.id} {proposal.execution.claim_count} {proposal.receipt and proposal.receipt.at}\n".encode()


class ClaimJournal:
    """An append-only file of claim keys.

    It only supplements the claim markers, so I/O errors are ignored and never prevent a job from being claimed.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    @classmethod
    def for_ledger(cls, ledger: Ledger, state_directory: Path) -> Self:
        if isinstance(ledger.backend, SQLite):
            return cls(Path(f"{ledger.name}.claims"))
        return cls(state_directory / f"{hashlib.sha256(ledger.name.encode()).hexdigest()[:16]}.claims")

    def has_claim(self, key: bytes) -> bool:
        with suppress(OSError):
            return key in self._path.read_bytes()
        return False

    def record_claim(self, key: bytes) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._path.open("ab", buffering=0) as file:
                file.write(key)
                os.fsync(file.fileno())
