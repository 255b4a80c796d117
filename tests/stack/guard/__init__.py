"""The guard's own passes, storage and alerts."""
