"""The real handlers under their roles, against the simulators, on a virtual clock."""
