"""The agent API, which behaves identically through a daemon and directly on the ledger."""
