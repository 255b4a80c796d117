"""Pure functions: facts and `now` in, decisions with their reasons out."""
