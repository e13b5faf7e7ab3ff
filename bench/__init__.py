"""Benchmarks. docs/benchmarks.md and docs/models.md have their commands and results."""
