"""What the guard finds and does at each provider."""
