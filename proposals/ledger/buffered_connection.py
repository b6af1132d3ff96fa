"""Optimistic transactions: compute on a read snapshot, and take the write lock only to validate and store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from sqlalchemy import Connection, Executable, Result, ScalarResult

from proposals.ledger.ledger import Transaction


class BufferedConnection:
    """A substitute for `Connection` that records reads and buffers writes. Reads do not see buffered writes."""

    def __init__(self, snapshot: Transaction) -> None:
        self._db, self._is_recording_reads = snapshot.db, True
        self._reads: list[tuple[Executable, Any, Sequence[Any]]] = []
        self._writes: list[tuple[Executable, Any]] = []

    def create_transaction(self) -> Transaction:
        """Return a `Transaction` that uses this object as its connection."""
        return Transaction(cast(Connection, self))

    @contextmanager
    def suspend_read_tracking(self) -> Iterator[None]:
        """Exclude the reads in the block from conflict detection. No write may depend on them."""
        self._is_recording_reads = False
        try:
            yield
        finally:
            self._is_recording_reads = True

    def try_apply_writes(self, tx: Transaction) -> bool:
        """Execute the buffered writes in `tx` and return True, or return False if a recorded read has changed."""
        if any(tx.db.execute(query, parameters).all() != rows for query, parameters, rows in self._reads):
            return False
        for statement, parameters in self._writes:
            tx.db.execute(statement, parameters)
        return True

    def execute(self, statement: Executable, parameters: Any = None) -> Result[Any] | None:
        if statement.is_dml:
            self._writes.append((statement, parameters))
            return None
        return self._execute_read(statement, parameters)

    def scalar(self, query: Executable, parameters: Any = None) -> Any:
        return self._execute_read(query, parameters).scalar()

    def scalars(self, query: Executable, parameters: Any = None) -> ScalarResult[Any]:
        return self._execute_read(query, parameters).scalars()

    def _execute_read(self, query: Executable, parameters: Any) -> Result[Any]:
        frozen_result = self._db.execute(query, parameters).freeze()
        if self._is_recording_reads:
            self._reads.append((query, parameters, frozen_result().all()))
        return frozen_result()
