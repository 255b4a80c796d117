"""Akash, over the REST gateway of any node of its chain."""
