"""Moving the jobs whose rentals their provider has announced that it will take back."""

from datetime import datetime
from functools import partial

from leaseguard.jobs.rules.moving import tries
from leaseguard.jobs.storage import change_job
from leaseguard.model.job import Job
from leaseguard.model.times import Clock
from leaseguard.rentals.rules.drift import Drift
from leaseguard.runtime.guard import Guard


def move_jobs(guard: Guard, drift: Drift) -> None:
    def decide(rental: str, at: datetime, job: Job, clock: Clock, now: datetime) -> Job:
        is_due = job.is_billing(rental) and not guard.is_held()
        return tries.before_reclaim(job, at, guard.config, clock, now) if is_due else job

    for job in [each for each in drift.known.jobs.values() if each.terms.recover]:
        records = filter(None, (drift.known.rentals.get(rental.id) for rental in job.billing))
        notices = [(r.seen.reclaim_at, r.id) for r in records if r.seen and r.seen.reclaim_at]
        if notices:
            at, rental = min(notices)
            drift.known.jobs[job.id] = change_job(guard, job.id, partial(decide, rental, at))
