"""Whom a rental belongs to, and the closing of one that has no job to do it."""

from datetime import datetime

from leaseguard.model.errors import Refused
from leaseguard.model.job import Job
from leaseguard.model.operation import Cause, Operation
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import Clock
from leaseguard.rules import lifecycle


def bind(
    record: RentalRecord, job: Job, holder: Job | None, how: str, now: datetime
) -> RentalRecord:
    """`holder` is the job that the record names now."""
    if record.job == job.id:
        return record
    if holder and holder.state != "finished":
        raise Refused(f"rentals: {record.id} belongs to job {holder.id}; finish that job first")
    if record.operation:
        raise Refused(f"rentals: {record.id} is being closed; start a new rental")
    bound = record.but(job=job.id)
    return bound.telling("bound", now, f"{record} belongs to job {job.id}, by {how}.", by=how)


def close(
    record: RentalRecord, cause: Cause, why: str, now: datetime, *, discard: bool = False
) -> RentalRecord:
    operation = Operation(
        cause=cause, due_at=now, discard=discard, closing=(record.id,), closing_since=now
    )
    return record.but(operation=operation, generation=record.generation + 1).telling(
        "closing",
        now,
        f"{record} is being closed: {why}.",
        cause=cause,
        discard=discard,
        seen=record.seen.model_dump(mode="json", exclude_defaults=True) if record.seen else None,
    )


def close_if_left_behind(
    record: RentalRecord, job: Job, clock: Clock, now: datetime
) -> RentalRecord:
    """A job can be finished before any pass has seen its pod. That call still covers the pod."""
    seen = record.seen
    if record.job or record.operation or not seen or seen.state != "billing" or not seen.created:
        return record
    if not job.created_at <= clock.time_at(seen.created) <= job.state_since:
        return record
    return close(record.but(job=job.id), "finish", f"its job {job.id} has finished", now)


def settle(record: RentalRecord, now: datetime) -> RentalRecord:
    operation, seen = record.operation, record.seen
    if operation is None:
        return record
    if record.is_open and not (seen and lifecycle.is_closed(seen.state, seen.can_stop, operation)):
        return record
    kept = " Its disk was kept." if record.is_open else ""
    return record.but(operation=None).telling("closed", now, f"{record} is closed.{kept}")
