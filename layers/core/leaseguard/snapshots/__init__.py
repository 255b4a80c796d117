"""What a snapshot holds, whose state it is, and how long it is kept."""
