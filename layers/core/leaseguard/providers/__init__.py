"""The adapters for the providers. No provider's JSON leaves this package."""
