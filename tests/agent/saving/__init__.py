"""Packs, and snapshots of a workload that runs on."""
