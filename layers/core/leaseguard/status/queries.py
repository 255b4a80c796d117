"""Reading the table for people and programs."""

from collections.abc import Iterator, Sequence
from itertools import islice

from leaseguard.alerts import feed
from leaseguard.model.documents import (
    EventPage,
    FindingPage,
    FindingStatus,
    JobPage,
    JobStatus,
    RentalStatus,
    Status,
)
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.record import Cursor, FeedEntry
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import utcnow
from leaseguard.model.words import STACK, JobState
from leaseguard.runtime import paging
from leaseguard.runtime.guard import Guard
from leaseguard.status.rules import census, documents
from leaseguard.store.layout import NOBODY, findings_index

STATUS_ROWS_A_PAGE = 4000


def whole_status(guard: Guard, only: str | None = None) -> Status:
    chosen = {only: guard.config.account(only)} if only else guard.config.accounts
    guard.check_accounts_fit(chosen)
    now, accounts = utcnow(), []
    rentals: list[RentalStatus] = []
    for name, account in chosen.items():
        reading, money = guard.reading(name), guard.reading(name, "poll_escrow")
        records = [
            *guard.table.indexed(RentalRecord, "rentals", name),
            *guard.table.indexed(RentalRecord, "closing-rentals", name),
        ]
        sums = census.of_rentals(account, records, reading.clock)
        accounts.append(documents.account_status(account, reading, money, sums, now))
        rentals += [documents.rental_status(record, reading, now) for record in records]
    findings = _open_findings(guard, only)
    rentals = documents.as_found(rentals, findings)
    return Status(at=now, accounts=accounts, rentals=rentals, findings=findings)


def status_page(guard: Guard, after: str | None = None, account: str | None = None) -> Status:
    whole = whole_status(guard, account)
    rows: dict[str, FindingStatus | RentalStatus] = {f"f{f.id}": f for f in whole.findings}
    rows |= {f"r{rental.account}/{rental.id}": rental for rental in whole.rentals}
    page, cursor = paging.page_of(rows, after, STATUS_ROWS_A_PAGE)
    return whole.replace(
        rentals=[row for row in page if isinstance(row, RentalStatus)],
        findings=[row for row in page if isinstance(row, FindingStatus)],
        next=cursor,
    )


def finding_page(guard: Guard, account: str | None, after: str | None, limit: int) -> FindingPage:
    if account not in (None, STACK):
        guard.config.account(str(account))
    rows = {finding.id: finding for finding in _open_findings(guard, account)}
    page, cursor = paging.page_of(rows, after, limit)
    return FindingPage(findings=page, next=cursor)


def _open_findings(guard: Guard, account: str | None = None) -> list[FindingStatus]:
    now = utcnow()
    return [documents.finding_status(each, now) for each in findings_of(guard, account)]


def findings_of(guard: Guard, account: str | None = None) -> list[Finding]:
    names = [account] if account else [*guard.config.accounts, STACK]
    return [finding for name in names for finding in guard.table.under(Finding, name)]


def findings_about(
    guard: Guard, account: str, job: str | None, rental: str | None
) -> list[Finding]:
    """Returns a job's findings, or else a rental's that name no job, or else the account's own."""
    prefix = (job,) if job else (NOBODY, rental or NOBODY)
    return guard.table.indexed(Finding, findings_index(account), *prefix)


def job_statuses(guard: Guard, jobs: Sequence[Job]) -> list[JobStatus]:
    accounts = {job.account for job in jobs}
    if len(jobs) == 1:
        about = (findings_about(guard, jobs[0].account, id_, None) for id_ in (jobs[0].id, None))
        findings = [finding for found in about for finding in found]
    else:
        findings = [finding for name in accounts for finding in guard.table.under(Finding, name)]
    readings = {name: guard.reading(name) for name in accounts}
    return documents.job_statuses(jobs, readings, findings, utcnow())


def job_page(
    guard: Guard, account: str | None, state: JobState | None, after: str | None, limit: int
) -> JobPage:
    """Lists unfinished jobs first. A filtered page may be short or empty, yet have a next."""
    indexes = {None: ["jobs", "finished-jobs"], "finished": ["finished-jobs"]}.get(state, ["jobs"])
    start, _, place = paging.decode(after).partition(" ")

    def walk() -> Iterator[tuple[str, Job]]:
        for index in indexes[indexes.index(start) if start in indexes else 0 :]:
            jobs = guard.table.indexed(Job, index, after=place * (index == start), limit=limit + 1)
            yield from ((f"{index} {guard.table.place_of(job)}", job) for job in jobs)

    found = list(islice(walk(), limit + 1))
    jobs = [
        j for _, j in found[:limit] if account in (None, j.account) and state in (None, j.state)
    ]
    page = paging.fitting(job_statuses(guard, jobs))
    if len(page) < len(jobs):
        last = next(place for place, job in found if job is jobs[len(page) - 1])
        return JobPage(jobs=page, next=paging.encode(last))
    more = len(found) > limit
    return JobPage(jobs=page, next=paging.encode(found[limit - 1][0]) if more else None)


def event_page(guard: Guard, after: int, limit: int) -> EventPage:
    entries = feed.page(guard, after, limit)
    events = paging.fitting(feed.public_event(guard, entry) for entry in entries)
    passed = [entry.number for entry in entries[: len(events)]]
    if len(events) == len(entries):
        passed += map(int, entries.damaged)
    return EventPage(events=events, next=str(max([after, *passed])))


def before_last(guard: Guard, count: int) -> int:
    """Returns the cursor before the last `count` events. A recovery leaves a gap in the numbers."""
    head = guard.table.get(Cursor, "feed")
    cursor = max(head.number - count, 0) if head else 0
    while first := guard.table.under(FeedEntry, after=cursor, limit=1):
        number, follows = first[0].number, first[0].follows
        if follows is None or cursor <= follows:
            break
        cursor = max(follows - (number - cursor - 1), 0)
    return cursor
