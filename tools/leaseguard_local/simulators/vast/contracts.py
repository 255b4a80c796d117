"""Offers, instances and volumes, with all that has happened to each. Times are Unix seconds."""

from bisect import bisect_right
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise
from typing import Generic, Literal, NamedTuple, TypeVar

T = TypeVar("T")

HOUR, DAY = 3600, 86400
HOURS_A_MONTH = 720
ZERO = Decimal(0)
NEVER = float("inf")

Phase = Literal["loading", "running", "stopped", "offline", "gone"]


class History(Generic[T]):
    """A value over time."""

    def __init__(self, first: T) -> None:
        self.times, self.values = [-NEVER], [first]

    @property
    def now(self) -> T:
        return self.values[-1]

    def at(self, moment: float) -> T:
        return self.values[bisect_right(self.times, moment) - 1]

    def set(self, moment: float, value: T) -> None:
        self.times.append(max(moment, self.times[-1]))
        self.values.append(value)

    def seconds_in(self, values: tuple[T, ...], start: float, end: float) -> Decimal:
        spans = zip(pairwise([*self.times, NEVER]), self.values, strict=True)
        inside = (min(until, end) - max(since, start) for (since, until), v in spans if v in values)
        return Decimal(f"{sum(each for each in inside if each > 0):.3f}")


class Cost(NamedTuple):
    """The items of a charge, under Vast's own names."""

    gpu: Decimal = ZERO
    disk: Decimal = ZERO
    bwd: Decimal = ZERO
    bwu: Decimal = ZERO


@dataclass
class Offer:
    id: int
    gpu_name: str
    num_gpus: int
    dph_base: Decimal
    min_bid: Decimal
    storage_cost: Decimal  # This is for a GB and a month.
    inet_up_cost: Decimal
    inet_down_cost: Decimal
    end_date: float
    verified: bool = True
    is_free: bool = True  # Nobody else has its GPUs.

    def disk_per_hour(self, gigabytes: Decimal) -> Decimal:
        return self.storage_cost * gigabytes / HOURS_A_MONTH


@dataclass
class Instance:
    id: int
    offer: Offer
    start_date: float
    disk_space: Decimal
    bid: Decimal | None
    label: str | None
    env: dict[str, str]
    runtype: str = "args"
    volume: int | None = None
    prepaid: Decimal | None = None
    disk_usage: float = 0.05
    is_loaded: bool = False  # Its image is on the host.
    is_waiting: bool = False  # It starts as soon as its GPUs are free.
    ended_by: str | None = None  # This names who last stopped or destroyed it.
    shown_running_until: float = 0  # Its contract shows as running until then, whatever it is.
    generation: int = 0  # A planned change lapses once this has risen.
    phases: History[Phase] = field(default_factory=lambda: History[Phase]("gone"))
    contract: History[str] = field(default_factory=lambda: History("running"))
    # These are the kB that it has sent and received so far.
    traffic: History[tuple[int, int]] = field(default_factory=lambda: History((0, 0)))
    # This is the use of its GPUs and of its CPU.
    use: History[tuple[float | None, float | None]] = field(
        default_factory=lambda: History[tuple[float | None, float | None]]((97.0, 30.0))
    )
    is_down: History[bool] = field(default_factory=lambda: History(False))  # Its container exited.

    @property
    def own_key(self) -> str:
        return f"own-key-of-{self.id}"

    @property
    def dph_base(self) -> Decimal:
        return self.offer.dph_base if self.bid is None else self.bid

    @property
    def disk_per_hour(self) -> Decimal:
        return self.offer.disk_per_hour(self.disk_space)

    @property
    def per_hour(self) -> Decimal:
        """Returns what it costs now."""
        phase = self.phases.now
        disk = ZERO if phase in ("offline", "gone") else self.disk_per_hour
        return disk + self.dph_base * (phase == "running")

    def cost(self, start: float, end: float) -> Cost:
        up, down = (
            Decimal(late - early) / 10**6
            for early, late in zip(self.traffic.at(start), self.traffic.at(end), strict=True)
        )
        stored = self.phases.seconds_in(("loading", "running", "stopped"), start, end)
        return Cost(
            gpu=self.dph_base * self.phases.seconds_in(("running",), start, end) / HOUR,
            disk=self.disk_per_hour * stored / HOUR,
            bwd=down * self.offer.inet_down_cost,
            bwu=up * self.offer.inet_up_cost,
        )


@dataclass
class Volume:
    id: int
    start_date: float
    disk_space: Decimal
    per_hour: Decimal
    label: str | None = None
    deleted_at: float = NEVER

    def cost(self, start: float, end: float) -> Cost:
        seconds = max(min(end, self.deleted_at) - max(start, self.start_date), 0)
        return Cost(disk=self.per_hour * Decimal(f"{seconds:.3f}") / HOUR)
