"""When the guard runs a job again by itself, when it gives up, and what it tells people."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Any

from leaseguard.budgets.rules import job_advice
from leaseguard.jobs.rules.moving import origins
from leaseguard.jobs.rules.saving import saves
from leaseguard.model import advice
from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.launch import NextRun
from leaseguard.model.snapshot import name_of
from leaseguard.model.times import DAY, HOUR, MINUTE, SECOND, Clock, say_span, say_time
from leaseguard.model.values import say_some
from leaseguard.model.words import RESTING
from leaseguard.snapshots.rules import archives, members

# An owner who has ended a rental to retry or to finish gets this long to say so.
TIME_TO_SAY_SO = 20 * SECOND
NEXT_ROUND_AFTER = 5 * MINUTE
GIVE_UP_AFTER = HOUR
TELL_AFTER = 10 * MINUTE
_GIVEN_UP_KEPT = 100


def after_loss(job: Job, lost: Sequence[JobRental], now: datetime) -> Job:
    """Plans a recovery, unless somebody meant the job to end. `lost` were its last rentals."""
    ids = {rental.id for rental in lost}
    is_meant = (
        any(rental.ended_by in ("guard", "owner") for rental in lost)
        or ids & {*job.stops.released, *job.stops.given_up}
        or is_done(job, ids)
        or (job.state == "pausing" and job.next_run is None)
        or job.collection
    )
    if job.terms.recover is None or not lost or is_meant:
        return job.with_starts(next_run=None)
    why = lost[-1].reason or "it was stopped"
    what = f"lost {say_some(sorted(ids))} by {say_time(now)}, because {why}"
    # An owner who has called /attempts may be launching, and gets its time to do so.
    at = max(now + TIME_TO_SAY_SO, (job.starts.attempt_at and job.starts.launch_by) or now)
    return job.with_starts(next_run=NextRun(cause="loss", since=now, what=what, at=at))


def is_done(job: Job, ids: Collection[str]) -> bool:
    """Returns whether a batch's command has succeeded in each of these rentals."""
    agents = [agent for agent in job.agents.values() if agent.rental in ids and not agent.replaced]
    return bool(agents) and job.stays_exited and all(agent.work.exited_at for agent in agents)


def note_ended(job: Job, ids: Collection[str], now: datetime) -> Job:
    """The owner says that it has ended these rentals itself, so they are no loss."""
    if job.terms.recover is None or not ids:
        return job
    given_up = tuple(dict.fromkeys((*job.stops.given_up, *ids)))[-_GIVEN_UP_KEPT:]
    job = job.with_stops(given_up=given_up)
    is_about_them = job.state == "lost" and set(ids) & set(job.stops.last_running)
    return call_off(job, "its owner ended its rental", now) if is_about_them else job


def note_named(job: Job, ids: Collection[str]) -> Job:
    """An owner who names a recovery's rental knows of it, and may deploy beside it."""
    return job.with_starts(recovered_on=()) if set(ids) & set(job.starts.recovered_on) else job


def call_off(job: Job, why: str, now: datetime) -> Job:
    if (run := job.next_run) is None:
        return job
    if job.state in RESTING:
        job = job.replace(reason=f"it {run.what}, and is not run again, since {why}")
    message = f"The guard will not run job {job.id} again by itself, since {why}."
    return job.with_starts(next_run=None).with_event("recovery_called_off", now, message)


def left_today(job: Job, now: datetime) -> int:
    most = job.terms.recover.max_per_day if job.terms.recover else 0
    return most - sum(now - at < DAY for at in job.starts.recovered_at)


def count(job: Job, run: NextRun, now: datetime) -> Job:
    recent = (at for at in job.starts.recovered_at if now - at < DAY)
    job = job.with_starts(recovered_at=(*recent, now))
    return job.with_starts(next_run=run.replace(is_counted=True))


def note_failure(
    job: Job, account: str, why: str, clock: Clock, now: datetime, *, has_billed: bool = False
) -> Job:
    """Goes on to the next account, or the next round. A try that cost money counts by itself."""
    if (run := job.next_run) is None:
        return job
    errors, is_counted = run.errors | {account: why}, run.is_counted and not has_billed
    run = run.replace(errors=errors, is_counted=is_counted, at=now)
    if run.tries:
        return job.with_starts(next_run=run)
    said = "; ".join(f"on {name}, {error}" for name, error in errors.items())
    if run.cause == "move" or now + NEXT_ROUND_AFTER > run.since + GIVE_UP_AFTER:
        return give_up(job, said, clock, now)
    job = job.with_starts(next_run=run.replace(rounds=run.rounds + 1, at=now + NEXT_ROUND_AFTER))
    if run.rounds:
        return job
    return job.with_event(
        "recovery_delayed",
        now,
        f"Job {job.id} {run.what}. It cannot be run again yet: {said}. The guard tries every "
        f"{say_span(NEXT_ROUND_AFTER)}, until {say_time(run.since + GIVE_UP_AFTER)}.",
        alert="normal",
        remedies=[advice.offer("To follow it", advice.why(job))],
    )


def give_up(job: Job, why: str, clock: Clock, now: datetime) -> Job:
    """This event tells of a move that was asked for, and the finding `lost` of all else."""
    if (run := job.next_run) is None:
        return job
    job = job.with_starts(next_run=None, is_stranded=run.cause == "reclaim").replace(
        reason=f"it {run.what}, and could not be run again ({why})"
    )
    intact = " Its snapshots are intact." if job.snapshots.kept else ""
    return job.with_event(
        "move_failed" if run.cause == "move" else "recovery_failed",
        now,
        f"Job {job.id} {run.what}. The guard could not run it again: {why}.{intact}",
        alert="normal" if run.cause == "move" else "none",
        remedies=[job_advice.go_on(job, clock, now)],
    )


def is_overdue(job: Job, now: datetime) -> bool:
    """Returns whether the job has been down for long with nobody told, as under the hold."""
    run = job.next_run
    is_down = not job.billing and (job.state in RESTING or job.resume is not None)
    return bool(run and is_down and not run.rounds and now - run.since > TELL_AFTER)


def succeed(job: Job, now: datetime) -> Job:
    """Ends a resume that leaves the job running, with the one notice of a recovery or a move."""
    run, origin, job = job.next_run, job.origin, origins.arrive(job)
    if run is None and origin is None:
        return job
    where = f"{job.account}, in {say_some([rental.id for rental in job.billing])}"
    evidence: dict[str, Any] = {"from_account": origin.account if origin else job.account}
    if run is None or run.cause == "move":
        message = f"Job {job.id} has moved to {where}.{origins.say_left(origin)}"
        return job.with_event(
            "moved", now, message, remedies=origins.close_left(origin), **evidence
        )

    if job.resume and job.resume.way != "owner":
        job = job.with_starts(recovered_on=tuple(rental.id for rental in job.billing))
    work, lost = _say_work_lost(job, run, has_old_disk=bool(origin and origin.pods))
    work += _say_missing(job)
    more = max(left_today(job, now), 0)
    return job.with_event(
        "recovered",
        now,
        f"Job {job.id} {run.what}. It runs again on {where}, after {say_span(now - run.since)}. "
        f"{work}{origins.say_left(origin)} Recoveries left within a day: {more}.",
        alert="normal",
        remedies=[advice.offer("If it was meant to end, finish it. To see it", advice.why(job))],
        lost_seconds=None if lost is None else lost // SECOND,
        **evidence,
    )


def _say_work_lost(job: Job, run: NextRun, *, has_old_disk: bool) -> tuple[str, timedelta | None]:
    point, sources = archives.restore_point(job), archives.sources(job).values()
    if any(rental.earlier_seconds and rental.stop_keeps_all for rental in job.billing):
        return "It has all the files that it had.", None
    if any(rental.earlier_seconds and rental.has_disk for rental in job.billing):
        rest = f"restored from snapshot {point.id}" if point else "lost"
        return f"It has the volume disk that it had, and the rest was {rest}.", None
    newer = " Its old disk may hold that work." * has_old_disk
    if point is None:
        volume = " but for its network volume" * any(each.has_volume for each in job.billing)
        return f"There is no snapshot, so it has started empty{volume}.{newer}", None
    if job.snapshots.closed_over == point.id and run.cause == "reclaim":
        return f"It was saved first, in snapshot {point.id}, so no work was lost.", timedelta(0)
    lost = max(run.since - point.created_at, timedelta(0))
    flaw = next(filter(None, (saves.say_flaw(each.archive) for each in sources)), None)
    notes = (f"When that was taken, {flaw}." * bool(flaw), saves.say_newer(job, point))
    return (
        f"It was restored from snapshot {point.id}, of {say_time(point.created_at)}, so up to "
        f"{say_span(lost)} of work was lost.{newer}{''.join(f' {n}' for n in notes if n)}"
    ), lost


def _say_missing(job: Job) -> str:
    said, mounted = "", {volume for rental in job.billing for volume in rental.volumes}
    lost = (rental for rental in job.rentals if rental.id in job.stops.last_running)
    if volumes := sorted({volume for rental in lost for volume in rental.volumes} - mounted):
        said += f" It no longer mounts network volume {say_some(volumes)}, which keeps its files."
    here = {name_of(str(agent.member)) for agent in members.present(job)}
    gone = (each for each in archives.vacated(job) if name_of(each) not in here)
    if saved := [each for each in gone if archives.source(job, each)]:
        said += (
            f" It runs without member {say_some(saved)}, which ended earlier and is still saved."
        )
    return said
