"""Findings and events, on their way to people and programs."""
