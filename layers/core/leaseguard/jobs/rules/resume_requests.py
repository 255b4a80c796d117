"""Whether a job at rest may be resumed or collected, and by which way."""

from datetime import datetime, timedelta
from typing import Any, cast

from leaseguard.budgets.rules import job_advice, limits
from leaseguard.jobs.rules import closes, resumes
from leaseguard.jobs.rules.moving import origins
from leaseguard.jobs.rules.saving import restores
from leaseguard.jobs.rules.states import move
from leaseguard.model import advice
from leaseguard.model.activity import Resuming
from leaseguard.model.errors import NotFound, Refused
from leaseguard.model.job import Job
from leaseguard.model.job_requests import MOST_RENTALS_A_CALL
from leaseguard.model.launch import Collection, Rest, Resume, ResumeRequest, Way
from leaseguard.model.provider import Account
from leaseguard.model.snapshot import COMPANIONS, Rollback, Snapshot
from leaseguard.model.times import MINUTE, Clock, say_time
from leaseguard.model.values import say_some
from leaseguard.model.words import RESTING
from leaseguard.model.workload import NO_FAILURES
from leaseguard.snapshots.rules import archives, members

_WAYS = {
    "start": "the guard starts its stopped rentals",
    "launch": "the guard launches a new rental",
    "owner": "its owner must call /attempts and deploy",
}


def request(
    job: Job,
    asked: ResumeRequest,
    resume_id: str,
    account: Account,
    clock: Clock,
    now: datetime,
    *,
    cause: str = "asked",
) -> Job:
    """`account` is the one to run in."""
    is_elsewhere = asked.account not in (None, job.account)
    if is_elsewhere and job.state not in RESTING:
        move_it = advice.run("move", job.id, "--account", asked.account).command
        fix = f"to pause it and resume it there, run `{move_it}`"
        raise Refused(f"account: job {job.id} is {job.state} on {job.account}; {fix}")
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
    if is_elsewhere or (asked.new_rentals and job.stopped_pods) or job.has_expired_pod:
        job = _depart(job, asked, account)
        limits.check_room(job, clock, now)  # Traffic may cost more there.
    pods = tuple(pod.id for pod in job.stopped_pods) if account.can_write else ()
    if pods:
        _check_runtime(job, now)
    if asked.snapshot:
        job = _roll_back(job, asked, pods, now)
    job = restores.await_the_rest(job)
    missing = resumes.missing_rentals(
        job, (*pods, *{a.rental for a in restores.restored_early(job)})
    )
    by_owner = account.can_write and account.lacks("launch")
    launches = missing if job.has_launch() and not by_owner else ()
    way: Way = "start" if pods else "launch" if launches else "owner"
    how = {"way": way, "launches": launches, "rolls_back": bool(asked.snapshot)}
    resume = _plan(job, resume_id, pods, account, now, **how)
    who = "launches" if launches else "its owner must deploy"
    more = f", and {who} {len(missing)} more" if pods and missing else ""
    return _begin(job, resume, _WAYS[way] + more, cause, clock, now)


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
    if job.has_expired_pod:
        raise Refused(f"job {job.id} cannot be collected. {job_advice.say_expired(job.traits)}")
    if not account.can_write:
        raise Refused(f"account {job.account} is only watched; start the pod at the provider")
    pods = tuple(pod.id for pod in job.stopped_pods)
    collection = Collection(pods=pods, since=now, until=now + span, back_to=job.state)
    job = _tell_collection(
        job.replace(collection=collection).with_starts(next_run=None), collection, now
    )
    reason = "its stopped rentals are started, so that their output can be collected"
    resume = _plan(job, resume_id, pods, account, now, way="start")
    return _begin(job, resume, reason, "asked", clock, now)


def check_fits(job: Job, account: Account) -> None:
    """Refuses a provider whose rentals could not hold the job's members as they are."""
    snapshots = archives.lineage(job)[:1]
    homes = [agent.rental for agent in members.present(job)] or [
        str(rental) for snapshot in snapshots for rental in snapshot.members.values()
    ]
    if job.paths and len(set(homes)) < len(homes) and not account.traits.has_services:
        raise Refused(
            f"account: job {job.id} has several services in one rental, and a "
            f"{account.traits.rental_noun} on {account.traits.title} runs only one"
        )


def check_nothing_stays_behind(job: Job, fix: str) -> None:
    last = next((each for each in job.snapshots.kept if each.id == job.snapshots.closed_over), None)
    stopped = (each for each in job.rentals if each.state == "stopped" and each.can_stop)
    disks = [pod.id for pod in stopped if not (last and pod.id in last.rentals)]
    ran = (r for r in job.rentals if r.id in job.stops.last_running and not job.billing)
    disks += ["its network volume"] * (last is None and any(each.has_volume for each in ran))
    if disks:
        at = archives.saved_at(job)
        saved = f"Its snapshot is of {say_time(at)}." if at else "There is no snapshot."
        raise Refused(
            f"discard: the job would go on without the files on {say_some(disks)}, which stay "
            f"where they are. {saved} To go on, {fix}"
        )


def _depart(job: Job, asked: ResumeRequest, account: Account) -> Job:
    if job.needs_a_key and (means := account.lacks("close")):
        raise Refused(f"account: {asked.account} is only watched; give it a {means} in the config")
    if unsettled := [each.id for each in job.rentals if each.state in ("named", "waiting")]:
        raise Refused(f"account: {say_some(unsettled)} may yet start; close or release that first")
    if len(job.open_rentals) > MOST_RENTALS_A_CALL:
        raise Refused(f"account: a job can leave {MOST_RENTALS_A_CALL} rentals behind; close some")
    check_fits(job, account)
    if not asked.discard:
        check_nothing_stays_behind(job, 'send {"discard": true}')
    return origins.depart(job, asked.account or job.account, account.provider)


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


def _begin(job: Job, resume: Resume, reason: str, cause: str, clock: Clock, now: datetime) -> Job:
    job = job.with_starts(attempts=job.starts.attempts + 1).with_snapshots(failure=None)
    if cause == "asked" and job.collection is None:  # Nothing else says that the fault is fixed.
        job = job.with_stops(crashed_out=False, failures=NO_FAILURES)
    job, resuming = _keep_exits(job, resume.pods), Resuming(due_at=now, resume=resume)
    return move(job, "resume", reason, clock, now, activity=resuming, way=resume.way, cause=cause)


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
    volumes = ["its network volume"] * any(r.has_volume and not r.left_in for r in job.rentals)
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
        f"Job {job.id} may run past its limits until {say_time(collection.until)}, so that its "
        "output can be collected."
    )
    return job.with_event("collecting", now, message, until=collection.until.isoformat())
