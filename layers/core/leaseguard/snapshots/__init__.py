"""What a snapshot contains, whose state it is, and how long it is kept."""
