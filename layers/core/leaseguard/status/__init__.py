"""Answers that only read."""
