"""What every invocation needs."""
