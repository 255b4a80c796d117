"""What an agent's report does to its job, and the orders that the agent gets back."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from leaseguard.budgets.rules import limits
from leaseguard.jobs.rules import resumes, states
from leaseguard.jobs.rules.saving import restores, routines, saves, snapshots
from leaseguard.model.activity import Saving
from leaseguard.model.agent import AgentSeen, Deadline, Orders, Report, SnapshotOrder
from leaseguard.model.job import Job
from leaseguard.model.times import MINUTE, SECOND, Clock
from leaseguard.snapshots.rules import members
from leaseguard.snapshots.rules.archives import Source
from leaseguard.workloads.rules import failures, reports

# The agent waits this long past a limit, so that the guard acts first.
AFTER_THE_GUARD = 20 * SECOND
# Under the hold, each answer puts the agent's deadline at least this far ahead.
UNDER_HOLD = 15 * MINUTE
NOTE_LIFE_EVERY = 10 * MINUTE
_AGENTS_KEPT = 100
_BUSY = SECOND

# A released rental is no longer the job's, so these orders cancel all earlier ones.
STAND_DOWN = Orders(
    interval_seconds=3600,
    deadline=Deadline(in_seconds=None, ending="stop"),
    hold=False,
    snapshot=None,
)
# The job runs elsewhere, so a workload here would be a second copy.
STAY_IDLE = STAND_DOWN.replace(interval_seconds=30, hold=True, asks_first=True)
STOP_NOW = Deadline(in_seconds=0, ending="stop")

# A job's limits could at once end an old pod that has just got the job's mark, so the pod's
# deadline waits for the next pass.
PUT_OFF = Deadline(in_seconds=UNDER_HOLD.total_seconds(), ending="stop")


class Restore(NamedTuple):
    id: str
    source: Source
    mode: Literal["replace", "fill"]
    paths: tuple[str, ...]


def hear(
    job: Job, report: Report, held: bool, clock: Clock, now: datetime, *, came_used: bool = False
) -> Job:
    before = job.agents.get(report.key)
    job = job.with_agent(before or _first_heard(job, report, now).replace(came_used=came_used))
    job = _hear_work(job, report, now)
    if job.paths:
        job = _hear_member(job, report, before, clock, now)
    elif not job.traits.dates_ends and report.boot != job.agents[report.key].boot:
        job = job.with_agent(job.agents[report.key].replace(boot=report.boot, boot_since=now))
    if not job.paths:
        job = resumes.check(job, clock, now)
    deadline = _deadline_at(job, report.rental, held, clock, now)
    if report.phase == "ending" and not job.is_billing(report.rental):
        deadline = now  # The answer sets no deadline, so the agent will go on to end its rental.
    seen = job.agents[report.key].replace(
        heard_at=now, complaints=report.complaints, deadline_at=deadline
    )
    if (report.phase == "held" and report.snapshot) or _is_closing(job, report.rental):
        seen = seen.replace(frozen_boot=report.boot)
    if before:
        return job.with_agent(seen if _is_news(before, seen) else before)
    job = _forget_some(job.with_agent(seen))
    return job.with_event("agent_heard", now, f"The agent of {seen} has reported.")


def orders(
    job: Job, report: Report, held: bool, clock: Clock, now: datetime, *, is_taken: bool = False
) -> Orders:
    """Returns the agent's orders.

    If `is_taken`, another job has the rental, so this job sets it no deadline.
    """
    agent, rental = job.agents[report.key], job.rental(report.rental)
    deadline = STAND_DOWN.deadline if is_taken else None
    if rental and rental.state == "billing" and job.traits.deadline_by == "agent":
        at = _deadline_at(job, report.rental, held, clock, now)
        deadline = Deadline(
            in_seconds=None if at is None else (at - now).total_seconds(),
            ending="stop" if rental.has_disk else "terminate",
        )
    is_barred = not (held or is_taken) and _is_barred(job, report, clock, now)
    if is_barred and job.traits.deadline_by == "agent":
        is_diskless = rental is not None and rental.is_instance and not rental.has_disk
        may_erase = job.terms.limit_wins and is_diskless
        deadline = Deadline(in_seconds=0, ending="terminate" if may_erase else "stop")

    snapshot = _snapshot_order(job, report, clock, now)
    is_over = is_barred or _is_closing(job, report.rental) or _outlives_its_close(job, report)
    is_unplaced = bool(job.paths) and (agent.member is None or _awaits_a_look(job, report))
    return Orders(
        interval_seconds=_interval(
            job, report, is_unplaced or is_barred, clock, now
        ).total_seconds(),
        deadline=deadline,
        hold=(snapshot is not None and not snapshot.live) or is_over or is_unplaced,
        snapshot=snapshot,
        paths=job.paths,
        asks_first=bool(job.terms.recover and job.every and job.traits.starts_by_itself),
        stays=job.stays_exited,
        exited=agent.work.exited_at is not None
        and not (rental and reports.is_crowded(job, rental)),
        restore_due=is_unplaced or restores.source_of(job, agent) is not None,
    )


def restore(job: Job, report: Report, now: datetime) -> Restore | None:
    """Returns what the agent must restore before its workload starts, or None if nothing."""
    agent = job.agents[report.key]
    is_waiting = (
        report.phase == "held" and not report.snapshot and agent.started_boot != report.boot
    )
    source = restores.source_of(job, agent)
    if source is None or not (is_waiting or report.phase in ("booting", "restoring", "ending")):
        return None
    if _awaits_a_look(job, report):
        return None
    paths = source.archive.paths
    if restores.replaces(job, agent, now):
        # An agent replaces its paths only once for each id, and a snapshot can be needed again.
        again = f"-{job.resume.id}" if job.resume and agent.rental in job.resume.pods else ""
        return Restore(source.snapshot.id + again, source, "replace", paths)
    if report.revision < 2:  # An older agent would put an old journal beside a newer database.
        paths = tuple(path for path in paths if path in job.paths)
    return Restore(source.snapshot.id, source, "fill", paths) if paths else None


def is_worth_a_read(job: Job, report: Report) -> bool:
    """Returns whether this is the first report from a run that no read has shown."""
    rental = job.rental(report.rental)
    is_restart = rental is not None and rental.state == "stopped" and report.uptime_seconds < 2
    is_first = report.key not in job.agents or (is_restart and report.phase == "booting")
    return is_first and not job.is_billing(report.rental)


def _is_barred(job: Job, report: Report, clock: Clock, now: datetime) -> bool:
    """Returns whether the workload must not start, since a hard limit ends its rental at once."""
    if report.phase in ("running", "beside") or report.snapshot or job.collection or job.resume:
        return False
    if (rental := job.rental(report.rental)) and rental.state == "billing":
        plan = limits.plan_for(job, rental, clock, now)
        return bool(plan and plan.hard_at and plan.hard_at <= now)

    room = limits.room_usd(job, clock, now)
    is_spent = room is not None and room <= limits.least_room_usd(job) and job.terms.limit_wins
    return is_spent and job.state in ("budget_exceeded", "closing") and not job.starts.attempt_at


def _awaits_a_look(job: Job, report: Report) -> bool:
    uptime = report.uptime_seconds * SECOND
    has_started = report.phase in ("running", "beside")
    return not has_started and restores.awaits_a_look(job, job.agents[report.key], uptime)


def _first_heard(job: Job, report: Report, now: datetime) -> AgentSeen:
    """Returns a new agent's record.

    Its rental may hold work that was done with no agent, or under an agent of another name.
    """
    rental = job.rental(report.rental)
    used = any(report.rental in snapshot.rentals for snapshot in job.snapshots.kept)
    used = used or (rental is not None and rental.earlier_seconds > 0)
    is_alone = rental is not None and rental.is_instance
    here = (agent for agent in job.agents.values() if agent.rental == report.rental)
    if former := [agent for agent in here if is_alone or agent.name is None]:
        used = any(agent.has_run for agent in former)
    return AgentSeen(rental=report.rental, name=report.member, heard_at=now, has_run=used)


def _hear_work(job: Job, report: Report, now: datetime) -> Job:
    agent, work = job.agents[report.key], reports.hear(job, report, now)
    job = job.with_agent(agent.replace(work=work))
    if (order := job.stops.unused) and not job.is_stopping_to_save and work.is_measured:
        left = tuple(key for key in order.unconfirmed if key != agent.key)
        job = job.with_stops(unused=order.replace(unconfirmed=left) if work.quiet_since else None)
    elif order and agent.key in order.unconfirmed:
        job = job.with_stops(unused=None)

    if work.failures.times[-1:] > agent.work.failures.times[-1:]:
        how = "restarted" if report.exit_code is None else f"exited with {report.exit_code}"
        message = f"The workload of job {job.id} in {agent} has {how}."
        job = job.with_event("crashed", now, message, exit_code=report.exit_code)
        if job.terms.max_crashes:
            job = job.with_stops(failures=failures.add(job.stops.failures, now))
    if work.exited_at and not agent.work.exited_at:
        message = f"The command of job {job.id} in {agent} has exited with 0."
        job = _save_if_done(job.with_event("exited", now, message, rental=agent.rental), now)
    return job


def _save_if_done(job: Job, now: datetime) -> Job:
    """Saves a job whose work is all done. A snapshot would disturb any that still goes on."""
    is_free = job.state == "running" and not job.is_busy and job.terms.on_exit == "tell"
    is_done = all(agent.work.exited_at for agent in members.present(job))
    if job.terms.snapshot_method and is_free and is_done:
        job = snapshots.drop_pending(job, "its command exited meanwhile", now)
        return states.begin(job, Saving(cause="snapshot", due_at=now))
    return job


def _hear_member(
    job: Job, report: Report, before: AgentSeen | None, clock: Clock, now: datetime
) -> Job:
    if _outlives_its_close(job, report):
        return job
    job = restores.hear(members.hear(job, report, now), report, before, now)
    job = snapshots.check(saves.hear(job, report, now), clock, now)
    pending, save = job.pending_snapshot, saves.wanted_from(job, report)
    is_frozen = report.phase == "held" and save is not None and save.boot == report.boot
    if pending and save and is_frozen and report.snapshot and report.snapshot.id == pending.id:
        job = snapshots.still_frozen(job, pending.id, save.member, now)
    return resumes.check(job, clock, now)


def _outlives_its_close(job: Job, report: Report) -> bool:
    """Returns whether the report comes from a frozen container whose rental was closed.

    A provider can show a rental closed, or even started again, before the container has ended.
    """
    is_over = job.state == "resuming" or not job.is_billing(report.rental)
    return is_over and job.agents[report.key].frozen_boot == report.boot


def _is_news(before: AgentSeen, seen: AgentSeen) -> bool:
    was, deadline = before.deadline_at or before.heard_at, seen.deadline_at or before.heard_at
    return (
        seen.heard_at - before.heard_at >= NOTE_LIFE_EVERY
        or before != seen.replace(heard_at=before.heard_at, deadline_at=before.deadline_at)
        or (before.deadline_at is None) != (seen.deadline_at is None)
        or abs(deadline - was) > max(abs(deadline - seen.heard_at) / 20, MINUTE)
    )


def _forget_some(job: Job) -> Job:
    """Drops the agents over the limit: those of ended rentals first, and never the newest."""
    ended = {rental.id for rental in job.rentals if rental.state == "ended"}
    keys = sorted(list(job.agents)[:-1], key=lambda key: job.agents[key].rental not in ended)
    dropped = keys[: max(len(keys) - _AGENTS_KEPT, 0)]
    return job.replace(agents={key: each for key, each in job.agents.items() if key not in dropped})


def _snapshot_order(job: Job, report: Report, clock: Clock, now: datetime) -> SnapshotOrder | None:
    pending, save, method = (
        job.pending_snapshot,
        saves.wanted_from(job, report),
        job.terms.snapshot_method,
    )
    if not (pending and save and method) or saves.is_over(pending, save):
        return None
    if save.boot not in (None, report.boot):
        return None
    plan = limits.plan(job, clock, now)
    left = min(pending.deadline, plan.hard_at if plan and plan.hard_at else pending.deadline) - now
    # A workload that is slow to stop must leave time for the upload.
    stop = max(min(method.timeout, left * 0.75), timedelta(0))
    return SnapshotOrder(
        id=pending.id,
        paths=job.paths,
        stop_seconds=(method.timeout if job.in_routine else stop) // SECOND,
        live=job.in_routine,
        before=method.before,
    )


def _interval(job: Job, report: Report, is_waiting: bool, clock: Clock, now: datetime) -> timedelta:
    """Returns the wait until the next report. Each costs money, so a quiet job reports seldom."""
    if job.is_stopping_to_save or job.state in ("pausing", "resuming") or is_waiting:
        return 2 * _BUSY
    interval = min(report.uptime_seconds / 4, members.SLOWEST_AGENT / SECOND) * SECOND
    if (routine := routines.report_within(job, now)) is not None:
        interval = min(interval, routine)
    plan = limits.plan(job, clock, now)
    if plan and plan.pause_at:
        due_at = max(plan.pause_at, snapshots.retry_at(job) or plan.pause_at)
        interval = min(interval, due_at - now + _BUSY)
    return max(interval, 2 * _BUSY)


def hold_matters(job: Job, report: Report, clock: Clock, now: datetime) -> bool:
    """Returns whether the hold could change the orders.

    The hold only keeps an agent from ending its rental.
    """
    has_deadline = _deadline_at(job, report.rental, False, clock, now) is not None
    return has_deadline or _is_barred(job, report, clock, now)


def _deadline_at(
    job: Job, rental_id: str, held: bool, clock: Clock, now: datetime
) -> datetime | None:
    rental = job.rental(rental_id)
    if job.traits.deadline_by != "agent" or rental is None or rental.state != "billing":
        return None
    plan = limits.plan_for(job, rental, clock, now)
    if plan is None or plan.hard_at is None:
        return None
    at = max(plan.limit_at, plan.hard_at) + AFTER_THE_GUARD
    return max(at, now + UNDER_HOLD) if held else at


def _is_closing(job: Job, rental_id: str) -> bool:
    """Returns whether the guard has committed to close, so that new writes would not be saved."""
    return bool(job.paths) and job.is_closing(rental_id)
