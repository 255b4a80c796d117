"""Where what the provider shows differs from what the owner believes, in both directions."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from leaseguard.model.account import Known
from leaseguard.model.config import Account
from leaseguard.model.finding import Finding, FindingKind
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO, Money, say_usd, to_usd
from leaseguard.model.rental import Rental, RentalRecord
from leaseguard.model.times import MINUTE, Clock, say_time
from leaseguard.rules import advice, sightings

BATCH_LOST_AFTER = 5 * MINUTE  # an orchestrator may delete its own pod to retry or to finish


@dataclass(frozen=True)
class Drift:
    """One account after a good read."""

    account: Account
    known: Known
    clock: Clock
    now: datetime

    def findings(self) -> Iterator[Finding]:
        yield from filter(None, map(self._lost_job, self.known.jobs.values()))
        for record in self.known.rentals.values():
            if record.doubt:
                continue
            if lost := self._lost_rental(record):
                yield lost
            if record.seen and record.is_open:
                for check in (self._leak, self._unpriced, self._reclaiming):
                    if finding := check(record, record.seen):
                        yield finding
        if stale := self._stale_inventory():
            yield stale

    def is_protected(self, record: RentalRecord) -> bool:
        name = record.seen.name if record.seen else ""
        return record.protected is not None or any(
            entry == record.id or (name and fnmatchcase(name, entry))
            for entry in self.account.protect
        )

    def is_claimed(self, record: RentalRecord) -> bool:
        """Whether the owner has said, in any way, that it belongs."""
        known, queued_as = self.known, record.seen.queued_as if record.seen else None
        return bool(
            record.job in known.jobs
            or record.job in known.damaged
            or known.in_inventory(record.id)
            or (queued_as and known.in_inventory(queued_as))
            or record.id in self.mounted
            or self.is_protected(record)
        )

    def created_at(self, record: RentalRecord) -> datetime:
        created = record.seen.created if record.seen else None
        return record.known_since if created is None else self.clock.time_at(created)

    def is_orphan(self, record: RentalRecord, seen: Rental) -> bool:
        anything_belongs = self.known.inventory or self.known.jobs or self.known.has_had_jobs
        spends = seen.state == "billing" or seen.kind == "queued_pod"
        return bool(
            anything_belongs
            and spends
            and not self.is_claimed(record)
            and self.now - self.created_at(record) >= self.account.orphan_after
        )

    def is_locked_deposit(self, record: RentalRecord, seen: Rental) -> bool:
        if seen.kind != "deployment" or seen.state == "billing" or self.is_protected(record):
            return False
        return not seen.collecting_bids or self.idle_for(seen) >= self.account.orphan_after

    def idle_for(self, seen: Rental) -> timedelta:
        return self.now - self.clock.time_at(seen.stopped or seen.created or ZERO)

    @cached_property
    def mounted(self) -> set[str]:
        pods = [r.seen for r in self.known.rentals.values() if r.seen and r.is_open]
        return {volume for pod in pods for volume in pod.volumes}

    @cached_property
    def _left_the_queue(self) -> set[str | None]:
        return {r.seen.queued_as for r in self.known.rentals.values() if r.seen and r.is_open}

    def _lost_job(self, job: Job) -> Finding | None:
        waited = job.kind == "service" or self.now - job.state_since >= BATCH_LOST_AFTER
        if job.state != "lost" or not waited:
            return None
        last = max(job.rentals, key=lambda rental: rental.since, default=None)
        record = self.known.rentals.get(last.id) if last else None
        locked = self._locked(record.seen) if record and record.seen else None
        return Finding(
            kind="lost",
            account=job.account,
            subject=f"job:{job.id}",
            job=job.id,
            rental=last.id if last else None,
            as_of=self.now,
            summary=f"Job {job.id} should be running and is not: {job.reason}.{_say_lock(locked)}",
            action=f"Run {advice.resume(job)}, or give it up with {advice.finish(job)}.",
            locked=locked,
        )

    def _lost_rental(self, record: RentalRecord) -> Finding | None:
        seen, job = record.seen, self.known.job_of(record.id)
        down = seen.state in ("stopped", "idle", "ended") if seen else not record.is_open
        told_by_job = job is not None and job.state != "running"
        if not down or told_by_job or not self.known.in_inventory(record.id):
            return None
        if record.id in self._left_the_queue:
            return None
        reason = (seen.reason or "it was stopped") if seen else sightings.NEVER_SEEN
        locked = self._locked(seen) if seen else None
        return self._finding(
            "lost",
            record,
            f"is in the inventory and is not running: {reason}.{_say_lock(locked)}",
            "Start its workload again on a new rental, and take this id out of the inventory. "
            f"To see how it ended, run {advice.why(record)}.",
            locked=locked,
        )

    def _leak(self, record: RentalRecord, seen: Rental) -> Finding | None:
        if self.is_orphan(record, seen):
            return self._orphan(record, seen)
        marked = None if record.job else self.known.jobs.get(seen.marker or "")
        if marked and marked.is_full and seen.state == "billing":
            what = f"is under no limit, since its job {marked.id} can take no more rentals."
            return self._finding(
                "orphan", record, what, f"Run {advice.close(record)}.", urgent=True
            )
        if self.is_locked_deposit(record, seen):
            return self._locked_deposit(record, seen)
        if seen.state == "stopped" and seen.has_disk and not self.is_protected(record):
            hourly = self.clock.hourly(seen.meter.rate_usd or ZERO)
            return self._finding(
                "stopped_disk",
                record,
                f"is stopped, and its disk bills {say_usd(hourly * 720)} a month.",
                f"Copy off what you need, then erase it at RunPod or with {advice.close(record)}. "
                f"To keep it, run {advice.protect(record)}.",
                usd_per_hour=hourly,
            )
        return None

    def _orphan(self, record: RentalRecord, seen: Rental) -> Finding:
        meter = seen.meter
        spent = to_usd(meter.spent_at(self.clock.tick_at(self.now)), meter.denom)
        return self._finding(
            "orphan",
            record,
            "is in no job and no inventory.",
            f"If it is yours, run {advice.protect(record)}. "
            f"If not, close it at the provider or with {advice.close(record)}.",
            usd_per_hour=self.clock.hourly(meter.rate_usd) if meter.rate_usd else None,
            cost_usd=spent if seen.started is not None else None,
        )

    def _locked_deposit(self, record: RentalRecord, seen: Rental) -> Finding:
        job = self.known.job_of(record.id)
        lost = (job and job.state == "lost") or (self.known.in_inventory(record.id) and not job)
        locked = self._locked(seen)
        drains = " A stale payment is still draining it." if seen.meter.rate else ""
        return self._finding(
            "locked_deposit",
            record,
            f"has no live lease, and locks {locked}: {seen.reason or 'it never got one'}.{drains}",
            f"Close it to get the deposit back: in your wallet, or with {advice.close(record)}.",
            locked=locked,
            quiet=bool(lost) and seen.state == "idle",  # the alert for `lost` gives the sum
        )

    def _unpriced(self, record: RentalRecord, seen: Rental) -> Finding | None:
        if seen.state != "billing" or seen.meter.rate_usd is not None:
            return None
        job = self.known.job_of(record.id)
        capped = job is not None and job.cap_usd is not None
        why = f"is billed in {seen.meter.denom}" if seen.meter.rate else "is billing"
        return self._finding(
            "unpriced",
            record,
            f"{why} with no dollar price, so totals leave it out"
            f"{' and its cap may not hold' if capped else ''}.",
            f"Watch its cost at the provider. For its limits, run {advice.why(record)}.",
            urgent=capped,
        )

    def _reclaiming(self, record: RentalRecord, seen: Rental) -> Finding | None:
        if seen.reclaim_at is None:
            return None
        job = self.known.job_of(record.id)
        action = f"Save its state and start it elsewhere before then. See {advice.why(record)}."
        if job and job.snapshot_method:
            action = f"Move it: run `leaseguard pause {job.id}`, then {advice.resume(job)}."
        return self._finding(
            "reclaiming",
            record,
            "is being taken back by its provider, with its storage.",
            action,
            runs_out_at=seen.reclaim_at,
            urgent=seen.reclaim_at - self.now < 60 * MINUTE,
        )

    def _stale_inventory(self) -> Finding | None:
        inventory = self.known.inventory
        if inventory is None or self.now - inventory.as_of <= self.account.inventory_stale_after:
            return None
        return Finding(
            kind="stale_inventory",
            account=inventory.account,
            subject="inventory",
            as_of=self.now,
            summary=f"The inventory of {inventory.account} dates from "
            f"{say_time(inventory.as_of)}. Newer rentals may be wrongly taken for orphans, "
            "so none of them will be closed.",
            action="Check the program that sends it: it may be dead. To see what runs meanwhile, "
            "run `leaseguard status`.",
        )

    def _locked(self, seen: Rental) -> Money | None:
        if seen.state not in ("waiting", "idle") or seen.meter.funded is None:
            return None
        return Money(amount=seen.meter.funded - seen.meter.spent, denom=seen.meter.denom)

    def _finding(
        self, kind: FindingKind, record: RentalRecord, what: str, action: str, **fields: Any
    ) -> Finding:
        job = self.known.job_of(record.id)
        return Finding(
            kind=kind,
            account=record.account,
            subject=record.id,
            rental=record.id,
            job=job.id if job else None,
            as_of=self.now,
            summary=f"{record}{f' of job {job.id}' if job else ''} {what}",
            action=action,
            **fields,
        )


def _say_lock(locked: Money | None) -> str:
    return f" Its deployment still locks {locked}." if locked else ""
