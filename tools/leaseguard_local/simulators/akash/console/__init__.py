"""Console's managed-wallet API."""
