"""RunPod's answers, and the rentals that they describe."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import AwareDatetime, ConfigDict, Field, JsonValue, ValidationError
from pydantic.alias_generators import to_camel

from leaseguard.model.job import MARKER
from leaseguard.model.money import NOT_A_LIST, ZERO
from leaseguard.model.rental import Meter, Rental, RentalState
from leaseguard.model.times import SECOND, WALL_CLOCK
from leaseguard.model.values import Foreign, RentalId, printable
from leaseguard.model.workload import Sample
from leaseguard.providers.remote import Wire

# RunPod's `cost` never includes storage. These are list prices for a GB and a 720-hour month.
RUNNING_DISK = Decimal("0.10")
STOPPED_DISK = Decimal("0.20")
VOLUME_FIRST_TB = Decimal("0.07")
VOLUME_BEYOND = Decimal("0.05")
VOLUME_HIGH_PERFORMANCE = Decimal("0.14")
SECONDS_A_MONTH = 720 * 3600

Dollars = Annotated[Decimal, Field(gt=-(10**12), lt=10**12), NOT_A_LIST]
Gigabytes = Annotated[int, Field(ge=0, lt=10**9)]


class _Camel(Wire):
    model_config = ConfigDict(alias_generator=to_camel)


class Problem(_Camel):
    detail: str


class _Pagination(_Camel):
    next_cursor: str | None = None
    has_next_page: bool


class Page(_Camel):
    pagination: _Pagination


class _Env(Wire):
    marker: str | None = Field(default=None, alias=MARKER)


class _Disk(_Camel):
    size: Gigabytes


class _Mount(_Camel):
    volume_id: str


class _Mounts(_Camel):
    persistent: _Disk | None = None
    network: list[_Mount] | None = None
    # RunPod does not publish the shape of this field.
    shared: JsonValue = Field(default=None, alias="global")

    @property
    def volumes(self) -> tuple[str, ...]:
        own = tuple(mount.volume_id for mount in self.network or ())
        return (*own, "global") if self.shared else own


class _Membership(_Camel):
    id: RentalId


class Pod(_Camel):
    id: RentalId
    name: str | None = None
    status: str
    cost: Dollars | None = None
    created_at: AwareDatetime
    started_at: AwareDatetime | None = None
    disk: Gigabytes | None = None
    mounts: _Mounts | None = None
    env: _Env | None = None
    locked: bool = False
    cluster: _Membership | None = None

    def to_rental(self) -> Rental:
        mounts = self.mounts or _Mounts()
        volume_gb = mounts.persistent.size if mounts.persistent else 0
        # If the answer omits the mounts, a disk is assumed.
        has_disk = volume_gb > 0 or self.mounts is None
        # Booting is billed, and so is any status that we do not know.
        states: dict[str, RentalState] = {"EXITED": "stopped", "TERMINATED": "ended"}
        state = states.get(self.status, "billing")
        started = _tick(self.started_at or self.created_at)
        return Rental(
            id=self.id,
            kind="pod",
            is_instance=True,
            can_stop=has_disk and self.cluster is None,
            state=state,
            name=printable(self.name or ""),
            meter=Meter(rate=self._rate(state, volume_gb), since=started),
            run_rate_usd=self._rate("billing", volume_gb) if state == "stopped" else None,
            disk_share=self._disk_share(volume_gb),
            created=_tick(self.created_at),
            started=started,
            marker=printable(self.env.marker, 100) if self.env and self.env.marker else None,
            has_disk=has_disk,
            volumes=mounts.volumes,
            cluster=self.cluster.id if self.cluster else None,
            locked=self.locked,
        )

    def _rate(self, state: RentalState, volume_gb: int) -> Decimal | None:
        if state != "billing":  # `cost` stays above zero on a stopped pod.
            return STOPPED_DISK * volume_gb / SECONDS_A_MONTH if state == "stopped" else ZERO
        if self.cost is None or self.cost <= 0:  # No pod is free, so the rate is unknown.
            return None
        return (self.cost * 720 + self._running_disks(volume_gb)) / SECONDS_A_MONTH

    def _disk_share(self, volume_gb: int) -> Decimal | None:
        """Only a pod with a volume disk is billed for anything while it is stopped."""
        if not volume_gb or self.cost is None or self.cost <= 0:
            return None
        return round(self._running_disks(volume_gb) / (self.cost * 720), 12)

    def _running_disks(self, volume_gb: int) -> Decimal:
        return RUNNING_DISK * ((self.disk or 0) + volume_gb)


class _Use(_Camel):
    util: int | None = None


class _Runtime(_Camel):
    uptime: Annotated[int, Field(ge=0, lt=10**10)] | None = None
    gpus: list[_Use] | None = None
    cpu: _Use | None = None


class SinglePod(Pod):
    """A pod that is read alone. Only then does it have a `runtime`."""

    gpu: JsonValue = None
    # Odd telemetry must not make the pod itself unreadable, so this is parsed apart.
    runtime: JsonValue = Field(default_factory=dict)

    def to_sample(self, run: Decimal | None, at: datetime) -> Sample:
        if self.runtime is None:
            return Sample(run, at, is_up=False)
        try:
            runtime = _Runtime.model_validate(self.runtime)
        except ValidationError:
            runtime = _Runtime()
        uses = [gpu.util for gpu in runtime.gpus or () if gpu.util is not None and gpu.util >= 0]
        count = self.gpu.get("count") if isinstance(self.gpu, dict) else None
        # One GPU with no reading may be the busy one.
        is_whole = len(uses) == len(runtime.gpus or ()) and count in (None, len(uses))
        return Sample(
            run,
            at,
            is_up=True if runtime.uptime is not None or uses else None,
            uptime=None if runtime.uptime is None else runtime.uptime * SECOND,
            has_gpu=self.gpu is not None or bool(runtime.gpus),
            gpu_percent=max(uses, default=None) if is_whole else None,
            cpu_percent=runtime.cpu.util if runtime.cpu else None,
        )


class Pods(Page):
    pods: list[Pod]


class Volume(_Camel):
    id: RentalId
    name: str | None = None
    size: Gigabytes
    type: str = "STANDARD"

    def to_rental(self) -> Rental:
        monthly = {
            "STANDARD": VOLUME_FIRST_TB * min(self.size, 1000)
            + VOLUME_BEYOND * max(self.size - 1000, 0),
            "HIGH_PERFORMANCE": VOLUME_HIGH_PERFORMANCE * self.size,
        }.get(self.type)
        return Rental(
            id=self.id,
            kind="volume",
            is_storage=True,
            state="billing",
            name=printable(self.name or ""),
            meter=Meter(rate=None if monthly is None else monthly / SECONDS_A_MONTH),
            has_disk=True,
        )


class Volumes(Page):
    network_volumes: list[Volume]


class QueuedPod(_Camel):
    id: RentalId
    name: str | None = None
    status: str
    pod_id: RentalId | None = None
    created_at: AwareDatetime

    def to_rental(self) -> Rental:
        ended = self.status in ("DEPLOYED", "FAILED", "EXPIRED", "CANCELLED")
        return Rental(
            id=self.id,
            kind="queued_pod",
            state="ended" if ended else "waiting",
            name=printable(self.name or ""),
            created=_tick(self.created_at),
            reason=f"it left the queue as {self.status.lower()}" if ended else None,
        )


class QueuedPods(Page):
    queued_pods: list[QueuedPod]


class User(_Camel):
    id: str


class Balance(_Camel):
    balance_amount: Dollars
    billing_mode: Literal["PREPAID", "POSTPAID"]


class _SpendRate(_Camel):
    current: Dollars


class Limits(_Camel):
    spend_rate: _SpendRate


class _Charge(_Camel):
    start_time: AwareDatetime
    end_time: AwareDatetime
    total_amount: Dollars
    pod_id: Foreign | None = None
    disk_amount: Dollars = ZERO
    serverless_gpu_amount: Dollars = ZERO
    serverless_cpu_amount: Dollars = ZERO
    serverless_disk_amount: Dollars = ZERO
    serverless_fee_amount: Dollars = ZERO
    endpoint_amount: Dollars = ZERO

    @property
    def other_amount(self) -> Decimal:
        """Returns the part of the charge that is for no pod, cluster or volume."""
        workers = self.serverless_gpu_amount + self.serverless_cpu_amount
        return (
            workers
            + self.serverless_disk_amount
            + self.serverless_fee_amount
            + self.endpoint_amount
        )


class History(_Camel):
    records: list[_Charge]


class AuditEntry(_Camel):
    resource_id: str | None = None  # A bulk action has several ids, separated by commas.
    action: str
    email: Foreign | None = None
    timestamp: AwareDatetime

    @property
    def ids(self) -> list[str]:
        return [each.strip() for each in (self.resource_id or "").split(",")]


class AuditLog(Page):
    audit_logs: list[AuditEntry]


class _Gpu(_Camel):
    id: Foreign
    price: dict[str, Dollars | None]


class Catalogue(_Camel):
    gpus: list[_Gpu]


class Created(_Camel):
    id: RentalId


def _tick(at: datetime) -> Decimal:
    return WALL_CLOCK.tick_at(at)
