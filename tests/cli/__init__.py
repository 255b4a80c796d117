"""The command and the client, where they need no stack."""
