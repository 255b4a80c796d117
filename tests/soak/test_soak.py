"""A few seeds, run in their own process because a replay depends on the order of sets."""

import subprocess
import sys

import pytest

from tests.soak.mutants.__main__ import ROOT
from tests.soak.mutants.listed import MUTANTS


@pytest.mark.slow
def test_a_few_seeds_keep_every_promise_and_one_of_them_replays_exactly():
    command = [sys.executable, "-m", "tests.soak", "--digests", "--seed", "2", "3", "2"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    first, other, again = (line for line in run.stdout.splitlines() if line.startswith("digest"))
    assert first == again != other


def test_each_mutant_applies_to_the_source():
    stale = [each.name for each in MUTANTS if (ROOT / each.path).read_text().count(each.check) != 1]
    assert (stale, {each.promise for each in MUTANTS}) == ([], set(range(1, 11)))
