"""The ledger: the database that stores proposals, events, jobs and issue sync state."""

from proposals.ledger.ledger import Ledger, Transaction

__all__ = ["Ledger", "Transaction"]
