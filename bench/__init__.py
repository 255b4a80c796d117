"""Benchmarks, each with a baseline. docs/benchmarks.md gives the methods."""
