"""The benchmark of interfaces runs every route, and every command in a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.driver import commands


@pytest.mark.slow
def test_every_command_works_with_only_what_it_imports_itself():
    command = [sys.executable, "-m", "bench", "--quick", "interfaces.stack", "interfaces.check"]
    root = Path(__file__).parents[2]
    ran = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr
    assert [name for name, _ in commands() if f"`{name}`" not in ran.stdout] == []
