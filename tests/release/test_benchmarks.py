"""The benchmarks at small sizes, since nothing else would notice that one has broken."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bench.__main__ import MEASURES
from tests.cli.driver import commands

pytestmark = pytest.mark.slow

INTERFACES = ("interfaces.stack", "interfaces.check")


def run(*measures):
    command = [sys.executable, "-m", "bench", "--quick", *measures]
    root = Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)


def test_every_command_works_with_only_what_it_imports_itself():
    ran = run(*INTERFACES)
    assert ran.returncode == 0, ran.stderr
    assert [name for name, _ in commands() if f"`{name}`" not in ran.stdout] == []


@pytest.mark.parametrize("measure", [each for each in MEASURES if each not in INTERFACES])
def test_a_measure_finishes(measure):
    if measure == "saving.increments" and not shutil.which("restic"):
        pytest.skip("its baseline needs restic")
    ran = run(measure)
    assert ran.returncode == 0, ran.stderr
