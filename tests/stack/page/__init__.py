"""The status page: what it says, and how it behaves in Chromium."""
