"""Whether a job at rest may be resumed or collected, and by which way."""

from datetime import datetime, timedelta
from typing import Any, cast

from leaseguard.budgets.rules import job_advice, limits
from leaseguard.jobs.rules import closes, resumes
from leaseguard.jobs.rules.saving import restores
from leaseguard.jobs.rules.states import move
from leaseguard.model import advice
from leaseguard.model.activity import Resuming
from leaseguard.model.errors import NotFound, Refused
from leaseguard.model.job import RESTING, Job
from leaseguard.model.launch import Collection, Rest, Resume, ResumeRequest, Way
from leaseguard.model.provider import Account
from leaseguard.model.snapshot import COMPANIONS, Rollback, Snapshot
from leaseguard.model.times import MINUTE, Clock
from leaseguard.model.values import say_some
from leaseguard.model.workload import NO_FAILURES
from leaseguard.snapshots.rules import archives, members

_WAYS = {
    "start": "the guard starts its stopped pods",
    "launch": "the guard launches a new rental",
    "owner": "its owner must call /attempts and deploy",
}


def request(
    job: Job, asked: ResumeRequest, resume_id: str, account: Account, clock: Clock, now: datetime
) -> Job:
    if job.collection and job.state in ("resuming", "running", "pausing") and not asked.snapshot:
        limits.check_room(job, clock, now)
        _check_runtime(job, now)
        if resumes.missing_rentals(job, job.collection.pods):
            raise Refused(
                f"job {job.id} has members that are not on the pods being collected; "
                f"run `{advice.on_job('pause', job).command}`, and then resume it"
            )
        message = f"Job {job.id} runs on under its own limits."
        again = {k: a.replace(work=a.work.replace(exited_at=None)) for k, a in job.agents.items()}
        return job.replace(collection=None, agents=again).with_event("amended", now, message)
    is_repeat = asked.snapshot in (None, job.snapshots.rollback and job.snapshots.rollback.snapshot)
    if job.state in ("resuming", "running") and is_repeat:
        return job
    if job.state not in RESTING:
        raise Refused(f"job {job.id} is {job.state}; only one at rest can be resumed")
    limits.check_room(job, clock, now)
    pods = tuple(pod.id for pod in job.stopped_pods) if account.can_write else ()
    if pods:
        _check_runtime(job, now)
    if asked.snapshot:
        job = _roll_back(job, asked, pods, now)
    job = restores.await_the_rest(job)
    missing = resumes.missing_rentals(
        job, (*pods, *{a.rental for a in restores.restored_early(job)})
    )
    launches = missing if job.terms.launch_digest else ()
    way: Way = "start" if pods else "launch" if launches else "owner"
    how = {"way": way, "launches": launches, "rolls_back": bool(asked.snapshot)}
    resume = _plan(job, resume_id, pods, account, now, **how)
    who = "launches" if launches else "its owner must deploy"
    more = f", and {who} {len(missing)} more" if pods and missing else ""
    return _begin(job, resume, _WAYS[way] + more, clock, now)


def collect(
    job: Job, span: timedelta, resume_id: str, account: Account, clock: Clock, now: datetime
) -> Job:
    """Starts the job's stopped pods for `span`, past its limits. A repeat can extend the time."""
    if job.collection and job.state in ("resuming", "running", "pausing"):
        collection = job.collection.replace(until=max(job.collection.until, now + span))
        return _tell_collection(job.replace(collection=collection), collection, now)
    if job.state not in RESTING or not job.stopped_pods:
        has = "has no stopped pod" if job.state in RESTING else f"is {job.state}"
        raise Refused(f"job {job.id} {has}; collect is for a job at rest whose disk was kept")
    if not account.can_write:
        raise Refused(f"account {job.account} is only watched; start the pod at the provider")
    pods = tuple(pod.id for pod in job.stopped_pods)
    collection = Collection(pods=pods, since=now, until=now + span, back_to=job.state)
    job = _tell_collection(job.replace(collection=collection), collection, now)
    reason = "its stopped pods are started, so that their output can be collected"
    return _begin(job, _plan(job, resume_id, pods, account, now, way="start"), reason, clock, now)


def _check_runtime(job: Job, now: datetime) -> None:
    ends_at = limits.runtime_reached_at(job)
    if limits.out_of_runtime(job) or (ends_at and ends_at < now + MINUTE):
        extend = job_advice.extend(job, now).command
        raise Refused(f"a pod of job {job.id} has used up its runtime; run `{extend}` first")


def _plan(
    job: Job, resume_id: str, pods: tuple[str, ...], account: Account, now: datetime, **how: Any
) -> Resume:
    restoring = job.terms.snapshot_method.timeout if job.terms.snapshot_method else timedelta(0)
    return Resume(
        id=resume_id,
        back_to=cast(Rest, job.state),
        old=tuple(rental.id for rental in job.rentals if rental.id not in pods),
        deadline=now + account.orphan_after + _longer_start(account) + restoring,
        pods=pods,
        **how,
    )


def _longer_start(account: Account) -> timedelta:
    """Returns the time that the owner has allowed a container beyond the usual."""
    return max(account.never_started_after - members.TIME_TO_BOOT, timedelta(0))


def _begin(job: Job, resume: Resume, reason: str, clock: Clock, now: datetime) -> Job:
    job = job.with_starts(attempts=job.starts.attempts + 1).with_snapshots(failure=None)
    if job.collection is None:  # Collecting output says nothing of whether the cause is fixed.
        job = job.with_stops(crashed_out=False, failures=NO_FAILURES)
    job, resuming = _keep_exits(job, resume.pods), Resuming(due_at=now, resume=resume)
    return move(job, "resume", reason, clock, now, activity=resuming, way=resume.way)


def _keep_exits(job: Job, pods: tuple[str, ...]) -> Job:
    """Keeps work that is done from running again, unless a resume finds nothing else to do."""
    is_done = all(each.work.exited_at for each in job.agents.values() if each.rental in pods)
    return closes.keep_exits(job, pods, keeps=job.collection is not None or not is_done)


def _roll_back(job: Job, asked: ResumeRequest, pods: tuple[str, ...], now: datetime) -> Job:
    chosen = next((each for each in archives.usable(job) if each.id == asked.snapshot), None)
    if chosen is None:
        raise NotFound(f"snapshot: job {job.id} has none of that id to restore; list its snapshots")
    last = next((each for each in job.snapshots.kept if each.id == job.snapshots.closed_over), None)
    saved = last.rentals if last and _paths(last) >= _paths(chosen) else ()
    # Anybody may have written to a network volume while the job was at rest.
    volumes = ["its network volume"] * any(rental.has_volume for rental in job.rentals)
    disks = [*(pod for pod in pods if pod not in saved), *volumes]
    if disks and not asked.discard:
        raise Refused(
            f"discard: that snapshot replaces the job's paths on {say_some(disks)}, which erases "
            "any work there that is in no snapshot. Resume without naming one, or send "
            '{"discard": true}'
        )
    return job.with_snapshots(rollback=Rollback(snapshot=str(asked.snapshot), at=now), awaited=())


def _paths(snapshot: Snapshot) -> set[str]:
    paths = {path for archive in snapshot.archives for path in archive.paths}
    return paths - {path + suffix for path in paths for suffix in COMPANIONS}


def _tell_collection(job: Job, collection: Collection, now: datetime) -> Job:
    message = (
        f"Job {job.id} may run past its limits until {collection.until:%H:%M:%S} UTC, so that its "
        "output can be collected."
    )
    return job.with_event("collecting", now, message, until=collection.until.isoformat())
