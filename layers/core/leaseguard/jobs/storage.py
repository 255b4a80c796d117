"""The one way to store a job or a rental: with its timer, its tenant's totals and its workflow."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime

from leaseguard.budgets.rules import charges, estimates, tenants
from leaseguard.budgets.tenants import load_tenant
from leaseguard.jobs.rules import parking, timers
from leaseguard.jobs.rules.moving import origins
from leaseguard.model.errors import NotFound
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.quote import Baseline, Quote
from leaseguard.model.record import Record
from leaseguard.model.rental import RentalRecord
from leaseguard.model.tenant import ReportRow, Tenant
from leaseguard.model.times import Clock, utcnow
from leaseguard.model.workflow import Ticket
from leaseguard.runtime.guard import Guard, until_committed


def load_job(guard: Guard, job_id: str) -> Job:
    job = guard.table.get(Job, job_id)
    if job is None:
        raise NotFound(f"there is no job {job_id}; register it first, or check its spelling")
    return job


def load_baseline(guard: Guard, job: Job) -> Baseline | None:
    """Returns the baseline of the job's quote, which may be empty, or None with no quote."""
    if (quote := guard.table.get(Quote, job.admission.registration.quote or "")) is None:
        return None
    asked = quote.asked
    blank = Baseline(id=asked.baseline_id, signature=asked.signature, gpu=asked.gpu)
    return guard.table.get(Baseline, asked.baseline_id) or blank


def change_job(guard: Guard, job_id: str, decide: Callable[[Job, Clock, datetime], Job]) -> Job:
    def try_once() -> Job:
        before = load_job(guard, job_id)
        clock, now = guard.clock(before.account), utcnow()
        return save_job(guard, before, decide(before, clock, now), clock, now)

    return until_committed(try_once)


def save_job(
    guard: Guard,
    before: Job | None,
    job: Job,
    clock: Clock,
    now: datetime,
    records: Sequence[Record] = (),
    delete: Sequence[Record] = (),
) -> Job:
    if job == before and not (records or delete) and timers.arm(job, clock, now) is job:
        return job
    also = [charges.file(each, job) if isinstance(each, RentalRecord) else each for each in records]
    also = _with_freed(guard, job, also, now)
    if before and before.terms.tenant and before.terms.tenant != job.terms.tenant:
        former, job = tenants.remove_share(load_tenant(guard, before.terms.tenant), job)
        also.append(former)
    changed = before is not None and (job.terms.cap_usd, job.terms.tenant) != (
        before.terms.cap_usd,
        before.terms.tenant,
    )
    advises = any(tenants.spends(event.remedies) for event in job.unsaved)
    changed = changed or job.spend.granted_usd is not None  # The tenant may have room again.
    if job.terms.tenant and (
        changed or advises or tenants.share_of(job, clock, now) != job.spend.tenant_share
    ):
        stored = load_tenant(guard, job.terms.tenant)
        tenant, job = tenants.update_totals(stored, before, job, clock, now)
        also += [tenant] if tenant != stored else []
        told = (
            each.advising(tenants.make_room(each.remedies, tenant, job, clock, now))
            for each in job.unsaved
        )
        job = job.replace(unsaved=tuple(told))
    job = parking.wake_if_changed(before, timers.arm(job, clock, now))
    sample = before and estimates.cut_short(before, job, clock, now)
    if sample and (baseline := load_baseline(guard, job)):
        also.append(estimates.learn_floor(baseline, sample))
    if job.state == "finished":
        also += _report_rows(guard, before, job, clock, now)
    guard.table.commit([*also, job], delete=delete)
    # A crash here leaves an activity with no workflow, which the next tick starts.
    if job.activity and (before is None or job.generation != before.generation):
        guard.workflow(job).start(ticket_for(job))
    return job.stored()


def _with_freed(guard: Guard, job: Job, records: list[Record], now: datetime) -> list[Record]:
    """Adds the records of the rentals that the job has just left behind."""
    for left in job.starts.leaving:
        key = left.account, left.rental
        given = (r for r in records if isinstance(r, RentalRecord) and (r.account, r.id) == key)
        if record := next(given, None) or guard.table.get(RentalRecord, *key):
            others = [each for each in records if each is not record]
            records = [*others, origins.freed(record, left, job, now)]
    return records


def within_tenants(
    guard: Guard, findings: Iterable[Finding], jobs: Mapping[str, Job], clock: Clock
) -> list[Finding]:
    """Returns the findings, with no remedy that a tenant's cap would refuse."""
    fitted = {finding.id: finding for finding in findings}
    spending = [
        (f, jobs[str(f.job)])
        for f in fitted.values()
        if f.job in jobs and tenants.spends(f.remedies)
    ]
    found = guard.table.get_many(
        Tenant, [(job.terms.tenant,) for _, job in spending if job.terms.tenant]
    )
    by_id = {tenant.id: tenant for tenant in found}
    for finding, job in spending:
        if tenant := by_id.get(job.terms.tenant or ""):
            remedies = tenants.make_room(finding.remedies, tenant, job, clock, utcnow())
            fitted[finding.id] = finding.replace(remedies=remedies)
    return list(fitted.values())


def _report_rows(
    guard: Guard, before: Job | None, job: Job, clock: Clock, now: datetime
) -> list[ReportRow]:
    rows = list(tenants.report_rows(job, clock, now))
    if before is None or before.state != "finished":
        return rows
    stored = guard.table.get_many(ReportRow, [(row.month, row.tenant, row.job) for row in rows])
    revisions = {row.month: row.revision for row in stored}
    return [row.replace(revision=revisions.get(row.month, 0)) for row in rows]


def save_rental(guard: Guard, before: RentalRecord, record: RentalRecord) -> RentalRecord:
    if record == before:
        return record
    record = guard.table.save(parking.wake_if_changed(before, record))
    if record.activity and record.generation != before.generation:
        guard.workflow(record).start(ticket_for(record))
    return record


def ticket_for(subject: Job | RentalRecord) -> Ticket:
    if isinstance(subject, Job):
        return Ticket(account=subject.account, job=subject.id, generation=subject.generation)
    return Ticket(account=subject.account, rental=subject.id, generation=subject.generation)
