"""The proposal data model and its state transitions. No module here performs I/O."""
