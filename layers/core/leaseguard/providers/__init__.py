"""Vendor JSON stops here."""
