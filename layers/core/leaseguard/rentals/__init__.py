"""What the provider shows, against what is recorded."""
