"""The `leaseguard` command."""
