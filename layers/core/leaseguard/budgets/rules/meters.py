"""What a job has spent. A meter runs at a steady rate between changes, so it needs no writes."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from math import floor

from leaseguard.budgets.rules import charges, runs, undated_runs
from leaseguard.model.charge import Margin
from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.money import ZERO, to_usd
from leaseguard.model.rental import Counted, Meter, Rental, RentalRecord
from leaseguard.model.times import (
    MINUTE,
    SECOND,
    WALL_CLOCK,
    Clock,
    month_of,
    month_start,
    next_month,
    seconds,
)
from leaseguard.model.workload import NO_FAILURES

# A job drops older ended rentals. Their spend stays banked, and the events tell the rest.
ENDED_RENTALS_KEPT = 50
BY_HAND_BEFORE = 10 * MINUTE  # No orchestrator registers a job this long after its launch.
_PRECISION = Decimal("1e-10")


def rate_usd(job: Job) -> Decimal:
    """Returns the job's rate for each tick."""
    return sum((rental.rate_usd for rental in job.billing if not rental.missed_at), ZERO)


def runs_until(rental: JobRental, tick: Decimal) -> Decimal:
    """Returns the tick up to which the rental is counted as running.

    A pod that a list lacks has most likely ended since the list before, so it counts to halfway.
    """
    if rental.missed_at is None:
        return tick
    return min((max(rental.seen_until or ZERO, rental.since) + rental.missed_at) / 2, tick)


def paid_until(rental: JobRental, tick: Decimal) -> Decimal:
    """Returns `tick`, or the tick at which the escrow runs dry if that is earlier.

    Rent past the end of an escrow is paid only if somebody deposits.
    """
    if not (rental.funded_usd and rental.rate_usd):
        return tick
    left = rental.funded_usd - rental.prior_usd - rental.banked_usd
    return min(tick, rental.since + left / rental.rate_usd)


def shown_until(job: Job, rental: JobRental, listed_until: Decimal) -> Decimal:
    """Returns the tick up to which reads have proven that the rental is as the job has it."""
    read = listed_until if rental.seen_until is None else rental.seen_until
    return read - seconds(lag) if (lag := job.traits.shows_after) else read


def spent_on(rental: JobRental, clock: Clock, now: datetime) -> Decimal:
    ticks = runs_until(rental, clock.tick_at(now)) - rental.since
    return rental.banked_usd + rental.rate_usd * max(ticks, ZERO)


def spent_by_month(job: Job, clock: Clock, now: datetime) -> dict[str, Decimal]:
    tick = clock.tick_at(now)
    parts = (part for each in job.billing for part in _split(each, clock, runs_until(each, tick)))
    return add(job.spend.banked_usd, parts)


def unread_by_month(
    job: Job, clock: Clock, now: datetime, listed_until: Decimal
) -> dict[str, Decimal]:
    """Returns, by month, the rent of the job's running rentals that no read has proven."""
    parts: list[tuple[str, Decimal]] = []
    for rental in job.billing:
        sure = paid_until(rental, shown_until(job, rental, listed_until))
        parts += _split(rental.replace(since=max(rental.since, sure)), clock, clock.tick_at(now))
    return add({}, parts)


def spent_usd(job: Job, clock: Clock, now: datetime) -> Decimal:
    """Returns the best estimate, for a batch's whole life or for a service's present UTC month."""
    month, opens, tick = _month_so_far(clock, now)
    if job.kind == "batch":
        spent, opens = sum(job.spend.banked_usd.values(), ZERO), ZERO
    else:
        spent = job.spend.banked_usd.get(month, ZERO)

    for rental in job.rentals:
        spent += rental.rate_usd * max(runs_until(rental, tick) - max(rental.since, opens), ZERO)
    return spent.quantize(_PRECISION)


def counts_from(job: Job, clock: Clock, now: datetime) -> Decimal:
    return ZERO if job.kind == "batch" else _month_so_far(clock, now)[1]


@functools.lru_cache(maxsize=32)
def _month_so_far(clock: Clock, now: datetime) -> tuple[str, Decimal, Decimal]:
    """Returns the month's name and its first and present ticks, which all jobs of a pass share."""
    return month_of(now), clock.first_tick(month_start(now)), clock.tick_at(now)


def follow(job: Job, record: RentalRecord, clock: Clock, now: datetime) -> Job:
    """Returns the job with its meter on this rental updated to match the record."""
    old = job.rental(record.id) or JobRental(id=record.id)
    seen, tick = record.seen, clock.tick_at(now)
    if seen is None:
        if (
            not job.traits.dates_ends
            and old.state == "named"
            and not (record.is_open or record.closed)
        ):
            job, _ = _charge_for(job, record, list(runs.never_seen(job, record, tick)))
        return _with(job, old.replace(state="named" if record.is_open else "ended"), [])
    # Storage is shared and long-lived, so a job may claim it but never closes it.
    if seen.is_storage:
        return _with(
            job,
            old.replace(
                kind=seen.kind, is_storage=True, state="ended", reason="a volume is not metered"
            ),
            [],
        )

    is_back = old.state == "ended" and seen.state != "ended"
    if record.counted and (old.state == "named" or is_back):
        old = _take_over(old, record.counted)
    if seen.is_instance:
        job, new, banked = _follow_runs(job, old, record, seen, clock, now)
    else:
        boundary = _boundary(old, seen, tick)
        banked, new = list(_split(old, clock, boundary)), _rerun(old, seen, boundary, clock)
        job = _doubt_unread_blocks(job, old, boundary, clock)
    if seen.debt and old.state != "ended" and (debt := to_usd(seen.debt, seen.meter.denom)):
        owed = _arrears(old, seen, debt, clock) or [(month_of(now), debt)]
        job = charges.note(job, seen.id, [charges.for_debt(job.id, *each, now) for each in owed])

    new = _with_rate(_with_sighting(new, record), seen).replace(
        kind=seen.kind,
        is_instance=seen.is_instance,
        holds_deposit=seen.holds_deposit,
        state=seen.state,
        left_in=None,
        banked_usd=old.banked_usd + sum(usd for _, usd in banked),
        has_disk=seen.has_disk,
        can_stop=seen.can_stop,
        stop_keeps_all=seen.stop_keeps_all,
        may_start=seen.may_start,
        is_expired=seen.is_expired,
        is_prepaid=seen.is_prepaid,
        is_stopping=seen.is_stopping,
        is_queued=old.is_queued and seen.state == "stopped",
        traffic=seen.traffic,
        has_volume=seen.has_volume,
        volumes=seen.volumes,
        came_used=old.came_used or (old.state == "named" and _has_used_disk(seen, clock)),
        containers=seen.containers,
        persistent_volumes=seen.persistent_volumes,
        manifest_hash=seen.manifest_hash if job.paths else None,
        by_hand=(by_hand := _is_by_hand(job, old, seen, clock)),
        name=(by_hand and seen.name) or None,
        came_up=record.up_since is not None,
        failures=old.failures if seen.started == old.started else NO_FAILURES,
        doubted=record.doubt is not None,
        reason=seen.reason,
        ended_by=seen.ended_by,
    )
    is_closing = job.is_closing(seen.id)
    was_closed = old.ended_by == "guard" and (old.state, old.started) == (seen.state, seen.started)
    is_by_guard = record.closed or is_closing or was_closed
    if seen.state != "billing" and seen.ended_by != "provider" and is_by_guard:
        reason = "its owner released it" if seen.id in job.stops.released else "the guard closed it"
        new = new.replace(reason=reason, ended_by="guard")
    if old.started is None and seen.created and not (old.earlier_seconds or record.counted):
        banked += _redated(old, seen, clock)
    if correction := _correction(new, seen):
        # What a rental spent before the guard first saw it belongs to the month that it began in.
        first_sight = old.started is None and seen.created is not None and not record.counted
        month = month_of(clock.month_at(seen.created or ZERO) if first_sight else now)
        if correction < 0 < old.rate_usd:
            banked += _unpaid(old, new.since, -correction, clock)
        elif old.started is None and not record.counted:
            banked += _ran_unseen(_dated(seen), correction, clock) or [(month, correction)]
        else:
            banked.append((month, correction))
        new = new.replace(banked_usd=new.banked_usd + correction)
    job, new = _follow_escrow(job, new, record, seen, month_of(now))
    job = _with(job, new.replace(banked_usd=round(new.banked_usd, 10)), banked)
    rate = clock.hourly(new.rate_usd)
    return job.with_spend(last_rate_usd_per_hour=round(rate, 6)) if rate else job


def as_ended(record: RentalRecord, clock: Clock, now: datetime) -> RentalRecord:
    """Returns the record as a job that releases it sees it: the meter ends now, with no refund."""
    seen = record.seen and record.seen.replace(state="ended", meter=Meter())
    meter = record.seen.meter if record.seen else Meter()
    if seen and meter.rate and meter.funded is not None:
        # An escrow pays for whole ticks, and only until it is dry.
        dry = meter.since + max(meter.funded - meter.spent, ZERO) / meter.rate
        seen = seen.replace(stopped=min(Decimal(floor(clock.tick_at(now))), dry))
    sure_until = record.sure_until if record.doubt else record.as_of
    return record.replace(
        seen=seen,
        ended_at=now,
        doubt=None,
        closed=True,
        sure_until=sure_until,
        as_of=clock.tick_at(now),
        by_call=True,
    )


def counted(rental: JobRental) -> Counted:
    usd = rental.prior_usd + rental.banked_usd
    return Counted(until=rental.since, usd=usd, funded_usd=rental.funded_usd)


def correct(job: Job, rental_id: str, month: str, usd: Decimal, *, is_priced: bool) -> Job:
    """Adds to what a rental's ended runs have cost, or takes from it."""
    if (rental := job.rental(rental_id)) is None:
        return job.with_spend(banked_usd=add(job.spend.banked_usd, [(month, usd)]))

    if rental.left_in not in (None, job.account):  # That account's report must get the change.
        left = job.spend.left_usd.get(month, {})
        by_account = add(left, [(str(rental.left_in), usd)])
        job = job.with_spend(left_usd=job.spend.left_usd | {month: by_account})
    priced = rental.priced or (is_priced and rental.state != "billing")
    rental = rental.replace(banked_usd=round(rental.banked_usd + usd, 10), priced=priced)
    return _with(job, rental, [(month, usd)])


def _follow_runs(
    job: Job, old: JobRental, record: RentalRecord, seen: Rental, clock: Clock, now: datetime
) -> tuple[Job, JobRental, list[tuple[str, Decimal]]]:
    """Returns the job with an instance's new charges, its meter, and what to bank by month."""
    tick = clock.tick_at(now)
    if seen.is_undated:
        spans = list(undated_runs.over(job, old, record, seen, tick))
    else:
        spans = list(runs.over(job, old, record, tick))
    counted = [span for span in spans if span.use == "counted"]
    rerun = undated_runs.rerun if seen.is_undated else _rerun_pod
    traffic = [(month_of(now), usd)] if (usd := _new_traffic(job, old, record, seen)) else []
    job, banked = _charge_for(job, record, spans)
    return job, rerun(old, seen, counted), [*banked, *traffic]


def _new_traffic(job: Job, old: JobRental, record: RentalRecord, seen: Rental) -> Decimal:
    """Earlier traffic is the job's only if the rental's earlier rent is too."""
    if seen.traffic is None or old.state == "ended":
        return ZERO
    if old.traffic:
        return max(seen.traffic.usd - old.traffic.usd, ZERO)
    since = max(old.since, runs.counted_until(record))
    is_whole = not seen.began_unseen and since <= (seen.created or ZERO) == seen.started
    return seen.traffic.usd if is_whole or runs.is_own_to(job, record, seen) else ZERO


def _charge_for(
    job: Job, record: RentalRecord, spans: list[runs.Span]
) -> tuple[Job, list[tuple[str, Decimal]]]:
    """Returns the job with the charges for these spans, and what to bank for them by month."""
    new = [charge for span in spans for charge in charges.of(job.id, span)]
    is_billed = job.traits.bill is not None and not (record.seen and record.seen.cluster)
    job = charges.note(job, record.id, new, is_billed=is_billed)
    return job, [(month_of(each.start), each.counted.usd) for each in new if each.use == "counted"]


def _is_by_hand(job: Job, rental: JobRental, seen: Rental, clock: Clock) -> bool:
    """Returns whether a person started the rental.

    The answer is fixed at first sight, since a pod that gets the agent later gets the mark too.
    """
    if rental.by_hand or rental.kind is not None:
        return rental.by_hand
    is_older = clock.time_at(seen.created or ZERO) < job.created_at - BY_HAND_BEFORE
    return seen.marker != job.id and seen.created is not None and is_older


def _has_used_disk(seen: Rental, clock: Clock) -> bool:
    """Returns whether the pod has run before: it is stopped, or was made long before this run."""
    if not (seen.is_instance and seen.has_disk and seen.created and seen.started):
        return False
    return seen.state == "stopped" or clock.span_of(seen.started - seen.created) > BY_HAND_BEFORE


def _take_over(rental: JobRental, counted: Counted) -> JobRental:
    """Returns the meter set to go on from where the job that released the rental left off."""
    return rental.replace(
        since=max(rental.since, counted.until),
        prior_usd=counted.usd - rental.banked_usd,
        funded_usd=max(rental.funded_usd, counted.funded_usd),
    )


def _boundary(old: JobRental, seen: Rental, tick: Decimal) -> Decimal:
    """Returns the tick where a deployment's old rate ends. The chain dates each start and end."""
    if seen.state != "billing":
        tick = min(tick, seen.stopped or tick)
    elif seen.started != old.started or old.state == "ended":
        tick = min(tick, seen.started or tick)
    else:
        tick = min(tick, seen.meter.since)
    return max(tick, old.since)


def _doubt_unread_blocks(job: Job, old: JobRental, until: Decimal, clock: Clock) -> Job:
    """A release counts blocks that no read has shown, and a halted chain never makes them."""
    if old.id not in job.stops.released:
        return job
    for month, usd in _split(old.replace(since=max(old.since, clock.tick)), clock, until):
        job = charges.widen(job, month, Margin(below_usd=round(usd, 10)))
    return job


def _rerun(old: JobRental, seen: Rental, boundary: Decimal, clock: Clock) -> JobRental:
    """Returns a deployment's meter and running time from `boundary` on."""
    at, is_billing = clock.time_at(boundary), seen.state == "billing"
    new = old.replace(since=boundary if old.state == "billing" or is_billing else old.since)
    if is_billing:
        return new.replace(running_since=old.running_since or at)

    ran = max((at - (old.running_since or at)) // SECOND, 0)
    return new.replace(running_since=None, earlier_seconds=old.earlier_seconds + ran)


def _rerun_pod(old: JobRental, seen: Rental, spans: Sequence[runs.Span]) -> JobRental:
    """Returns a pod's meter and running time after these spans."""
    since = max([old.since, *(span.until for span in spans)])
    if seen.state == "billing" and not runs.is_new(old, seen):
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


def _with_sighting(rental: JobRental, record: RentalRecord) -> JobRental:
    if record.doubt:
        is_missed = record.doubt == "not_asked" and rental.state == "billing" and rental.is_instance
        seen_until = record.sure_until or record.as_of
        return rental.replace(seen_until=seen_until, missed_at=record.as_of if is_missed else None)

    is_listed = record.is_listed or not record.is_open
    return rental.replace(seen_until=None if is_listed else record.as_of, missed_at=None)


def _with_rate(rental: JobRental, seen: Rental) -> JobRental:
    rental, rate = rental.replace(started=seen.started or rental.started), seen.running_rate_usd
    if seen.state != "billing":
        again = seen.run_rate_usd or rental.rate_usd or rental.run_rate_usd
        return rental.replace(
            rate_usd=ZERO, run_rate_usd=again if seen.state == "stopped" else None
        )

    return rental.replace(
        # A missing price does not make a pod free, so the last rate stays.
        rate_usd=rental.rate_usd if rate is None else rate,
        priced=rate is not None or rental.rate_usd > 0,
        run_rate_usd=seen.run_rate_usd,
    )


def _correction(rental: JobRental, seen: Rental) -> Decimal:
    """Returns what to add to the meter to match the escrow, which knows what it has paid."""
    meter = seen.meter
    if meter.funded is None:
        return ZERO
    paid = meter.spent
    if seen.state == "billing":
        paid += (meter.rate or ZERO) * (rental.since - meter.since)
    usd = to_usd(paid, meter.denom)
    return (
        ZERO if usd is None else (usd - rental.prior_usd - rental.banked_usd).quantize(_PRECISION)
    )


def _unpaid(
    rental: JobRental, until: Decimal, usd: Decimal, clock: Clock
) -> list[tuple[str, Decimal]]:
    """Takes rent that an escrow never paid off its last blocks, in whichever months they fell."""
    last_blocks = rental.replace(since=until - usd / rental.rate_usd)
    return [(month, -part) for month, part in _split(last_blocks, clock, until)]


def _arrears(old: JobRental, seen: Rental, usd: Decimal, clock: Clock) -> list[tuple[str, Decimal]]:
    """Returns a closed escrow's debt by the months of the blocks that it is owed for."""
    blocks = seen.stopped - seen.started if seen.stopped and seen.started else ZERO
    paid = to_usd(seen.meter.spent, seen.meter.denom) or ZERO
    if not (seen.stopped and (rate := old.rate_usd or (blocks and (paid + usd) / blocks))):
        return []
    unpaid = _unpaid(old.replace(rate_usd=rate), seen.stopped, usd, clock)
    return [(month, -part) for month, part in unpaid]


def _ran_unseen(seen: Rental, usd: Decimal, clock: Clock) -> list[tuple[str, Decimal]]:
    """Returns, by month, the rent of a lease that began and ended between two reads."""
    if not (seen.started and seen.stopped and seen.stopped > seen.started and usd > 0):
        return []
    owed = usd + (to_usd(seen.debt, seen.meter.denom) or ZERO)
    run = JobRental(id=seen.id, since=seen.started, rate_usd=owed / (seen.stopped - seen.started))
    return list(_split(run, clock, run.since + usd / run.rate_usd))


def _dated(seen: Rental) -> Rental:
    """An idle escrow last settled when its lease ended, so a read that lacks the lease dates it."""
    return seen.replace(started=seen.started or seen.created) if seen.state == "idle" else seen


def _redated(old: JobRental, seen: Rental, clock: Clock) -> list[tuple[str, Decimal]]:
    """Returns what to move between months, once a read has the leases that an earlier lacked."""
    usd, earlier = old.banked_usd, seen.replace(state=old.state, started=None)
    if not (dated := _ran_unseen(seen, usd, clock)):
        return []
    created = month_of(clock.month_at(seen.created or ZERO))
    guessed = _ran_unseen(_dated(earlier), usd, clock) or [(created, usd)]
    return [*((month, -part) for month, part in guessed), *dated]


def _follow_escrow(
    job: Job, rental: JobRental, record: RentalRecord, seen: Rental, month: str
) -> tuple[Job, JobRental]:
    """Records deposits and refunds for the month's report. Neither counts as spend."""
    funded = to_usd(seen.meter.funded or ZERO, seen.meter.denom) or ZERO
    if funded > rental.funded_usd:
        job = job.with_spend(
            deposited_usd=add(job.spend.deposited_usd, [(month, funded - rental.funded_usd)])
        )
        rental = rental.replace(funded_usd=funded)
    if record.refund and record.refund.usd and rental.refund_usd is None:
        job = job.with_spend(refunded_usd=add(job.spend.refunded_usd, [(month, record.refund.usd)]))
        rental = rental.replace(refund_usd=record.refund.usd)
    return job, rental


def add(months: dict[str, Decimal], more: Iterable[tuple[str, Decimal]]) -> dict[str, Decimal]:
    months = dict(months)
    for month, usd in more:
        months[month] = round(months.get(month, ZERO) + usd, 10)
    return months


def _split(rental: JobRental, clock: Clock, until: Decimal) -> Iterator[tuple[str, Decimal]]:
    """Yields the rental's spend from `since` to `until`, month by month."""
    start = rental.since
    while rental.rate_usd and start < until:
        month = clock.month_at(start)
        end = min(clock.first_tick(next_month(month)), until)
        yield month_of(month), rental.rate_usd * (end - start)
        start = end


def _with(job: Job, rental: JobRental, banked: list[tuple[str, Decimal]]) -> Job:
    rentals = [rental if each.id == rental.id else each for each in job.rentals]
    if job.rental(rental.id) is None:
        rentals.append(rental)
    dropped = {each.id for each in rentals[:-ENDED_RENTALS_KEPT] if each.state == "ended"}
    kept = tuple(each for each in rentals if each.id not in dropped)
    return job.replace(rentals=kept).with_spend(banked_usd=add(job.spend.banked_usd, banked))
