"""Threads, HTTP, JSON and errors, on the standard library alone."""
