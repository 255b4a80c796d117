"""Carrying out `unused_after`: the warning, the order, and the last look before the end."""

from contextlib import suppress

from leaseguard.alerts import audience, reporting
from leaseguard.jobs.storage import change_job
from leaseguard.model.errors import RemoteError
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.times import EPOCH
from leaseguard.policies import braking
from leaseguard.policies.rules import brakes, unused
from leaseguard.rentals import recording
from leaseguard.rentals.rules.drift import Drift
from leaseguard.runtime.guard import Guard


def give_notice(guard: Guard, drift: Drift, findings: list[Finding]) -> list[Finding]:
    """Returns the findings, with a warning on each unused job that the guard will end."""
    name, jobs = drift.known.account, drift.known.jobs
    own = [(f, jobs[str(f.job)]) for f in findings if f.kind == "unused" and f.job in jobs]
    if not (own := [(finding, job) for finding, job in own if job.terms.unused_after]):
        return findings

    stored = {finding.id: finding for finding in guard.table.under(Finding, name, "unused")}
    changed, warned = {}, []
    for finding, job in own:
        old, at = stored.get(finding.id, finding), unused.due_at(job, drift)
        changed[finding.id] = unused.without_notice(finding, job, drift)
        if (job.stops.spared_until or EPOCH) > drift.now:
            changed[finding.id] = changed[finding.id].replace(quiet=True)
        elif at and job.may_act and (old.snoozed_until or EPOCH) <= drift.now:
            warned.append(unused.with_notice(finding, job, at).replace(opened_at=old.opened_at))

    open_ = [each for each in warned if jobs[str(each.job)].state == "running"]
    brake = braking.apply(guard, name, lambda brake: brakes.for_unused(brake, open_, drift))
    if not (brake.since or guard.is_held()) and audience.stored(guard).hears:
        changed |= {finding.id: finding for finding in warned}
    return [changed.get(finding.id, finding) for finding in findings]


def end_when_due(guard: Guard, drift: Drift, findings: list[Finding]) -> None:
    name = drift.known.account
    warned = {each.job for each in findings if each.kind == "unused" and each.will_close}
    jobs = [job for job in drift.known.jobs.values() if job.id in warned or unused.is_ordered(job)]
    if not jobs:
        return

    stored = reporting.note_notices_sent(guard, name, "unused")
    warnings = {finding.job: finding for finding in stored}

    def decide(job: Job, *_: object) -> Job:
        return unused.decide(job, warnings.get(job.id), drift)

    for job in (job for job in jobs if decide(job) is not job):
        change_job(guard, job.id, decide)


def check_again(guard: Guard, job: Job) -> None:
    if job.stops.unused is None or job.state != "running":
        return
    view = None
    with suppress(RemoteError):
        view = recording.refresh(guard, job.account, job, [rental.id for rental in job.billing])
    change_job(guard, job.id, lambda job, *_: unused.confirm(job, view))
