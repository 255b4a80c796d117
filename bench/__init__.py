"""Each measure beside its baseline. docs/benchmarks.md gives the methods."""
