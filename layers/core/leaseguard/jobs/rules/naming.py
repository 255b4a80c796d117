"""The owner's calls that name a job's rentals or release them."""

import re
from collections.abc import Iterable
from datetime import datetime

from leaseguard.budgets.rules import limits, meters, overruns, stakes
from leaseguard.budgets.rules.metering import following
from leaseguard.jobs.rules import binding, lifecycle, requests
from leaseguard.model import advice
from leaseguard.model.errors import BadInput, Refused
from leaseguard.model.job import Job
from leaseguard.model.job_parts import Expected
from leaseguard.model.job_rental import JobRental
from leaseguard.model.job_requests import Expect, Naming
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.provider import Account
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import MINUTE, Clock, format_duration, say_span, say_time
from leaseguard.model.values import NUMERIC_ID


def check_rental_ids(ids: tuple[str, ...], account: Account) -> None:
    wrong = [id_ for id_ in ids if not re.fullmatch(NUMERIC_ID, id_)]
    if (traits := account.traits).has_numeric_ids and wrong:
        what = traits.id_noun
        raise BadInput(
            f"rentals: {wrong[0]} is not a {what}; on {traits.title}, send {what}s alone"
        )


def name(
    job: Job, records: list[RentalRecord], asked: Naming, clock: Clock, now: datetime
) -> tuple[Job, list[RentalRecord]]:
    """Adds the named rentals to the job. `records` has only those that are not yet the job's."""
    if records:
        requests.check_unfinished(job)
        new = [JobRental(id=r.id, by_hand=asked.by_hand) for r in records if not job.rental(r.id)]
        released = tuple(id_ for id_ in job.stops.released if id_ not in asked.named)
        expected = None if new else job.starts.expected  # The expected launch has arrived.
        job = (
            job.replace(rentals=(*job.rentals, *new))
            .with_stops(released=released)
            .with_starts(expected=expected)
        )
        if not asked.discard and (why := _used_up(job, records, clock, now, asked.by_hand)):
            raise Refused(f'discard: {why} Allow the job more, or send {{"discard": true}}')
        job = lifecycle.observe(job, records, clock, now)
        job = overruns.excuse(job, clock, now) if asked.discard else job
    named = set(asked.named)
    marks = {"wanted": True, "by_hand": True} if asked.by_hand else {"wanted": True}
    job = job.replace(
        rentals=tuple(r.replace(**marks) if r.id in named else r for r in job.rentals)
    )
    return job, [record.replace(unchecked=not (record.seen or asked.discard)) for record in records]


def is_closed_and_counted(record: RentalRecord, current: Job | None) -> bool:
    """Returns whether the rental is a closed deployment that a finished job has counted."""
    is_closed = record.seen is not None and record.seen.holds_deposit and not record.is_open
    return is_closed and record.job is not None and (current is None or current.state == "finished")


def uncounted(job: Job, records: Iterable[RentalRecord]) -> list[str]:
    """Returns warnings about named rentals whose earlier cost does not count against the job."""
    said = []
    for record in records:
        if record.job not in (None, job.id):
            said.append(f"{record} is closed, and its cost stays with job {record.job}.")
        elif earlier := [c for c in record.charges if (c.job, c.use) == (job.id, "earlier")]:
            said.append(
                f"{record} counts from {say_time(max(charge.ended_at for charge in earlier))}. "
                "What it cost before does not count against the cap. The report shows that, once "
                "it is billed."
            )
        elif (own := job.rental(record.id)) and own.prior_usd:
            said.append(
                f"{record} was in another job or under a policy, so this job counts only what it "
                "has cost since."
            )
    return said


def lacked_the_mark(record: RentalRecord, job: Job) -> bool:
    """Returns whether the last read showed this pod with no tie to the job."""
    seen = record.seen
    return seen is not None and seen.is_instance and job.id not in (record.job, seen.marker)


def check_newcomer(
    job: Job, before: RentalRecord, record: RentalRecord, clock: Clock, now: datetime
) -> tuple[Job, RentalRecord]:
    """Leaves a rental out of the job if its earlier running has already used up a limit.

    The check applies to a rental that was named before any read showed it, or got the mark late.
    """
    if record.job != job.id or record.seen is None:
        return job, record
    if lacked_the_mark(before, job):
        job, at = _with_hand_started(job, record.id), now
    elif record.unchecked:
        record, at = record.replace(unchecked=False), record.known_since
    else:
        return job, record
    why = _used_up(job, [record], clock, at) if job.state != "closing" else None
    if why is None:
        return job, record
    job, unseen = let_go(job, record.replace(seen=None), clock, now)
    return job, unseen.replace(seen=record.seen).with_event(
        "refused",
        now,
        f"{record} is left running, and is under no limit of job {job.id}. Otherwise, {why}",
        alert="urgent",
        remedies=[advice.offer("To see what it has cost", advice.why(record))],
    )


def release(
    job: Job, record: RentalRecord, clock: Clock, now: datetime
) -> tuple[Job, RentalRecord]:
    """Takes the rental out of the job, and closes nothing. The job keeps the cost so far."""
    if record.job != job.id:
        if record.id in job.stops.released:
            return job, record
        raise Refused(f"release: {record.id} does not belong to job {job.id}; check the id")
    requests.check_open(job)
    requests.check_not_a_policys(job, "release")
    if job.state == "resuming" or record.closing:
        raise Refused(f"release: {record.id} is being started or closed; wait until that has ended")
    return let_go(job, record, clock, now)


def _with_hand_started(job: Job, pod_id: str) -> Job:
    rental = JobRental(id=pod_id, by_hand=True)
    return job if job.rental(pod_id) else job.replace(rentals=(*job.rentals, rental))


def let_go(job: Job, record: RentalRecord, clock: Clock, now: datetime) -> tuple[Job, RentalRecord]:
    job = binding.with_released(job, record.id)
    job = lifecycle.observe(job, [following.as_ended(record, clock, now)], clock, now)
    message = f"{record} no longer belongs to job {job.id}, and is under no limit."
    if job.policy:
        message = f"{record} no longer belongs to job {job.id}, which has finished."
    return job, binding.unbind(record.with_event("released", now, message), job)


def expect(job: Job, asked: Expect | None, account: Account, now: datetime) -> Job:
    if asked is None:
        return job
    if not (traits := account.traits).finds_by_manifest:
        raise BadInput(
            f"expect: is not for {traits.title}; give the {traits.rental_noun} its pod_env"
        )
    known = job.starts.expected
    current = known.manifest_hash if known and now - known.since < account.orphan_after else None
    if asked.manifest_hash in (None, current):
        return job
    requests.check_open(job)
    expected = Expected(manifest_hash=str(asked.manifest_hash), since=now)
    message = f"Job {job.id} expects a deployment of manifest {asked.manifest_hash}."
    return job.with_starts(expected=expected).with_event("expects", now, message)


def _used_up(
    job: Job, records: list[RentalRecord], clock: Clock, at: datetime, by_person: bool = False
) -> str | None:
    """Returns why the rentals' earlier running would end the job at once, or None if not."""
    for record in records:
        job = following.follow(job, record, clock, at)
    ids = {record.id for record in records}
    joining = [rental for rental in job.billing if rental.id in ids and rental.running_since]
    by_hand = any(rental.by_hand for rental in joining)
    is_older = by_hand or any((r.running_since or at) < job.created_at for r in joining)
    plan, stake = limits.plan(job, clock, at), stakes.at_limit(job, at)
    if not (is_older and plan and plan.acts_at and stake):
        return None
    if plan.limit_at > (at + MINUTE if by_person else at):  # A person needs time to react.
        return None
    spent = say_usd(meters.spent_usd(job, clock, at))
    used = f"{spent} of its cap of {say_usd(job.terms.cap_usd or ZERO)}"
    if plan.limit == "runtime" and job.terms.max_runtime:
        ran = say_span(at - plan.limit_at + job.terms.max_runtime)
        used = f"{ran} of its runtime of {format_duration(job.terms.max_runtime)}"
    return (
        f"job {job.id} would reach its limit at once: limits count from a rental's start, so it "
        f"has used {used}. {stake.say(at)}"
    )
