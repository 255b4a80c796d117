"""Reading the table for people and programs."""

import base64
from collections.abc import Iterator
from itertools import islice

from leaseguard.actions.guard import Guard
from leaseguard.model.config import STACK
from leaseguard.model.documents import (
    EventPage,
    FindingStatus,
    JobPage,
    JobStatus,
    PublicEvent,
    RentalStatus,
    Status,
)
from leaseguard.model.errors import BadInput
from leaseguard.model.event import FeedEntry
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job, JobState
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import utcnow
from leaseguard.rules import status

STATUS_ROWS_A_PAGE = 4000  # well within Lambda's 6 MB


def status_page(guard: Guard, after: str | None = None) -> Status:
    now, accounts = utcnow(), []
    rows: list[tuple[str, FindingStatus | RentalStatus]] = []
    for name, account in guard.config.accounts.items():
        reading, money = guard.reading(name), guard.reading(name, "poll_escrow")
        records = [
            *guard.table.shelved(RentalRecord, "rentals", name),
            *guard.table.shelved(RentalRecord, "closing-rentals", name),
        ]
        accounts.append(status.account_status(account.provider, reading, money, records, now))
        rows += [(f"r{r.path}", status.rental_status(r, reading, now)) for r in records]
    for name in (*guard.config.accounts, STACK):
        findings = guard.table.under(Finding, name)
        rows += [(f"f{f.id}", status.finding_status(f, now)) for f in findings]
    start = _decode(after)
    rest = sorted((row for row in rows if row[0] > start), key=lambda row: row[0])
    page = rest[:STATUS_ROWS_A_PAGE]
    return Status(
        at=now,
        accounts=accounts,
        rentals=[row for _, row in page if isinstance(row, RentalStatus)],
        findings=[row for _, row in page if isinstance(row, FindingStatus)],
        next=_encode(page[-1][0]) if len(rest) > len(page) else None,
    )


def job_statuses(guard: Guard, jobs: list[Job]) -> list[JobStatus]:
    now, accounts = utcnow(), {job.account for job in jobs}
    readings = {name: guard.reading(name) for name in accounts}
    findings = {name: guard.table.under(Finding, name) for name in accounts}
    return [status.job_status(j, readings[j.account], findings[j.account], now) for j in jobs]


def job_page(
    guard: Guard, account: str | None, state: JobState | None, after: str | None, limit: int
) -> JobPage:
    """Unfinished jobs first. A filtered page may be short, or empty, and still have a next."""
    shelves = {None: ["jobs", "finished-jobs"], "finished": ["finished-jobs"]}.get(state, ["jobs"])
    start, _, place = _decode(after).partition(" ")

    def walk() -> Iterator[tuple[str, Job]]:
        for shelf in shelves[shelves.index(start) if start in shelves else 0 :]:
            jobs = guard.table.shelved(Job, shelf, after=place * (shelf == start), limit=limit + 1)
            yield from ((f"{shelf} {guard.table.place_of(job)}", job) for job in jobs)

    found = list(islice(walk(), limit + 1))
    jobs = [
        j for _, j in found[:limit] if account in (None, j.account) and state in (None, j.state)
    ]
    more = len(found) > limit
    return JobPage(
        jobs=job_statuses(guard, jobs), next=_encode(found[limit - 1][0]) if more else None
    )


def event_page(guard: Guard, after: int, limit: int) -> EventPage:
    entries = guard.table.under(FeedEntry, after=after, limit=limit)
    last = max([after, *(entry.number for entry in entries), *map(int, entries.damaged)])
    return EventPage(events=[public_event(entry) for entry in entries], next=str(last))


def public_event(entry: FeedEntry) -> PublicEvent:
    return PublicEvent(id=str(entry.number), **dict(entry.event))


def _encode(place: str) -> str:
    return base64.b16encode(place.encode()).decode()


def _decode(cursor: str | None) -> str:
    try:
        place = base64.b16decode(cursor or "").decode("ascii")
        if place.isprintable() and "~" not in place:
            return place
    except ValueError:
        pass
    raise BadInput("after: is not a cursor; pass the `next` of the page before, unchanged")
