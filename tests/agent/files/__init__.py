"""What the agent saves and restores of a disk."""
