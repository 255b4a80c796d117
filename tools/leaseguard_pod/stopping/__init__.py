"""Stopping a workload so that what it leaves on disk is whole."""
