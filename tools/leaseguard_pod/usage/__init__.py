"""Whether anybody or anything uses this container."""
