"""Vast.ai: instances and volumes, paid from the account's credit."""
