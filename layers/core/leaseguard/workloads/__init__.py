"""Whether the work inside a rental is happening."""
