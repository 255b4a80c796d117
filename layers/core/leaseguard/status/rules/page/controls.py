"""What a person can do to a job or a rental at any time, whether or not it is in trouble."""

from collections.abc import Iterator
from datetime import datetime

from leaseguard.budgets.rules import job_advice, meters, stakes
from leaseguard.model import advice
from leaseguard.model.job import Job
from leaseguard.model.provider import Account
from leaseguard.model.remedy import Step
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import Clock
from leaseguard.model.words import RESTING


def of_job(job: Job, account: Account, clock: Clock, now: datetime) -> Iterator[Step]:
    if job.state == "finished" or job.stops.finishing:
        return
    if job.terms.cap_usd:
        yield job_advice.raise_cap(job, meters.spent_usd(job, clock, now))
    if job.runtime:
        yield job_advice.extend(job, now)
    if job.state == "running" and job.terms.snapshot_method:
        yield advice.on_job("snapshot", job)
        if job_advice.can_pause(job, account, now):
            yield advice.on_job("pause", job)
    if account.can_write and job.state not in RESTING and not job.policy:
        yield advice.on_job("finish", job, discard=bool(stakes.unsaved(job)))


def of_rental(record: RentalRecord, job: Job | None, account: Account) -> Iterator[Step]:
    if not record.is_open or record.seen is None:
        return
    if record.protected is not None:
        yield advice.on_rental("unprotect", record)
        return
    if job is None or job.policy or not job.has_limit:  # Protection does not lift a job's limits.
        yield from advice.protect("", record).steps
    if account.can_write and not record.closing:
        yield from job_advice.close(
            "", record.account, stakes.as_heard(record.seen, job), job
        ).steps
