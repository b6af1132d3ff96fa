"""The I/O layer around the verdict rules: poll the tracker, sync issues, file proposals and send messages."""
