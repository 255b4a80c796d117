"""A pod that ended while the guard was blind. RunPod keeps no end time, so it counts until the
read that shows it gone; later, RunPod's own bill gives back what it never cost."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from leaseguard.model.account import FRESH_FOR, Reading
from leaseguard.model.job import Job
from leaseguard.model.money import format_usd, say_usd
from leaseguard.model.rental import Recount, RentalRecord
from leaseguard.model.times import DAY, HOUR, SECOND, WALL_CLOCK, say_span, seconds
from leaseguard.rules import advice, closes, meters

HISTORY_LAG = 8 * HOUR  # RunPod promises no bound; seven hours is the longest on record
ASK_EVERY = HOUR
_GIVE_UP_AFTER = 3 * DAY  # what was counted then stands


def ended(job: Job, records: Sequence[RentalRecord]) -> set[str]:
    """The pods that the job meters, and that these records show ended.

    A member of a cluster is left out, since it has no bill of its own.
    """
    billing = {rental.id for rental in job.billing if rental.rate_usd}
    pods = [record.seen for record in records if record.seen and record.seen.kind == "pod"]
    return billing & {pod.id for pod in pods if pod.state != "billing" and not pod.cluster}


def needed(job: Job, before: RentalRecord, reading: Reading, now: datetime) -> Recount | None:
    """None if a read showed it billing just now, as is usual."""
    missed_at = WALL_CLOCK.time_at(before.as_of) if before.doubt else now
    seen_at, line = min(reading.seen_at(missed_at) or now, missed_at), job.rental(before.id)
    if line is None or line.running_since is None or now - seen_at <= FRESH_FOR:
        return None
    began = line.running_since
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
        ask_at=now + HISTORY_LAG,
    )


def mark(job: Job, rental_ids: set[str], recounting: bool) -> Job:
    rentals = (r.but(recounting=recounting) if r.id in rental_ids else r for r in job.rentals)
    return job.but(rentals=tuple(rentals))


def true_end(recount: Recount, billed_usd: Decimal | None, now: datetime) -> datetime | None:
    """As if it had run in one go. None until two asks agree, since history may be catching up."""
    if billed_usd and billed_usd == recount.billed_usd:
        end = recount.start + WALL_CLOCK.span_of(billed_usd / recount.usd_per_second)
        if end >= recount.seen_at - FRESH_FOR:
            return min(max(end, recount.seen_at), recount.counted_until)
    return recount.counted_until if now > recount.counted_until + _GIVE_UP_AFTER else None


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
        f"By RunPod's bill, pod {recount.rental} ran {say_span(unused)} less than the guard "
        f"counted while blind. Job {job.id} gets {say_usd(usd)} back, and has spent "
        f"{say_usd(spent)}.",
        alert="normal",
        remedies=[advice.offer("If you have charged the old figure", advice.on_job("job", job))],
        rental=recount.rental,
        returned_usd=format_usd(usd),
        spent_usd=format_usd(spent),
    )
