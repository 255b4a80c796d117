"""Why a job or a rental is as it is: what has happened to it, and what will."""

from leaseguard.alerts import feed
from leaseguard.model.documents import Story, SubjectKind
from leaseguard.model.errors import BadInput, Damaged, NotFound
from leaseguard.model.finding import Finding
from leaseguard.model.job import FEW_RENTALS, Job
from leaseguard.model.record import FeedEntry
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import utcnow
from leaseguard.policies import braking
from leaseguard.rentals.rules.drift import Drift
from leaseguard.runtime import paging
from leaseguard.runtime.guard import Guard
from leaseguard.status import queries
from leaseguard.status.rules import documents, next_steps
from leaseguard.store.layout import history_index

MOST_EVENTS = 200


def tell(guard: Guard, name: str, account: str | None, kind: SubjectKind | None) -> Story:
    return story_of(guard, find(guard, name, account, kind))


def story_of(guard: Guard, subject: Job | RentalRecord) -> Story:
    record = subject if isinstance(subject, RentalRecord) else None
    job = job_of(guard, subject)
    findings, now = findings_around(guard, subject, job), utcnow()
    own = [documents.finding_status(f, now) for f in findings if concerns(subject, f.job, f.rental)]
    shown = [documents.rental_status(record, guard.reading(record.account), now)] if record else []
    entries = _newest_entries(guard, subject)
    events = paging.fitting(feed.public_event(guard, entry) for entry in entries[:MOST_EVENTS])
    return Story(
        at=now,
        job=queries.job_statuses(guard, [job])[0] if job else None,
        rental=next(iter(documents.as_found(shown, own)), None),
        findings=paging.fitting(iter(own)),
        events=events[::-1],
        earlier_events=len(entries) > len(events),
        next=next_steps.next_steps(subject, _facts(guard, subject, job, findings)),
    )


def job_of(guard: Guard, subject: Job | RentalRecord) -> Job | None:
    if isinstance(subject, Job):
        return subject
    return guard.table.get(Job, subject.job) if subject.job else None


def find(
    guard: Guard, name: str, account: str | None, kind: SubjectKind | None
) -> Job | RentalRecord:
    if account:
        guard.config.account(account)
    job = guard.table.get(Job, name) if kind != "rental" else None
    jobs = [job] if job and account in (None, job.account) else []
    accounts = [] if kind == "job" else [account] if account else list(guard.config.accounts)
    records = guard.table.get_many(RentalRecord, [(each, name) for each in accounts])
    if records.damaged:
        raise Damaged(f"the stored record of {name} cannot be opened")
    # A job that is named after its own rental shares its history, so the name is not ambiguous.
    found: list[Job | RentalRecord] = [*jobs, *(r for r in records if not jobs or r.job != name)]
    if not found:
        raise NotFound(
            f"the guard knows no {kind or 'job or rental'} {name}"
            f"{f' in {account}' if account else ''}; check the id, or wait a minute if it is new"
        )
    if len(found) > 1:
        which = sorted(
            f"a {'job' if isinstance(each, Job) else 'rental'} of {each.account}" for each in found
        )
        fix = "account" if len({each.account for each in found}) > 1 else "kind, job or rental"
        raise BadInput(f"name: {name} is {' and '.join(which)}; give the {fix}")
    return found[0]


def findings_around(guard: Guard, subject: Job | RentalRecord, job: Job | None) -> list[Finding]:
    ids = [each.id for each in subject.rentals] if isinstance(subject, Job) else [subject.id]
    if len(ids) > FEW_RENTALS:
        return guard.table.under(Finding, subject.account)
    about = [*([(job.id, None)] if job else []), *((None, id_) for id_ in ids)]
    return [f for each in about for f in queries.findings_about(guard, subject.account, *each)]


def concerns(subject: Job | RentalRecord, job: str | None, rental: str | None) -> bool:
    if isinstance(subject, Job):
        return job == subject.id or (rental is not None and subject.rental(rental) is not None)
    return rental == subject.id or (rental is None and job is not None and job == subject.job)


def _newest_entries(guard: Guard, subject: Job | RentalRecord) -> list[FeedEntry]:
    """Returns the entries newest first, with more than MOST_EVENTS if some will not be shown."""
    if isinstance(subject, Job):
        indexes = {history_index(subject.account, subject.id, None)}
    else:
        indexes = {history_index(subject.account, job, subject.id) for job in (None, subject.job)}
    entries = (
        entry
        for index in filter(None, indexes)
        for entry in guard.table.indexed(FeedEntry, index, limit=MOST_EVENTS + 1)
    )
    return sorted(entries, key=lambda entry: -entry.number)


def _facts(
    guard: Guard, subject: Job | RentalRecord, job: Job | None, findings: list[Finding]
) -> next_steps.Facts | None:
    if (account := subject.account) not in guard.config.accounts:
        return None
    reading = guard.reading(account)
    known = guard.known_around(subject, job).with_reading(reading)
    drift = Drift(guard.config.account(account), known, reading.billing_clock, utcnow())
    return next_steps.Facts(drift, reading, guard.hold(), braking.load(guard, account), findings)
