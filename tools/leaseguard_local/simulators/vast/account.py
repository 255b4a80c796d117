"""One account's contracts and credit. Nothing runs in the background: `catch_up` moves time on."""

import heapq
import itertools
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

from leaseguard_local.simulators.vast.contracts import (
    HOUR,
    NEVER,
    ZERO,
    Instance,
    Offer,
    Phase,
    Volume,
)


@dataclass
class Settings:
    """How Vast behaves. Where reports differ, or nobody knows, a test can have it either way."""

    load_seconds: float = 20
    status_lag: float = 60  # A host's word of its container arrives this late.
    use_lag: float = 75
    charges_lag: float = 60
    stop_takes: float = 0  # A stopped instance bills on for this long.
    contract_lags: bool = False  # An outbid shows as late in the contract as in the status.
    queue_is_shown: bool = True  # A queued start shows in `intended_status`.
    stop_ends_waiting: bool = True  # A stop keeps an outbid instance from coming back.
    has_gaps: bool = True
    search_rows_a_day: int = 20_000
    # The next create answers `success: false`, and rents all the same, with or without saying so.
    create_fails_and_rents: bool | None = None


class Account:
    def __init__(self, user_id: int, credit: Decimal, settings: Settings) -> None:
        self.user_id, self.credit, self.settings = user_id, credit, settings
        self.instances: dict[int, Instance] = {}  # This keeps the destroyed ones, for the charges.
        self.volumes: dict[int, Volume] = {}
        self.offers: dict[int, Offer] = {}
        self.now = time.time()
        self.started: list[int] = []  # These containers have begun, and nobody is told yet.
        self.ids = itertools.count(30_000_001)
        self.rows_found = Counter[int]()  # This counts the offers that searches gave, by day.
        self._per_hour = ZERO
        self._due: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def catch_up(self) -> None:
        target = max(time.time(), self.now)
        while True:
            due_at = self._due[0][0] if self._due else NEVER
            dry_at = NEVER
            if self._per_hour > 0 and self.credit > 0:
                dry_at = self.now + float(self.credit / self._per_hour) * HOUR
            self._bill_until(max(min(due_at, dry_at, target), self.now))
            if dry_at <= min(due_at, target):
                self.spend(self.credit)
            elif due_at <= target:
                heapq.heappop(self._due)[2]()
            else:
                return

    def spend(self, usd: Decimal) -> None:
        """At zero, every instance is stopped, and its disk bills on into debt."""
        self.credit -= usd
        for instance in self.open_instances() if self.credit <= 0 else ():
            if instance.contract.now == "running":
                self.stop(instance, "credit")

    def open_instances(self) -> list[Instance]:
        return [each for each in self.instances.values() if each.phases.now != "gone"]

    def open_volumes(self) -> list[Volume]:
        return [each for each in self.volumes.values() if each.deleted_at == NEVER]

    def add(self, instance: Instance, phase: Phase) -> None:
        self.instances[instance.id] = instance
        instance.is_loaded = phase != "loading"
        instance.phases.set(instance.start_date, phase)
        self._per_hour += instance.per_hour
        self._at(instance.offer.end_date, partial(self._end_contract, instance))
        if phase == "loading":
            self._plan(instance, self.settings.load_seconds, "running")
        elif phase == "stopped":
            instance.contract.set(instance.start_date, "stopped")

    def add_volume(self, volume: Volume) -> None:
        self.volumes[volume.id] = volume
        self._per_hour += volume.per_hour

    def delete_volume(self, volume: Volume) -> None:
        volume.deleted_at = self.now
        self._per_hour -= volume.per_hour

    def start(self, instance: Instance) -> bool:
        """Returns False if the start is refused. For want of GPUs it then waits without limit."""
        if instance.contract.now == "running":
            return True
        if self.credit <= 0 or self.now >= instance.offer.end_date:
            return False
        instance.is_waiting = not instance.offer.is_free
        if instance.is_waiting:
            return False
        instance.contract.set(self.now, "running")
        instance.generation, instance.ended_by = instance.generation + 1, None
        if instance.phases.now == "stopped":
            self._begin(instance)
        return True

    def stop(self, instance: Instance, by: str) -> None:
        if instance.bid is None or self.settings.stop_ends_waiting or by == "credit":
            instance.is_waiting = False
        if instance.contract.now == "stopped":
            return
        instance.contract.set(self.now, "stopped")
        instance.generation, instance.ended_by = instance.generation + 1, by
        if instance.phases.now != "offline":
            self._plan(instance, self.settings.stop_takes, "stopped")

    def outbid(self, instance: Instance) -> None:
        """Its processes are killed at once, and it resumes when its GPUs are free again."""
        instance.offer.is_free = False
        if instance.contract.now == "running":
            lag = self.settings.status_lag * self.settings.contract_lags
            instance.contract.set(self.now, "stopped")
            instance.shown_running_until = self.now + lag
            instance.generation, instance.ended_by = instance.generation + 1, "a higher bid"
            instance.is_waiting = True
            self.enter(instance, "stopped")

    def free(self, offer: Offer) -> None:
        offer.is_free = True
        for instance in self.open_instances():
            if instance.offer is offer and instance.is_waiting:
                self.start(instance)

    def come_online(self, instance: Instance) -> None:
        if instance.contract.now == "running":
            self._begin(instance)
        else:
            self.enter(instance, "stopped")

    def destroy(self, instance: Instance, by: str) -> None:
        instance.generation += 1
        instance.ended_by = by
        self.enter(instance, "gone")

    def enter(self, instance: Instance, phase: Phase) -> None:
        self._per_hour -= instance.per_hour
        instance.phases.set(self.now, phase)
        self._per_hour += instance.per_hour
        if phase == "running":
            instance.is_loaded = True
            self.started.append(instance.id)

    def restart_container(self, instance: Instance, after: float) -> None:
        """A container that exits is started again, and the bill goes on."""

        def again() -> None:
            instance.is_down.set(self.now, False)
            self.started += [instance.id] * (instance.phases.now == "running")

        instance.is_down.set(self.now, True)
        self._at(self.now + after, again)

    def _begin(self, instance: Instance) -> None:
        self.enter(instance, "running" if instance.is_loaded else "loading")
        if not instance.is_loaded:
            self._plan(instance, self.settings.load_seconds, "running")

    def _plan(self, instance: Instance, after: float, phase: Phase) -> None:
        generation = instance.generation

        def change() -> None:
            if instance.generation == generation and instance.phases.now not in ("gone", "offline"):
                self.enter(instance, phase)

        if after:
            self._at(self.now + after, change)
        else:
            change()

    def _end_contract(self, instance: Instance) -> None:
        if instance.phases.now != "gone" and self.now >= instance.offer.end_date:
            self.stop(instance, "the contract's end")
            instance.is_waiting = False

    def _at(self, moment: float, act: Callable[[], None]) -> None:
        heapq.heappush(self._due, (moment, next(self._order), act))

    def _bill_until(self, moment: float) -> None:
        self.credit -= self._per_hour * Decimal(moment - self.now) / HOUR
        self.now = moment
