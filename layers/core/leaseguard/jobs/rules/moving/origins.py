"""A job at rest leaves its rentals behind, to run on new ones in the same account or another.

Two accounts count time in different ticks, so no meter goes along. What it counted stays in the
job's spend. Only stopped pods wait for the outcome, since a failed resume goes back to them.
"""

from collections.abc import Iterable
from datetime import datetime

from leaseguard.budgets.rules import job_advice, meters
from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental, LeftBehind, Origin
from leaseguard.model.money import ZERO
from leaseguard.model.remedy import Remedy
from leaseguard.model.rental import RentalRecord
from leaseguard.model.values import say_some


def depart(job: Job, account: str, provider: str) -> Job:
    pods = tuple(rental for rental in job.rentals if rental.state == "stopped")
    origin = Origin(
        account=job.account, provider=job.provider, pods=pods, last_running=job.stops.last_running
    )
    job = _free(job, job.account, (each for each in job.open_rentals if each not in pods))
    launch_for = job.terms.launch_for or (job.provider,) * bool(job.terms.launch_digest)
    rentals = tuple(_left(rental, job.account) for rental in job.rentals)
    job = job.with_terms(launch_for=launch_for).with_starts(
        expected=None, churned_at=None, origin=origin
    )
    return job.replace(account=account, provider=provider, rentals=rentals)


def arrive(job: Job) -> Job:
    """The job stays where it is, and its old pods are no longer its own."""
    if job.origin is None:
        return job
    return _free(job, job.origin.account, job.origin.pods).with_starts(origin=None)


def turn_back(job: Job) -> Job:
    """Call this once the failed resume's rentals are closed."""
    if (origin := job.origin) is None:
        return job
    pods = {pod.id: pod for pod in origin.pods}
    rentals = tuple(pods.get(each.id) or _left(each, job.account) for each in job.rentals)
    job = _free(job, job.account, job.open_rentals).with_stops(last_running=origin.last_running)
    return job.with_starts(expected=None, origin=None).replace(
        account=origin.account, provider=origin.provider, rentals=rentals
    )


def freed(record: RentalRecord, left: LeftBehind, job: Job, now: datetime) -> RentalRecord:
    if record.job != job.id:
        return record
    message = f"{record} no longer belongs to job {job.id}, which has left it behind."
    return record.with_event("released", now, message).replace(
        job=None, released_from=job.id, counted=left.counted
    )


def is_stray(job: Job, rental_id: str, token_account: str | None) -> bool:
    """Returns whether a workload on this rental would be a second copy of the job."""
    if rental := job.rental(rental_id):
        return rental.left_in is not None
    return (token_account or job.admission.registration.account) != job.account


def say_left(origin: Origin | None) -> str:
    if origin is None or not origin.pods:
        return ""
    ids = say_some([f"{origin.account}/{pod.id}" for pod in origin.pods])
    return (
        f" It has left {ids} behind, stopped, and that disk bills until it is closed. If it is "
        "started, it is under no limit, and its agent does not start the workload."
    )


def close_left(origin: Origin | None) -> list[Remedy]:
    if origin is None:
        return []
    purpose = "Once nothing on its disk is needed"
    return [job_advice.close(purpose, origin.account, pod, None) for pod in origin.pods[:3]]


def _free(job: Job, account: str, rentals: Iterable[JobRental]) -> Job:
    left = (LeftBehind(account=account, rental=r.id, counted=meters.counted(r)) for r in rentals)
    return job.with_starts(leaving=(*job.starts.leaving, *left))


def _left(rental: JobRental, account: str) -> JobRental:
    if rental.left_in:
        return rental
    ticks = {"since": ZERO, "seen_until": None, "missed_at": None, "closed_at": None}
    reason = rental.reason if rental.state == "ended" else "its job left it behind"
    return rental.replace(
        left_in=account, state="ended", reason=reason, run_rate_usd=None, doubted=False, **ticks
    )
