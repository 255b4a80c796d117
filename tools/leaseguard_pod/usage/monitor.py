"""Reads the container's use every few seconds, on a thread of its own."""

import shutil
import threading
import time
from contextlib import contextmanager
from typing import Callable, Dict, Iterator, Optional

from leaseguard_pod.support.background import in_background
from leaseguard_pod.usage import gauges, quiet
from leaseguard_pod.usage.quiet import QuietCount, Usage

WORTH_TELLING_SECONDS = 600  # The guard may act on a quiet this long, so its end is told at once.


class Monitor:
    def __init__(self) -> None:
        self._count = QuietCount()
        self._by_process: Dict[int, int] = {}
        self._file_bytes = 0
        self._typed_at = 0.0
        self._reading = threading.Lock()

    def start(self, on_busy_again: Callable[[], None]) -> None:
        if shutil.which(gauges.NVIDIA_SMI[0]):
            in_background(lambda: self._keep_reading(on_busy_again))

    def restart(self) -> None:
        self._count.restart()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While the workload is being stopped, nvidia-smi would be taken for a part of it."""
        is_locked = self._reading.acquire(timeout=gauges.NVIDIA_SMI_SECONDS)
        try:
            yield
        finally:
            if is_locked:
                self._reading.release()

    def quiet_seconds(self) -> Optional[int]:
        return self._count.seconds(time.monotonic())

    def _keep_reading(self, on_busy_again: Callable[[], None]) -> None:
        while True:
            before = self.quiet_seconds() or 0
            with self._reading:
                self._count.add(self._read())
            if before >= WORTH_TELLING_SECONDS and not self.quiet_seconds():
                on_busy_again()
            time.sleep(quiet.READ_SECONDS)

    def _read(self) -> Usage:
        gpu_percent = gauges.busiest_gpu_percent()
        by_process, network = gauges.file_bytes(), gauges.network_bytes()
        grown = (count - self._by_process.get(pid, 0) for pid, count in by_process.items())
        self._file_bytes += sum(max(each, 0) for each in grown)
        typed_before, self._typed_at = self._typed_at, gauges.last_typed_at()
        self._by_process = by_process
        return Usage(
            at=time.monotonic(),
            gpu_percent=gpu_percent,
            cpu_seconds=gauges.cpu_seconds(),
            moved_bytes=None if network is None else network + self._file_bytes,
            is_attended=self._typed_at > typed_before or gauges.is_kept_awake(),
        )
