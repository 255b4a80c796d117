"""One customer's resources, and what happens to them as they are used and time passes."""

import heapq
import json
import threading
from collections.abc import Iterator
from fractions import Fraction
from typing import Literal, TypedDict

from leaseguard_local.simulators.runpod.ledger import Ledger, Meter, Rate
from leaseguard_local.simulators.runpod.resources import AuditEntry, Cluster, Pod, QueuedPod, Volume
from leaseguard_local.simulators.runpod.settings import Settings
from leaseguard_local.simulators.runpod.units import DAY, FREE, clock, millis

QUEUE_PATIENCE = 30 * DAY


class Identity(TypedDict):
    id: str
    created: int
    serial: int


class Notices(threading.local):
    """Starts and ends that this thread caused and has yet to announce."""

    def __init__(self) -> None:
        self.pending: list[tuple[Literal["start", "end"], str]] = []


class Account:
    def __init__(
        self, balance: Fraction, settings: Settings, serials: Iterator[int], owner: str = ""
    ) -> None:
        self.owner = owner
        self.settings = settings
        self.ledger = Ledger(balance, clock())
        self.postpaid = False
        self.pods: dict[str, Pod] = {}
        self.all_pods: dict[str, Pod] = {}
        self.clusters: dict[str, Cluster] = {}
        self.volumes: dict[str, Volume] = {}
        self.all_volumes: list[Volume] = []
        self.queued: dict[str, QueuedPod] = {}
        self.serverless = Meter()
        self.audit_log: list[AuditEntry] = []
        self.frozen_list: list[Pod] | None = None
        self.notices = Notices()
        self._serials = serials
        self._crashes: list[tuple[int, str]] = []  # This is a heap, ordered by time.
        # A heap entry counts only if it matches the time here.
        self._crash_due: dict[str, int] = {}
        self._has_something_to_lose = False

    @property
    def now(self) -> int:
        return self.ledger.now

    def identity(self, prefix: str, age_seconds: float = 0) -> Identity:
        serial = next(self._serials)
        created = self.now - millis(age_seconds)
        return Identity(id=f"{prefix}{serial:011d}", created=created, serial=serial)

    def catch_up(self) -> None:
        now = clock()
        if self._has_something_to_lose and not self.postpaid:
            empty_at = self.ledger.emptying_debit()
            if empty_at is not None and empty_at <= now:
                self.ledger.advance(empty_at)
                self._cut_off()
        self.ledger.advance(now)
        self._restart_crashed()

    def add_pod(self, pod: Pod, since: int) -> None:
        if pod.id in self.all_pods:
            raise ValueError(f"the pod id {pod.id} has been used")
        self.pods[pod.id] = self.all_pods[pod.id] = pod
        if not pod.is_billing:
            pod.ended, pod.ended_by = since, "owner"
        self._audit("create", pod, since)
        self._begin(pod, since)

    def start(self, pod: Pod) -> None:
        pod.status = "RUNNING"
        self._audit("start", pod, self.now)
        self._begin(pod, self.now)

    def restart_container(self, pod: Pod, since: int | None = None) -> None:
        if pod.status != "RUNNING" or not pod.boots:
            return
        since = self.now if since is None else since
        pod.container_up = since + millis(self.settings.boot_seconds)
        self._announce_start(pod)

    def stop(self, pod: Pod, by: str) -> None:
        self._end(pod, "EXITED", by)

    def terminate(self, pod: Pod, by: str) -> None:
        del self.pods[pod.id]
        self._end(pod, "TERMINATED", by)
        if by != "credit":  # The audit log has only what people and keys have done.
            self._audit("delete", pod, self.now)
        if pod.cluster:
            cluster = self.clusters[pod.cluster["id"]]
            cluster.members.remove(pod)
            if not cluster.members:
                del self.clusters[cluster.id]

    def add_volume(self, volume: Volume) -> None:
        self.volumes[volume.id] = volume
        self.all_volumes.append(volume)
        self.ledger.charge(volume.meter, volume.rate)

    def delete_volume(self, volume: Volume) -> None:
        del self.volumes[volume.id]
        self.ledger.charge(volume.meter, Rate())

    def set_serverless_rate(self, usd_per_hour: Fraction) -> None:
        self.ledger.charge(self.serverless, Rate(usd_per_hour))
        self._has_something_to_lose = True

    def _audit(self, action: str, pod: Pod, at: int) -> None:
        serial, value = len(self.audit_log), json.dumps({"name": pod.name, "env": pod.env})
        self.audit_log.append(
            AuditEntry(
                id=f"log{serial}",
                created=at,
                serial=serial,
                name="",
                action=action,
                pod_id=pod.id,
                email=pod.person,
                value=value,
            )
        )

    def _begin(self, pod: Pod, since: int) -> None:
        pod.started = None if pod.status == "PROVISIONING" else since
        self.ledger.charge(pod.meter, pod.rate, since)
        self._has_something_to_lose = True
        self.restart_container(pod, since)

    def _end(self, pod: Pod, status: str, by: str) -> None:
        if pod.is_billing:
            pod.ended = self.now
            self.notices.pending.append(("end", pod.id))
        pod.status, pod.ended_by, pod.container_up = status, by, None
        self._crash_due.pop(pod.id, None)
        self.ledger.charge(pod.meter, pod.rate)

    def _cut_off(self) -> None:
        for pod in list(self.pods.values()):
            if not pod.mounts.get("network"):
                self.terminate(pod, "credit")
            elif pod.is_billing:
                self.stop(pod, "credit")
        self.set_serverless_rate(FREE)
        self._has_something_to_lose = False

    def _announce_start(self, pod: Pod) -> None:
        self.notices.pending.append(("start", pod.id))
        if (due := pod.next_crash(self.now)) is not None:
            self._crash_due[pod.id] = due
            heapq.heappush(self._crashes, (due, pod.id))

    def _restart_crashed(self) -> None:
        """However many crashes a jump of the clock passed over, only the last is announced."""
        while self._crashes and self._crashes[0][0] <= self.now:
            due, pod_id = heapq.heappop(self._crashes)
            if self._crash_due.get(pod_id) == due:
                self._announce_start(self.pods[pod_id])
