"""Snapshot and restore of 1 GB, beside tar, gzip and curl: python -m tests.agent.benchmark"""

import random
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from tests.agent.conftest import Container
from tests.agent.fakes import FakeGuard, FakeStore
from tests.agent.helpers import eventually


def fill(data):
    """Half noise and half text, in 1,000 files."""
    data.mkdir()
    source = random.Random(1)
    for number in range(1000):
        content = source.randbytes(500_000) + source.randbytes(250_000).hex().encode()
        (data / str(number)).write_bytes(content)


def timed(work):
    start = time.monotonic()
    work()
    return time.monotonic() - start


def run_agent(container, guard, kind, state):
    container.boot()
    seconds = timed(lambda: eventually(lambda: guard.result(kind, state), 600))
    status = Path(f"/proc/{container.agent.pid}/status").read_text()
    container.kill()
    return seconds, int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6


def run_shell(script, home):
    return timed(lambda: subprocess.run(script, shell=True, check=True, cwd=home))


def main():
    with tempfile.TemporaryDirectory() as folder, FakeStore() as store, FakeGuard(store) as guard:
        home, data = Path(folder), Path(folder, "data")
        container = Container(home, guard)
        guard.order(interval_seconds=5)
        fill(data)

        # The pipe uploads nothing, which is in its favour.
        plain = run_shell("tar c data | gzip -1 > /dev/null", home)
        guard.order_snapshot("s1", data)
        seconds, peak = run_agent(container, guard, "snapshot", "uploaded")
        print(f"snapshot {seconds:.1f} s, {peak:.0f} MB; tar | gzip -1 {plain:.1f} s")

        guard.order_restore("s1", store.parts_of("s1"), data)
        shutil.rmtree(data)
        seconds, peak = run_agent(container, guard, "restore", "restored")
        shutil.rmtree(data)
        plain = run_shell(f"curl -sS --noproxy '*' '{store.signed('/archive')}' | tar xz", home)
        print(f"restore {seconds:.1f} s, {peak:.0f} MB; curl | tar xz {plain:.1f} s")


if __name__ == "__main__":
    main()
