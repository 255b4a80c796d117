"""Proof that the tests notice a missing check."""
