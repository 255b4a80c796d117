"""What a node answers when it is asked."""
