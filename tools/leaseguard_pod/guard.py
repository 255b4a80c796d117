"""The connection to the guard. Reports go out from a thread of their own, and orders come back."""

import logging
import secrets
import threading
import time
from concurrent.futures import wait
from dataclasses import asdict, dataclass, replace
from typing import Any, Dict, List, Optional, Tuple
from urllib.parse import quote

from leaseguard_pod import protocol
from leaseguard_pod.limits import DeadlineAnswer
from leaseguard_pod.protocol import (
    Orders,
    Phase,
    RestoreResult,
    SignedDownloads,
    SignedUpload,
    SnapshotResult,
)
from leaseguard_pod.settings import Settings
from leaseguard_pod.state import State
from leaseguard_pod.support.background import backoff, in_background
from leaseguard_pod.support.failure import Complaints, Failure, describe
from leaseguard_pod.support.shapes import parse
from leaseguard_pod.support.web import CallFailed, call_api
from leaseguard_pod.usage.monitor import Monitor

BRIEF_SECONDS = 5  # This is long enough for a Lambda's cold start.
FIRST_RETRY_SECONDS = 0.25
DEFAULT_INTERVAL_SECONDS = 15
MIN_INTERVAL_SECONDS, MAX_INTERVAL_SECONDS = 0.05, 3600
OLD_STACK = "the stack is older than this agent, which can take no snapshot until it is upgraded"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Status:
    phase: Phase
    ending: bool = False  # "ending" is then reported in place of the phase, which is kept.
    snapshot: Optional[SnapshotResult] = None
    restore: Optional[RestoreResult] = None
    restored_before: Optional[RestoreResult] = None
    volumes: Optional[int] = None
    empty_at_start: Optional[List[str]] = None
    found: Optional[Dict[str, str]] = None  # The paths had these listings at boot.
    changed: Tuple[str, ...] = ()  # These have had another since.
    exit_code: Optional[int] = None  # The command has ended by itself, with this code.
    leaving: bool = False  # A signal has told the agent to leave.


@dataclass(frozen=True)
class JobPaths:
    """The job's paths, as the guard last gave them."""

    paths: List[str]


@dataclass(frozen=True)
class AsksFirst:
    """Whether the job may go on elsewhere while this rental is stopped, as the guard last said."""

    is_so: bool


@dataclass(frozen=True)
class UntoldStart:
    """The paths that were empty when the workload started, until the guard has heard of it."""

    empty: List[str]


class Guard:
    def __init__(
        self, settings: Settings, phase: Phase, state: State, complaints: Complaints
    ) -> None:
        self.monitor = Monitor()
        # These are the latest orders, or None until this boot has had an answer.
        self.orders: Optional[Orders] = None
        self.is_configured = settings.guard is not None
        self._access = settings.guard
        self._paths_at_launch = settings.paths
        self._identity = {
            "rental": settings.rental,
            "member": settings.member,
            "boot": secrets.token_hex(16),
        }
        self._state = state
        self._complaints = complaints
        self._booted = time.monotonic()
        self._lock = threading.Condition()
        self._status = Status(phase)
        self._last_tried: Optional[Status] = None
        self._sent = self._answered = 0
        self._is_silent = False
        self._report_now = threading.Event()

    def start(self) -> None:
        if self._access:
            in_background(self._keep_reporting)
            self.monitor.start(on_busy_again=self.refresh)

    @property
    def must_be_asked(self) -> bool:
        return self._state.get(AsksFirst) == AsksFirst(is_so=True)

    @property
    def untold_empty(self) -> List[str]:
        return (self._state.get(UntoldStart) or UntoldStart([])).empty

    def job_paths(self) -> Optional[List[str]]:
        """Returns None if neither the guard nor the environment has given the paths."""
        told = self._state.get(JobPaths)
        return told.paths if told else self._paths_at_launch

    def tell(self, **changes: Any) -> None:
        """Changes fields of the status, and reports at once if anything differs."""
        with self._lock:
            before, self._status = self._status, replace(self._status, **changes)
            if self._status != before:
                self._report_now.set()

    def note_progress(self, snapshot: SnapshotResult) -> None:
        """The progress goes out with the next regular report."""
        with self._lock:
            self._status = replace(self._status, snapshot=snapshot)

    def refresh(self) -> None:
        self._report_now.set()

    def ask_briefly(self) -> None:
        """Reports on a new connection, since the regular report may be stuck on a dead one."""
        if self._access:
            wait([in_background(self._report)], BRIEF_SECONDS)

    def await_last_report(self) -> None:
        with self._lock:
            self._lock.wait_for(
                lambda: not self.orders or self._last_tried == self._status, BRIEF_SECONDS
            )

    def sign_upload(self, snapshot_id: str, sha256: str, size: int) -> SignedUpload:
        path = f"snapshots/{quote(snapshot_id, safe='')}/packs"
        answer = self._post(path, {"sha256": sha256, "size": size})
        return parse(SignedUpload, answer, "the signed upload")

    def sign_downloads(self, names: List[str]) -> List[str]:
        return parse(SignedDownloads, self._post("packs", {"names": names}), "the answer").urls

    def _keep_reporting(self) -> None:
        pauses = backoff(FIRST_RETRY_SECONDS, MAX_INTERVAL_SECONDS)
        while True:
            self._report_now.clear()
            try:
                self._report()
                pause, pauses = self._interval(), backoff(FIRST_RETRY_SECONDS, MAX_INTERVAL_SECONDS)
            except Exception as error:  # noqa: BLE001
                # No error may end the reports.
                self._note_silence(error)
                retry_after = error.retry_after if isinstance(error, CallFailed) else 0
                pause = max(min(next(pauses), self._interval()), retry_after)
            self._report_now.wait(pause)

    def _interval(self) -> float:
        asked = self.orders.interval_seconds if self.orders else DEFAULT_INTERVAL_SECONDS
        return min(max(asked, MIN_INTERVAL_SECONDS), MAX_INTERVAL_SECONDS)

    def _report(self) -> None:
        with self._lock:
            self._sent += 1
            number, status = self._sent, self._status
        try:
            self._accept(number, parse(Orders, self._post("report", self._body(status)), "answer"))
            if status.phase == "running" and self.untold_empty:
                self._state.put(UntoldStart([]))
        finally:
            with self._lock:
                self._last_tried = status
                self._lock.notify_all()

    def _body(self, status: Status) -> Dict[str, object]:
        return {
            "protocol": protocol.VERSION,
            "revision": protocol.REVISION,
            "uptime_seconds": int(time.monotonic() - self._booted),
            "phase": "ending" if status.ending else status.phase,
            "snapshot": status.snapshot and asdict(status.snapshot),
            "restore": status.restore and asdict(status.restore),
            "restored_before": status.restored_before and asdict(status.restored_before),
            "volumes": status.volumes,
            "empty_at_start": status.empty_at_start,
            "found": status.found,
            "changed": status.changed,
            "exit_code": status.exit_code,
            "leaving": status.leaving,
            "quiet_seconds": self.monitor.quiet_seconds(),
            "complaints": self._complaints.current(),
        }

    def _accept(self, number: int, orders: Orders) -> None:
        with self._lock:
            if number < self._answered:  # The answer to a later report has already come.
                return
            if self._is_silent:
                log.info("the guard answers again")
            if orders.revision < protocol.REVISION:
                self._complaints.add("stack", OLD_STACK)
            else:
                self._complaints.withdraw("stack")
            if orders.deadline:
                self._state.put(DeadlineAnswer.of(orders.deadline, time.time()))
            if orders.paths is not None and self._state.get(JobPaths) != JobPaths(orders.paths):
                self._state.put(JobPaths(orders.paths))
            if orders.asks_first != self.must_be_asked:
                self._state.put(AsksFirst(orders.asks_first))
            self.orders, self._answered, self._is_silent = orders, number, False

    def _note_silence(self, error: Exception) -> None:
        with self._lock:
            if not self._is_silent:
                log.warning("no answer from the guard: %s", describe(error))
            self._is_silent = True

    def _post(self, path: str, body: Dict[str, object]) -> bytes:
        if self._access is None:
            raise Failure("no guard is configured")
        url = f"{self._access.url}/v1/agent/{path}"
        return call_api("POST", url, self._access.token, {**self._identity, **body})
