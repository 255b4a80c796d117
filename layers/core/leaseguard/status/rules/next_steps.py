"""What the guard will do next about a job or a rental, and when, if nothing else changes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from leaseguard.budgets.rules import job_advice, limits, stakes
from leaseguard.budgets.rules.limits import Plan
from leaseguard.jobs.rules.moving import next_runs
from leaseguard.jobs.rules.saving import routines, snapshots
from leaseguard.model import advice
from leaseguard.model.account import Reading
from leaseguard.model.activity import WORKLESS, Closing
from leaseguard.model.controls import Brake, Hold
from leaseguard.model.documents import NextStep
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.money import say_usd
from leaseguard.model.provider import Refills
from leaseguard.model.rental import Rental, RentalRecord
from leaseguard.model.times import format_duration, say_span, say_time
from leaseguard.model.words import RESTING, STATE_WORDS
from leaseguard.policies.rules import leaks, policy_jobs, unused
from leaseguard.rentals.rules.drift import Drift

MOST_STEPS = 50


@dataclass(frozen=True)
class Facts:
    """The facts that decide what the guard does next in one account."""

    drift: Drift
    reading: Reading
    hold: Hold
    brake: Brake
    findings: Sequence[Finding]


def next_steps(subject: Job | RentalRecord, facts: Facts | None) -> list[NextStep]:
    """Returns at least one step, the untimed ones first.

    `facts` is None if the account is no longer in the config.
    """
    if isinstance(subject, Job) and subject.state == "finished":
        return [_nothing("it has finished")]
    if isinstance(subject, RentalRecord) and not subject.is_open:
        return [_nothing("it has ended")]
    if facts is None:
        return [_nothing(f"account {subject.account} is no longer in the config")]
    if isinstance(subject, Job):
        records = (facts.drift.known.rentals.get(each.id) for each in subject.open_rentals)
        steps = [*_for_job(subject, facts), *_for_rentals(filter(None, records), subject, facts)]
    else:
        job = facts.drift.known.job_of(subject.id)
        steps = [*(_for_job(job, facts) if job else ()), *_for_rentals([subject], job, facts)]
    timed = sorted((step for step in steps if step.at), key=lambda step: step.at or facts.drift.now)
    ordered = [step for step in steps if step.at is None] + timed
    idle = _nothing(_why_idle(subject, facts.drift))
    return [*_caveats(facts), *(ordered or [idle])][:MOST_STEPS]


def without(step: NextStep, said: Iterable[str]) -> NextStep:
    """Leaves out what a view says elsewhere, unless that is all that the step says."""
    what = step.what
    for each in said:
        what = what.replace(f" {each}", "")
    return step.replace(what=what)


def _caveats(facts: Facts) -> Iterator[NextStep]:
    if facts.hold.on:
        yield NextStep(
            what="Close, fund and launch nothing while the hold is on, whatever is due below. "
            f"Lift it with `{advice.hold(on=False).command}`."
        )
    if not facts.reading.is_fresh(facts.drift.now):
        read_at = facts.reading.read_at
        basis = f"What follows is based on the read of {say_time(read_at)}." if read_at else ""
        yield NextStep(what=f"Keep trying to read {facts.reading.account}. {basis}".strip())


def _for_job(job: Job, facts: Facts) -> Iterator[NextStep]:
    clock, now = facts.drift.clock, facts.drift.now
    if job.closing:
        yield _closing(job.closing)
    elif job.state in RESTING and job.next_run:
        what = f"Run job {job.id} again, since it {job.next_run.what}."
        yield NextStep(what=what, at=max(job.next_run.at, now))
    elif job.state in RESTING:
        remedy = job_advice.go_on(job, clock, now, can_write=facts.drift.account.can_write)
        yield NextStep(what=f"Start nothing: job {job.id} {STATE_WORDS[job.state]}. {remedy}")
    elif job.state == "admitted":
        what = f"Call job {job.id} lost, unless a rental of it is seen billing first."
        yield NextStep(what=what, at=job.starts.launch_by)
    elif job.state == "resuming" and job.resume:
        yield NextStep(what=_RESUMING[job.resume.way])
        yield NextStep(
            what=f"Give the resume up, unless job {job.id} is running by then: close what it "
            f"started, keep the snapshots, and go back to {job.resume.back_to}.",
            at=job.resume.deadline,
        )
    if job.state in ("running", "pausing"):
        yield from _saving(job)
        yield from _when_workless(job, facts)
    if job.state in ("running", "pausing", "resuming") and (plan := limits.plan(job, clock, now)):
        yield from _at_limit(job, plan, facts)


_RESUMING = {
    "start": "Start its stopped pod, and wait until it bills.",
    "launch": "Launch one new rental, and wait until it is restored.",
    "owner": "Wait for you to call /attempts and deploy, then restore the new rental.",
}


def _saving(job: Job) -> Iterator[NextStep]:
    if job.state == "pausing":
        yield NextStep(what=f"Close job {job.id} as soon as its snapshot is verified.")
    if job.snapshots.hook_restore:
        yield NextStep(what=f"Ask hook {job.hook} to restore job {job.id}, until it is done.")
    if job.pending_snapshot is None and (at := routines.due_at(job)):
        yield NextStep(what=f"Take a routine snapshot of job {job.id}, while it runs.", at=at)
    if job.pending_snapshot and not job.pending_snapshot.verified_at:
        what = "Give up on the snapshot under way, unless it is verified by then."
        yield NextStep(what=what, at=job.pending_snapshot.deadline)


def _when_workless(job: Job, facts: Facts) -> Iterator[NextStep]:
    if recover := job.terms.recover:
        where = " or ".join(recover.accounts or [job.account])
        left = max(next_runs.left_today(job, facts.drift.now), 0)
        yield NextStep(what=f"If it is lost, run it again on {where}. Left within a day: {left}.")
    if job.terms.max_crashes:
        yield NextStep(what=f"Treat {job.terms.max_crashes} failures of its workload as a limit.")
    if what := stakes.at_exit(job):
        yield NextStep(what=what)
    if what := stakes.when_unused(job):
        warnings = (f for f in facts.findings if (f.kind, f.job) == ("unused", job.id))
        at = unused.due_at(job, facts.drift) if any(f.will_close for f in warnings) else None
        yield NextStep(what=what, at=at and max(at, facts.drift.now))


def _at_limit(job: Job, plan: Plan, facts: Facts) -> Iterator[NextStep]:
    if plan.limit in ("crashes", *WORKLESS):
        what = f"End job {job.id}, since {job.why(plan.limit)}."
        yield NextStep(what=what, at=max(plan.acts_at or plan.limit_at, facts.drift.now))
        return
    now, limit = facts.drift.now, f"its {plan.limit}"
    if plan.limit == "runtime" and job.terms.max_runtime:
        limit += f" of {format_duration(job.terms.max_runtime)}"
    elif job.limit_usd is not None:
        limit += f" of {say_usd(job.limit_usd)}"
    if job.may_act and not facts.drift.account.can_write:
        yield _nothing(f"{job.account} is only watched, so job {job.id} will pass {limit}")
        return
    if plan.limit == "collect":
        stake = stakes.of_job(job, job.billing, "close")
        yield NextStep(what=f"End the time for collecting. {stake.fate}", at=plan.hard_at)
        return
    told = stakes.at_limit(job, now, plan.limit)
    fate = f" {told.say(now)}" if told else ""
    if plan.acts_at is None:
        verb = "Page" if job.may_act else "Tell"
        yield NextStep(
            what=f"{verb} you when job {job.id} reaches {limit}.{fate}", at=max(plan.limit_at, now)
        )
    if plan.pause_at and job.state == "running":
        at = max(plan.pause_at, snapshots.retry_at(job) or now, now)
        what = f"Snapshot job {job.id}, then close it, to keep it within {limit}."
        if plan.hard_at is None or at < plan.hard_at:
            yield NextStep(what=what + ("" if plan.hard_at else fate), at=at)
    if plan.hard_at:
        regardless = ", with or without a snapshot" if plan.pause_at else ""
        what = f"End job {job.id} just before {limit}{regardless}.{fate}"
        yield NextStep(what=what, at=max(plan.hard_at, now))


def _closing(closing: Closing) -> NextStep:
    failure = f" The last try failed: {closing.error}." if closing.error else ""
    return NextStep(
        what=f"Keep trying to close {', '.join(closing.rentals) or 'it'}, until the provider "
        f"shows it closed.{failure}"
    )


def _for_rentals(
    records: Iterable[RentalRecord], job: Job | None, facts: Facts
) -> Iterator[NextStep]:
    for record in records:
        if record.closing:
            yield _closing(record.closing)
        elif record.activity:
            what = f"Check {record.id} once more, and close it if it is still certain to be a leak."
            yield NextStep(what=what, at=max(record.activity.due_at, facts.drift.now))
        elif record.seen is None or record.doubt:
            yield NextStep(what=f"Keep looking for {record.id}: its state is unknown.")
        elif not (job and job.state == "closing"):
            yield from _as_leak(record, record.seen, facts)
            yield from _funding(record, record.seen, job, facts)


def _as_leak(record: RentalRecord, seen: Rental, facts: Facts) -> Iterator[NextStep]:
    drift = facts.drift
    kinds = ("orphan", "locked_deposit", "stopped_disk", "unmounted_volume")
    leak = next((f for f in facts.findings if f.kind in kinds and f.subject == record.id), None)
    if drift.is_protected(record) or (leak and leak.kind == "orphan" and drift.is_claimed(record)):
        return  # Any finding about the rental resolves with the next pass.
    if leak is None:
        at = max(drift.created_at(record) + drift.account.orphan_after, drift.now)
        if Drift(drift.account, drift.known, drift.clock, at).is_orphan(record, seen):
            what = f"Report {record.id} as an orphan, unless a job or the inventory lists it."
            yield NextStep(what=what, at=at)
    elif facts.brake.since and leaks.closable_as(record, drift):
        yield NextStep(
            what=f"Leave {record.id} open while the brake is on. Release it with "
            f"`{advice.run('release-brake', record.account).command}`."
        )
    elif leak.will_close:
        period = leaks.notice_period(drift.account)
        unless, fate = "unless it is listed or protected first", stakes.of([seen], "close").fate
        if leak.told_at:
            at = max(leak.told_at + period, drift.now)
            yield NextStep(what=f"Close {record.id} as a leak, {unless}. {fate}", at=at)
        else:
            when = f"{say_span(period)} after the notice has gone out"
            yield NextStep(what=f"Close {record.id} as a leak {when}, {unless}. {fate}")
    else:
        yield NextStep(what=f"Leave {record.id} open: no rule may close it now. {leak.action}")


def _funding(
    record: RentalRecord, seen: Rental, job: Job | None, facts: Facts
) -> Iterator[NextStep]:
    account, clock, now = facts.drift.account, facts.drift.clock, facts.drift.now
    runway = seen.meter.runway_at(clock.tick_at(now), clock)
    if seen.state != "billing" or runway is None:
        return
    plan = limits.plan(job, clock, now) if job else None
    fund_until = plan.fund_until if plan else None
    if fund_until and fund_until - account.traits.close_lead <= now + runway:
        return  # The escrow lasts as long as the job may run.
    refills = account.refills(record.account, seen)
    if isinstance(refills, Refills) and facts.drift.is_claimed(record):
        bound = ", but not past its job's hard limit" if fund_until else ""
        yield NextStep(
            what=f"Top {record.id} up to {say_span(refills.to)} of runway{bound}, if the "
            "wallet, the grant and the daily limit allow.",
            at=max(now + runway - refills.below, now),
        )
        return
    why = "no job or inventory lists it" if isinstance(refills, Refills) else refills
    what = f"Let the escrow of {record.id} run out, unless someone else deposits: {why}. "
    what += stakes.of([seen], "discard").fate
    yield NextStep(what=what, at=now + runway)


def _why_idle(subject: Job | RentalRecord, drift: Drift) -> str:
    if isinstance(subject, RentalRecord) and drift.is_protected(subject):
        return "it is protected"
    job = subject if isinstance(subject, Job) else drift.known.job_of(subject.id)
    given = policy_jobs.terms_for(subject, drift) if isinstance(subject, RentalRecord) else None
    if job is None and given:
        return f"policy {given.name} gives it a job once it has run for two minutes"
    if job is None:
        return "it has no job, so it has no limit, and it is no leak"
    if job.terms.cap_usd or job.runtime:
        return f"job {job.id} is using up none of its limits"
    return f"job {job.id} has no limit"


def _nothing(why: str) -> NextStep:
    return NextStep(what=f"Nothing: {why}.")
