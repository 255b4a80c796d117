"""Vast.ai's answers, and the rentals that they describe."""

from collections.abc import Iterable
from datetime import datetime
from decimal import ROUND_DOWN, Decimal
from math import ceil
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue

from leaseguard.model.charge import Billed
from leaseguard.model.job import MARKER
from leaseguard.model.money import NOT_A_LIST, ZERO
from leaseguard.model.rental import EndedBy, Meter, Rental, Traffic
from leaseguard.model.times import WALL_CLOCK
from leaseguard.model.values import Foreign, printable
from leaseguard.model.workload import Sample
from leaseguard.providers.remote import Wire

HOUR = 3600
NOTICE = 24 * HOUR  # A contract's end counts as announced this long before it.
_KB_A_GB = 10**6
_CENT = Decimal("0.01")
_DOWN = ("exited", "stopped")
_NOT_UP_YET = (None, "created", "loading")

Id = Annotated[int, Field(gt=0, lt=10**19)]
Dollars = Annotated[Decimal, Field(gt=-(10**12), lt=10**12), NOT_A_LIST]
Figure = Annotated[Decimal, Field(gt=-(10**15), lt=10**15), NOT_A_LIST]
Moment = Annotated[Decimal, Field(gt=0, lt=10**11), NOT_A_LIST]
Word = Annotated[str, AfterValidator(str.strip)]


def _marker_in(env: object) -> str | None:
    """Reads pairs, or the "NAME=value" entries of Vast's own description. The rest is secret."""
    for entry in env.items() if isinstance(env, dict) else env if isinstance(env, list) else ():
        pair = entry.split("=", 1) if isinstance(entry, str) else entry
        if isinstance(pair, list | tuple) and len(pair) == 2 and str(pair[0]).strip() == MARKER:
            return printable(str(pair[1]), 100) or None
    return None


def _ids_in(listed: object) -> list[str]:
    """Vast does not publish the shape of these lists."""
    entries = listed if isinstance(listed, list) else []
    ids = (e.get("volume_id") or e.get("id") if isinstance(e, dict) else e for e in entries)
    return [str(each) for each in ids if str(each).isdecimal()]


Ids = Annotated[list[str], BeforeValidator(_ids_in)]


class Outcome(Wire):
    """What any answer may say of itself."""

    success: bool | None = None
    error: str | None = None
    msg: JsonValue = None
    detail: JsonValue = None
    new_contract: Id | None = None


class _Answer(Wire):
    # A refusal may come with a 200 and an empty list.
    success: Literal[True] = True
    error: None = None


class Page(_Answer):
    next_token: str | None = None


class Instance(Wire):
    id: Id
    label: str | None = None
    marker: Annotated[str | None, BeforeValidator(_marker_in)] = Field(None, alias="extra_env")
    actual_status: Word | None = None
    intended_status: Word | None = None
    cur_state: Word | None = None
    is_bid: bool | None = None
    start_date: Moment
    end_date: Moment | None = None
    dph_base: Dollars | None = None
    dph_total: Dollars | None = None
    storage_total_cost: Dollars | None = None
    credit_balance: Dollars | None = None
    disk_space: Figure | None = None
    disk_usage: Figure | None = None
    inet_up_cost: Dollars | None = None
    inet_down_cost: Dollars | None = None
    inet_up_billed: Figure | None = None
    inet_down_billed: Figure | None = None
    volume_info: Ids = Field(default_factory=list)
    num_gpus: int | None = None
    # Odd telemetry must not make the instance itself unreadable.
    gpu_util: JsonValue = None
    cpu_util: JsonValue = None

    def to_rental(self, now: Decimal, volumes: Iterable[str] = ()) -> Rental:
        is_offline, disk = self.actual_status == "offline", self._disk_usd_per_hour
        is_ending = "stopped" in (self.intended_status, self.cur_state)
        # A container that keeps crashing shows as exited too, and so does a start under way.
        is_stopped = is_ending and self.actual_status in (*_DOWN, *_NOT_UP_YET, "offline")
        hourly = self._usd_per_hour
        rate = disk if is_stopped or self.actual_status in _NOT_UP_YET else hourly
        is_prepaid, is_over = bool(self.credit_balance), (self.end_date or now + 1) <= now
        is_announced = self.end_date and now > self.end_date - NOTICE
        reason, ended_by = self._why_stopped(is_over) if is_stopped else (None, None)
        return Rental(
            id=str(self.id),
            kind="instance",
            is_instance=True,
            can_stop=True,
            stop_keeps_all=True,
            has_disk=True,
            may_start=bool(self.is_bid) and not is_over,
            is_expired=is_over,
            is_prepaid=is_prepaid,
            is_undated=True,
            is_offline=is_offline,
            is_stopping=is_ending and not is_stopped,
            state="stopped" if is_stopped else "billing",
            name=printable(self.label or ""),
            marker=self.marker,
            meter=Meter(rate=ZERO if is_offline else rate and rate / HOUR, since=self.start_date),
            run_rate_usd=hourly and hourly / HOUR,
            disk_share=round(disk / (hourly - disk), 12) if hourly and hourly > disk else None,
            traffic=self._traffic(),
            created=self.start_date,
            started=self.start_date,
            reason=reason,
            ended_by=ended_by,
            reclaim_at=WALL_CLOCK.time_at(self.end_date)
            if self.end_date and is_announced and not (is_over and is_stopped)
            else None,
            volumes=tuple(sorted({*volumes, *self.volume_info})),
        )

    def to_sample(self, run: Decimal | None, at: datetime) -> Sample:
        """Vast's scales are not known, so only what is idle on any scale counts as idle."""
        if self.actual_status != "running":  # The figures are then left over from its last run.
            return Sample(run, at, is_up=False if self.actual_status in _NOT_UP_YET else None)
        gpu, cpu = (
            each if isinstance(each, int | float) and 0 <= each < 10**6 else None
            for each in (self.gpu_util, self.cpu_util)
        )
        return Sample(
            run,
            at,
            is_up=True,
            has_gpu=self.num_gpus != 0,
            gpu_percent=None if gpu is None else 100 * (gpu > 0),
            cpu_percent=None if cpu is None else 0 if cpu <= 0.01 else max(ceil(cpu), 2),
        )

    @property
    def _disk_usd_per_hour(self) -> Decimal:
        return max(self.storage_total_cost or ZERO, ZERO)

    @property
    def _usd_per_hour(self) -> Decimal | None:
        """Returns the price while it runs. No instance is free, so that would mean unknown."""
        whole = max(self.dph_total or ZERO, (self.dph_base or ZERO) + self._disk_usd_per_hour)
        return whole if whole > self._disk_usd_per_hour else None

    def _why_stopped(self, is_over: bool) -> tuple[str | None, EndedBy | None]:
        if is_over:
            return "its contract ended, and Vast.ai may delete it 48 hours later", "provider"
        return "it was outbid or stopped" if self.is_bid else None, None

    def _traffic(self) -> Traffic:
        up, down = (max(each or ZERO, ZERO) for each in (self.inet_up_cost, self.inet_down_cost))
        kb_usd = max(self.inet_up_billed or 0, 0) * up + max(self.inet_down_billed or 0, 0) * down
        size, used = max(ceil(self.disk_space or 0), 0), self.disk_usage
        # A rough figure changes seldom, and so seldom has to be stored.
        rough = size if used is None or used < 0 else 1 << max(ceil(used) - 1, 0).bit_length()
        return Traffic(
            usd=(kb_usd / _KB_A_GB).quantize(_CENT, ROUND_DOWN),
            usd_per_gb=max(up, down),
            used_gb=min(rough, size or rough),
        )


class Instances(Page):
    instances: list[Instance]


class OneInstance(_Answer):
    instances: Instance | None  # It is null for an instance that is gone.


class Volume(Wire):
    id: Id
    label: str | None = None
    start_date: Moment | None = None
    storage_total_cost: Dollars | None = None
    instances: Ids = Field(default_factory=list)

    def to_rental(self) -> Rental:
        hourly = self.storage_total_cost
        return Rental(
            id=str(self.id),
            kind="volume",
            is_storage=True,
            has_disk=True,
            state="billing",
            name=printable(self.label or ""),
            meter=Meter(rate=hourly / HOUR if hourly and hourly > 0 else None),
        )


class Volumes(_Answer):
    volumes: list[Volume]


class User(_Answer):
    id: int
    credit: Dollars | None = None
    balance: Dollars | None = None


class _Item(Wire):
    type: str
    amount: Dollars


class Charge(Wire):
    source: Foreign | None = None
    amount: Dollars
    items: list[_Item] | None = None

    @property
    def rental(self) -> str | None:
        kind, _, number = (self.source or "").partition("-")
        return number if kind in ("instance", "volume") and number.isdecimal() else None

    @property
    def billed(self) -> Billed:
        """Whatever is neither disk nor traffic counts as compute."""
        disk, traffic = (
            sum((item.amount for item in self.items or () if item.type in types), ZERO)
            for types in (("disk",), ("bwd", "bwu"))
        )
        return Billed(compute_usd=self.amount - disk - traffic, disk_usd=disk, traffic_usd=traffic)


class Charges(Page):
    results: list[Charge]


class Offer(Wire):
    id: Id
    dph_total: Dollars
    min_bid: Dollars | None = None
    storage_total_cost: Dollars | None = None
    inet_up_cost: Dollars | None = None
    inet_down_cost: Dollars | None = None
    end_date: Moment | None = None


class Offers(_Answer):
    offers: list[Offer]
