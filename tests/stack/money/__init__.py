"""Caps, tenants, spend and reports."""
