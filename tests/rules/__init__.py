"""Tests of the pure decision functions, with no server, table or real clock."""
