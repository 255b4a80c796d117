"""Each measure gets a process of its own, so that none inherits another's heap or patches."""

import importlib
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

from leaseguard_local.ministack import credentials


def run_alone(name, quick):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, name, quick).result()


def side_by_side(works, quick):
    """Runs a measure's virtual-clock parts in parallel. They inherit its environment."""
    if quick:
        return [work() for work in works]
    processes = min(len(works), len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        return [future.result() for future in [pool.submit(work) for work in works]]


def _measure(name, quick):
    # Port 9 is closed, so a misconfigured measure cannot reach a real account.
    for variable in [variable for variable in os.environ if variable.startswith("AWS_")]:
        del os.environ[variable]
    os.environ.update(credentials("http://127.0.0.1:9"))
    # This discards the handlers' logs.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return list(importlib.import_module(f"bench.measures.{name}").measure(quick))
