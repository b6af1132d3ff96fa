"""Adapters that require approval for a framework's tools through its interrupt mechanism. Each needs its extra."""
