"""Benchmarks, run with scripts/benchmark. docs/performance.md has their figures."""
