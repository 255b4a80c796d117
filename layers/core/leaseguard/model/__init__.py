"""The values that the rest of the guard passes around. They do no I/O and make no decisions."""
