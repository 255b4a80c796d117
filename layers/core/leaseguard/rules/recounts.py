"""A pod that ended while the guard was blind. RunPod keeps no end time, so it counts until the
read that shows it gone; later, RunPod's own bill gives back what it never cost."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from leaseguard.model.account import FRESH_FOR, Reading
from leaseguard.model.job import Job
from leaseguard.model.money import format_usd, say_usd
from leaseguard.model.rental import Recount, RentalRecord
from leaseguard.model.times import HOUR, SECOND, WALL_CLOCK, say_time, seconds
from leaseguard.rules import closes, meters

HISTORY_LAG = 8 * HOUR  # RunPod promises no bound; seven hours is the longest on record
ASK_EVERY = HOUR


def ended(job: Job, records: Sequence[RentalRecord]) -> set[str]:
    """The pods that the job meters, and that these records show ended at an unknown time."""
    billing = {rental.id for rental in job.billing if rental.rate_usd}
    pods = [record.seen for record in records if record.seen and record.seen.kind == "pod"]
    return billing & {pod.id for pod in pods if pod.state != "billing"}


def needed(job: Job, before: RentalRecord, reading: Reading, now: datetime) -> Recount | None:
    """None if a read showed it billing just now, as is usual."""
    doubted_at = WALL_CLOCK.time_at(before.as_of) if before.doubt else now
    seen_at, line = min(reading.seen_at(now) or now, doubted_at), job.rental(before.id)
    if line is None or now - seen_at <= FRESH_FOR:
        return None
    began = WALL_CLOCK.time_at(line.since)
    seen_at = max(seen_at, began)
    return Recount(
        account=job.account,
        rental=line.id,
        job=job.id,
        # From before it was last seen, so that a history which lacks even that proves nothing.
        start=max(began, (seen_at - HOUR).replace(minute=0, second=0, microsecond=0)),
        seen_at=seen_at,
        counted_until=now,
        usd_per_second=line.rate_usd,
        ask_at=now,
    )


def mark(job: Job, rental_ids: set[str], recounting: bool) -> Job:
    rentals = (r.but(recounting=recounting) if r.id in rental_ids else r for r in job.rentals)
    return job.but(rentals=tuple(rentals))


def true_end(recount: Recount, billed_usd: Decimal | None, now: datetime) -> datetime | None:
    """None while history may still be catching up. In the end, what was counted stands."""
    if billed_usd:
        end = recount.start + WALL_CLOCK.span_of(billed_usd / recount.usd_per_second)
        if recount.seen_at - FRESH_FOR <= end <= now - HISTORY_LAG:
            return min(max(end, recount.seen_at), recount.counted_until)
    return recount.counted_until if now > recount.counted_until + 3 * HISTORY_LAG else None


def settle(job: Job, recount: Recount, end: datetime, now: datetime) -> Job:
    job, unused = mark(job, {recount.rental}, False), recount.counted_until - end
    if unused <= FRESH_FOR:
        return job
    job = meters.give_back(job, recount, end)
    if job.stopped_by and end + FRESH_FOR < job.state_since <= recount.counted_until + SECOND:
        job = job.but(stopped_by=job.stopped_by.replace("ticker", closes.unseen_layer(job)))
    usd, spent = recount.usd_per_second * seconds(unused), meters.spent_usd(job, WALL_CLOCK, now)
    return job.telling(
        "recounted",
        now,
        f"By RunPod's bill, pod {recount.rental} ended at {say_time(end)}, while the guard could "
        f"not see. Job {job.id} gets {say_usd(usd)} back, and has spent {say_usd(spent)}.",
        alert="normal",
        action=f"Nothing, unless you have charged the old figure. See `leaseguard job {job.id}`.",
        rental=recount.rental,
        returned_usd=format_usd(usd),
        spent_usd=format_usd(spent),
    )
