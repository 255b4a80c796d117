"""A restore fetches in many threads, and must stay small however many cores the host has."""

import platform
import subprocess
import sys

import pytest

FETCHING = """
import ctypes, threading
from leaseguard_pod.main import limit_kept_memory
from leaseguard_pod.support.background import in_background

limit_kept_memory()
together = threading.Barrier(8)
for fetch in [in_background(lambda: (bytes(1 << 20), together.wait())) for _ in range(8)]:
    fetch.result()
ctypes.CDLL(None).malloc_stats()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has these heaps")
def test_threads_share_one_heap():
    ran = subprocess.run([sys.executable, "-c", FETCHING], capture_output=True, check=True)
    assert ran.stderr.count(b"Arena ") == 1
