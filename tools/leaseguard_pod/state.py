"""What must outlive a container restart.

Reads and writes go to memory. Each copy on disk has a thread of its own, so that a hung mount
blocks nothing else. Every record carries its time, so that a copy found late can be merged in.
"""

import json
import os
import threading
import time
from concurrent.futures import wait
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Dict, Optional, Type, TypeVar
from urllib.parse import quote

from leaseguard_pod.archive.mounts import read_mounts
from leaseguard_pod.archive.paths import STATE_FOLDER
from leaseguard_pod.support.background import in_background
from leaseguard_pod.support.failure import Complaints, describe
from leaseguard_pod.support.shapes import Malformed, convert, parse

T = TypeVar("T")

DISK_SECONDS = 2


@dataclass(frozen=True)
class _Entry:
    at: float
    record: object


class State:
    """The latest record of each dataclass."""

    def __init__(
        self, rental: Optional[str], member: Optional[str], complaints: Complaints
    ) -> None:
        self._rental = rental
        self._member = member
        self._complaints = complaints
        self._changed = threading.Condition()
        self._entries: Dict[str, _Entry] = {}
        self._revision = 0
        # This maps each file to the revision that it has reached.
        self._copies: Dict[str, int] = {}

    def keep_in(self, directory: str) -> None:
        if self._rental is None:
            return
        file = _file_in(directory, self._rental, self._member)
        with self._changed:
            if file not in self._copies:
                self._copies[file] = -1
                in_background(lambda: self._keep(directory, file))

    def recall(self, *kinds: type) -> None:
        """Takes these records from a copy at any mount point.

        A stop wipes all but the volume, and at boot RunPod may not say where the volume is.
        """
        names = set(map(_name_of, kinds))

        def look(directory: str) -> None:
            entries = self._read_in(directory)
            if found := {name: entry for name, entry in entries.items() if name in names}:
                self._merge(found)

        wait([in_background(partial(look, point)) for point in read_mounts()], DISK_SECONDS)

    def get(self, kind: Type[T]) -> Optional[T]:
        entry = self._entries.get(_name_of(kind))
        try:
            return convert(kind, entry.record, kind.__name__) if entry else None
        except Malformed:
            return None

    def put(self, record: Any) -> None:
        name = _name_of(type(record))
        with self._changed:
            previous = self._entries.get(name)
            # A clock that steps back must not let an older record win.
            at = max(time.time(), previous.at + 0.001 if previous else 0)
            self._merge({name: _Entry(at, asdict(record))})

    def sync(self) -> None:
        """Waits, briefly, until every copy has been read and brought up to date."""
        with self._changed:
            wanted = self._revision
            self._changed.wait_for(
                lambda: all(reached >= wanted for reached in self._copies.values()), DISK_SECONDS
            )

    def _merge(self, entries: Dict[str, _Entry]) -> None:
        with self._changed:
            for name, entry in entries.items():
                if name not in self._entries or entry.at > self._entries[name].at:
                    self._entries[name] = entry
            self._revision += 1
            self._changed.notify_all()

    def _read_in(self, directory: str) -> Dict[str, _Entry]:
        if self._rental is None:
            return {}
        own = _file_in(directory, self._rental, self._member)
        # An earlier agent on this rental may have run without a member's name.
        return _read(own if os.path.exists(own) else _file_in(directory, self._rental, None))

    def _keep(self, directory: str, file: str) -> None:
        self._merge(self._read_in(directory))
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._revision > self._copies[file])
                revision, entries = self._revision, self._entries.copy()
            try:
                _write(file, entries)
                self._complaints.withdraw(file)
            except OSError as error:
                self._complaints.add(file, f"cannot keep state for a restart: {describe(error)}")
            with self._changed:
                self._copies[file] = revision
                self._changed.notify_all()


def _name_of(kind: type) -> str:
    return str(getattr(kind, "STORED_AS", kind.__name__))


def _file_in(directory: str, rental: str, member: Optional[str]) -> str:
    # Pods and services can share a volume, and must not inherit each other's deadline or freeze.
    name = quote(rental, safe="") + (f"@{member}" if member else "")
    return os.path.join(os.path.abspath(directory), STATE_FOLDER, name + ".json")


def _read(file: str) -> Dict[str, _Entry]:
    try:
        with open(file, "rb") as source:
            return parse(Dict[str, _Entry], source.read(), "state")
    except (OSError, Malformed):
        return {}


def _write(file: str, entries: Dict[str, _Entry]) -> None:
    os.makedirs(os.path.dirname(file), exist_ok=True)
    draft = file + ".new"
    with open(draft, "w") as target:
        json.dump({name: asdict(entry) for name, entry in entries.items()}, target)
        target.flush()
        os.fsync(target.fileno())
    os.replace(draft, file)
