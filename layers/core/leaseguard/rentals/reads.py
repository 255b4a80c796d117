"""The reads that turn a provider's list into a view of every rental that matters."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from leaseguard.alerts.reporting import report
from leaseguard.budgets.rules import stagger
from leaseguard.jobs.rules import closes
from leaseguard.model.account import Known, Reading
from leaseguard.model.errors import Conflict, RemoteError
from leaseguard.model.finding import Pass
from leaseguard.model.money import ZERO
from leaseguard.model.rental import RentalRecord, View
from leaseguard.model.times import EPOCH, HOUR, utcnow
from leaseguard.providers.protocol import Bills, Provider
from leaseguard.rentals.rules import unreadable, updates
from leaseguard.runtime.guard import Guard, logger

T = TypeVar("T")

_HISTORIES_TO_TRY = 3
_AUDIT_AGAIN_AFTER = HOUR


def unrecorded(known: Known, view: View) -> set[str]:
    """Returns the ids that matter now and have no open record."""
    ids = {*view.rentals, *(known.inventory.rentals if known.inventory else ())}
    ids.update(rental.id for job in known.jobs.values() for rental in job.open_rentals)
    queued = (rental.queued_as for rental in view.rentals.values())
    return {*ids, *filter(None, queued)} - known.rentals.keys() - known.damaged


def may_be_stale(known: Known, view: View) -> list[str]:
    """Returns the jobs' rentals that the list lacks, and that the index shows as not seen.

    The index may lag. If a read has shown one since, this pass must note that it is missing.
    """
    unseen = (r for r in known.rentals.values() if r.job and (r.seen is None or r.doubt))
    return [record.id for record in unseen if record.id not in view.rentals]


def with_memory(view: View, readings: Iterable[Reading]) -> View:
    """Adds what earlier passes have proven to the view. Load the readings before the records."""
    readings = list(readings)
    pairs = [{each.identity, each.same_account_as} for each in readings if each.same_account_as]
    same = {str(other) for pair in pairs if view.identity in pair for other in pair}
    until = max((each.listed_until for each in readings), default=ZERO)
    return replace(view, listed_until=until, same_account=view.same_account | same)


def complete(provider: Provider, known: Known, listed: View, most: int | None = None) -> View:
    """Asks by id wherever the list is silent or contradicts a record, for up to `most` ids."""
    unsure = updates.to_ask_directly(known, listed)
    if not unsure:
        return listed

    lacking = set(unsure) - listed.rentals.keys()
    closed = lacking & _accepted_closes(known)
    unsure = [rental_id for rental_id in unsure if rental_id not in closed]
    asked, waiting = unsure[:most], unsure[len(unsure[:most]) :]
    rentals = dict(listed.rentals)
    for rental_id in unsure:
        rentals.pop(rental_id, None)

    unasked = frozenset(lacking.intersection(waiting))
    view = replace(listed, rentals=rentals, absent=frozenset(closed), unasked=unasked)
    with suppress(RemoteError):  # On failure these ids stay unknown, and the list is still good.
        if asked:
            direct = provider.find([known.rentals[rental_id] for rental_id in asked])
            view = replace(view, rentals=rentals | direct.rentals, absent=direct.absent | closed)
    return vouch(provider, view, known.rentals.values())


def date_ends(provider: Provider, known: Known, view: View, last: Reading) -> tuple[View, Reading]:
    """Asks the audit log when jobs' pods were deleted, unless it has lately refused the key."""
    gone = (known.rentals.get(rental_id) for rental_id in view.absent | view.unasked)
    since = [updates.last_shown(r, view) for r in gone if r and _is_undated(r, known)]
    if not since or utcnow() - (last.audit_refused_at or EPOCH) < _AUDIT_AGAIN_AFTER:
        return view, last

    try:
        deleted = provider.deletions(view.clock.time_at(min(since)))
    except RemoteError as error:
        return view, last.replace(audit_refused_at=utcnow()) if error.lasting else last
    proven = view.unasked & deleted.keys()
    return replace(view, deleted=deleted, absent=view.absent | proven), last


def _is_undated(record: RentalRecord, known: Known) -> bool:
    job = known.job_of(record.id)
    rental = job.rental(record.id) if job else None
    return bool(
        rental and rental.is_instance and rental.state == "billing" and not rental.closed_at
    )


def _accepted_closes(known: Known) -> set[str]:
    """Returns the rentals that the provider has agreed to delete, where many are closed together.

    A list that lacks such a rental is a second witness, so no direct read is needed.
    """
    jobs = (job for job in known.jobs.values() if job.closing)
    crowded = (job for job in jobs if closes.is_wide(job) or stagger.time_to_spare(job))
    return {
        rental.id
        for job in crowded
        for rental in job.rentals
        if rental.closed_at and not rental.can_stop
    }


def vouch(provider: Provider, view: View, records: Collection[RentalRecord]) -> View:
    """Lets a new key prove absence, once the key is shown to belong to the same account."""
    proven = set(updates.shared_identities(list(records), view))
    for identity, ids in updates.strangers(list(records), view).items():
        with suppress(RemoteError):
            asked = (
                map(provider.remembers, ids[:_HISTORIES_TO_TRY])
                if isinstance(provider, Bills)
                else ()
            )
            if identity in proven or any(asked):
                proven.add(identity)
    return replace(view, same_account=view.same_account | proven)


def has_ample_credit(last: Reading) -> bool:
    funds = last.funds if last.is_fresh(utcnow()) else None
    return funds is not None and (funds.balance_usd or ZERO) > (funds.spend_usd_per_hour or ZERO)


def check_credit(provider: Provider, view: View, last: Reading) -> View:
    """Notes whether the credit is spent, since a provider may then end rentals and not say why."""
    readings = [last.funds] if last.is_fresh(utcnow()) else []
    with suppress(RemoteError):
        readings.append(provider.funds())
    return replace(view, out_of_credit=any(funds and funds.is_spent for funds in readings))


def own_reading(
    readings: Iterable[Reading], account: str, judged_by: Pass = "reconcile_leases"
) -> Reading:
    own = (reading for reading in readings if reading.judged_by == judged_by)
    return next(own, Reading(account=account, judged_by=judged_by))


def respect_wait(readings: Iterable[Reading], now: datetime) -> None:
    """Raises RemoteError if the provider has asked any of the guard's readers to wait."""
    if asked := [each for each in readings if each.retry_at and now < each.retry_at]:
        raise RemoteError(str(asked[0].error), retry_at=asked[0].retry_at)


def look(
    guard: Guard,
    last: Reading,
    readings: Iterable[Reading],
    started_at: datetime,
    read: Callable[[Provider], T],
) -> tuple[Provider, T] | None:
    """Reads the account for a pass. If that fails, stores and reports it, and returns None."""
    try:
        respect_wait(readings, started_at)
        provider = guard.provider(last)
        return provider, read(provider)
    except RemoteError as error:
        logger.warning("unreadable", account=last.account, reason=str(error))
        failure = record_reading(guard, unreadable.failed(last, error, started_at))
    if failure:
        finding = unreadable.unreadable(failure, guard.config.account(last.account), utcnow())
        if last.judged_by == "poll_escrow" and guard.reading(last.account).error is not None:
            finding = finding.replace(quiet=True)  # `reconcile_leases` raises the alert.
        report(guard, last.account, last.judged_by, [finding], undecided=lambda _: True)
    return None


def record_reading(guard: Guard, reading: Reading) -> Reading | None:
    """Stores the reading.

    Returns None if a later read is stored already. The pass is then out of date, and must stop.
    """
    stored = guard.reading(reading.account, reading.judged_by)
    if stored.tried_at and reading.tried_at and stored.tried_at > reading.tried_at:
        return None
    if stored.identity == reading.identity and stored.tick > reading.tick:
        return None
    merged = reading.replace(
        revision=stored.revision,
        has_had_jobs=reading.has_had_jobs or stored.has_had_jobs,
        passed_at=max(filter(None, (reading.passed_at, stored.passed_at)), default=None),
        billed_at=max(filter(None, (reading.billed_at, stored.billed_at)), default=None),
    )
    if stored.identity == reading.identity:
        merged = merged.replace(listed_until=max(reading.listed_until, stored.listed_until))
    try:
        return guard.table.save(merged)
    except Conflict:
        return None
