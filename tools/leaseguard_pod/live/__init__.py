"""Snapshots of a workload that runs on."""
