"""Renders the issue bodies and comments that the owner reads. No module here performs I/O."""
