"""Tokens, the config, and recovery."""
