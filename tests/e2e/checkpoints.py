"""A workload that writes the version of its files that it is asked for, and tells what it finds.

It takes its data folder, and a folder outside its disk for its orders and its journal.
"""

import hashlib
import os
import random
import shutil
import sys
import time
from pathlib import Path

SIZES = (0, 1, 4096, 70_000, 3_000_000, 9_000_000)


def digest(data):
    """Covers each name, mode, link and byte."""
    whole = hashlib.sha256()
    for path in sorted(data.rglob("*")):
        content = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
        whole.update(repr((path.relative_to(data), path.lstat().st_mode)).encode())
        whole.update(content if isinstance(content, bytes) else str(content).encode())
    return whole.hexdigest()[:16]


def change(data, chance):
    (data / "version").write_text(str(chance.random()))
    for _ in range(chance.randint(1, 4)):
        path = data / chance.choice(("", "runs/a b", "runs/é")) / f"{chance.randrange(4)}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        deed = chance.choice(("write", "write", "patch", "delete", "link", "clear"))
        if deed == "patch" and path.is_file() and not path.is_symlink():
            stamp = path.stat()
            with path.open("r+b") as file:
                file.write(chance.randbytes(min(stamp.st_size, 8)))
            os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
            continue
        path.unlink(missing_ok=True)
        if deed == "link":
            path.symlink_to(os.path.relpath(data / "version", path.parent))
        elif deed == "clear":
            shutil.rmtree(data / "runs", ignore_errors=True)
        elif deed != "delete":
            path.write_bytes(chance.randbytes(chance.choice(SIZES)))
            path.chmod(chance.choice((0o600, 0o644, 0o755)))


def work(data, outside):
    def note(what):
        with (outside / "journal").open("a") as journal:
            journal.write(f"{what} {digest(data)}\n")

    data.mkdir(exist_ok=True)
    note("found")
    while True:
        if (order := outside / "order").exists():
            change(data, random.Random(order.read_text()))
            order.unlink()
            note("wrote")
        time.sleep(0.05)


if __name__ == "__main__":
    work(*map(Path, sys.argv[1:]))
