"""Storage that bills while nothing runs on it. It shows at once, and is told once forgotten."""

from collections.abc import Iterator
from datetime import datetime

from leaseguard.budgets.rules import job_advice
from leaseguard.model import advice
from leaseguard.model.account import Known
from leaseguard.model.finding import Finding
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.rental import Rental, RentalRecord
from leaseguard.model.times import DAY, say_time
from leaseguard.model.values import say_some
from leaseguard.model.words import RESTING
from leaseguard.rentals.rules.drift import Drift

TELL_STOPPED_AFTER = 3 * DAY  # This is longer than a weekend.
TELL_UNMOUNTED_AFTER = 7 * DAY
HOURS_A_MONTH = 720


def findings(drift: Drift) -> Iterator[Finding]:
    for record in drift.known.rentals.values():
        seen = record.seen
        if seen is None or not seen.has_disk or record.doubt or not record.is_open:
            continue
        if seen.is_storage and not drift.is_claimed(record):
            yield _unmounted(drift, record, seen)
        elif seen.state == "stopped" and not drift.is_protected(record):
            yield _stopped(drift, record, seen)
        elif (job := drift.known.job_of(record.id)) and job.collection and job.is_billing(seen.id):
            until = say_time(job.collection.until)
            what = f"runs until {until}, so that its files can be copied. Its disk then bills on."
            follow = advice.offer("To follow it", advice.why(job))
            yield drift.finding("stopped_disk", record, what, [follow], quiet=True)


def changed_mounts(known: Known, now: datetime) -> Iterator[RentalRecord]:
    volumes = [r for r in known.rentals.values() if r.seen and r.seen.is_storage and r.is_open]
    mounted = known.mounted() if volumes else set()
    for record in volumes:
        if (record.id in mounted) != (record.unmounted_at is None):
            yield record.replace(unmounted_at=None if record.id in mounted else now)


def _stopped(drift: Drift, record: RentalRecord, seen: Rental) -> Finding:
    hourly, job = drift.clock.hourly(seen.meter.rate_usd or ZERO), drift.known.job_of(record.id)
    copy = advice.offer(f"Start it at {drift.account.traits.title} to copy off what you need.")
    keep = [advice.protect("To keep it", record)]
    if seen.is_expired:
        copy, keep = advice.offer(job_advice.say_expired(drift.account.traits)), []
    elif seen.may_start and (job is None or job.state == "finished"):
        # The guard would take the start for a return by itself, and stop the rental again.
        keep = []
        copy = advice.protect("To keep it, or to start it", record).replace(note=copy.purpose)
    elif job and job.state in RESTING and drift.account.can_write and not job.policy:
        is_collected = seen.can_stop and seen.id in job.stops.last_running
        copy = advice.collect(job) if is_collected else advice.start_apart(job, seen.id)
    # A provider may not date a stop, so the count begins when a read first showed it.
    since = drift.clock.time_at(record.ended_between[1] if record.ended_between else record.as_of)
    is_forgotten = drift.now - since >= TELL_STOPPED_AFTER
    own = job.rental(seen.id) if job else None
    is_waiting = own is not None and own.may_be_outbid
    return drift.finding(
        "stopped_disk",
        record,
        f"{f'has been stopped since {since:%Y-%m-%d} or before' if is_forgotten else 'is stopped'}"
        f", and its disk bills {say_usd(hourly * HOURS_A_MONTH)} a month."
        + " If it was outbid, it starts again by itself once its bid wins."
        * is_waiting,
        [
            copy,
            *keep,
            *drift.close("Once nothing on it is needed", record),
        ],
        usd_per_hour=hourly,
        quiet=not is_forgotten,
    )


def _unmounted(drift: Drift, record: RentalRecord, seen: Rental) -> Finding:
    hourly, since = drift.clock.hourly(seen.meter.rate_usd or ZERO), record.unmounted_at
    is_forgotten = since is not None and drift.now - since >= TELL_UNMOUNTED_AFTER
    jobs = drift.known.jobs.values()
    users = [job.id for job in jobs if any(seen.id in each.volumes for each in job.rentals)]
    return drift.finding(
        "unmounted_volume",
        record,
        f"{f'has had no mount since {since:%Y-%m-%d}' if is_forgotten else 'is not mounted'}, "
        f"and bills {say_usd(hourly * HOURS_A_MONTH)} a month."
        + f" Job {say_some(users)} ran on it, and may need it to go on."
        * bool(users),
        [
            advice.offer("Serverless workers may use it, which the guard cannot see."),
            advice.protect("To keep it", record),
            *(drift.close("Once nothing on it is needed", record) if is_forgotten else ()),
        ],
        usd_per_hour=hourly,
        quiet=not is_forgotten,
    )
