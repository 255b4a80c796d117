"""What is restored each time a workload starts, however its rental came.

An agent asks for its archive whenever it boots. `hook_restores` has the rules for hooks.
"""

from datetime import datetime, timedelta

from leaseguard.jobs.rules.saving import images, saves
from leaseguard.model import advice
from leaseguard.model.account import Reading
from leaseguard.model.agent import AgentSeen, Report, RestoreReport
from leaseguard.model.event import Alert
from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.rental import RentalRecord
from leaseguard.model.snapshot import MAIN
from leaseguard.model.times import HOUR, MINUTE, SECOND, say_span, say_time
from leaseguard.snapshots.rules import archives, history, members
from leaseguard.snapshots.rules.archives import Source

WORKED_ON_AFTER = 10 * MINUTE  # A rental that has run this long unrestored may hold new work.
UNRESTORED = "the workload started before it was restored"
_WARN_EVERY = HOUR  # A crash loop restores at every boot.


def await_all(job: Job) -> Job:
    """Marks each saved member as awaited, so that the job is whole only once all are restored."""
    saved = archives.sources(job)
    agents = {key: a.replace(restored=False, restore_error=None) for key, a in job.agents.items()}
    awaited = tuple(name for name, each in saved.items() if job.hook or each.archive.filled)
    # A member whose pod was stopped earlier comes back on that disk, which may be newer.
    homes = {agent.rental for agent in agents.values() if agent.member in awaited}
    stopped = (each.id for each in job.rentals if each.state == "stopped" and each.id in homes)
    last = tuple(dict.fromkeys((*job.stops.last_running, *stopped)))
    return (
        job.with_snapshots(awaited=awaited, hook_restore=None, routine=None)
        .replace(agents=agents)
        .with_stops(last_running=last)
    )


def await_the_rest(job: Job) -> Job:
    """Awaits each saved member, except those already restored on a rental not yet seen."""
    early = {agent.key: agent for agent in restored_early(job)}
    back = {name for agent in early.values() for name in (agent.member, agent.inherits)}
    job = await_all(job)
    awaited = tuple(member for member in job.snapshots.awaited if member not in back)
    return job.with_snapshots(awaited=awaited).replace(agents=job.agents | early)


def restored_early(job: Job) -> list[AgentSeen]:
    seen = {rental.id for rental in job.rentals if rental.state not in ("named", "waiting")}
    return [agent for agent in job.agents.values() if agent.restored and agent.rental not in seen]


def accept(job: Job) -> Job:
    """Takes what is on disk as the job's state, though some of it may not have been restored."""
    agents = {key: agent.replace(started_empty=False) for key, agent in job.agents.items()}
    rentals = tuple(each.replace(unrestored=False, restore_error=None) for each in job.rentals)
    return job.with_snapshots(awaited=(), hook_restore=None).replace(agents=agents, rentals=rentals)


def source_of(job: Job, agent: AgentSeen) -> Source | None:
    found = archives.source(job, agent.member, agent.inherits) if agent.member else None
    return found if found and found.archive.filled else None


def awaits_a_look(job: Job, agent: AgentSeen, uptime: timedelta) -> bool:
    """Returns whether the restore must wait for a read of the pod.

    Only a read shows whether a pod has a network volume, or an old disk with other work.
    """
    is_due = not agent.started_boot and source_of(job, agent) is not None
    return is_due and _is_unseen_pod(job, agent) and uptime < members.TIME_TO_BE_SEEN


def replaces(job: Job, agent: AgentSeen, now: datetime) -> bool:
    """Returns whether the restore replaces the paths.

    A disk that may be newer than the snapshot is only filled in.
    """
    resume, rental = job.resume, job.rental(agent.rental)
    if _is_unseen_pod(job, agent):
        return False
    if rental and is_rolled_back(job, rental) and not agent.restored:
        return True
    if agent.has_run or agent.came_used or (rental and (rental.has_volume or rental.came_used)):
        return False
    if resume and (resume.way != "owner" or rental is None):
        return True
    since = rental.running_since if rental else None
    is_worked_on = (agent.boot_since or now) - (since or now) > WORKED_ON_AFTER
    return not (is_worked_on or (rental and rental.by_hand and not job.snapshots.closed_over))


def may_hold_other_work(record: RentalRecord | None, reading: Reading, now: datetime) -> bool:
    """Returns whether a lease that is not the job's may have been used for other work.

    A lease counts as new if passes are up to date and none has seen it.
    """
    if record is None or record.seen is None:
        return not reading.is_fresh(now) or bool(record and record.job)
    started_at = reading.clock.time_at(record.seen.started) if record.seen.started else now
    return record.job is not None or now - started_at > WORKED_ON_AFTER


def hear(job: Job, report: Report, before: AgentSeen | None, now: datetime) -> Job:
    agent, result = job.agents[report.key], report.restore
    source = source_of(job, agent)
    if report.boot == agent.boot and not members.has_twin(agent, now):
        report = images.with_wiped_as_empty(report, agent)
        job = job.with_agent(agent := images.note(agent, report, is_saved=source is not None))
    is_new = agent.started_boot != report.boot == agent.boot and not members.has_twin(agent, now)
    began = now - report.uptime_seconds * SECOND
    # The first release stored no boot ids, so a boot that it has already heard is not new.
    if is_new and before and before.boot is None and before.has_run and began < before.heard_at:
        is_new = bool(job.snapshots.awaited)
        job = job if is_new else job.with_agent(agent.replace(started_boot=report.boot))
    if is_new and result and result.state == "failed":
        job = job.with_agent(agent.replace(restore_error=f"the restore failed ({result.error})"))
    elif is_new and result and source:
        job = _restored(job, agent, report, result, source, now)
    elif is_new and report.phase == "running":
        job = _started(job, agent, report, source, began, now)
    agent = job.agents[report.key]
    worked = report.phase == "running" or (report.phase == "held" and report.snapshot is not None)
    if worked and not (job.resume and agent.restore_error):
        return job.with_agent(agent.replace(has_run=True))
    return job


def follow_rental(job: Job, old: JobRental, new: JobRental) -> Job:
    if old.state == "billing" and new.state == "stopped" and job.resume is None:
        # The pod may have run without its agent. A verified close resets `has_run`.
        own = {k: a.replace(has_run=True) for k, a in job.agents.items() if a.rental == new.id}
        job = job.replace(agents=job.agents | own)
    return job


def _is_unseen_pod(job: Job, agent: AgentSeen) -> bool:
    rental = job.rental(agent.rental)
    return job.traits.restarts_under_same_id and (rental is None or rental.state == "named")


def is_rolled_back(job: Job, rental: JobRental) -> bool:
    """Returns whether the owner's rollback to a named snapshot covers this rental's disks."""
    resume = job.resume
    if resume is None or not resume.rolls_back or rental.id in resume.old:
        return False
    known = (each for each in job.rentals if each.id in (*resume.old, *resume.pods))
    volumes = {volume for each in known for volume in each.volumes}
    return rental.id in resume.pods or (not rental.came_used and volumes >= set(rental.volumes))


def _is_foreign(job: Job, agent: AgentSeen, source: Source) -> bool:
    """Returns whether any files in the agent's paths came from outside the saved state.

    Call this before the agent's `started_boot` is set.
    """
    own, saved_on = job.rental(agent.rental), source.rental
    if agent.started_boot is not None or agent.rental == saved_on:
        return False
    if own and own.has_volume and (saved := job.rental(saved_on or "")) and saved.has_volume:
        return not set(own.volumes) >= set(saved.volumes)
    here = (each for each in job.agents.values() if each.rental == agent.rental and each.replaced)
    renamed = (each for each in here if each.name is None or (own and own.is_instance))
    return all(each.started_boot is None for each in renamed)


def _unrestored(job: Job, agent: AgentSeen, report: Report, source: Source) -> set[str]:
    """Returns the saved paths that no earlier boot has restored, or that were wiped since."""
    saved, earlier = source.archive.filled & set(job.paths), report.restored_before
    # A pod that is started again may be due for a rollback to the snapshot that it once had.
    is_reused = job.resume is not None and agent.rental in job.resume.pods
    if earlier is None or earlier.id != source.snapshot.id or is_reused:
        return saved
    return saved - set(earlier.written or ()).difference(report.empty_at_start or ())


def _restored(
    job: Job, agent: AgentSeen, report: Report, result: RestoreReport, source: Source, now: datetime
) -> Job:
    snapshot = next((s for s in job.snapshots.kept if result.id.startswith(s.id)), source.snapshot)
    source, is_awaited = (
        source._replace(snapshot=snapshot),
        source.archive.member in job.snapshots.awaited,
    )
    is_replaced, written = replaces(job, agent, now), result.written
    is_whole = is_awaited and job.snapshots.closed_over == snapshot.id
    # An agent of the first release does not say which paths it has filled.
    unwritten = _unrestored(job, agent, report, source) - set(written or ())
    kept = [] if is_replaced and written is None else sorted(unwritten)
    is_foreign, boot = bool(kept) and _is_foreign(job, agent, source), report.boot
    # An earlier boot, of which the guard never heard, may have filled paths that were empty.
    is_unrestored = is_foreign or not set(kept).isdisjoint(report.empty_at_start or ())
    if is_foreign and _is_added(job, agent):
        return _add_member(job, agent.replace(started_boot=boot), now)
    started_empty = is_unrestored or (agent.started_empty and not is_replaced)
    job = _arrive(job, agent.replace(started_boot=boot, started_empty=started_empty), source)
    who = _who(job, agent)
    if is_unrestored:
        return job  # The `empty_start` finding reports this.
    if is_replaced or not agent.has_run:
        if kept and written is not None:
            found = f"{who} keeps the files that it found in {kept[0]}, and was otherwise restored"
            return tell(job, found, source, is_whole and agent.rental in snapshot.rentals, now)
        here = members.sharing(job, agent)
        if other := next(
            (a for a in here if source.archive.member in (a.member, a.inherits)), None
        ):
            guess = f"{who} and {other} both got one archive, which may be another's,"
            return tell(job, guess, source, False, now)
        return tell(job, f"{who} was restored", source, is_whole, now)
    if written == ():
        return job
    if _was_warned(agent, now):
        is_whole = True
    else:
        job = job.with_agent(job.agents[agent.key].replace(warned_at=now))
    lost = ", ".join(written) if written else "any path that a restart had wiped"
    return tell(job, f"{who} has restarted, and {lost} was rolled back", source, is_whole, now)


def _started(
    job: Job,
    agent: AgentSeen,
    report: Report,
    source: Source | None,
    began: datetime,
    now: datetime,
) -> Job:
    """Handles a workload that has started with no restore."""
    empty, is_foreign = report.empty_at_start, source and _is_foreign(job, agent, source)
    agent = agent.replace(started_boot=report.boot)
    if source is None:
        return _started_unsaved(job.with_agent(agent), agent, empty, now)
    is_intact = empty is not None and not set(empty) & source.archive.filled
    if is_intact and report.restored_before and not _unrestored(job, agent, report, source):
        return _arrive(job, agent, source)
    if is_intact and is_foreign and _is_added(job, agent):
        return _add_member(job, agent, now)
    if began < source.snapshot.created_at or (
        is_intact and not (is_foreign or replaces(job, agent, now))
    ):
        return _arrive(job, agent, source)
    if job.resume:
        return job.with_agent(agent.replace(restore_error=UNRESTORED))
    return job.with_agent(agent.replace(started_empty=True, restore_error=None))


def _started_unsaved(
    job: Job, agent: AgentSeen, empty: tuple[str, ...] | None, now: datetime
) -> Job:
    """Alerts if a member that is in no snapshot has lost state, or may be meant to have some."""
    is_empty = empty is not None and set(empty) >= set(job.paths)
    newest = archives.lineage(job)[:1]
    if not agent.earlier_boots and empty != () and (former := _saved_beside(job, agent)):
        return _tell_newcomer(job, agent, former, now)

    if agent.has_run:
        is_news = is_empty and bool(agent.earlier_boots)
    else:
        was_member = bool(newest) and (agent.name is None or agent.member in newest[0].members)
        is_news = was_member and empty != () and not archives.source(job, agent.member)
    if not is_news or _was_warned(agent, now):
        return job
    return job.with_agent(agent.replace(warned_at=now)).with_event(
        "started_empty",
        now,
        f"{_who(job, agent)} has started with nothing in {', '.join(job.paths)}. There is no "
        "snapshot of it, so anything that it had written there is lost.",
        alert="normal",
        remedies=[advice.offer("To save it from now on", advice.on_job("snapshot", job))],
        rental=agent.rental,
    )


def _saved_beside(job: Job, agent: AgentSeen) -> list[str]:
    """Returns the saved members of the agent's rental. The agent may be one of them, renamed."""
    here = (each for each in job.agents.values() if each.rental == agent.rental)
    return [str(each.member) for each in here if source_of(job, each)]


def _tell_newcomer(job: Job, agent: AgentSeen, former: list[str], now: datetime) -> Job:
    return job.with_event(
        "started_empty",
        now,
        f"{_who(job, agent)} is new, and has started with no saved state. If it is member "
        f"{' or '.join(former[:5])} under a new name, that member's files are not in it. They "
        "are only in the job's snapshots, and a service of the old name gets them back.",
        alert="normal",
        remedies=[advice.offer("To see its snapshots", advice.on_job("snapshots list", job))],
        rental=agent.rental,
    )


def _is_added(job: Job, agent: AgentSeen) -> bool:
    """Returns whether the agent is an extra member: the one that it inherits from still runs."""
    return any(each.member == agent.inherits for each in members.present(job) if each.member)


def _add_member(job: Job, agent: AgentSeen, now: datetime) -> Job:
    return job.with_agent(agent.replace(inherits=None)).with_event(
        "member_added",
        now,
        f"{_who(job, agent)} keeps the files that it came with, and does not get those of member "
        f"{agent.inherits}. No snapshot holds them yet.",
        alert="normal",
        remedies=[advice.offer("To save it", advice.on_job("snapshot", job))],
        rental=agent.rental,
    )


def _arrive(job: Job, agent: AgentSeen, source: Source) -> Job:
    awaited = tuple(
        member
        for member in job.snapshots.awaited
        if member not in (agent.member, source.archive.member)
    )
    return job.with_snapshots(awaited=awaited).with_agent(
        agent.replace(restored=True, restore_error=None)
    )


def _was_warned(agent: AgentSeen, now: datetime) -> bool:
    return agent.warned_at is not None and now - agent.warned_at < _WARN_EVERY


def _who(job: Job, agent: AgentSeen) -> str:
    member = "" if agent.member == MAIN else f"Member {agent.member} of "
    return f"{member}{'job' if member else 'Job'} {job.id} in {agent.rental}"


def tell(job: Job, what: str, source: Source, is_quiet: bool, now: datetime) -> Job:
    snapshot = source.snapshot
    flaw = saves.say_flaw(source.archive)
    notes = [
        ""
        if job.snapshots.closed_over == snapshot.id and is_quiet
        else "What it wrote later is not in it.",
        f"When it was taken, {flaw}." if flaw else "",
        saves.say_newer(job, snapshot),
    ]
    if newer := archives.passed_over(job, snapshot):
        job = history.pin(job, newer.id, now, history.PASSED_OVER_STAYS)
    is_told_later = job.next_run is not None and job.next_run.cause != "move"
    alert: Alert = "none" if (is_quiet and not flaw) or is_told_later else "normal"
    return job.with_event(
        "restored",
        now,
        f"{what} from snapshot {snapshot.id}, which is {say_span(now - snapshot.created_at)} "
        f"old, of {say_time(snapshot.created_at)}. {' '.join(filter(None, notes))}".strip(),
        alert=alert,
        remedies=[advice.offer("To see its snapshots", advice.on_job("snapshots list", job))],
        snapshot=snapshot.id,
        member=source.archive.member,
    )
