"""The API, the client, the command and the page."""
