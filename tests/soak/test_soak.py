"""A few seeds, run in their own process because a replay depends on the order of sets."""

import subprocess
import sys

import pytest

from tests.soak.mutants import MUTANTS, ROOT, SOURCE


@pytest.mark.slow
def test_a_few_seeds_keep_every_promise_and_one_of_them_replays_exactly():
    command = [sys.executable, "-m", "tests.soak", "--digests", "--seed", "2", "3", "2"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    first, other, again = (line for line in run.stdout.splitlines() if line.startswith("digest"))
    assert first == again != other


def test_every_mutant_still_applies():
    stale = [m.name for m in MUTANTS if (ROOT / SOURCE / m.file).read_text().count(m.check) != 1]
    assert not stale
