"""Reading the status page's first view, at a cost that does not grow with the fleet."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime

from leaseguard.alerts import feed
from leaseguard.alerts.rules import recaps
from leaseguard.model.account import Reading
from leaseguard.model.documents import Status
from leaseguard.model.errors import Damaged, Refused
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.overview import LastDay, Overview, StackView, Trouble, Watch
from leaseguard.model.record import FeedEntry
from leaseguard.model.rental import RentalRecord
from leaseguard.model.spend import DayTotal
from leaseguard.model.summary import Recap
from leaseguard.model.tenant import Tenant
from leaseguard.model.times import DAY, FRESH_FOR, utcnow
from leaseguard.runtime.guard import Guard
from leaseguard.status import queries, reports
from leaseguard.status.rules import census, documents
from leaseguard.status.rules.page import present, troubles

_READ_OF_A_KIND = 8  # The subjects of this many of the worst findings of each kind are read.


def overview(guard: Guard, read_of_a_kind: int = _READ_OF_A_KIND) -> Overview:
    accounts, now = guard.config.accounts, utcnow()
    money = {name: guard.reading(name, "poll_escrow") for name in accounts}
    readings = {name: guard.reading(name) for name in accounts}
    watches = _watches(guard, readings, money, now)
    findings, last_day = queries.findings_of(guard), _last_day(guard, now)

    worst = _worst(findings, read_of_a_kind, now)
    foremost = {(name, id_) for name, watch in watches.items() for id_ in watch.census.foremost}
    job_ids = {each.job for each in worst} | {each.job for each in last_day.events}
    job_ids |= {id_ for watch in watches.values() for id_ in watch.roll.latest}
    jobs = [*guard.table.get_many(Job, [(id_,) for id_ in job_ids if id_])]
    jobs += _unchecked_jobs(guard, watches, now)
    places = foremost | {(each.account, each.rental) for each in worst if each.rental}
    records = read_records(guard, jobs, guard.table.get_many(RentalRecord, places), readings)

    hold, ticked_at = guard.hold(), {name: watch.ticked_at for name, watch in watches.items()}
    found = [*present.all_troubles(findings, records, hold), *present.unchecked(ticked_at, now)]
    shown = (records.rentals[place] for place in sorted(foremost & records.rentals.keys()))
    rentals = (documents.rental_status(r, readings[r.account], now) for r in shown if r.is_open)
    status = Status(
        at=now,
        accounts=[
            documents.account_status(each, readings[name], money[name], readings[name].census, now)
            for name, each in accounts.items()
        ],
        rentals=[each for each in rentals if each.state],
        findings=[],
    )
    more = _unread_setbacks(watches.values(), records)
    return Overview(status, found, StackView(watches, last_day, hold.on, more))


def read_records(
    guard: Guard,
    jobs: Collection[Job],
    rentals: Collection[RentalRecord],
    readings: dict[str, Reading],
) -> present.Records:
    unread = {job.account for job in jobs} - readings.keys()
    ids = [(job.terms.tenant,) for job in jobs if job.terms.tenant]
    return present.Records(
        accounts=guard.config.accounts,
        readings=readings | {name: guard.reading(name) for name in unread},
        jobs={job.id: job for job in jobs},
        rentals={(record.account, record.id): record for record in rentals},
        tenants={tenant.id: tenant for tenant in guard.table.get_many(Tenant, ids)},
        now=utcnow(),
    )


def _watches(
    guard: Guard, readings: dict[str, Reading], money: dict[str, Reading], now: datetime
) -> dict[str, Watch]:
    days, watches = [now.date() - DAY, now.date()], {}
    spend = reports.spend_by_day(guard, readings, days, DayTotal)
    for name, reading in readings.items():
        ticked, today = guard.reading(name, "tick_budgets"), spend[name].get(now.date())
        samples = (day.sampled_at for day in spend[name].values() if day.sampled_at)
        watches[name] = Watch(
            census=reading.census,
            roll=ticked.roll,
            balance_at=money[name].read_at,
            ticked_at=ticked.read_at,
            sampled_at=max(samples, default=None),
            today_usd=today.total_usd if today else None,
        )
    return watches


def _worst(findings: Iterable[Finding], most: int, now: datetime) -> list[Trouble]:
    found = (troubles.of_finding(documents.finding_status(each, now), now) for each in findings)
    return [each for group in troubles.grouped(found, now) for each in group.troubles[:most]]


def _unchecked_jobs(guard: Guard, watches: dict[str, Watch], now: datetime) -> list[Job]:
    """Reads every job where the ticker has stopped, since no finding then points to any."""
    dead = [name for name, w in watches.items() if not w.ticked_at or now - w.ticked_at > FRESH_FOR]
    with suppress(Refused):
        guard.check_accounts_fit(dead)
        return [job for name in dead for job in guard.table.indexed(Job, "jobs", name)]
    return []


def _unread_setbacks(watches: Collection[Watch], records: present.Records) -> int:
    listed = {id_ for watch in watches for id_ in watch.roll.latest}
    read = (j for j in records.jobs.values() if j.id in listed or census.is_setback(j, records.now))
    return max(sum(watch.roll.setbacks for watch in watches) - len(list(read)), 0)


def _last_day(guard: Guard, now: datetime) -> LastDay:
    try:
        recap = guard.table.get(Recap) or Recap()
    except Damaged:
        recap = Recap()  # The next event replaces it.
    entries = guard.table.get_many(FeedEntry, [(number,) for number in recaps.shown(recap, now)])
    recent = (entry for entry in entries if entry.event.at >= recaps.start(now))
    events = [feed.public_event(guard, e) for e in sorted(recent, key=lambda e: -e.number)]
    return LastDay(recaps.counts(recap, now), events)
