"""Where the guard may run a job again, and each try to do so."""

from collections.abc import Iterable
from datetime import datetime

from leaseguard.budgets.rules import limits
from leaseguard.jobs.rules import requests, resume_requests
from leaseguard.jobs.rules.moving import next_runs
from leaseguard.jobs.rules.saving import snapshots
from leaseguard.model.config import Config
from leaseguard.model.errors import BadInput, Refused
from leaseguard.model.job import Job
from leaseguard.model.launch import NextRun, ResumeRequest, Try
from leaseguard.model.times import Clock, say_time
from leaseguard.model.values import say_some
from leaseguard.model.words import RESTING
from leaseguard.snapshots.rules import archives, members


def check_way(job: Job, name: str, config: Config, field: str) -> None:
    """Raises unless the guard, or else the owner's backend, could start a rental in the account."""
    account = config.account(name)
    if means := account.lacks("close"):
        raise Refused(f"{field}: {name} is only watched; give it a {means} in the config")
    if not account.lacks("launch") and not job.has_launch(account.provider):
        raise BadInput(
            f"{field}: to run the job on {name}, the guard needs launch.{account.provider}; add it"
        )
    if account.lacks("launch") and config.alerts.webhook is None:
        raise Refused(
            f"{field}: the guard cannot launch on {name}, so it would ask your backend to deploy; "
            f"set alerts.webhook in the config, or give the account a {account.lacks('launch')}"
        )


def move(job: Job, name: str, config: Config, clock: Clock, now: datetime) -> Job:
    """Pauses the job, and plans its next run in the account. A repeat changes nothing."""
    config.account(name)
    requests.check_not_a_policys(job, "move")
    run = job.next_run
    is_planned = (
        run is not None and run.cause == "move" and [t.account for t in run.tries] == [name]
    )
    if is_planned or (job.account == name and job.state in ("running", "resuming")):
        return job
    if job.state not in ("running", "pausing", *RESTING) or job.collection:
        raise Refused(f"job {job.id} is {job.state}; move it while it runs, or is at rest")
    check_way(job, name, config, "account")
    resume_requests.check_fits(job, config.account(name))
    limits.check_room(job, clock, now)
    if next_runs.is_done(job, [each.id for each in job.billing]):
        raise Refused(f"the command of job {job.id} has succeeded, and a move would run it again")
    if name != job.account:
        pause = "pause it, and " * (job.state not in RESTING)
        resume_requests.check_nothing_stays_behind(job, f"{pause}resume it there with discard")
    run = NextRun(cause="move", since=now, what=f"was to move to {name}", at=now)
    tries = (Try(account=name, starts_pods=name == job.account),)
    return _pause_for(job, run.replace(tries=tries), config, clock, now)


def before_reclaim(
    job: Job, reclaim_at: datetime, config: Config, clock: Clock, now: datetime
) -> Job:
    """Begins a clean move, if `recover` allows one and the guard itself can launch the job."""
    tries = tuple(Try(account=name) for name in _launchable(job, _accounts(job), config))
    is_able = job.terms.snapshot_method and tries and next_runs.left_today(job, now) > 0
    if not is_able or job.state != "running" or job.collection:
        return job
    tried_at = job.starts.reclaim_tried_at
    waits = (snapshots.retry_at(job), tried_at and tried_at + next_runs.NEXT_ROUND_AFTER)
    if any(at and now < at for at in waits) or next_runs.is_done(job, [r.id for r in job.billing]):
        return job
    plan = limits.plan(job, clock, now)
    ends_first = plan and plan.hard_at and plan.hard_at < reclaim_at and job.traits.stop_keeps_all
    if ends_first or members.gap(job, now) or limits.is_nearly_spent(job, clock, now):
        return job
    ids = say_some([rental.id for rental in job.billing])
    what = f"had to leave {ids}, which its provider takes back by {say_time(reclaim_at)}"
    run = NextRun(cause="reclaim", since=now, what=what, at=now, tries=tries)
    try:
        return _pause_for(job.with_starts(reclaim_tried_at=now), run, config, clock, now)
    except Refused:  # The account is only watched.
        return job


def may_run_twice(job: Job) -> bool:
    """Returns whether a rental of the job may be running, or may yet start by itself."""
    return any(
        each.doubted or each.state in ("named", "waiting", "billing") for each in job.rentals
    )


def make(job: Job, config: Config, resume_id: str, clock: Clock, now: datetime) -> Job:
    """Makes the next try, or gives up. Call this on a job at rest."""
    if (run := job.next_run) is None:
        return job
    if run.cause != "move" and not run.is_counted:
        if next_runs.left_today(job, now) <= 0:
            why = "it has been recovered as often within a day as `max_per_day` allows"
            return next_runs.give_up(job, why, clock, now)
        job = next_runs.count(job, run, now)
        run = run.replace(is_counted=True)
    try:
        limits.check_room(job, clock, now)
        requests.check_crashes(job, now)
    except Refused as refusal:
        return next_runs.give_up(job, str(refusal), clock, now)

    this, *later = run.tries or _round(job, run, config)
    job = job.with_starts(next_run=run.replace(tries=tuple(later)))
    try:
        if not (this.starts_pods and job.stopped_pods):
            check_way(job, this.account, config, "recover")
        is_new = not this.starts_pods  # Only such a try has been judged fit to leave a disk behind.
        asked = ResumeRequest(account=this.account, new_rentals=is_new, discard=is_new)
        account = config.account(this.account)
        return resume_requests.request(job, asked, resume_id, account, clock, now, cause=run.cause)
    except (BadInput, Refused) as error:
        return next_runs.note_failure(job, this.account, str(error), clock, now)


def _round(job: Job, run: NextRun, config: Config) -> list[Try]:
    """A stopped pod is tried first, since its disk is newer than any snapshot."""
    names = _accounts(job)
    if run.cause == "reclaim":
        names = _launchable(job, names, config) or names
    if run.cause != "loss":
        return [Try(account=name) for name in names]
    starts = [Try(account=job.account, starts_pods=True)] * bool(job.stopped_pods)
    # Only routine snapshots bound what is lost by leaving a disk or a network volume behind.
    # Only an agent keeps a rental that comes back by itself from working beside the new one.
    may_return = not job.paths and any(pod.may_start for pod in job.stopped_pods)
    if may_return or not (job.every and archives.restore_point(job)):
        if any(pod.has_disk for pod in job.stopped_pods):
            return starts
        if any(each.has_volume for each in job.rentals if each.id in job.stops.last_running):
            names = [job.account]
    return starts + [Try(account=name) for name in names]


def _accounts(job: Job) -> list[str]:
    listed = job.terms.recover.accounts if job.terms.recover else ()
    return list(dict.fromkeys(listed or [job.account]))


def _launchable(job: Job, names: Iterable[str], config: Config) -> list[str]:
    accounts = ((name, config.accounts.get(name)) for name in names)
    return [n for n, a in accounts if a and not a.lacks("launch") and job.has_launch(a.provider)]


def _pause_for(job: Job, run: NextRun, config: Config, clock: Clock, now: datetime) -> Job:
    job = job.with_starts(next_run=run).with_event("moving", now, f"Job {job.id} begins a move.")
    if job.state in RESTING:
        return job
    return requests.save_state(job, "pause", False, config.account(job.account), clock, now)
