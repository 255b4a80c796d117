"""The daily spend alert, which never reads the table."""
