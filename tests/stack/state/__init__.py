"""Snapshots, restores, and what an ending erases."""
