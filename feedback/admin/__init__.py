"""Operator tools: health status, metrics, diagnostics, the smoke test, `adopt` and the systemd units."""
