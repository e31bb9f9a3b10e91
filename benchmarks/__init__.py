"""Benchmarks, one per module: `python -m benchmarks --help` lists them."""
