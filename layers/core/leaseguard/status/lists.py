"""Reading every finding, job and rental, a page at a time, for the status page to search."""

from typing import Literal

from leaseguard.model.errors import BadInput
from leaseguard.model.job import Job
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import utcnow
from leaseguard.runtime import paging
from leaseguard.runtime.guard import Guard
from leaseguard.status.overview import overview
from leaseguard.status.rules import documents
from leaseguard.status.rules.page import rows, troubles
from leaseguard.status.rules.page.rows import Row
from leaseguard.store.table import Loaded

ListName = Literal["findings", "jobs", "rentals", "finished"]
Page = tuple[list[Row], str | None]

ROWS_A_PAGE = 2000
_MOST_NAMED = 200  # The subjects of this many findings of each kind are read, for their names.


def page(guard: Guard, name: ListName, after: str | None, limit: int = ROWS_A_PAGE) -> Page:
    place, now = paging.decode(after), utcnow()
    if name == "findings":
        return _findings(guard, place, limit)
    if name == "rentals":
        records = guard.table.indexed(RentalRecord, "rentals", after=place, limit=limit)
        closing = [] if place else guard.table.indexed(RentalRecord, "closing-rentals")
        listed = [*closing, *records]
        readings = {each: guard.reading(each) for each in {r.account for r in listed}}
        shown = (documents.rental_status(r, readings[r.account], now) for r in listed)
        return [*map(rows.of_rental, shown)], _next(guard, records, limit)
    if name == "jobs":
        jobs = guard.table.indexed(Job, "jobs", after=place, limit=limit)
    else:
        jobs = guard.table.latest(Job, "finished-jobs", before=place, limit=limit)
    clocks = {each: guard.clock(each) for each in {job.account for job in jobs}}
    return [rows.of_job(job, clocks[job.account], now) for job in jobs], _next(guard, jobs, limit)


def _findings(guard: Guard, place: str, limit: int) -> Page:
    if place and not (place.isdecimal() and len(place) < 10):
        raise BadInput("after: is no cursor of this list; pass the `next` of the page before")
    ranked = troubles.ranked(overview(guard, _MOST_NAMED).troubles, utcnow())
    end = int(place or 0) + limit
    cursor = paging.encode(str(end)) if ranked[end:] else None
    return [*map(rows.of_trouble, ranked[end - limit : end])], cursor


def _next(guard: Guard, records: Loaded[Job] | Loaded[RentalRecord], limit: int) -> str | None:
    is_full = records and len(records) + len(records.damaged) == limit
    return paging.encode(guard.table.place_of(records[-1])) if is_full else None
