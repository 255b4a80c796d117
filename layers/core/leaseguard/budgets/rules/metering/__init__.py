"""Keeping a job's meters in step with what reads show of its rentals."""
