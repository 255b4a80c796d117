"""The pod agent: a deadline, snapshots and restores from inside a rental.

It runs in other people's images, so it needs only the standard library of Python 3.8.
"""
