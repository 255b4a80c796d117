"""The owner's calls about jobs."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal

from leaseguard.budgets.rules import charges, churn, estimates, overruns, tenants
from leaseguard.budgets.tenants import load_tenant
from leaseguard.jobs.rules import (
    admission,
    binding,
    naming,
    requests,
    resume_requests,
    terms,
)
from leaseguard.jobs.rules.moving import next_runs, origins, tries
from leaseguard.jobs.storage import change_job, load_baseline, load_job, save_job
from leaseguard.model import advice
from leaseguard.model.errors import BadInput, Refused, RemoteError
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.job_requests import Amendment, Finish, Naming, Registration
from leaseguard.model.launch import Launch, ResumeRequest
from leaseguard.model.quote import Quote
from leaseguard.model.record import Record
from leaseguard.model.rental import RentalRecord, View
from leaseguard.model.times import MINUTE, Clock, utcnow
from leaseguard.model.words import RESTING
from leaseguard.policies.rules import controls
from leaseguard.rentals import looks, recording
from leaseguard.rentals.rules import updates
from leaseguard.runtime.guard import Guard, until_committed


def register(guard: Guard, job_id: str, asked: Registration) -> tuple[Job, bool]:
    """Returns the job, and whether this call created it."""

    view = _read_newcomers(guard, asked.account, asked.rentals)

    def try_once() -> tuple[Job, bool]:
        before, now = guard.table.get(Job, job_id), utcnow()
        if before:
            news = admission.news_in_repeat(before, asked)
            has_moved = before.account != asked.account  # The view is then of another account.
            return _save(guard, before, before, news, None if has_moved else view, now), False
        admission.check_account_has_room(guard.reading(asked.account), guard.pass_memory)
        tenant = load_tenant(guard, asked.tenant) if asked.tenant else None
        quote = _load_quote(guard, asked.quote) if asked.quote else None
        job = admission.admit(job_id, asked, guard.config, tenant, quote, now)
        used = [quote.replace(job=job_id)] if quote else []
        return _save(guard, None, job, asked, view, now, used), True

    job, is_new = until_committed(try_once)
    if job.launches_rentals:
        watch_for_orphans(guard, job.account)
    # The launch is stored last, so that a refusal stores nothing. If this fails, the caller's
    # repeat stores it.
    if asked.launch:
        guard.snapshot_store.put_launch(job_id, asked.launch)
    return job, is_new


def amend(guard: Guard, job_id: str, asked: Amendment) -> Job:
    view, account = None, None
    if asked.rentals or asked.ended or asked.release:
        account = (stored := load_job(guard, job_id)).account
        asked, view = _read_for(guard, stored, asked)

    def try_once() -> Job:
        before, now = load_job(guard, job_id), utcnow()
        if account not in (None, before.account):
            raise Refused(f"job {job_id} has just moved to {before.account}; check the ids")
        job, released = terms.amend(before, asked, guard.config, now), list[RentalRecord]()
        job = next_runs.note_named(next_runs.note_ended(job, asked.ended, now), asked.rentals)
        if job.terms.cap_usd != before.terms.cap_usd and job.billing:
            job = overruns.excuse(job, guard.clock(job.account), now)
        for record in recording.load_records(guard, job.account, asked.release):
            job, after = naming.release(job, record, guard.clock(job.account), now)
            released += [] if after is record else [after]
        if asked.preview:
            return _name(guard, job, asked, view, now)[0]
        return _save(guard, before, job, asked, view, now, released)

    job = until_committed(try_once)
    if asked.launch and not asked.preview:
        guard.snapshot_store.put_launch(job_id, asked.launch)
    return job


def warnings(
    guard: Guard, job: Job, named: Sequence[str], launch: Launch | None, *, is_launching: bool
) -> tuple[str, ...]:
    said = terms.warnings(job, is_launching=is_launching)
    if job.needs_a_key:
        said += [each.summary for each in guard.table.under(Finding, job.account, "cannot_close")]
    if named:
        said += naming.uncounted(job, recording.load_records(guard, job.account, named))
    return (*said, *(terms.launch_warnings(job, launch, guard.config) if launch else ()))


def begin_attempt(guard: Guard, job_id: str, account: str | None) -> Job:
    def decide(job: Job, clock: Clock, now: datetime) -> Job:
        origins.check_is_on(job, account or job.admission.registration.account)
        return requests.attempt(job, guard.config.account(job.account), clock, now)

    before = load_job(guard, job_id)
    with suppress(RemoteError):
        _read_own(guard, before, [rental.id for rental in before.open_rentals])

    job, now = change_job(guard, job_id, decide), utcnow()
    if churn.needs_fast_looks(job, now) and not churn.needs_fast_looks(before, now - MINUTE):
        looks.begin(guard, job.account, now)
    return job


def save_state(guard: Guard, job_id: str, cause: Literal["pause", "snapshot"], accept: bool) -> Job:
    def decide(job: Job, clock: Clock, now: datetime) -> Job:
        account = guard.config.account(job.account)
        if cause == "pause" and job.next_run and job.resume is None:
            return next_runs.call_off(job, "its owner asked for a pause", now)
        after = requests.save_state(job, cause, accept, account, clock, now)
        return _unless_held(guard, job, after) if cause == "pause" else after

    return change_job(guard, job_id, decide)


def resume(guard: Guard, job_id: str, asked: ResumeRequest) -> Job:
    def decide(job: Job, clock: Clock, now: datetime) -> Job:
        account = guard.config.account(asked.account or job.account)
        # If this resume fails, a recovery goes on. A move does not.
        is_moving = job.next_run and job.next_run.cause == "move" and job.state in RESTING
        own = next_runs.call_off(job, "its owner resumes it", now) if is_moving else job
        after = resume_requests.request(own, asked, secrets.token_hex(8), account, clock, now)
        _check_pods_can_wait(guard, job, after)
        return _unless_held(guard, job, after)

    # A pod that was started since the last pass must not be left behind.
    if asked.account or asked.new_rentals:
        stored = load_job(guard, job_id)
        with suppress(RemoteError):
            _read_own(guard, stored, [pod.id for pod in stored.stopped_pods])
    job = change_job(guard, job_id, decide)
    if job.origin:
        watch_for_orphans(guard, job.account)
    return job


def move(guard: Guard, job_id: str, account: str) -> Job:
    def decide(job: Job, clock: Clock, now: datetime) -> Job:
        return _unless_held(guard, job, tries.move(job, account, guard.config, clock, now))

    return change_job(guard, job_id, decide)


def collect(guard: Guard, job_id: str, span: timedelta) -> Job:
    def decide(job: Job, clock: Clock, now: datetime) -> Job:
        account, resume_id = guard.config.account(job.account), secrets.token_hex(8)
        return _unless_held(
            guard, job, resume_requests.collect(job, span, resume_id, account, clock, now)
        )

    return change_job(guard, job_id, decide)


def finish(guard: Guard, job_id: str, asked: Finish) -> Job:
    stored = load_job(guard, job_id)
    if stored.state == "finished" and asked.discard and (call := stored.stops.finishing):
        left = recording.load_records(guard, stored.account, call.left_running)
        requests.check_none_left_running(stored, left)
    if stored.terms.snapshot_method and not (asked.discard or stored.stops.finishing):
        # A rental that this read misses is left running, and a person is paged.
        with suppress(RemoteError):
            provider = guard.provider(guard.reading(stored.account), recording.BRIEF_SECONDS)
            recording.adopt_marked(guard, stored, provider.look())
    try:
        _read_own(guard, stored, [rental.id for rental in stored.open_rentals])
    except RemoteError as error:
        if not asked.discard and (unread := requests.may_have_filled(stored)):
            raise controls.unread(unread[0].id, error) from None

    def try_once() -> Job:
        before = load_job(guard, job_id)
        clock, now = guard.clock(before.account), utcnow()
        account = guard.config.accounts.get(before.account)
        can_write = account is not None and account.can_write
        job, learned = requests.finish(before, asked, clock, now, can_write=can_write), []
        sample = estimates.sample_of(before, asked, clock, now)
        if sample and (baseline := load_baseline(guard, before)):
            learned.append(estimates.learn(baseline, sample))
        return save_job(guard, before, job, clock, now, learned)

    return until_committed(try_once)


def _check_pods_can_wait(guard: Guard, before: Job, after: Job) -> None:
    ids = [pod.id for pod in after.origin.pods] if after.origin and not before.origin else []
    for record in recording.load_records(guard, before.account, ids):
        if record.activity:
            raise Refused(f"account: {record.id} is being closed; wait until that has ended")


def watch_for_orphans(guard: Guard, account: str) -> None:
    """Turns on orphan findings for the account, even if its job ends before any pass sees it."""

    def try_once() -> None:
        if not (reading := guard.reading(account)).has_had_jobs:
            guard.table.save(reading.replace(has_had_jobs=True))

    until_committed(try_once)


def _read_own(guard: Guard, job: Job, ids: Sequence[str]) -> None:
    """Reads the job's rentals. An owner calls just after ending one, so this dates the end."""
    if ids and job.state not in ("closing", "finished"):
        recording.refresh(guard, job.account, job, ids)


def _read_newcomers(guard: Guard, account: str, ids: Sequence[str]) -> View | None:
    """Reads newly named rentals at once, since a pod may be gone before the next pass.

    Returns None if there are none or the read fails, which leaves them to that pass.
    """
    naming.check_rental_ids(tuple(ids), guard.config.account(account))
    with suppress(RemoteError):
        return recording.read(guard, account, None, ids)[0] if ids else None
    return None


def _read_for(guard: Guard, job: Job, asked: Amendment) -> tuple[Amendment, View | None]:
    """Reads the rentals that an amendment mentions.

    A pod that ended before anybody named it is added to `rentals`, so that its bill counts.
    """
    own = [id_ for id_ in (*asked.ended, *asked.release) if job.rental(id_) and not asked.preview]
    with suppress(RemoteError):
        _read_own(guard, job, own)

    new = [id_ for id_ in (*asked.rentals, *asked.ended) if not job.rental(id_)]
    view = _read_newcomers(guard, job.account, new)
    running = {id_ for id_, each in view.rentals.items() if each.state == "billing"} if view else ()
    gone = (id_ for id_ in asked.ended if view and id_ in new and id_ not in running)
    return asked.replace(rentals=(*asked.rentals, *gone)), view


def _unless_held(guard: Guard, before: Job, after: Job) -> Job:
    if after is not before and guard.is_held():
        raise Refused(f"{advice.say_lift_the_hold()} first")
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
    view: View | None,
    now: datetime,
    also: Sequence[Record] = (),
) -> Job:
    job, records = _name(guard, job, news, view, now)
    return save_job(guard, before, job, _clock(guard, job, view), now, [*records, *also])


def _name(
    guard: Guard, job: Job, news: Naming, view: View | None, now: datetime
) -> tuple[Job, list[Record]]:
    """Returns the job with the rentals that the owner names or expects, and what else to store."""
    account, clock = guard.config.account(job.account), _clock(guard, job, view)
    naming.check_rental_ids(news.named, account)

    records, displaced = [], list[Record]()
    for stored in recording.load_records(guard, job.account, news.named):
        if stored.job != job.id:
            record = _as_shown(stored, view, now)
            current = recording.current_job(guard, record, job)
            if current and current.policy and current.state == "running":
                # The owner's own job takes the rental over from the policy's.
                current, record = naming.let_go(current, record, clock, now)
                record = charges.file(record, current)
                displaced += [current, *tenants.report_rows(current, clock, now)]
            if not naming.is_closed_and_counted(record, current):
                records.append(binding.bind(record, job, current, "its owner's request", now))

    job, records = naming.name(job, records, news, clock, now)
    return naming.expect(job, news.expect, account, now), [*records, *displaced]


def _as_shown(record: RentalRecord, view: View | None, now: datetime) -> RentalRecord:
    """Applies the view to the record. A rental that no read has shown still has time to appear."""
    if view is None or record.activity:
        return record
    is_gone = record.seen is not None and record.id in view.absent
    return updates.fold(record, view, now) if is_gone or record.id in view.rentals else record


def _clock(guard: Guard, job: Job, view: View | None) -> Clock:
    return view.clock if view else guard.clock(job.account)
