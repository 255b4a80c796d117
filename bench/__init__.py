"""Benchmarks, each with a baseline. docs/internals/benchmarks.md gives the methods."""
