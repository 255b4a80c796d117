"""Removes checks behind the promises, each in a copy of the source. A named test must notice."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.soak.mutants.listed import MUTANTS

ROOT = Path(__file__).parents[3]
COPIED = ("layers", "functions", "tools", "tests", "events", "template.yaml", "pyproject.toml")


def run_tests(copy, tests):
    paths = os.pathsep.join(str(copy / folder) for folder in ("layers/core", "tools", "."))
    # Stale bytecode could hide a mutant whose file has the same size and second.
    environment = os.environ | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "pytest", "-qx", *tests]
    return subprocess.run(
        command, cwd=copy, env=environment, capture_output=True, text=True, check=False
    )


def fate_of(mutant, copy):
    file = copy / mutant.path
    original = file.read_text()
    if original.count(mutant.check) != 1:
        return "NO LONGER APPLIES"
    mutated = original.replace(mutant.check, mutant.without)
    compile(mutated, file, "exec")
    file.write_text(mutated)
    run = run_tests(copy, [mutant.test_id])
    file.write_text(original)
    if run.returncode == 0:
        return "SURVIVED"
    return "caught" if f"FAILED {mutant.test_id}" in run.stdout else "BROKE THE RUN"


def main():
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for name in COPIED:
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, copy / name, ignore=lambda *_: ["__pycache__"])
            else:
                shutil.copy(ROOT / name, copy / name)
        untouched = run_tests(copy, [mutant.test_id for mutant in MUTANTS])
        if untouched.returncode:
            print(f"The tests fail with no mutant:\n{untouched.stdout}{untouched.stderr}")
            return 1
        fates = []
        for mutant in sorted(MUTANTS, key=lambda each: each.promise):
            fates.append(fate_of(mutant, copy))
            print(f"promise {mutant.promise}: {mutant.name}: {fates[-1]}", flush=True)
    print(f"{fates.count('caught')} of {len(fates)} caught")
    return int(set(fates) != {"caught"})


if __name__ == "__main__":
    sys.exit(main())
