"""The one way to store a job or a rental: it arms timers and starts the workflow they need."""

from collections.abc import Callable, Sequence
from datetime import datetime

from leaseguard.actions.guard import Guard, until_committed
from leaseguard.model.errors import NotFound
from leaseguard.model.job import Job
from leaseguard.model.operation import Ticket
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import Clock, utcnow
from leaseguard.rules import lifecycle


def load_job(guard: Guard, job_id: str) -> Job:
    job = guard.table.get(Job, job_id)
    if job is None:
        raise NotFound(f"there is no job {job_id}; register it first, or check its spelling")
    return job


def change_job(guard: Guard, job_id: str, decide: Callable[[Job, Clock, datetime], Job]) -> Job:
    def attempt() -> Job:
        before = load_job(guard, job_id)
        clock, now = guard.clock(before.account), utcnow()
        return save_job(guard, before, decide(before, clock, now), clock, now)

    return until_committed(attempt)


def save_job(
    guard: Guard,
    before: Job | None,
    job: Job,
    clock: Clock,
    now: datetime,
    records: Sequence[RentalRecord] = (),
) -> Job:
    job = lifecycle.arm(job, clock, now)
    if job == before and not records:
        return job
    guard.table.commit([*records, job])
    # A crash here leaves an operation with no workflow, which the next tick starts.
    if job.operation and (before is None or job.generation != before.generation):
        guard.pause_workflow.start(ticket_for(job))
    return job.stored()


def save_rental(guard: Guard, before: RentalRecord, record: RentalRecord) -> RentalRecord:
    if record == before:
        return record
    record = guard.table.save(record)
    if record.operation and record.generation != before.generation:
        guard.pause_workflow.start(ticket_for(record))
    return record


def ticket_for(subject: Job | RentalRecord) -> Ticket:
    if isinstance(subject, Job):
        return Ticket(account=subject.account, job=subject.id, generation=subject.generation)
    return Ticket(account=subject.account, rental=subject.id, generation=subject.generation)
