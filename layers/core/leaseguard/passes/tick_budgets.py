"""The pass that checks limits from the table alone, and gives every activity a workflow."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from leaseguard.alerts import reporting
from leaseguard.budgets.rules import churn, limit_findings, limits, stagger
from leaseguard.jobs.rules import closes, parking, timers
from leaseguard.jobs.rules.closes import S
from leaseguard.jobs.rules.saving import state_findings
from leaseguard.jobs.storage import change_job, save_rental, ticket_for, within_tenants
from leaseguard.model.account import Known, Reading
from leaseguard.model.errors import Conflict
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import Clock, utcnow
from leaseguard.rentals import reads, recording
from leaseguard.rentals.rules import stuck_closes
from leaseguard.runtime import parallel
from leaseguard.runtime.guard import Guard
from leaseguard.status.rules import census
from leaseguard.workflows import steps


def tick_budgets(guard: Guard, account: str) -> None:
    jobs = guard.table.indexed(Job, "jobs", account)
    closing = guard.table.indexed(RentalRecord, "closing-rentals", account)
    reading, now = guard.reading(account), utcnow()
    clock, ahead = reading.billing_clock, stagger.LOOK_AHEAD
    near = [
        job
        for job in jobs
        if job.every or limit_findings.may_need_attention(job, reading.clock, now, ahead)
    ]
    earlier = stagger.head_starts(near, clock, now)
    work = {
        f"job {job.id}": partial(_drive_job, guard, job, earlier.get(job.id), clock, now)
        for job in sorted(near, key=lambda job: -earlier.get(job.id, job.stops.head_start))
    }
    work |= {f"rental {record.id}": partial(_drive_rental, guard, record) for record in closing}
    try:
        parallel.for_each(list(work), lambda name: work[name]())
    finally:
        can_write = guard.config.account(account).can_write
        findings = [
            *filter(None, (limit_findings.limit_finding(job, clock, now) for job in near)),
            *filter(None, (limit_findings.uncertain_spend(job, reading, now) for job in near)),
            *filter(None, (churn.finding(job, clock, now) for job in near)),
            *(each for job in jobs for each in state_findings.findings(job, can_write, clock, now)),
            *_stuck_closes(guard, [*near, *closing], clock, now),
        ]
        damaged = {*jobs.damaged, *closing.damaged}
        running = {job.id: job for job in jobs if job.state in ("running", "pausing")}
        over = {finding.job for finding in findings if finding.kind == "over_limit"}

        def overtaken(finding: Finding) -> bool:
            if finding.kind in ("close_failing", "relaunching"):
                return False
            # The finding's end is good news only if the job is still within its cap.
            if finding.kind == "uncertain_spend":
                job = next((each for each in jobs if each.id == finding.job), None)
                return job is None or not limits.has_room(job, clock, now)
            if (job := running.get(finding.job or "")) is None:
                return True
            is_gone = finding.rental is not None and not job.is_billing(finding.rental)
            has_ended = job.stops.stopped_by is not None and job.state_since > finding.as_of
            return is_gone or (finding.kind == "near_limit" and (has_ended or job.id in over))

        known = Known(account, {job.id: job for job in jobs})
        reporting.report(
            guard,
            account,
            "tick_budgets",
            known.with_labels(within_tenants(guard, findings, known.jobs, clock)),
            undecided=lambda finding: (finding.job or finding.rental) in damaged,
            overtaken=overtaken,
        )
    if any(finding.will_close for finding in findings):
        reporting.note_notices_sent(guard, account, "near_limit")
    ticked = Reading(account=account, judged_by="tick_budgets", tried_at=now, read_at=now)
    reads.record_reading(guard, ticked.replace(roll=census.of_jobs(jobs, len(jobs.damaged), now)))


def _stuck_closes(
    guard: Guard, subjects: list[Job | RentalRecord], clock: Clock, now: datetime
) -> Iterator[Finding]:
    for subject in (each for each in subjects if stuck_closes.is_overdue(each, now)):
        account = guard.config.account(subject.account)
        if isinstance(subject, Job):
            ids = [rental.id for rental in closes.left_to_close(subject)]
            left = recording.load_records(guard, subject.account, ids)
            yield stuck_closes.of_job(subject, left, account, clock, now)
        else:
            yield stuck_closes.of_rental(subject, account, clock, now)


def _drive_job(
    guard: Guard, job: Job, head_start: timedelta | None, clock: Clock, now: datetime
) -> None:
    revive = _revival(guard, job)
    is_held = timers.is_due_to_pause(job, clock, now) and guard.is_held()

    def decide(job: Job, clock: Clock, now: datetime) -> Job:
        job = timers.allow_time_to_save(job, clock, now) if is_held else job
        return revive(stagger.start_earlier(job, head_start), now)

    if timers.arm(decide(job, clock, now), clock, now) is not job:
        change_job(guard, job.id, decide)


def _drive_rental(guard: Guard, record: RentalRecord) -> None:
    with suppress(Conflict):
        save_rental(guard, record, _revival(guard, record)(record, utcnow()))


def _revival(guard: Guard, subject: S) -> Callable[[S, datetime], S]:
    """Returns the decision that gives a parked or dead activity a new workflow, if one is due."""
    if parking.is_parked(subject):
        found = steps.circumstances(guard, subject.account)
        return lambda latest, now: parking.wake_if_due(latest, found, now)
    dead = subject.generation if subject.activity and _has_died(guard, subject) else None
    return lambda latest, now: closes.restart(latest, dead, now)


def _has_died(guard: Guard, subject: Job | RentalRecord) -> bool:
    """Returns whether the workflow ended with work left, and starts one that never began."""
    status = guard.workflow(subject).status(ticket_for(subject))
    if status is None:
        guard.workflow(subject).start(ticket_for(subject))
    return status not in (None, "RUNNING")
