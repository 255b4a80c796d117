"""What the status page says, and in which order."""
