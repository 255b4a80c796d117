"""The rules by which a job is saved and restored."""
