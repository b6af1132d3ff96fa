"""Benchmarks with targets. Each topic is a module in this package whose `measure()` yields `Figure` objects."""
