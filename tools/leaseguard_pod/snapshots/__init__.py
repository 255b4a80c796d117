"""Sending a snapshot to S3, and bringing one back."""
