"""Applies a change of a rental to its job's meter."""

from datetime import datetime
from decimal import Decimal
from math import floor

from leaseguard.budgets.rules import charges, meters
from leaseguard.budgets.rules.metering import escrows, runs, undated_runs
from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.money import ZERO, to_usd
from leaseguard.model.rental import Counted, Meter, Rental, RentalRecord
from leaseguard.model.times import MINUTE, Clock, month_of
from leaseguard.model.workload import NO_FAILURES

# A job drops older ended rentals. Their spend stays banked, and the events tell the rest.
ENDED_RENTALS_KEPT = 50
BY_HAND_BEFORE = 10 * MINUTE  # No orchestrator registers a job this long after its launch.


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
        boundary = escrows.boundary(old, seen, tick)
        banked, new = (
            list(meters.split(old, clock, boundary)),
            escrows.rerun(old, seen, boundary, clock),
        )
        job = escrows.doubt_unread_blocks(job, old, boundary, clock)
    if seen.debt and old.state != "ended" and (debt := to_usd(seen.debt, seen.meter.denom)):
        owed = escrows.arrears(old, seen, debt, clock) or [(month_of(now), debt)]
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
        banked += escrows.redated(old, seen, clock)
    if correction := escrows.correction(new, seen):
        # What a rental spent before the guard first saw it belongs to the month that it began in.
        first_sight = old.started is None and seen.created is not None and not record.counted
        month = month_of(clock.month_at(seen.created or ZERO) if first_sight else now)
        if correction < 0 < old.rate_usd:
            banked += escrows.unpaid(old, new.since, -correction, clock)
        elif old.started is None and not record.counted:
            banked += escrows.ran_unseen(escrows.dated(seen), correction, clock) or [
                (month, correction)
            ]
        else:
            banked.append((month, correction))
        new = new.replace(banked_usd=new.banked_usd + correction)
    job, new = escrows.note_deposits(job, new, record, seen, month_of(now))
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
        return job.with_spend(banked_usd=meters.add(job.spend.banked_usd, [(month, usd)]))

    if rental.left_in not in (None, job.account):  # That account's report must get the change.
        left = job.spend.left_usd.get(month, {})
        by_account = meters.add(left, [(str(rental.left_in), usd)])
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
    rerun = undated_runs.rerun if seen.is_undated else runs.rerun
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


def _with(job: Job, rental: JobRental, banked: list[tuple[str, Decimal]]) -> Job:
    rentals = [rental if each.id == rental.id else each for each in job.rentals]
    if job.rental(rental.id) is None:
        rentals.append(rental)
    dropped = {each.id for each in rentals[:-ENDED_RENTALS_KEPT] if each.state == "ended"}
    kept = tuple(each for each in rentals if each.id not in dropped)
    return job.replace(rentals=kept).with_spend(banked_usd=meters.add(job.spend.banked_usd, banked))
