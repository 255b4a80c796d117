"""Pure functions that take facts and `now`, and return decisions with their reasons."""
