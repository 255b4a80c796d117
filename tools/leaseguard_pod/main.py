"""The command line, and the wiring of the agent's parts."""

import argparse
import ctypes
import logging
import os
import queue
import sys
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler, QueueListener
from typing import Iterator, List, NoReturn, Sequence

from leaseguard_pod.boot import Boot
from leaseguard_pod.deadline import Deadline
from leaseguard_pod.exits import Exits
from leaseguard_pod.guard import Guard
from leaseguard_pod.protocol import Phase
from leaseguard_pod.settings import read_settings
from leaseguard_pod.snapshots.restore import Restorer
from leaseguard_pod.snapshots.saver import Saver
from leaseguard_pod.snapshots.volumes import keep_counting_volumes
from leaseguard_pod.state import State
from leaseguard_pod.stopping.stopper import Stopper
from leaseguard_pod.stopping.workload import Workload
from leaseguard_pod.supervisor import BESIDE, Supervisor
from leaseguard_pod.support.background import in_background
from leaseguard_pod.support.failure import Complaints

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


def main() -> NoReturn:
    command = _command(sys.argv[1:])
    limit_kept_memory()
    with _logging_to_stderr():
        exit_code = _run(command)
    sys.exit(exit_code)


def _command(arguments: List[str]) -> List[str]:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parser = argparse.ArgumentParser(
        prog="leaseguard-pod",
        usage="%(prog)s [-h] [-- COMMAND ...]",
        description="Runs COMMAND under leaseguard: a deadline, snapshots and restores. "
        "With no command it runs beside the workload, for the deadline and signs of life only. "
        "Its settings are the job's pod_env, in the environment.",
    )
    parser.parse_args(arguments[:split])
    if arguments[split:] == ["--"]:
        parser.error("a command must follow --")
    return arguments[split + 1 :]


def _run(command: Sequence[str]) -> int:
    complaints = Complaints()
    settings = read_settings(os.environ, complaints)
    if settings.restore_due and not command:
        complaints.add("restore", f"a restore is due, but {BESIDE}")
    phase: Phase = "booting" if command else "beside"
    workload = Workload(command)
    state = State(settings.rental, settings.member, complaints)
    guard = Guard(settings, phase, state, complaints)
    deadline = Deadline(settings, guard, state, complaints)
    restorer = Restorer(settings.restore_due, guard, state, complaints)
    boot = Boot(guard, restorer, settings.wait_seconds)
    stopper = Stopper(workload, settings, state)
    exits = Exits(settings.runs_once, state)
    saver = Saver(workload, stopper, guard, settings.outputs)
    supervisor = Supervisor(workload, stopper, guard, deadline, state, restorer, boot, exits, saver)

    workload.take_charge()
    state.keep_in(settings.state_dir)
    guard.start()
    deadline.start()
    if settings.in_kubernetes:
        in_background(lambda: keep_counting_volumes(guard))
    return supervisor.run() if command else supervisor.run_beside()


def limit_kept_memory() -> None:
    """By default, glibc learns to keep freed packs in the heap of each thread that had one."""
    with suppress(AttributeError, OSError):  # Another libc may lack mallopt.
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 4 << 20)
        # Otherwise the memory of each chunk would go back to the kernel, and be cleared again.
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 6 << 20)


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Logs through a queue, so that a log pipe that nobody reads cannot block the timer."""
    records: queue.Queue[logging.LogRecord] = queue.Queue()
    logging.basicConfig(
        level=logging.INFO, format="leaseguard-pod: %(message)s", handlers=[QueueHandler(records)]
    )
    listener = QueueListener(records, logging.StreamHandler())
    listener.start()
    try:
        yield
    finally:
        listener.stop()
