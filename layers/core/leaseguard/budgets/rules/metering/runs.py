"""What two reads of a pod prove about the time between them.

The provider dates the start of a pod's last run, and nothing else. So each end is known only to lie
between two reads, and before each start there may have been runs that no read saw.
"""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from leaseguard.model.agent import AgentSeen
from leaseguard.model.charge import Use
from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.money import ZERO
from leaseguard.model.rental import Rental, RentalRecord
from leaseguard.model.times import WALL_CLOCK

# All times here are ticks of the wall clock, which are Unix seconds.
HOUR = 3600
BRIEF = 130  # A gap up to this long lies between ordinary looks, even if one of them failed.
_SKEW = 2
_JUST_BEFORE = 2  # A pod is taken to have ended this long before the call that follows its end.
_READ_TAKES = 20  # The read before a close takes this long at most.
_OUTLIVES = 30  # A container can report for this long after its pod has ended.
_FIRST_READ_WITHIN = 300  # A named pod is read or given up within this time, except in an outage.
_LOOK_BACK = 24 * HOUR  # The bill is asked for this much of the past of a pod that was never seen.


class Span(NamedTuple):
    """A time when a pod billed from `start` to `sure`, probably to `likely`, never past `until`."""

    start: Decimal
    sure: Decimal
    likely: Decimal
    until: Decimal
    rate: Decimal
    is_priced: bool = True
    use: Use = "counted"
    is_unbounded: bool = False  # The span is long, and nothing hints at its price.
    read_at: Decimal = ZERO  # The read before the guard's own close still showed the pod then.
    lag: Decimal = ZERO  # The provider shows a change this late.

    @property
    def is_brief(self) -> bool:
        return self.until - self.sure <= BRIEF + self.lag

    @property
    def seconds(self) -> Decimal:
        """Returns the seconds that count against a runtime, which an outage must not use up."""
        return max(self.likely if self.is_brief else self.sure, self.read_at) - self.start


def is_new(rental: JobRental, seen: Rental) -> bool:
    return rental.state != "billing" or seen.started != rental.started


def over(job: Job, rental: JobRental, record: RentalRecord, tick: Decimal) -> Iterator[Span]:
    """Yields the spans of time that this change of a pod completes, without a run that goes on."""
    seen = record.seen
    if seen is None or seen.started is None:
        return

    price = seen.meter.rate_usd if seen.state == "billing" else seen.run_rate_usd
    rate = rental.rate_usd or rental.run_rate_usd or price or ZERO
    latest, has_restarted = min(tick, record.as_of + BRIEF), seen.started != rental.started
    if rental.state == "billing" and not has_restarted and seen.state == "billing":
        if price and rental.rate_usd and price != rental.rate_usd:
            yield Span(rental.since, tick, tick, tick, rate)
        return

    if not rental.is_instance:
        yield from _until_first_sight(job, rental, record, seen, rate, latest)
    elif rental.state == "billing":
        until = seen.started if has_restarted else latest
        yield (run := _ended(job, rental, record, rental.since, until, rate))
        if _was_stopped(job, rental) and (has_restarted or seen.state == "ended"):
            yield possible(run.until, until, rate)  # No read saw it stopped, so it may have run.
    elif rental.state == "stopped" and (has_restarted or seen.state == "ended"):
        until = seen.started if has_restarted else latest
        yield possible(max(min(record.sure_until or ZERO, until), rental.since), until, rate)

    if rental.is_instance and has_restarted and seen.state != "billing":
        yield _ended(job, rental, record, max(seen.started, rental.since), latest, rate)
    if record.id in job.stops.released and rental.state != "ended":
        yield rest_of_hour(tick, rate)


def rerun(old: JobRental, seen: Rental, spans: Sequence[Span]) -> JobRental:
    """Returns a pod's meter and running time after these spans."""
    since = max([old.since, *(span.until for span in spans)])
    if seen.state == "billing" and not is_new(old, seen):
        return old.replace(since=since)

    ran = sum((span.seconds for span in spans), ZERO)
    if old.running_since:  # A change of price moves `since`, but not `running_since`.
        ran += old.since - WALL_CLOCK.tick_at(old.running_since)
    new = old.replace(
        earlier_seconds=old.earlier_seconds + round(ran), running_since=None, since=since
    )
    if seen.state != "billing":
        return new

    since = max(since, seen.started or since)
    return new.replace(since=since, running_since=WALL_CLOCK.time_at(since), closed_at=None)


def _was_stopped(job: Job, rental: JobRental) -> bool:
    """Returns whether the provider has accepted a close that kept the pod."""
    is_kept = job.closing is None or job.closing.keeps_disk(rental.can_stop)
    return bool(rental.closed_at) and rental.can_stop and is_kept


def rest_of_hour(tick: Decimal, rate: Decimal) -> Span:
    """Returns the time in which a pod that has left its job may run, and share the job's bill."""
    return possible(tick, tick - tick % HOUR + HOUR, rate)._replace(use="outside")


def never_seen(job: Job, record: RentalRecord, tick: Decimal) -> Iterator[Span]:
    """Yields the spans of a pod that came and went before any read.

    The only price to go by is that of the job's last pod.
    """
    created, named = (WALL_CLOCK.tick_at(at) for at in (job.created_at, record.known_since))
    asked = min(
        WALL_CLOCK.tick_at(job.starts.attempt_at) if job.starts.attempt_at else named, named
    )
    first = min(max(created - HOUR, named - _LOOK_BACK), asked)

    yield possible(first, asked, ZERO)
    rate = job.spend.last_rate_usd_per_hour / HOUR
    is_unbounded = not rate and tick - named > _FIRST_READ_WITHIN
    yield possible(asked, tick, rate)._replace(is_priced=False, is_unbounded=is_unbounded)


def is_own_to(job: Job, record: RentalRecord, seen: Rental) -> bool:
    """Returns whether all of the pod's runs belong to the job."""
    is_younger = (seen.created or ZERO) >= WALL_CLOCK.tick_at(job.created_at) - _SKEW
    return (is_younger or seen.marker == job.id) and not had_a_job(record)


def had_a_job(record: RentalRecord) -> bool:
    return bool(record.charges or record.billed_until or record.counted)


def _until_first_sight(
    job: Job, rental: JobRental, record: RentalRecord, seen: Rental, rate: Decimal, latest: Decimal
) -> Iterator[Span]:
    """Yields the spans of a pod from before the job first saw it.

    A last run that is over belongs to the job if it began in the job's time, and in no other job's.
    """
    started, (sure, ended) = seen.started or latest, record.ended_between or (None, latest)
    is_own, taken = is_own_to(job, record, seen), counted_until(record)
    opens = max(WALL_CLOCK.tick_at(job.created_at) - _SKEW, taken)
    has_last_run = is_own or seen.state == "billing" or started >= opens

    until = started if has_last_run else ended
    if seen.created is not None and until - seen.created > _SKEW and not record.counted:
        if had_a_job(record):
            since = max(seen.created, until - until % HOUR, taken)
            yield possible(since, until, rate)._replace(use="outside")
        else:
            use: Use = "counted" if is_own else "earlier"
            yield possible(seen.created, until, rate)._replace(use=use)

    if has_last_run and seen.state != "billing":
        then = record.replace(sure_until=sure, by_call=record.by_call and ended >= record.as_of)
        yield _ended(job, rental, then, max(started, rental.since), ended, rate)
    # A pod that was seen stopped before it vanished may have run once more.
    if seen.state == "ended" and record.as_of > ended:
        yield possible(max(record.sure_until or ended, ended, opens), latest, rate)


def counted_until(record: RentalRecord) -> Decimal:
    """Returns the tick up to which other jobs have counted the pod."""
    ends = [record.billed_until, *(c.ended_at for c in record.charges if c.use == "counted")]
    return max(map(WALL_CLOCK.tick_at, filter(None, ends)), default=ZERO)


def possible(start: Decimal, until: Decimal, rate: Decimal) -> Span:
    return Span(start, start, start, max(until, start), rate, is_priced=rate > 0)


def _ended(
    job: Job,
    rental: JobRental,
    record: RentalRecord,
    start: Decimal,
    latest: Decimal,
    rate: Decimal,
) -> Span:
    agents = [agent for agent in job.agents.values() if agent.rental == record.id]
    deleted = record.seen.stopped if record.seen else None
    sure = max(start, record.sure_until or start)
    of_this_run = (agent for agent in agents if _is_of_run(agent, rental, record.seen, sure))
    sure = max([sure, *(WALL_CLOCK.tick_at(each.heard_at) - _OUTLIVES for each in of_this_run)])
    closed = rental.closed_at if rental.closed_at and rental.closed_at >= sure else None
    until = max(min([latest, *(at + 1 for at in (deleted, closed) if at)]), start)
    sure = max(min(sure, until, deleted or until), start)

    deadlines = (WALL_CLOCK.tick_at(agent.deadline_at) for agent in agents if agent.deadline_at)
    hints = [rental.closed_at, *deadlines, deleted and deleted + Decimal("0.5")]
    middle = (sure + min(rental.missed_at or until, until)) / 2
    if record.by_call and until - sure <= BRIEF and not rental.missed_at:
        middle = until - _JUST_BEFORE if until - sure > 2 * _JUST_BEFORE else middle
        middle = until if record.id in job.stops.released else middle  # A released pod runs on.
    likely = min((at for at in hints if at and sure <= at <= until), default=max(middle, sure))

    # If the pod has no price, the bill has to say what the whole run cost.
    span = Span(start, sure if rate else start, likely, until, rate, is_priced=rate > 0)
    return span._replace(read_at=min(_read_before_close(job, rental), until))


def _read_before_close(job: Job, rental: JobRental) -> Decimal:
    closing = job.closing
    if closing is None or closing.cause not in ("cap", "runtime", "pause") or closing.is_unread:
        return ZERO
    was_read = rental.id in closing.rentals and rental.state == "billing" and not rental.doubted
    return WALL_CLOCK.tick_at(closing.due_at) - _READ_TAKES if was_read else ZERO


def _is_of_run(agent: AgentSeen, rental: JobRental, seen: Rental | None, read_at: Decimal) -> bool:
    """Returns whether the agent's reports belong to the run that ended.

    A container that began after the last read may belong to a later run, which no read saw.
    """
    if seen and seen.state == "stopped" and rental.started in (None, seen.started):
        return True
    return agent.boot_since is not None and WALL_CLOCK.tick_at(agent.boot_since) <= read_at
