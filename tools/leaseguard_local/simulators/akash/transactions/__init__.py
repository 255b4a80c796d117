"""A transaction, from its bytes to its effect on the chain."""
