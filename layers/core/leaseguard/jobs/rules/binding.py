"""Whom a rental belongs to, and the closing of one that has no job to do it."""

from datetime import datetime
from typing import Any

from leaseguard.budgets.rules import job_advice, stakes
from leaseguard.jobs.rules import closes
from leaseguard.model import advice
from leaseguard.model.account import Inventory
from leaseguard.model.errors import Refused
from leaseguard.model.finding import Finding
from leaseguard.model.job import MOST_RENTALS_A_JOB, Job
from leaseguard.model.operation import Cause, Leak, Operation
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import EPOCH, Clock


def bind(
    record: RentalRecord, job: Job, holder: Job | None, how: str, now: datetime
) -> RentalRecord:
    """`holder` is the job that the record names now."""
    if record.job == job.id:
        return record
    if holder and holder.state != "finished":
        raise Refused(f"rentals: {record.id} belongs to job {holder.id}; finish that job first")
    if record.operation and record.operation.closing:
        raise Refused(f"rentals: {record.id} is being closed; start a new rental")
    if job.is_full:
        raise Refused(
            f"rentals: job {job.id} has {MOST_RENTALS_A_JOB:,} open rentals; split it into several"
        )
    bound = record.but(job=job.id, operation=None, released_from=None)
    return bound.telling("bound", now, f"{record} belongs to job {job.id}, by {how}.", by=how)


def close(
    record: RentalRecord, cause: Cause, why: str, now: datetime, *, discard: bool = False
) -> RentalRecord:
    """On the owner's word, which needs no recheck."""
    operation = Operation(cause=cause, due_at=now, discard=discard)
    return _claim(record.but(generation=record.generation + 1), operation, why, now)


def schedule_close(record: RentalRecord, leak: Leak, now: datetime) -> RentalRecord:
    """By a rule. The workflow judges it again before the point of no return."""
    return record.but(
        operation=Operation(cause=leak, due_at=now), generation=record.generation + 1
    ).telling("due", now, f"The notice on {record.id} has run out.", cause=leak)


def spare(record: RentalRecord, why: str, now: datetime) -> RentalRecord:
    return record.but(operation=None).telling("spared", now, f"{record} is left open: {why}.")


def claim_leak(
    record: RentalRecord, finding: Finding, inventory: Inventory | None, now: datetime
) -> RentalRecord:
    leak: Leak = "orphan" if finding.kind == "orphan" else "locked_deposit"
    return _claim(
        record,
        Operation(cause=leak, due_at=now),
        f"the config says to close each {leak.replace('_', ' ')}",
        now,
        finding=finding.message(now),
        people_told_at=finding.told_at.isoformat() if finding.told_at else None,
        inventory_as_of=inventory.as_of.isoformat() if inventory else None,
    )


def _claim(
    record: RentalRecord, operation: Operation, why: str, now: datetime, **evidence: Any
) -> RentalRecord:
    claimed = record.but(
        operation=operation.but(warrant="discard", closing=(record.id,), closing_since=now)
    )
    stake = stakes.of(filter(None, [record.seen]), "discard" if operation.discard else "close")
    return claimed.telling(
        "closing",
        now,
        f"{record} is being closed: {why}. {stake.fate}".strip(),
        cause=operation.cause,
        discard=operation.discard,
        seen=record.seen.model_dump(mode="json", exclude_defaults=True) if record.seen else None,
        **evidence,
    )


def spare_if_unsaved(record: RentalRecord, job: Job, clock: Clock, now: datetime) -> RentalRecord:
    """A finish with no `discard` would have been refused, had a read shown this rental by then."""
    seen, call = record.seen, job.finishing
    if call is None or call.discard or seen is None or not _is_left_behind(record, job):
        return record
    is_closing = any(rental.id == record.id for rental in closes.left_to_close(job))
    if is_closing or seen.state != "billing" or not stakes.holds_state(seen, job):
        return record
    if seen.started is not None and clock.time_at(seen.started) >= call.at:
        return record

    end = job_advice.close("Once nothing on it is needed", record.account, seen, job)
    return record.telling(
        "left_running",
        now,
        f"{record} is left running, and is under no limit. Its job {job.id} was finished before "
        "the guard had seen it, and it may hold state that is in no snapshot.",
        alert="urgent",
        remedies=[advice.offer("Copy off what you need."), end],
    ).but(job=None, released_from=job.id)


def _is_left_behind(record: RentalRecord, job: Job) -> bool:
    seen = record.seen
    if record.job not in (None, job.id) or record.operation or record.released_from == job.id:
        return False
    return seen is not None and not seen.is_storage and seen.state in ("billing", "waiting")


def close_if_left_behind(
    record: RentalRecord, job: Job, clock: Clock, now: datetime
) -> RentalRecord:
    """A job can be finished before any read has shown its rental running. That call covers it."""
    seen = record.seen
    if seen is None or record.protected or not _is_left_behind(record, job):
        return record
    began = seen.started if record.job and seen.is_instance and seen.started else seen.created
    if began is None or clock.time_at(began) > max(job.launch_by or EPOCH, job.state_since):
        return record
    return close(record.but(job=job.id), "finish", f"its job {job.id} has finished", now)


def was_left_behind(before: RentalRecord, after: RentalRecord, job: Job) -> bool:
    """Whether the close that its job's finish began has just ended."""
    finishing = before.operation is not None and before.operation.cause == "finish"
    return finishing and before.job == job.id and after.operation is None


def settle(record: RentalRecord, now: datetime) -> RentalRecord:
    operation, seen = record.operation, record.seen
    if operation is None:
        return record
    if record.is_open and not (seen and closes.is_closed(seen.state, seen.can_stop, operation)):
        return record
    record = record.but(operation=None)
    if not operation.closing:  # it ended by itself
        return record
    kept = " Its disk was kept." if record.is_open else ""
    refunded = f" {record.refund} was refunded." if record.refund else ""
    return record.but(closed=True).telling(
        "closed",
        now,
        f"{record} is closed.{kept}{refunded}",
        alert="normal" if operation.cause in ("orphan", "locked_deposit", "finish") else "none",
        cause=operation.cause,
        refund=record.refund.model_dump(mode="json") if record.refund else None,
    )
