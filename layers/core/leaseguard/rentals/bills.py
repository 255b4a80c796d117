"""The settling of ended runs by the provider's own figures."""

from collections import defaultdict
from contextlib import suppress
from functools import partial

from leaseguard.jobs.storage import load_job, save_job
from leaseguard.model.account import Known
from leaseguard.model.errors import Conflict, Damaged, NotFound, RemoteError
from leaseguard.model.money import ZERO
from leaseguard.model.rental import Recount, RentalRecord, View
from leaseguard.model.times import DAY, WALL_CLOCK, utcnow
from leaseguard.providers.protocol import Bills, HourlyBills, Provider, RunningBills
from leaseguard.rentals import recording
from leaseguard.rentals.rules import costs, settlement, totals
from leaseguard.runtime import parallel
from leaseguard.runtime.guard import Guard, logger

_MOST_ESCROWS = 200
_MOST_PASTS = 500
_BILL_GOES_BACK = 365 * DAY


def settle(guard: Guard, provider: Provider, known: Known) -> None:
    is_due = totals.is_due if isinstance(provider, RunningBills) else settlement.is_due
    if isinstance(provider, HourlyBills):
        _adopt_recounts(guard, known.account)
    ended = guard.table.indexed(RentalRecord, "unbilled-rentals", known.account)
    ids = {r.id for r in (*known.rentals.values(), *ended) if is_due(r, utcnow())}
    if not (records := recording.load_records(guard, known.account, sorted(ids))):
        return

    try:
        asked = _ask(provider, [r for r in records if r.charges], len(known.rentals) + len(ended))
    except RemoteError as error:
        logger.warning("the bill cannot be read", account=known.account, reason=str(error))
        return

    by_job, waiting = defaultdict(list), []
    for before, record in asked:
        # If a pod has served several jobs, the other jobs get their parts in later hours.
        if job_id := next((charge.job for charge in record.charges if charge.settled), None):
            by_job[job_id].append(record)
        elif record is not before:
            waiting.append(record)

    for batch in parallel.chunks(waiting):
        with suppress(Conflict):
            guard.table.commit(batch)
    parallel.for_each(list(by_job), partial(_hand_over, guard, by_job))


def with_past_costs(provider: Provider, known: Known, view: View) -> list[RentalRecord]:
    """Returns the records with a past that no read saw, with what the bill says of it."""
    records = [
        each for each in known.rentals.values() if each.is_open and costs.needs_the_bill(each)
    ]
    if not (records and isinstance(provider, Bills)):
        return []
    oldest = min((each.seen and each.seen.created) or view.tick for each in records)
    try:
        billed = provider.rental_totals(max(view.clock.time_at(oldest), utcnow() - _BILL_GOES_BACK))
    except RemoteError:
        return []  # The costs stay marked as partial.
    return [costs.with_bill(each, billed.get(each.id, ZERO), view.tick) for each in records]


def note_past_costs(guard: Guard, provider: Provider, known: Known, view: View) -> None:
    for batch in parallel.chunks(with_past_costs(provider, known, view)[:_MOST_PASTS]):
        with suppress(Conflict):  # A later pass tries again.
            guard.table.commit(batch)


def _ask(
    provider: Provider, records: list[RentalRecord], rentals: int
) -> list[tuple[RentalRecord, RentalRecord]]:
    """Returns each record in a pair: as it was, and with the provider's answer applied."""
    now = utcnow()
    if not records:
        return []
    if isinstance(provider, RunningBills):
        created = (each.seen.created for each in records if each.seen and each.seen.created)
        first = (each.charges[0].start for each in records)
        billed, identity = provider.running_totals(
            min(*first, *map(WALL_CLOCK.time_at, created), now)
        )
        return [(r, totals.settle(r, billed.get(r.id), identity, now)) for r in records]
    if not isinstance(provider, HourlyBills):
        newest = sorted(records, key=lambda record: record.as_of)[-_MOST_ESCROWS:]
        shown = provider.find(newest).rentals
        return [(each, settlement.by_escrow(each, shown.get(each.id), now)) for each in records]

    start = settlement.window_start(records, rentals, now)
    by_rental, identity = provider.rental_bills(start, now)
    bill = settlement.Bill(by_rental, start, identity)
    return [(record, settlement.by_bill(record, bill, now)) for record in records]


def _hand_over(guard: Guard, by_job: dict[str, list[RentalRecord]], job_id: str) -> None:
    for batch in parallel.chunks(by_job[job_id], recording.AT_ONCE):
        with suppress(Conflict, Damaged, NotFound):  # A later pass tries again.
            job = load_job(guard, job_id)
            clock, now = guard.clock(job.account), utcnow()
            after, records = settlement.take_over(job, batch, clock, now)
            save_job(guard, job, after, clock, now, records)


def _adopt_recounts(guard: Guard, account: str) -> None:
    for recount in guard.table.under(Recount, account):
        with suppress(Conflict, Damaged, NotFound):
            job, records = (
                load_job(guard, recount.job),
                recording.load_records(guard, account, [recount.rental]),
            )
            after = settlement.adopt(job, recount)
            save_job(guard, job, after, WALL_CLOCK, utcnow(), records, delete=[recount])
