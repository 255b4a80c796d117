"""The rules of workloads and policies."""
