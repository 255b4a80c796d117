"""A few seeds of the real agent under mishaps. `make soak` runs more."""

from tests.e2e.agent_seeds import run_seeds


def test_each_start_finds_the_files_that_it_is_owed(live):
    counts, reports = run_seeds(live, range(3))
    assert not reports, "\n".join(reports)
    assert all(counts[each] for each in ("kill", "restart", "wipe", "silent guard", "verified"))
