"""A job at rest leaves its rentals behind, to run on new ones in the same account or another.

Two accounts count time in different ticks, so no meter goes along. What it counted stays in the
job's spend. Only stopped pods wait for the outcome, since a failed resume goes back to them.
"""

from collections.abc import Iterable
from datetime import datetime

from leaseguard.budgets.rules import charges, job_advice
from leaseguard.budgets.rules.metering import following, runs
from leaseguard.model import advice
from leaseguard.model.errors import Refused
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
    return _enter(job, account, provider).replace(rentals=rentals)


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
    job = _enter(job.with_starts(expected=None, origin=None), origin.account, origin.provider)
    return job.replace(rentals=rentals)


def freed(record: RentalRecord, left: LeftBehind, job: Job, now: datetime) -> RentalRecord:
    if record.job != job.id:
        return record
    seen = record.seen
    if record.charges and seen and not seen.is_undated and (rate := seen.run_rate_usd):
        later = list(charges.of(job.id, runs.rest_of_hour(left.counted.until, rate)))
        record = charges.file(
            record, charges.note(job.with_spend(new_charges=()), record.id, later)
        )
    message = f"{record} no longer belongs to job {job.id}, which has left it behind."
    return record.with_event("released", now, message).replace(
        job=None, released_from=job.id, is_left=True, counted=left.counted
    )


def is_stray(job: Job, rental_id: str, token_account: str | None) -> bool:
    """Returns whether a workload on this rental would be a second copy of the job."""
    if rental := job.rental(rental_id):
        return rental.left_in is not None
    is_foreign = job.traits.has_numeric_ids != rental_id.isdecimal()
    has_moved = job.account != job.admission.registration.account
    return (token_account or job.admission.registration.account) != job.account or (
        has_moved and is_foreign
    )


def check_is_on(job: Job, account: str) -> None:
    """Refuses a deploy in another account, where no limit of the job would reach it."""
    if account != job.account:
        back = advice.run("move", job.id, "--account", account).command
        raise Refused(
            f"account: job {job.id} is on {job.account}, and not on {account}; to deploy there, "
            f"give that account, or else run `{back}`"
        )


def say_left(origin: Origin | None) -> str:
    if origin is None or not origin.pods:
        return ""
    ids = say_some([f"{origin.account}/{pod.id}" for pod in origin.pods])
    started = "it is under no limit, and its agent does not start the workload"
    if any(pod.may_start for pod in origin.pods):
        started = "the guard stops it again, unless you protect it first"
    return (
        f" It has left {ids} behind, stopped, and that disk bills until it is closed. If it is "
        f"started, {started}."
    )


def close_left(origin: Origin | None) -> list[Remedy]:
    if origin is None:
        return []
    purpose = "Once nothing on its disk is needed"
    return [job_advice.close(purpose, origin.account, pod, None) for pod in origin.pods[:3]]


def _enter(job: Job, account: str, provider: str) -> Job:
    """Notes what the job has spent in the account that it leaves, for that account's report."""
    left = {}
    for month, usd in job.spend.banked_usd.items():
        earlier = job.spend.left_usd.get(month, {})
        by_account = earlier | {job.account: usd - sum(earlier.values())}
        left[month] = {name: each for name, each in by_account.items() if each and name != account}
    return job.with_spend(left_usd=left).replace(account=account, provider=provider)


def _free(job: Job, account: str, rentals: Iterable[JobRental]) -> Job:
    left = (LeftBehind(account=account, rental=r.id, counted=following.counted(r)) for r in rentals)
    return job.with_starts(leaving=(*job.starts.leaving, *left))


def _left(rental: JobRental, account: str) -> JobRental:
    if rental.left_in:
        return rental
    ticks = {"since": ZERO, "seen_until": None, "missed_at": None, "closed_at": None}
    reason = rental.reason if rental.state == "ended" else "its job left it behind"
    return rental.replace(
        left_in=account, state="ended", reason=reason, run_rate_usd=None, doubted=False, **ticks
    )
