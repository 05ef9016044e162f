"""Benchmarks against the reference and the peers. Run ``python -m bench --help``."""
