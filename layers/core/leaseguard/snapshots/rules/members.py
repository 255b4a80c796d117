"""Who a job's members are, and whether they account for all that a close would erase.

Each agent is a member: one service of a lease, or one pod. A member's archives are stored under a
name that outlives its rental. That is the agent's own name, or "main" if it has none, with ".2",
".3" and so on where several rentals use the same name.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from leaseguard.model.agent import AgentSeen, Report
from leaseguard.model.job import MEMBER, Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.snapshot import MAIN, MOST_MEMBERS, name_of
from leaseguard.model.times import MINUTE, SECOND
from leaseguard.snapshots.rules import archives

SLOWEST_AGENT = 2 * MINUTE  # The slowest agent waits this long between reports.
TIME_TO_BOOT = 15 * MINUTE
_LATE_REPORT = 15 * SECOND  # A report can take this long to arrive.
TIME_TO_BE_SEEN = 3 * MINUTE
_EARLIER_BOOTS_KEPT = 6


def present(job: Job) -> list[AgentSeen]:
    billing = {rental.id for rental in job.billing}
    return [each for each in job.agents.values() if each.rental in billing and not each.replaced]


def sharing(job: Job, agent: AgentSeen) -> list[AgentSeen]:
    """Returns the other agents on the same rental."""
    here = (each for each in job.agents.values() if each.rental == agent.rental)
    return [each for each in here if each.key != agent.key and not each.replaced]


def hear(job: Job, report: Report, now: datetime) -> Job:
    agent = job.agents[report.key].replace(
        beside=report.phase == "beside", revision=report.revision
    )
    if agent.replaced:
        agent = agent.replace(replaced=False, boot_since=now)
    is_new_boot = report.boot != agent.boot
    agent = _follow_boot(agent, report.boot, now)
    # A new boot learns its paths from the guard, so it cannot count its volumes at first.
    if report.volumes is not None or report.revision < 2:
        agent = agent.replace(volumes=report.volumes)
    job = job.with_agent(agent)
    if is_new_boot:
        job = _make_room(job, agent)
    return _name_member(job, agent, report.uptime_seconds, now)


def follow_rental(job: Job, old: JobRental, new: JobRental) -> Job:
    """Marks the agents as replaced after a new manifest, which may drop or rename services."""
    if old.manifest_hash in (None, new.manifest_hash):
        return job
    return _replace(job, (agent for agent in job.agents.values() if agent.rental == new.id))


def gap(job: Job, now: datetime) -> str | None:
    """Returns why no pause could close the job now, or None. Agents are given time to boot."""
    if not job.paths:
        return None
    agents = job.agents.values()
    by_rental = _by_rental(a for a in agents if not a.replaced or now - a.heard_at < TIME_TO_BOOT)
    for rental in job.billing:
        own, since = by_rental[rental.id], max(rental.running_since or now, job.created_at)
        has_booted = now - since >= TIME_TO_BOOT or len(own) >= rental.containers
        if has_booted and (why := _uncovered(rental, own)):
            return why
    return _unfit(present(job), now)


def unaccounted(job: Job, now: datetime) -> str | None:
    """Returns what `gap` does, with no time to boot, for the moment when a snapshot is judged."""
    agents = present(job)
    by_rental = _by_rental(agents)
    uncovered = (_uncovered(rental, by_rental[rental.id]) for rental in job.billing)
    return _unfit(agents, now) or next(filter(None, uncovered), None)


def may_hear_more(job: Job, now: datetime) -> bool:
    """Returns whether a container could have an agent that has not had its turn to report."""
    by_rental = _by_rental(present(job))
    for rental in job.billing:
        agents = by_rental[rental.id]
        since = max((agent.boot_since or now for agent in agents), default=now)
        if len(agents) < rental.containers and now - since < SLOWEST_AGENT + _LATE_REPORT:
            return True
    return False


def has_twin(agent: AgentSeen, now: datetime) -> bool:
    return agent.twin_at is not None and now - agent.twin_at < 3 * SLOWEST_AGENT


def _follow_boot(agent: AgentSeen, boot: str, now: datetime) -> AgentSeen:
    """Follows the agent to a new boot. If an ended boot reports again, there are two containers."""
    if boot == agent.boot:
        return agent
    if boot in agent.earlier_boots:
        if now - (agent.boot_since or now) <= _LATE_REPORT:
            return agent
        agent = agent.replace(twin_at=now)
    earlier = (each for each in (agent.boot, *agent.earlier_boots) if each not in (None, boot))
    return agent.replace(
        boot=boot, boot_since=now, earlier_boots=tuple(earlier)[:_EARLIER_BOOTS_KEPT]
    )


def _make_room(job: Job, agent: AgentSeen) -> Job:
    """Marks the agents that this one may have replaced, since a new image can rename an agent.

    An agent that is still there will report again.
    """
    others = [a for a in job.agents.values() if a.rental == agent.rental and a.key != agent.key]
    rental = job.rental(agent.rental)
    is_alone = rental is not None and rental.is_instance
    return _replace(job, (other for other in others if is_alone or other.name is None))


def _replace(job: Job, agents: Iterable[AgentSeen]) -> Job:
    gone = {agent.key: agent.replace(replaced=True) for agent in agents}
    return job.replace(agents=job.agents | gone) if gone else job


def _name_member(job: Job, agent: AgentSeen, uptime_seconds: int, now: datetime) -> Job:
    others = [each for each in job.agents.values() if each.key != agent.key]
    taken = {each.member for each in others if _is_live(job, each, now)}
    own = agent.name or MAIN
    if agent.member is None:
        saved = _saved_as(job, agent)
        # The guard can tell which of several members this agent replaces only after a pass has read
        # their rentals.
        own_rental = job.rental(agent.rental) if job.is_billing(agent.rental) else None
        is_listed = own_rental is not None and own_rental.seen_until is None
        is_early = not is_listed and uptime_seconds * SECOND < TIME_TO_BE_SEEN
        if len(saved) > 1 and is_early:
            return job
        agent = _choose(job, agent, saved, taken, now)
    elif agent.inherits and name_of(agent.inherits) == own and agent.inherits not in taken:
        if job.pending_snapshot or any(agent.member in each.members for each in job.snapshots.kept):
            return job
        # The member that this agent replaced has ended, so the agent takes its name.
        agent = agent.replace(member=agent.inherits, inherits=None)
    else:
        return job
    former = {each.key: each.replace(member=None) for each in others if each.member == agent.member}
    return job.replace(agents=job.agents | former).with_agent(agent)


def _saved_as(job: Job, agent: AgentSeen) -> list[str]:
    """Returns the saved members that the agent may be, or just the one saved on its own rental."""
    own, saved = agent.name or MAIN, archives.sources(job)
    older = {m: found for m in archives.vacated(job) if (found := archives.source(job, m))}
    alike = {m: found for m, found in (saved | older).items() if name_of(m) == own}
    here = [m for m, found in alike.items() if found.rental == agent.rental]
    if alike or (agent.name and archives.source(job, own)):
        return here[:1] or sorted(alike, key=lambda m: not _ran_last(job, m)) or [own]
    # A member is the same one when it gains or loses a name, if only one can be meant.
    meant = [member for member in saved if MAIN in (own, name_of(member))]
    return (
        meant if len(meant) == 1 and all(a.member != meant[0] for a in sharing(job, agent)) else []
    )


def _ran_last(job: Job, member: str) -> bool:
    return any(
        a.member == member and a.rental in job.stops.last_running for a in job.agents.values()
    )


def _choose(
    job: Job, agent: AgentSeen, saved: list[str], taken: set[str | None], now: datetime
) -> AgentSeen:
    own = agent.name or MAIN
    if free := [member for member in saved if name_of(member) == own and member not in taken]:
        found = archives.source(job, free[0])
        # The member's last sound archive may be from before it had a name.
        is_flawed = found is not None and found.archive.flaw is not None
        return agent.replace(member=free[0], inherits=MAIN if is_flawed and agent.name else None)
    names = (own if number == 1 else f"{own}.{number}" for number in itertools.count(1))
    member = next(name for name in names if name not in taken)
    # If several saved members all still bill, the agent can only be meant to replace a silent one.
    by_silence = sorted(job.agents.values(), key=lambda each: each.heard_at)
    silent = (a.member for a in by_silence if a.member in saved and now - a.heard_at > TIME_TO_BOOT)
    return agent.replace(
        member=member, inherits=saved[0] if len(saved) == 1 else next(silent, None)
    )


def _is_live(job: Job, agent: AgentSeen, now: datetime) -> bool:
    if agent.replaced:
        return False
    if (rental := job.rental(agent.rental)) is None:  # No pass has seen the rental yet.
        return now - agent.heard_at < TIME_TO_BOOT
    is_starting = job.resume is not None and rental.id in job.resume.pods
    return is_starting or rental.state in ("named", "waiting", "billing")


def _by_rental(agents: Iterable[AgentSeen]) -> defaultdict[str, list[AgentSeen]]:
    by_rental = defaultdict(list)
    for agent in agents:
        by_rental[agent.rental].append(agent)
    return by_rental


def _unfit(agents: list[AgentSeen], now: datetime) -> str | None:
    if len(agents) > MOST_MEMBERS:
        return f"it has over {MOST_MEMBERS} members; split it into several jobs, or use a hook"
    for agent in agents:
        if agent.beside:
            return f"the agent of {agent} runs beside its workload; make it the entrypoint"
        if has_twin(agent, now):
            return (
                f"several containers report as {agent}, and only one would be saved; give each "
                f"the current agent and a {MEMBER} of its own"
            )
    return None


def _uncovered(rental: JobRental, agents: list[AgentSeen]) -> str | None:
    if not agents:
        return (
            f"no agent has been heard in {rental.id}; copy its files off, since any edit erases "
            "all but its volumes, and then start it under the agent, with pod_env"
        )
    covered = sum(agent.volumes or 0 for agent in agents)
    # An older agent cannot tell which volumes it covers. That is accepted only if every container
    # has an agent.
    cannot_tell = any(agent.volumes is None for agent in agents)
    if covered >= rental.persistent_volumes or (cannot_tell and len(agents) >= rental.containers):
        return None
    return (
        f"the snapshot's paths are known to cover {covered} of the {rental.persistent_volumes} "
        f"persistent volumes of {rental.id}; run the current agent in each service that has one, "
        "and give a path on each"
    )
