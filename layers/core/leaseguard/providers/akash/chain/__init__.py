"""Reading the chain, and sending to it."""
