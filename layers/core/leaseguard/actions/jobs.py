"""The owner's calls about jobs."""

from datetime import datetime

from leaseguard.actions import observing
from leaseguard.actions.guard import Guard, until_committed
from leaseguard.actions.saving import change_job, load_job, save_job
from leaseguard.model.job import MARKER, Amendment, Finish, Job, Registration
from leaseguard.model.times import utcnow
from leaseguard.rules import lifecycle, rentals, requests


def register(guard: Guard, job_id: str, asked: Registration) -> tuple[Job, bool]:
    """The job, and whether this call made it."""
    account = guard.config.account(asked.account)

    def attempt() -> tuple[Job, bool]:
        before, now = guard.table.get(Job, job_id), utcnow()
        if before is None:
            job = requests.admit(job_id, asked, account, now)
            news = Amendment(rentals=asked.rentals, expect=asked.expect)
        else:
            job, news = before, requests.news_in_repeat(before, asked)
        return _save_with_rentals(guard, before, job, news, now), before is None

    return until_committed(attempt)


def amend(guard: Guard, job_id: str, asked: Amendment) -> Job:
    def attempt() -> Job:
        before, now = load_job(guard, job_id), utcnow()
        job = requests.amend(before, asked, guard.config.account(before.account), now)
        return _save_with_rentals(guard, before, job, asked, now)

    return until_committed(attempt)


def begin_attempt(guard: Guard, job_id: str) -> Job:
    return change_job(
        guard,
        job_id,
        lambda job, clock, now: requests.attempt(
            job, guard.config.account(job.account), clock, now
        ),
    )


def finish(guard: Guard, job_id: str, asked: Finish) -> Job:
    return change_job(
        guard, job_id, lambda job, clock, now: requests.finish(job, asked, clock, now)
    )


def pod_env(job: Job) -> dict[str, str]:
    return {MARKER: job.id}


def _save_with_rentals(
    guard: Guard, before: Job | None, job: Job, news: Amendment, now: datetime
) -> Job:
    account = guard.config.account(job.account)
    requests.check_rental_ids(news.named, account)
    records = [
        rentals.bind(record, job, observing.holder_of(guard, record, job), "its owner's word", now)
        for record in observing.load_records(guard, job.account, news.named)
        if record.job != job.id
    ]
    clock = guard.clock(job.account)
    if records:
        requests.check_unfinished(job)
        job = lifecycle.observe(job, records, clock, now)
    job = requests.expect(job, news.expect, account, now)
    return save_job(guard, before, job, clock, now, records)
