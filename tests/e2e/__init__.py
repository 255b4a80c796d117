"""The real template on MiniStack, on the wall clock, with the real agent as a process."""
