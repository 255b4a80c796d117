"""What an agent's report says of its workload. A report with no news changes nothing."""

from datetime import datetime

from leaseguard.model.agent import Report
from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.times import MINUTE, SECOND, WALL_CLOCK
from leaseguard.model.workload import NO_FAILURES, AgentWork
from leaseguard.workloads.rules import failures

_WORTH_STORING = 10 * MINUTE  # A shorter quiet is no news, so a GPU that flickers costs no writes.
_SKEW = 5 * SECOND
_LATE_REPORT = 15 * SECOND
_TWIN_FOR = 15 * MINUTE
_BOOTS_KEPT = 4


def hear(job: Job, report: Report, now: datetime) -> AgentWork:
    work, rental = job.agents[report.key].work, job.rental(report.rental)
    booted_at = now - report.uptime_seconds * SECOND
    run, boot = rental.started if rental else None, report.boot[-8:]
    is_dated = job.traits.restarts_under_same_id and job.traits.dates_starts
    if run and is_dated and booted_at < WALL_CLOCK.time_at(run) - _SKEW:
        return work  # The container is left over from an earlier run.
    if work.run not in (None, run):
        work = AgentWork(exited_at=work.exited_at if work.outlasts_run else None)

    work = work.replace(run=run)
    if rental and rental.kind and not is_crowded(job, rental):
        if boot in work.boots[1:]:
            return _hear_earlier_boot(work, now)
        work = _follow_boot(work, boot, booted_at, now)
        work = work if job.is_stopping_to_save else _follow_quiet(work, report, now)
    if report.phase in ("running", "beside"):
        work = work.replace(has_started=True)
    return _follow_exit(work, job, report, boot, now)


def is_crowded(job: Job, rental: JobRental) -> bool:
    """Returns whether some container has no agent, or shares its agent's name with a replica."""
    if rental.containers == 1:
        return False
    here = (each for each in job.agents.values() if each.rental == rental.id and not each.replaced)
    return rental.containers > sum(1 for _ in here)


def has_twin(work: AgentWork, now: datetime) -> bool:
    return work.twin_at is not None and now - work.twin_at < _TWIN_FOR


def _hear_earlier_boot(work: AgentWork, now: datetime) -> AgentWork:
    """A boot that reports after its successor is a second container, and was never restarted."""
    is_late = now - (work.booted_at or now) <= _LATE_REPORT
    if is_late or (work.twin_at and now - work.twin_at < _TWIN_FOR / 3):
        return work
    return work.replace(twin_at=now, failures=NO_FAILURES, quiet_since=None)


def _follow_boot(work: AgentWork, boot: str, booted_at: datetime, now: datetime) -> AgentWork:
    """Counts a container that ended with no word as a failure. An old agent never says a word."""
    if work.boots[:1] == (boot,):
        return work
    is_explained = work.ended_boot in work.boots[:1] or work.exited_at or has_twin(work, now)
    if work.boots and not is_explained:
        work = work.replace(failures=failures.add(work.failures, now))
    return work.replace(
        boots=(boot, *work.boots)[:_BOOTS_KEPT],
        booted_at=booted_at,
        has_started=False,
        quiet_since=None,
    )


def _follow_quiet(work: AgentWork, report: Report, now: datetime) -> AgentWork:
    quiet, since = (report.quiet_seconds or 0) * SECOND, None
    if quiet >= _WORTH_STORING and not has_twin(work, now):
        # The two clocks drift apart, which is no reason for a write.
        is_same = work.quiet_since and now - quiet < work.quiet_since + _WORTH_STORING / 2
        since = work.quiet_since if is_same else now - quiet
    return work.replace(quiet_since=since, is_measured=report.quiet_seconds is not None)


def _follow_exit(work: AgentWork, job: Job, report: Report, boot: str, now: datetime) -> AgentWork:
    is_success = report.exit_code == 0 and job.kind == "batch"
    if (report.exit_code is not None or report.leaving) and work.ended_boot != boot:
        work = work.replace(ended_boot=boot)
        if report.exit_code is not None and not is_success:
            work = work.replace(failures=failures.add(work.failures, now, report.exit_code))
    exited_at = work.exited_at or (now if is_success else None)
    return work.replace(exited_at=exited_at if job.stays_exited else None)
