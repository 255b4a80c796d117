"""The agent as one executable file."""

import shutil
import tempfile
import zipapp
from pathlib import Path


def write_zipapp(target: Path) -> None:
    package = Path(__file__).parent
    with tempfile.TemporaryDirectory() as staging:
        for module in package.rglob("*.py"):
            copy = Path(staging, module.relative_to(package.parent))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(module, copy)
        zipapp.create_archive(
            staging, target, interpreter="/usr/bin/env python3", main="leaseguard_pod.main:main"
        )
    target.chmod(0o755)
