"""The owner's side: verdict evaluation, issue rendering, the tracker adapters, the daemon and the command line."""
