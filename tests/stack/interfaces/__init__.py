"""The API, the client and the command."""
