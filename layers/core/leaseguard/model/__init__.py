"""Values only: no I/O and no decisions."""
