"""The measures of snapshots and recovery."""
