"""The sums that the passes keep for the status page."""

import heapq
from collections.abc import Collection, Iterable
from datetime import datetime
from decimal import Decimal

from leaseguard.funds.rules import runway
from leaseguard.jobs.rules import lifecycle
from leaseguard.model.account import Census, Roll
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO
from leaseguard.model.provider import Account
from leaseguard.model.rental import Meter, RentalRecord, rate_usd_per_hour
from leaseguard.model.times import DAY, Clock

FOREMOST = 4  # The ids are stored each minute, and an item is billed by the kilobyte.


def of_rentals(account: Account, records: Iterable[RentalRecord], clock: Clock) -> Census:
    records = [record for record in records if record.is_open]
    seen = [record.seen for record in records if record.seen]
    rates = {each.id: each.meter.rate_usd for each in seen}
    escrows = (each for each in seen if each.meter.funded is not None and each.meter.rate)
    costliest = heapq.nlargest(FOREMOST, rates, key=lambda id_: rates[id_] or ZERO)
    driest = heapq.nsmallest(FOREMOST, escrows, key=lambda each: _dry_tick(each.meter))
    return Census(
        rentals=len(records),
        unknown=sum(record.seen is None or record.doubt is not None for record in records),
        is_whole=None not in rates.values() and not any(record.doubt for record in records),
        usd_per_hour=round(rate_usd_per_hour(seen, clock), 6),
        paid_usd_per_hour=round(rate_usd_per_hour(runway.paid_from_funds(account, seen), clock), 6),
        foremost=tuple(dict.fromkeys([*costliest, *(each.id for each in driest)])),
    )


def of_jobs(jobs: Collection[Job], damaged: int, now: datetime) -> Roll:
    setbacks = [job for job in jobs if is_setback(job, now)]
    latest = heapq.nlargest(FOREMOST, setbacks, key=lambda job: job.state_since)
    ids = tuple(job.id for job in latest)
    return Roll(jobs=len(jobs), damaged=damaged, setbacks=len(setbacks), latest=ids)


def is_setback(job: Job, now: datetime) -> bool:
    """Returns whether the job has lately come to rest unasked, and no finding says so."""
    if job.state == "lost":
        return lifecycle.is_loss(job) and not lifecycle.is_told_lost(job, now)
    return job.state == "budget_exceeded" and now - job.state_since < DAY


def _dry_tick(meter: Meter) -> Decimal:
    return meter.since + ((meter.funded or ZERO) - meter.spent) / (meter.rate or 1)
