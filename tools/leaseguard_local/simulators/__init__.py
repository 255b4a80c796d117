"""Stand-ins for the providers. They follow the providers' documents, never our adapters."""
