"""The commands for daily use."""
