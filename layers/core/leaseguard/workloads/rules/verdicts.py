"""What a workload is doing. An agent is the best witness, and the provider's samples the next."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from leaseguard.model.agent import AgentSeen
from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import MINUTE
from leaseguard.model.words import Workload
from leaseguard.model.workload import NO_FAILURES, TELL_UNUSED_AFTER, Failures, Telemetry
from leaseguard.snapshots.rules import members
from leaseguard.workloads.rules import failures, reports, samples

IN_TROUBLE = ("crashing", "silent", "exited", "unused")
SILENT_AFTER = 30 * MINUTE
_HEARD_WITHIN = 15 * MINUTE  # An agent's sign of life is stored only every ten minutes.
_SURELY_ABSENT = 3  # Telemetry flickers, so fewer samples with no container prove nothing.
_TROUBLE_FIRST: tuple[Workload, ...] = ("crashing", "silent", "starting", "working", "unknown")


class Verdict(NamedTuple):
    state: Workload
    since: datetime | None = None  # The rental has been unused, or its command over, since then.
    idle_since: datetime | None = None  # The evidence from then on is enough to end it on.
    failures: Failures = NO_FAILURES
    is_absent: bool = False  # Its provider has shown no container in this run.
    by_agent: bool = False


def of_job(job: Job, telemetry: Telemetry, now: datetime) -> Workload:
    """Returns the job's workload. It is unused or has exited only if all its rentals are."""
    states = {verdict.state for verdict in of_rentals(job, telemetry, now).values()}
    if state := next((each for each in _TROUBLE_FIRST if each in states), None):
        return state
    return "unused" if "unused" in states else "exited" if states else "unknown"


def of_rentals(job: Job, telemetry: Telemetry, now: datetime) -> dict[str, Verdict]:
    agents, verdicts = witnesses(job), {}
    for rental in job.billing:
        sampled = _by_samples(rental.id, rental.started, rental.came_up, telemetry, now)
        own = agents.get(rental.id)
        verdicts[rental.id] = _by_agents(own, sampled, now) if own else sampled
        if not own and job.paths and sampled.state == "unknown":  # An agent is expected.
            is_late = now - (rental.running_since or now) >= SILENT_AFTER
            verdicts[rental.id] = Verdict("silent" if is_late else "starting")
    return verdicts


def of_record(record: RentalRecord, telemetry: Telemetry, now: datetime) -> Verdict:
    """Returns the verdict of the provider's samples alone."""
    run = record.seen.started if record.seen else None
    return _by_samples(record.id, run, record.up_since is not None, telemetry, now)


def witnesses(job: Job) -> dict[str, list[AgentSeen]]:
    """Returns the agents that have reported in the present run of each rental."""
    if not job.agents:
        return {}
    runs, found = {rental.id: rental.started for rental in job.billing}, defaultdict(list)
    for agent in members.present(job):
        if agent.work.run in (None, runs[agent.rental]):
            found[agent.rental].append(agent)
    return found


def yet_to_come_up(job: Job, since: datetime) -> list[JobRental]:
    """Returns the rentals whose present run, which began after `since`, has shown no container."""
    agents = (agent for own in witnesses(job).values() for agent in own)
    heard = {agent.rental for agent in agents if agent.work.run or agent.heard_at >= since}
    return [rental for rental in job.billing if not (rental.came_up or rental.id in heard)]


def exited(job: Job, now: datetime) -> dict[str, datetime]:
    """Returns when each rental's work ended, for those where every container's has."""
    found, agents = {}, witnesses(job)
    for rental in (each for each in job.billing if each.id in agents):
        own = [agent.work for agent in agents[rental.id]]
        is_sure = not (
            reports.is_crowded(job, rental) or any(reports.has_twin(w, now) for w in own)
        )
        if is_sure and all(work.exited_at for work in own):
            found[rental.id] = max(work.exited_at or now for work in own)
    return found


def crashed_out(job: Job, now: datetime) -> dict[str, datetime]:
    """Returns when each rental reached `max_crashes`, for those that have."""
    if (most := job.terms.max_crashes) is None:
        return {}
    found, agents = {}, witnesses(job)
    for rental in job.billing:
        counts = [agent.work.failures for agent in agents.get(rental.id, ())] or [rental.failures]
        streaks = (failures.streak(each, now) for each in counts)
        if times := [streak[most - 1] for streak in streaks if len(streak) >= most]:
            found[rental.id] = min(times)
    return found


def _by_agents(agents: Sequence[AgentSeen], sampled: Verdict, now: datetime) -> Verdict:
    works = [agent.work for agent in agents]
    silence = now - min(agent.heard_at for agent in agents)
    if loop := next((w.failures for w in works if failures.is_looping(w.failures, now)), None):
        return Verdict("crashing", failures=loop, by_agent=True)
    if silence >= SILENT_AFTER:
        return Verdict("silent", by_agent=True)
    is_quiet = silence < _HEARD_WITHIN and all(work.quiet_since for work in works)
    since = max(work.quiet_since or now for work in works)
    if all(work.exited_at for work in works):
        exited_at = max(work.exited_at or now for work in works)
        return Verdict("exited", exited_at, since if is_quiet else None, by_agent=True)
    if silence >= _HEARD_WITHIN or not any(work.run for work in works):
        return Verdict("unknown", by_agent=True)
    if not any(work.has_started for work in works):
        return Verdict("starting", by_agent=True)
    if not all(work.is_measured for work in works):
        return sampled if sampled.since or sampled.idle_since else Verdict("working", by_agent=True)
    if not is_quiet:
        return Verdict("working", by_agent=True)
    if now - since < TELL_UNUSED_AFTER:
        return Verdict("working", idle_since=since, by_agent=True)
    return Verdict("unused", since, since, by_agent=True)


def _by_samples(
    rental_id: str, run: Decimal | None, came_up: bool, telemetry: Telemetry, now: datetime
) -> Verdict:
    is_fresh = telemetry.sampled_at and now - telemetry.sampled_at <= samples.STALE_AFTER
    suspect = telemetry.suspects.get(rental_id)
    if not (is_fresh and telemetry.covers(rental_id)):
        return Verdict("unknown")
    if suspect is None or suspect.run != run:
        return Verdict("working" if came_up else "unknown")
    if failures.is_looping(suspect.failures, now):
        return Verdict("crashing", failures=suspect.failures)
    if not came_up and suspect.absences:
        return Verdict("starting", is_absent=suspect.absences >= _SURELY_ABSENT)

    idle_since = suspect.idle.since if suspect.idle and samples.lasted(suspect.idle) else None
    since = suspect.quiet.since if suspect.quiet and suspect.quiet.is_proven else None
    if suspect.is_unknown:
        return Verdict("unknown", since, idle_since)
    return Verdict("unused" if since else "working", since, idle_since)
