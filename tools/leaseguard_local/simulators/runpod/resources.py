"""The things an account can hold, and their prices."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from leaseguard_local.simulators.runpod.ledger import Meter, Rate
from leaseguard_local.simulators.runpod.units import FREE

DEFAULT_GPU = "NVIDIA GeForce RTX 4090"
DEFAULT_IMAGE = "example/worker:1"
DEFAULT_COST = "0.50"
DATA_CENTER = "US-KS-2"
MOUNT_PATH = "/workspace"

HOURS_A_MONTH = 720
RUNNING_DISK = Fraction("0.10") / HOURS_A_MONTH
STOPPED_DISK = Fraction("0.20") / HOURS_A_MONTH
STANDARD_VOLUME = Fraction("0.07") / HOURS_A_MONTH
BULK_VOLUME = Fraction("0.05") / HOURS_A_MONTH
FAST_VOLUME = Fraction("0.14") / HOURS_A_MONTH
BULK_FROM_GB = 1000

ACTIONS = {
    "RUNNING": ["stop", "restart", "terminate"],
    "EXITED": ["start", "terminate"],
    "ERROR": ["start", "terminate"],
}


@dataclass(kw_only=True)
class Resource:
    id: str
    name: str
    created: int
    serial: int

    @property
    def position(self) -> tuple[int, int]:
        """Returns a key that sorts the newest first."""
        return -self.created, -self.serial


@dataclass(kw_only=True)
class Pod(Resource):
    cost: Fraction
    status: str = "RUNNING"
    image: str = DEFAULT_IMAGE
    args: str = ""
    disk: int = 0
    mounts: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    ports: list[str] = field(default_factory=list)
    registry: str | None = None
    cloud: str = "SECURE"
    data_center: str | None = DATA_CENTER
    gpu: str = DEFAULT_GPU
    gpu_count: int = 1
    cpu: dict[str, Any] | None = None
    locked: bool = False
    cluster: dict[str, Any] | None = None

    shows_cost: bool = True
    boots: bool = True
    crash_every: int | None = None
    person: str = "owner@example.com"
    # These are percentages. The answer leaves out one that is None, as the API may.
    gpu_use: tuple[int | None, ...] = (90,)  # The last one stands for any further GPUs.
    cpu_use: int | None = 35
    shows_runtime: bool = True

    started: int | None = None
    container_up: int | None = None  # The boot ends, or ended, at this time.
    ended: int | None = None
    ended_by: str | None = None
    meter: Meter = field(default_factory=Meter)

    @property
    def actions(self) -> list[str]:
        return ACTIONS.get(self.status, ["stop", "terminate"])

    @property
    def is_billing(self) -> bool:
        # Nobody has verified that PROVISIONING, STARTING or ERROR is free, so they bill here.
        return self.status not in ("EXITED", "TERMINATED")

    @property
    def rate(self) -> Rate:
        volume = self.mounts.get("persistent", {}).get("size", 0)
        if self.is_billing:
            return Rate(self.cost, RUNNING_DISK * (self.disk + volume), running=True)
        return Rate(storage=STOPPED_DISK * volume if self.status == "EXITED" else FREE)

    def uptime(self, now: int) -> int | None:
        if self.container_up is None or now < self.container_up:
            return None
        elapsed = now - self.container_up
        return elapsed % self.crash_every if self.crash_every else elapsed

    def next_crash(self, now: int) -> int | None:
        if self.container_up is None or not self.crash_every:
            return None
        return max(now, self.container_up) - (self.uptime(now) or 0) + self.crash_every


@dataclass(kw_only=True)
class Cluster(Resource):
    members: list[Pod] = field(default_factory=list)


@dataclass(kw_only=True)
class Volume(Resource):
    size: int
    kind: str
    meter: Meter = field(default_factory=Meter)

    @property
    def rate(self) -> Rate:
        if self.kind == "HIGH_PERFORMANCE":
            return Rate(storage=FAST_VOLUME * self.size)
        bulk = max(self.size - BULK_FROM_GB, 0)
        return Rate(storage=STANDARD_VOLUME * (self.size - bulk) + BULK_VOLUME * bulk)


@dataclass(kw_only=True)
class QueuedPod(Resource):
    expires: int
    image: str | None = DEFAULT_IMAGE
    template: str | None = None
    gpu: str = DEFAULT_GPU
    gpu_count: int = 1
    cloud: str = "SECURE"
    data_centers: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    terms: dict[str, Any] = field(default_factory=dict)
    resolution: tuple[str, int] | None = None
    pod_id: str | None = None

    def state(self, now: int) -> tuple[str, int | None]:
        """Returns the status, and when the wait ended, which is None while the pod is queued."""
        return self.resolution or (
            ("EXPIRED", self.expires) if now >= self.expires else ("QUEUED", None)
        )


@dataclass(kw_only=True)
class AuditEntry(Resource):
    action: str
    pod_id: str
    email: str
    value: str  # The value is JSON in a string, and may hold the pod's secrets.
