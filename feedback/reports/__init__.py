"""Reports on proposal quality over time, and the audit log."""
