"""The agent as one executable file."""

import shutil
import tempfile
import zipapp
from pathlib import Path


def write_zipapp(target: Path) -> None:
    package = Path(__file__).parent
    with tempfile.TemporaryDirectory() as staging:
        copy = Path(staging, package.name)
        copy.mkdir()
        for module in package.glob("*.py"):
            shutil.copyfile(module, copy / module.name)
        zipapp.create_archive(
            staging, target, interpreter="/usr/bin/env python3", main="leaseguard_pod.main:main"
        )
    target.chmod(0o755)
