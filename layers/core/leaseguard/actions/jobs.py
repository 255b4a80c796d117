"""The owner's calls about jobs."""

import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

from leaseguard.actions import observing
from leaseguard.actions.guard import Guard, until_committed
from leaseguard.actions.saving import change_job, load_job, load_tenant, save_job
from leaseguard.model.errors import BadInput, Refused, RemoteError
from leaseguard.model.event import Record
from leaseguard.model.job import MARKER, Amendment, Finish, Job, Naming, Registration
from leaseguard.model.launch import Launch, ResumeRequest
from leaseguard.model.quote import Baseline, Quote
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import Clock, utcnow
from leaseguard.rules import (
    admission,
    controls,
    estimates,
    naming,
    rentals,
    requests,
    resumes,
    stakes,
    terms,
)


def register(guard: Guard, job_id: str, asked: Registration) -> tuple[Job, bool]:
    """The job, and whether this call made it."""
    _check_launch(job_id, asked.launch)

    def attempt() -> tuple[Job, bool]:
        before, now = guard.table.get(Job, job_id), utcnow()
        if before:
            return _save(guard, before, before, admission.news_in_repeat(before, asked), now), False
        tenant = load_tenant(guard, asked.tenant) if asked.tenant else None
        quote = _load_quote(guard, asked.quote) if asked.quote else None
        job = admission.admit(job_id, asked, guard.config, tenant, quote, now)
        return _save(guard, None, job, asked, now, [quote.but(job=job_id)] if quote else []), True

    job, is_new = until_committed(attempt)
    # Last, so that a refusal stores nothing. If this fails, the caller's repeat makes it good.
    if asked.launch:
        guard.snapshot_store.put_launch(job_id, asked.launch)
    return job, is_new


def amend(guard: Guard, job_id: str, asked: Amendment) -> Job:
    _check_launch(job_id, asked.launch)

    def attempt() -> Job:
        before, now = load_job(guard, job_id), utcnow()
        job, released = terms.amend(before, asked, guard.config, now), list[RentalRecord]()
        for record in observing.load_records(guard, job.account, asked.release):
            job, after = naming.release(job, record, guard.clock(job.account), now)
            released += [] if after is record else [after]
        if asked.preview:
            return _name(guard, job, asked, now)[0]
        return _save(guard, before, job, asked, now, released)

    job = until_committed(attempt)
    if asked.launch and not asked.preview:
        guard.snapshot_store.put_launch(job_id, asked.launch)
    return job


def warnings(job: Job, launch: Launch | None, *, is_launching: bool) -> tuple[str, ...]:
    return (*terms.warnings(job, is_launching=is_launching), *_bypasses(job, launch))


def _bypasses(job: Job, launch: Launch | None) -> tuple[str, ...]:
    """What in a launch would keep the job from being saved."""
    if not (job.paths and launch and launch.akash):
        return ()
    from leaseguard.providers.akash import sdl

    return tuple(
        f"The `command` of service {name} takes the place of its image's entrypoint, so the agent "
        "will not run, and nothing there is saved or restored. Begin it with: leaseguard-pod --"
        for name in sdl.bypassing(launch.akash.sdl)[:20]
    )


def begin_attempt(guard: Guard, job_id: str) -> Job:
    def decide(job: Job, clock: Clock, now: datetime) -> Job:
        return requests.attempt(job, guard.config.account(job.account), clock, now)

    return change_job(guard, job_id, decide)


def save_state(guard: Guard, job_id: str, cause: Literal["pause", "snapshot"], accept: bool) -> Job:
    def decide(job: Job, clock: Clock, now: datetime) -> Job:
        account = guard.config.account(job.account)
        after = requests.save_state(job, cause, accept, account, clock, now)
        return _unless_held(guard, job, after) if cause == "pause" else after

    return change_job(guard, job_id, decide)


def resume(guard: Guard, job_id: str, asked: ResumeRequest) -> Job:
    def decide(job: Job, clock: Clock, now: datetime) -> Job:
        account = guard.config.account(job.account)
        after = resumes.request(job, asked, secrets.token_hex(8), account, clock, now)
        return _unless_held(guard, job, after)

    return change_job(guard, job_id, decide)


def collect(guard: Guard, job_id: str, span: timedelta) -> Job:
    def decide(job: Job, clock: Clock, now: datetime) -> Job:
        account = guard.config.account(job.account)
        after = resumes.collect(job, span, secrets.token_hex(8), account, clock, now)
        return _unless_held(guard, job, after)

    return change_job(guard, job_id, decide)


def finish(guard: Guard, job_id: str, asked: Finish) -> Job:
    stored = load_job(guard, job_id)
    empty = [rental for rental in stored.rentals if rental.state in ("waiting", "idle")]
    if empty and not asked.discard and stored.state not in ("closing", "finished"):
        try:  # One may have got its lease since the last pass.
            observing.refresh(guard, stored.account, job_id, [rental.id for rental in empty])
        except RemoteError as error:
            if stakes.unsaved(stored.but(rentals=tuple(r.but(state="billing") for r in empty))):
                raise controls.unread(empty[0].id, error) from None

    def attempt() -> Job:
        before = load_job(guard, job_id)
        clock, now = guard.clock(before.account), utcnow()
        job, learned = requests.finish(before, asked, clock, now), []
        if (sample := estimates.sample_of(before, asked, clock, now)) and before.registration.quote:
            quoted = _load_quote(guard, before.registration.quote).asked
            baseline = guard.table.get(Baseline, quoted.baseline_id)
            blank = Baseline(id=quoted.baseline_id, signature=quoted.signature, gpu=quoted.gpu)
            learned.append(estimates.learn(baseline or blank, sample))
        return save_job(guard, before, job, clock, now, learned)

    return until_committed(attempt)


def _check_launch(job_id: str, launch: Launch | None) -> None:
    """A wrong one fails now, and not at the resume."""
    if launch and launch.akash:
        from leaseguard.providers.akash import sdl

        sdl.prepare(launch.akash.sdl, job_id, {MARKER: job_id})


def _unless_held(guard: Guard, before: Job, after: Job) -> Job:
    if after is not before and guard.hold().on:
        raise Refused("the hold is on; lift it with `leaseguard hold off` first")
    return after


def _load_quote(guard: Guard, quote_id: str) -> Quote:
    if quote := guard.table.get(Quote, quote_id):
        return quote
    raise BadInput("quote: there is no such quote; give the id that POST /v1/quotes answered")


def _save(
    guard: Guard,
    before: Job | None,
    job: Job,
    news: Naming,
    now: datetime,
    also: Sequence[Record] = (),
) -> Job:
    job, records = _name(guard, job, news, now)
    return save_job(guard, before, job, guard.clock(job.account), now, [*records, *also])


def _name(guard: Guard, job: Job, news: Naming, now: datetime) -> tuple[Job, list[RentalRecord]]:
    """The job with the rentals that the owner names or expects, and their records."""
    account, clock = guard.config.account(job.account), guard.clock(job.account)
    naming.check_rental_ids(news.named, account)
    records = [
        rentals.bind(record, job, observing.holder_of(guard, record, job), "its owner's word", now)
        for record in observing.load_records(guard, job.account, news.named)
        if record.job != job.id
    ]
    job, records = naming.name(job, records, news, clock, now)
    return naming.expect(job, news.expect, account, now), records
