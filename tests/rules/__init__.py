"""The decision functions alone: no server, no table, and no clock but a number."""
