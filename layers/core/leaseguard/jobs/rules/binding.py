"""Which job a rental belongs to, and the closing of a rental apart from any job's workflow."""

from datetime import datetime
from typing import Any

from leaseguard.budgets.rules import job_advice, stakes
from leaseguard.budgets.rules.metering import following, runs
from leaseguard.jobs.rules import closes, states
from leaseguard.model import advice
from leaseguard.model.account import Inventory
from leaseguard.model.activity import CloseCause, Closing, Leak, LeakCheck
from leaseguard.model.errors import Refused
from leaseguard.model.finding import Finding
from leaseguard.model.job import MOST_RENTALS_A_JOB, Job
from leaseguard.model.rental import Rental, RentalRecord
from leaseguard.model.times import EPOCH, Clock

_RELEASED_KEPT = 100


def bind(
    record: RentalRecord, job: Job, current: Job | None, how: str, now: datetime
) -> RentalRecord:
    """Gives the rental to `job`. `current` is the other job that the record names, if any."""
    if record.job == job.id:
        return record
    if current and current.policy and current.closing:
        raise Refused(f"rentals: a policy is ending {record.id}; wait until that is done")
    if current and current.state != "finished":
        raise Refused(
            f"rentals: {record.id} belongs to job {current.id}; release it from that job first, "
            "which leaves it running"
        )
    if record.closing:
        raise Refused(f"rentals: {record.id} is being closed; start a new rental")
    if job.is_full:
        raise Refused(
            f"rentals: job {job.id} has {MOST_RENTALS_A_JOB:,} open rentals; split it into several"
        )
    bound = states.end(record).replace(job=job.id, released_from=None, is_left=False)
    return bound.with_event("bound", now, f"{record} belongs to job {job.id}, by {how}.", by=how)


def with_released(job: Job, rental_id: str) -> Job:
    """Notes that the rental leaves the job. Do this before its meter is ended."""
    agents = {key: agent for key, agent in job.agents.items() if agent.rental != rental_id}
    released = (*job.stops.released, rental_id)[-_RELEASED_KEPT:]
    return job.with_stops(released=released).replace(agents=agents)


def unbind(record: RentalRecord, job: Job) -> RentalRecord:
    """Takes the rental from the job, whose meter has ended. A later job counts on from there."""
    if record.seen and (rental := job.rental(record.id)):
        record = record.replace(counted=following.counted(rental))
    return record.replace(job=None, released_from=job.id, unchecked=False)


def close(
    record: RentalRecord, cause: CloseCause, why: str, now: datetime, *, discard: bool = False
) -> RentalRecord:
    """Commits to close at once, since a close that the owner asked for needs no recheck."""
    closing = _closing(record, cause, now).replace(discard=discard)
    return _tell_closing(states.begin(record, closing), closing, why, now)


def schedule_close(record: RentalRecord, leak: Leak, now: datetime) -> RentalRecord:
    """Starts a rule's close. The workflow judges the leak again before it commits to close."""
    return states.begin(record, LeakCheck(cause=leak, due_at=now)).with_event(
        "due", now, f"The notice on {record.id} has run out.", cause=leak
    )


def spare(record: RentalRecord, why: str, now: datetime) -> RentalRecord:
    return states.end(record).with_event("spared", now, f"{record} is left open: {why}.")


def commit_to_close(
    record: RentalRecord, finding: Finding, inventory: Inventory | None, now: datetime
) -> RentalRecord:
    leak: Leak = "orphan" if finding.kind == "orphan" else "locked_deposit"
    closing = _closing(record, leak, now)
    return _tell_closing(
        states.update(record, closing),
        closing,
        f"the config says to close each {leak.replace('_', ' ')}",
        now,
        finding=finding.message(now),
        people_told_at=finding.told_at.isoformat() if finding.told_at else None,
        inventory_as_of=inventory.as_of.isoformat() if inventory else None,
    )


def _closing(record: RentalRecord, cause: CloseCause, now: datetime) -> Closing:
    return Closing(cause=cause, due_at=now, warrant="discard", rentals=(record.id,))


def _tell_closing(
    record: RentalRecord, closing: Closing, why: str, now: datetime, **evidence: Any
) -> RentalRecord:
    stake = stakes.of(filter(None, [record.seen]), "discard" if closing.discard else "close")
    return record.with_event(
        "closing",
        now,
        f"{record} is being closed: {why}. {stake.fate}".strip(),
        cause=closing.cause,
        discard=closing.discard,
        seen=record.seen.model_dump(mode="json", exclude_defaults=True) if record.seen else None,
        **evidence,
    )


def spare_if_unsaved(
    job: Job, record: RentalRecord, clock: Clock, now: datetime
) -> tuple[Job, RentalRecord]:
    """Leaves a finished job's rental running if it may hold unsaved state.

    A finish with no `discard` would have been refused, had a read shown the rental by then.
    """
    seen, call = record.seen, job.stops.finishing
    if call is None or call.discard or seen is None or not _is_left_behind(record, job):
        return job, record
    # The finish was judged only on the rentals that a read had shown running by then.
    judged = (each for each in closes.left_to_close(job) if each.state not in ("named", "waiting"))
    if (
        any(each.id == record.id for each in judged)
        or seen.state != "billing"
        or not stakes.holds_state(seen, job)
    ):
        return job, record
    began = seen.created if seen.began_unseen else seen.started
    if began is not None and clock.time_at(began) >= call.at:
        return job, record
    # No read can date a return after an outbid, and a stop erases nothing of it.
    if (own := job.rental(record.id)) and own.may_be_outbid:
        return job, record

    # The job pays for the run until now, or on a chain until the block that was just read.
    until = min(now, clock.at) if seen.holds_deposit else now
    call = call.replace(left_running=(*call.left_running, record.id))
    job = with_released(job, record.id).with_stops(finishing=call)
    for each in (record, following.as_ended(record, clock, until)):
        job = following.follow(job, each, clock, now)

    end = job_advice.close_in_use("To stop paying for it", record.account, seen, job)
    told = record.with_event(
        "left_running",
        now,
        f"{record} is left running, and is under no limit. Its job {job.id} was finished before "
        "the guard had seen it, and it may hold state that is in no snapshot.",
        alert="urgent",
        remedies=[end, advice.offer("To see what is known of it", advice.why(record))],
    )
    return job, unbind(told, job)


def _is_left_behind(record: RentalRecord, job: Job) -> bool:
    seen = record.seen
    if job.policy or record.activity:  # A policy's job has no claim on a later run.
        return False
    if record.job not in (None, job.id) or record.released_from == job.id:
        return False
    return seen is not None and not seen.is_storage and seen.state in ("billing", "waiting")


def after_finish(
    job: Job, before: RentalRecord, record: RentalRecord, clock: Clock, now: datetime
) -> tuple[Job, RentalRecord]:
    """Applies a change of a rental to its finished job, whose meter counts any run that it owes."""
    record = _close_if_left_behind(record, job, clock, now)
    if was_left_behind(before, record, job):
        return following.follow(
            following.follow(job, before, clock, now), record, clock, now
        ), record
    is_metered = record.job == job.id and job.is_billing(record.id)
    if is_metered or _has_uncounted_run(record, job, clock):
        record = record.replace(job=job.id)
        return following.follow(job, record, clock, now), record
    noted = record.with_late_traffic(before.seen) if record.job == job.id else record
    if noted.seen and noted.late_traffic_usd != record.late_traffic_usd:
        # The bill adds this traffic, so the meter of a later run must not count it again.
        traffic = noted.seen.traffic
        rentals = (r.replace(traffic=traffic) if r.id == record.id else r for r in job.rentals)
        job = job.replace(rentals=tuple(rentals))
    return job, noted


def _close_if_left_behind(
    record: RentalRecord, job: Job, clock: Clock, now: datetime
) -> RentalRecord:
    """Closes a rental that no read had shown running when its job was finished.

    So it does one that may have started again by itself.
    """
    seen = record.seen
    if seen is None or record.protected or not _is_left_behind(record, job):
        return record
    # A run that somebody is stopping already needs the close only so that the job counts it.
    is_counted = (known := job.rental(record.id)) is None or known.started == seen.started
    has_returned = seen.may_start and record.job == job.id and not (seen.is_stopping and is_counted)
    if not (has_returned or _began_before_finish(record, seen, job, clock)):
        return record
    return close(record.replace(job=job.id), "finish", f"its job {job.id} has finished", now)


def _has_uncounted_run(record: RentalRecord, job: Job, clock: Clock) -> bool:
    """Returns whether a finished job has yet to count a run that has ended, or is being closed."""
    seen, known = record.seen, job.rental(record.id)
    if (
        seen
        and known
        and record.job == job.id
        and (known.state, seen.state) == ("stopped", "ended")
    ):
        # If the job was finished in an outage, the pod may have run once more before that.
        unseen = clock.tick_at(job.state_since) - (record.sure_until or record.as_of)
        if unseen > runs.BRIEF and not (job.policy or seen.is_undated):
            return True
    if seen is None or seen.started is None or (known and known.started == seen.started):
        return False
    is_free = record.job in (None, job.id) and record.released_from != job.id
    if seen.is_storage or job.policy or not is_free:
        return False
    if seen.state in ("billing", "waiting"):
        return known is not None and record.closing is not None and record.closing.cause == "finish"
    return _began_before_finish(record, seen, job, clock)


def _began_before_finish(record: RentalRecord, seen: Rental, job: Job, clock: Clock) -> bool:
    began = seen.started if record.job and seen.is_instance and seen.started else seen.created
    latest = max(job.starts.launch_by or EPOCH, job.state_since)
    return began is not None and clock.time_at(began) <= latest


def was_left_behind(before: RentalRecord, after: RentalRecord, job: Job) -> bool:
    """Returns whether the rental's close for its job's finish has just ended."""
    finishing = before.closing is not None and before.closing.cause == "finish"
    return finishing and before.job == job.id and after.activity is None


def settle(record: RentalRecord, now: datetime) -> RentalRecord:
    closing, seen = record.closing, record.seen
    is_done = closing and seen and closing.is_done_with(seen.state, seen.can_stop)
    if record.activity is None or (record.is_open and not is_done):
        return record
    record = states.end(record)
    if closing is None:  # The rental has ended by itself.
        return record
    kept = " Its disk was kept." if record.is_open else ""
    refunded = f" {record.refund} was refunded." if record.refund else ""
    return record.replace(closed=True).with_event(
        "closed",
        now,
        f"{record} is closed.{kept}{refunded}",
        alert="normal" if closing.cause in ("orphan", "locked_deposit", "finish") else "none",
        cause=closing.cause,
        refund=record.refund.model_dump(mode="json") if record.refund else None,
    )
