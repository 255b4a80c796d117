"""Findings about a job's state: its agents, its snapshots and its restores."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from leaseguard.budgets.rules import job_advice, limits, meters, stakes
from leaseguard.jobs.rules.saving import hook_restores, routines, saves
from leaseguard.model import advice
from leaseguard.model.activity import CLOSING_CAUSES, LIMITS
from leaseguard.model.agent import AgentSeen
from leaseguard.model.finding import Finding, FindingKind
from leaseguard.model.job import MEMBER, Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.remedy import Remedy, Step
from leaseguard.model.snapshot import SnapshotFailure
from leaseguard.model.stake import Saved, Stake
from leaseguard.model.times import MINUTE, Clock, format_duration, say_time
from leaseguard.model.values import say_some
from leaseguard.snapshots.rules import archives, members
from leaseguard.workloads.rules.verdicts import SILENT_AFTER


def findings(job: Job, can_write: bool, clock: Clock, now: datetime) -> Iterator[Finding]:
    if job.state not in ("running", "pausing") or not (job.agents or job.terms.snapshot_method):
        return
    if job.snapshots.failure:
        yield _snapshot_failed(job, job.snapshots.failure, can_write, clock, now)
    if gap := members.gap(job, now):
        yield _cannot_save(job, gap, clock, now)
    agents = members.present(job)
    # Each of these has a finding of its own.
    is_told = gap or archives.lacks_its_state(job) or any(each.started_empty for each in agents)
    if routines.is_stale(job, now) and not is_told:
        yield _stale_snapshot(job, agents, now)
    yield from _restores(job, agents, can_write, clock, now)
    for rental in job.billing:
        own = [agent for agent in agents if agent.rental == rental.id]
        if (own or job.paths) and (finding := _agent(job, rental, own, can_write, clock, now)):
            yield finding


def _snapshot_failed(
    job: Job, failure: SnapshotFailure, can_write: bool, clock: Clock, now: datetime
) -> Finding:
    plan = limits.plan(job, clock, now)
    ends_at = plan.hard_at if plan and failure.cause in LIMITS else None
    stake = Stake(fate="It bills until it is saved or closed.", erases=True, saved=_saved(job))
    if ends_at:
        stake = stakes.of_job(job, job.billing, "close")
        stake = stake.replace(fate=f"Its limit ends it all the same. {stake.fate}")
    is_raised = failure.cause in LIMITS and not (plan and plan.pause_at and plan.pause_at <= now)
    again = "pause" if failure.cause in CLOSING_CAUSES and not is_raised else "snapshot"
    why = f" It was to be paused, since {job.why(failure.cause)}." * (again == "pause")
    steps: list[Step] = []
    if run := failure.next_run:
        again, why = "snapshot", f" It {run.what}."
        if run.cause == "move":
            to = run.tries[0].account
            steps = [advice.run("move", job.id, "--account", to, job=job.id, account=to)]
        else:
            why += " The guard tries again to move it."
    remedies = [advice.offer("Once the cause is fixed", *steps or [advice.on_job(again, job)])]
    if failure.suspect:
        step = advice.on_job(again, job, accept=True)
        remedies.append(advice.offer("If the paths are as they should be", step))
    if failure.cause == "cap" and not is_raised:
        more = job_advice.raise_cap(job, meters.spent_usd(job, clock, now))
        remedies.append(advice.offer("To gain time", more))
    elif failure.cause == "runtime" and not is_raised:
        remedies.append(advice.offer("To gain time", job_advice.extend(job, now)))
    if can_write:
        remedies.append(job_advice.give_up(job, "To stop paying"))
    return _finding(
        "snapshot_failed",
        job,
        f"The snapshot of job {job.id} failed: {failure.error}.{why} It is still running.",
        remedies,
        now,
        stake=stake,
        urgent=failure.cause != "snapshot" and not is_raised,
        runs_out_at=ends_at,
        usd_per_hour=clock.hourly(meters.rate_usd(job)),
        cost_usd=meters.spent_usd(job, clock, now),
    )


def _stale_snapshot(job: Job, agents: list[AgentSeen], now: datetime) -> Finding:
    newest, failure = (
        routines.newest_sound(job),
        job.snapshots.routine and job.snapshots.routine.failure,
    )
    saves_under_way = job.pending_snapshot.saves if job.pending_snapshot else ()
    causes = [
        *(saves.say_too_old(agent) for agent in agents if not routines.is_able(agent)),
        failure and failure.error,
        *(save.waits_for for save in saves_under_way),
        job.is_busy and "it is due to be ended, and no routine snapshot is taken meanwhile",
        any(save.boot or not save.rental for save in saves_under_way) and "one is still under way",
    ]
    why = next(filter(None, causes), "its agent has not answered")
    since = f" since {say_time(newest.created_at)}" if newest else ""
    remedies = [advice.offer("Once the cause is fixed, they go on. To see them", _list(job))]
    if failure and failure.suspect:
        step = advice.on_job("snapshot", job, accept=True)
        note = "That stops the workload for a moment, and starts it again."
        remedies.append(advice.offer("If the paths are as they should be", step, note=note))
    return _finding(
        "stale_snapshot",
        job,
        f"Job {job.id} should be saved every {format_duration(job.every or MINUTE)}, and has had "
        f"no sound snapshot{since}: {why}.",
        remedies,
        now,
    )


def _cannot_save(job: Job, gap: str, clock: Clock, now: datetime) -> Finding:
    plan = limits.plan(job, clock, now)
    stake = stakes.of_job(job, job.billing, "close")
    fate = "No pause will close it."
    if plan and plan.hard_at:
        fate += f" At its limit, the guard saves what it can, and ends it. {stake.fate}"
    return _finding(
        "cannot_save",
        job,
        f"Job {job.id} cannot be saved whole: {gap}.",
        [
            advice.offer("Copy off what is not on a volume, since a change of image erases that."),
            advice.offer("To try it once that is fixed", advice.on_job("snapshot", job)),
        ],
        now,
        stake=stake.replace(fate=fate),
        urgent=bool(plan and plan.hard_at),
        runs_out_at=plan.hard_at if plan else None,
    )


def _restores(
    job: Job, agents: list[AgentSeen], can_write: bool, clock: Clock, now: datetime
) -> Iterator[Finding]:
    saved = Stake(
        fate="Its snapshots are intact.", erases=True, saved=Saved(at=archives.saved_at(job))
    )
    common = {"stake": saved, "urgent": True, "usd_per_hour": clock.hourly(meters.rate_usd(job))}
    accept = advice.offer("To keep it as it is", advice.on_job("snapshot", job, accept=True))
    if failed := [agent for agent in agents if agent.restore_error]:
        rental = job.rental(failed[0].rental)
        summary = (
            f"Job {job.id} has not started its workload in {say_some(list(map(str, failed)))}: "
            f"{failed[0].restore_error}. The agent keeps trying."
        )
        remedies = [advice.offer("Find the cause in its log, and fix it.")]
        if rental and can_write:
            is_idle = all(agent in failed for agent in agents if agent.rental == rental.id)
            close = job_advice.close if is_idle else job_advice.close_in_use
            remedies.append(close("To stop paying for it", job.account, rental, job))
        remedies.append(advice.offer("To see its snapshots", _list(job)))
        yield _finding("restore_failed", job, summary, remedies, now, **common)
    elif blank := hook_restores.failed(job):
        summary = (
            f"Job {job.id} runs in {say_some([each.id for each in blank])} without its saved "
            f"state: {blank[0].restore_error}."
        )
        remedies = [*_go_back(job, can_write, now), accept]
        if can_write and not archives.lacks_its_state(job):
            remedies = [
                job_advice.close_in_use("To go on without it", job.account, blank[0], job),
                accept,
            ]
        yield _finding("restore_failed", job, summary, remedies, now, **common)
    elif missing := _never_came(job, agents, now):
        summary = (
            f"Job {job.id} runs without {'members' if missing[1:] else 'member'} "
            f"{say_some(missing)}: no agent has come for that saved state."
        )
        bring = advice.offer(f"Start each under the agent, with pod_env and its own {MEMBER}.")
        yield _finding("restore_failed", job, summary, [bring, accept], now, **common)
    if empty := [str(agent) for agent in agents if agent.started_empty]:
        summary = (
            f"Job {job.id} runs in {say_some(empty)} without its saved state, since the guard was "
            "not reached at boot, or other files were in its paths already. Until you choose, a "
            "restore goes back to the last snapshot before that."
        )
        remedies = [*_go_back(job, can_write, now), accept]
        yield _finding("empty_start", job, summary, remedies, now, **common)


def _never_came(job: Job, agents: list[AgentSeen], now: datetime) -> list[str]:
    since = min((rental.running_since or now for rental in job.billing), default=now)
    if not job.paths or job.collection or now - since < members.TIME_TO_BOOT:
        return []
    came = {name for agent in agents for name in (agent.member, agent.inherits)}
    return [member for member in job.snapshots.awaited if member not in came]


def _go_back(job: Job, can_write: bool, now: datetime) -> list[Remedy]:
    if not can_write or members.gap(job, now) or any(each.has_volume for each in job.billing):
        return [advice.offer("To find the snapshot that you can download", _list(job))]
    pause, purpose = advice.on_job("pause", job), "To go back to its saved state"
    remedy = job_advice.redeploy(purpose, job, pause)
    if job.has_launch() or all(rental.can_stop for rental in job.billing):
        remedy = advice.offer(purpose, pause, advice.on_job("resume", job))
    kept = "What it holds now is kept only in that pause's snapshot, until newer ones displace it."
    return [remedy.replace(note=f"{remedy.note} {kept}".strip())]


def _agent(
    job: Job,
    rental: JobRental,
    agents: list[AgentSeen],
    can_write: bool,
    clock: Clock,
    now: datetime,
) -> Finding | None:
    quietest = min(agents, key=lambda agent: agent.heard_at, default=None)
    since = rental.running_since or now
    last = max(since, quietest.heard_at) if quietest else since
    where = {"subject": rental.id, "rental": rental.id}
    if now - last >= SILENT_AFTER:
        whose = f"the agent of {quietest.name}" if quietest and quietest.name else "its agent"
        remedies = [advice.offer("Read its logs at the provider.")]
        if can_write:
            remedies.append(job_advice.close_in_use("To stop paying", job.account, rental, job))
        remedies.append(_look(job))
        summary = (
            f"Job {job.id} pays for {rental.id}, and {whose} has given no sign of life since "
            f"{say_time(last)}. Silence alone closes nothing"
            f"{', and no pause can close it meanwhile' if job.paths else ''}."
        )
        hourly = clock.hourly(rental.rate_usd)
        # The `cannot_save` finding has already alerted for an agent that never reported.
        return _finding(
            "silent_agent",
            job,
            summary,
            remedies,
            now,
            usd_per_hour=hourly,
            quiet=not agents,
            **where,
        )
    if complaints := [text for agent in agents for text in agent.complaints][:5]:
        summary = f"The agent in {rental.id} of job {job.id} says: {'; '.join(complaints)}"
        fix = "Fix its image or its pod. Until then, its limit is kept only while the guard is up."
        return _finding("agent_unfit", job, summary, [advice.offer(fix), _look(job)], now, **where)
    return None


def _saved(job: Job) -> Saved:
    return archives.saved(job, {rental.id for rental in job.billing})


def _list(job: Job) -> Step:
    return advice.on_job("snapshots list", job)


def _look(job: Job) -> Remedy:
    return advice.offer("To see what is due", advice.why(job))


def _finding(
    kind: FindingKind, job: Job, summary: str, remedies: list[Remedy], now: datetime, **fields: Any
) -> Finding:
    return Finding(
        kind=kind,
        account=job.account,
        job=job.id,
        as_of=now,
        summary=summary,
        remedies=tuple(remedies),
        **{"subject": f"job:{job.id}"} | fields,
    )
