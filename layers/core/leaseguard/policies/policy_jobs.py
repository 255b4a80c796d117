"""Keeping a job for each rental that a policy covers. The ticker then treats it as any other."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from leaseguard.alerts import audience
from leaseguard.budgets.rules import charges
from leaseguard.jobs.rules import naming
from leaseguard.jobs.storage import change_job, load_job, save_job
from leaseguard.model.account import Inventory, Known
from leaseguard.model.errors import Conflict
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import Clock, utcnow
from leaseguard.policies import braking
from leaseguard.policies.rules import brakes, policy_jobs
from leaseguard.rentals import recording
from leaseguard.rentals.rules import updates
from leaseguard.rentals.rules.drift import Drift
from leaseguard.runtime import parallel
from leaseguard.runtime.guard import Guard, until_committed

_REGISTERING_SECONDS = 20  # Later passes register the rest.


def keep_up(guard: Guard, drift: Drift) -> None:
    """Registers, changes and finishes the policies' jobs, and updates `drift.known`."""
    known = drift.known
    own = [job for job in known.jobs.values() if job.policy]
    if not (own or known.policies):
        return

    until = time.monotonic() + _REGISTERING_SECONDS
    records = (known.rentals.get(job.rentals[0].id) for job in own)
    stale = [job.id for job, r in zip(own, records, strict=True) if r and _is_stale(job, r, drift)]
    parallel.for_each(stale, partial(_follow, guard, drift, until))
    free = [id_ for id_, record in known.rentals.items() if policy_jobs.is_due_a_job(record, drift)]
    parallel.for_each(free, partial(_register, guard, drift, until))

    brake = braking.apply(guard, known.account, lambda brake: brakes.for_policies(brake, drift))
    is_heard = audience.stored(guard).hears

    def decide(job: Job, *_: object) -> Job:
        record = known.rentals.get(job.rentals[0].id)
        is_seen = record is not None and not record.doubt
        held = brakes.hold_back(
            job, brake, drift.clock, drift.now, is_heard=is_heard, is_seen=is_seen
        )
        return policy_jobs.tell_what_it_would_do(_after_notice(guard, held, drift.clock), drift)

    for job in [job for job in known.jobs.values() if job.policy and decide(job) is not job]:
        known.note(change_job(guard, job.id, decide))


def check_again(guard: Guard, job: Job, *, is_unread: bool = False) -> None:
    """Just before an end, follows whatever has changed since the last pass."""
    account, clock = guard.config.accounts.get(job.account), guard.clock(job.account)
    if job.policy is None or account is None:
        return
    inventory, policies = (
        guard.table.get(Inventory, job.account),
        guard.config.policies_of(job.account),
    )
    known = Known(job.account, {job.id: job}, inventory=inventory, policies=policies)
    _follow(guard, Drift(account, known, clock, utcnow()), math.inf, job.id)
    brake, is_heard = braking.load(guard, job.account), audience.stored(guard).hears
    records = recording.load_records(guard, job.account, [job.rentals[0].id])
    is_seen = not (is_unread or any(record.doubt for record in records))
    hold_back = partial(brakes.hold_back, is_heard=is_heard, is_seen=is_seen)
    change_job(
        guard,
        job.id,
        lambda job, clock, now: _after_notice(guard, hold_back(job, brake, clock, now), clock),
    )


def _after_notice(guard: Guard, job: Job, clock: Clock) -> Job:
    if not brakes.will_erase(job, clock, now := utcnow()):
        return job
    warning = guard.table.get(Finding, job.account, "near_limit", f"job:{job.id}")
    return brakes.await_notice(job, warning, now)


def finish_all(guard: Guard, account: str) -> None:
    """Finishes the policies' jobs of an account that is no longer watched, and closes nothing."""

    def try_once(job_id: str) -> None:
        job, clock, now = load_job(guard, job_id), guard.clock(account), utcnow()
        for record in recording.load_records(guard, account, [each.id for each in job.billing]):
            after, record = naming.let_go(job, record, clock, now)
            save_job(guard, job, after, clock, now, [record])

    for job in guard.table.indexed(Job, "jobs", account):
        if job.policy:
            until_committed(partial(try_once, job.id))


def _is_stale(job: Job, record: RentalRecord, drift: Drift) -> bool:
    return job.policy is not None and policy_jobs.terms_for(record, drift) != job.policy.terms


def _follow(guard: Guard, drift: Drift, until: float, job_id: str) -> None:
    def try_once() -> None:
        job = load_job(guard, job_id)
        for record in recording.load_records(guard, job.account, [job.rentals[0].id]):
            after, new = policy_jobs.follow(job, record, replace(drift, now=utcnow()))
            changed = [] if new is record else [new]
            saved = save_job(guard, job, after, drift.clock, utcnow(), changed)
            drift.known.note(saved, [charges.file(each, after).stored() for each in changed])

    if time.monotonic() < until:
        until_committed(try_once)


def _register(guard: Guard, drift: Drift, until: float, rental_id: str) -> None:
    record = drift.known.rentals[rental_id]
    if time.monotonic() >= until or (given := policy_jobs.terms_for(record, drift)) is None:
        return
    # The index may lag, and so lack a job that has just been given the rental.
    named = set(updates.claimants(record, drift.known))
    if any(job.state != "finished" for job in guard.table.get_many(Job, [(id_,) for id_ in named])):
        return
    earlier = guard.table.get(Job, record.released_from) if record.released_from else None
    job, record = policy_jobs.register(record, given, replace(drift, now=utcnow()), earlier)
    with suppress(Conflict):  # The record has changed, so the next pass looks again.
        saved = save_job(guard, None, job, drift.clock, utcnow(), [record])
        drift.known.note(saved, [charges.file(record, job).stored()])
