"""What a job has spent and may spend, and what its limit would erase."""
