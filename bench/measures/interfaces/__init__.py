"""The time of each thing that users call."""
