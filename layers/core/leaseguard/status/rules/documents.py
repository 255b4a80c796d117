"""The public documents, built from stored records. A stale figure is shown as unknown."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal

from leaseguard.budgets.rules import estimates, limits, meters, ranges, stakes
from leaseguard.funds.rules import runway
from leaseguard.jobs.rules import resumes
from leaseguard.model.account import Census, Reading
from leaseguard.model.documents import (
    AccountStatus,
    FindingStatus,
    Health,
    JobRentalStatus,
    JobStatus,
    MemberStatus,
    MethodStatus,
    RecoverStatus,
    RentalStatus,
)
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.provider import Account
from leaseguard.model.rental import RentalRecord
from leaseguard.model.stake import NOTHING_SAVED
from leaseguard.model.times import SECOND, Clock
from leaseguard.model.values import say_labels
from leaseguard.model.words import Workload
from leaseguard.rentals.rules import costs
from leaseguard.snapshots.rules import archives, members
from leaseguard.workloads.rules import verdicts

# If a rental has several of these findings, the last one counts.
_SHOWN_BY: dict[str, Workload] = {"unused": "unused", "exited": "exited", "crash_loop": "crashing"}


def account_status(
    account: Account, rentals: Reading, money: Reading, census: Census, now: datetime
) -> AccountStatus:
    readable = rentals.is_fresh(now)
    funds = money.funds if money.is_fresh(now) else None
    rate = runway.account_rate(census.usd_per_hour, funds)
    whole = census.is_whole and not (money.funds and money.funds.other_usd_per_hour is None)
    known = readable and (whole or (funds is not None and funds.spend_usd_per_hour is not None))
    left = (
        runway.account_runway(funds, runway.account_rate(census.paid_usd_per_hour, funds))
        if funds and known
        else None
    )
    return AccountStatus(
        name=rentals.account,
        provider=account.provider,
        readable=readable,
        read_at=rentals.read_at,
        rate_usd_per_hour=rate if known else None,
        balance_usd=funds.balance_usd if funds else None,
        runway_seconds=None if left is None else round(left / SECOND),
    )


def rental_status(record: RentalRecord, reading: Reading, now: datetime) -> RentalStatus:
    seen, clock = record.seen, reading.clock
    unknown = RentalStatus(
        account=record.account,
        id=record.id,
        kind=seen.kind if seen else None,
        name=(seen.name or None) if seen else None,
        state=None,
        billing=None,
        job=record.job,
        protected=record.protected,
        has_disk=seen.has_disk if seen else None,
        can_stop=seen is not None and seen.can_stop,
        stop_keeps_all=seen is not None and seen.stop_keeps_all,
        is_prepaid=seen is not None and seen.is_prepaid,
        has_volume=seen is not None and seen.has_volume,
        is_storage=seen is not None and seen.is_storage,
        holds_deposit=seen is not None and seen.holds_deposit,
        closing=record.activity is not None or record.written_off,
        started_at=clock.time_at(seen.started) if seen and seen.started is not None else None,
        created_at=clock.time_at(seen.created) if seen and seen.created is not None else None,
    )
    if seen is None or record.doubt or not reading.is_fresh(now):
        return unknown
    tick = Decimal(int(clock.tick_at(now)))
    rate, remaining = seen.meter.rate_usd, seen.meter.remaining_at(tick)
    left = seen.meter.runway_at(tick, clock)
    is_sampled = seen.is_instance and seen.state == "billing" and reading.telemetry.is_on
    return unknown.replace(
        cost_usd=costs.so_far(record, tick),
        cost_is_whole=costs.is_whole(record),
        workload=verdicts.of_record(record, reading.telemetry, now).state if is_sampled else None,
        sampled=reading.telemetry.covers(record.id) if is_sampled else None,
        state=seen.state,
        billing=seen.state == "billing",
        rate_usd_per_hour=None if rate is None else clock.hourly(rate),
        remaining=remaining,
        remaining_usd=remaining.usd if remaining else None,
        runway_seconds=None if left is None else round(left / SECOND),
    )


def as_found(
    rentals: Iterable[RentalStatus], findings: Sequence[FindingStatus]
) -> list[RentalStatus]:
    """An agent knows more than the samples do, and the findings have its word."""
    found = {
        (finding.account, finding.rental): state
        for kind, state in _SHOWN_BY.items()
        for finding in findings
        if finding.kind == kind
    }
    return [
        each.replace(workload=state) if (state := found.get((each.account, each.id))) else each
        for each in rentals
    ]


def finding_status(finding: Finding, now: datetime) -> FindingStatus:
    return FindingStatus(
        id=finding.id,
        kind=finding.kind,
        account=finding.account,
        rental=finding.rental,
        job=finding.job,
        urgent=finding.urgent,
        opened_at=finding.opened_at,
        snoozed_until=finding.snoozed_until,
        message=finding.message(now),
        summary=finding.without_figures(now) + say_labels(finding.labels),
        runs_out_at=finding.runs_out_at,
        usd_per_hour=finding.usd_per_hour,
        cost_usd=finding.cost_at(now),
        action=finding.action,
        remedies=finding.remedies,
    )


def job_statuses(
    jobs: Iterable[Job], readings: Mapping[str, Reading], findings: Iterable[Finding], now: datetime
) -> list[JobStatus]:
    about = defaultdict(list)
    for finding in (each for each in findings if each.job or not each.rental):
        about[finding.account, finding.job].append(finding)
    return [
        job_status(j, readings[j.account], about[j.account, j.id] + about[j.account, None], now)
        for j in jobs
    ]


def job_status(job: Job, reading: Reading, findings: Iterable[Finding], now: datetime) -> JobStatus:
    clock, spent = reading.billing_clock, ranges.of(job, reading, now)
    priced = all(rental.priced for rental in job.rentals)
    plan = limits.plan(job, clock, now) if job.state in ("running", "pausing") else None
    stake, point = stakes.at_limit(job, now), archives.restore_point(job)
    workload = verdicts.of_job(job, reading.telemetry, now)
    return JobStatus(
        id=job.id,
        account=job.account,
        tenant=job.terms.tenant,
        kind=job.kind,
        state=job.state,
        reason=job.reason,
        health=_health(job, workload, reading, findings, now),
        workload=workload,
        policy=job.policy.terms.name if job.policy else None,
        max_crashes=job.terms.max_crashes,
        on_exit=job.terms.on_exit,
        unused_after=job.terms.unused_after,
        observed_at=reading.read_at,
        created_at=job.created_at,
        spent_usd=meters.spent_usd(job, clock, now) if priced else None,
        spent_min_usd=spent.least_usd,
        spent_max_usd=spent.most_usd,
        cap_usd=job.terms.cap_usd,
        max_runtime=job.runtime,
        rate_usd_per_hour=clock.hourly(meters.rate_usd(job)) if priced else None,
        estimate_usd=estimates.estimate_usd(job.admission.estimate)
        if job.admission.estimate
        else None,
        limit=("hard" if limits.is_hard(job) else "soft") if stake else None,
        limit_wins=job.terms.limit_wins,
        at_limit=limits.at_limit(job),
        at_stake=stake.say(now) if stake and job.state != "finished" else None,
        pauses_at=plan.pause_at if plan else None,
        stops_at=plan.hard_at if plan else None,
        snapshot_method=MethodStatus(**dict(job.terms.snapshot_method))
        if job.terms.snapshot_method
        else None,
        snapshot=point.id if point else None,
        snapshot_at=point.created_at if point else None,
        snapshotting=job.saving is not None and not (job.saving.closes or job.in_routine),
        snapshot_error=job.snapshots.failure.error if job.snapshots.failure else None,
        agent_heard_at=max((agent.heard_at for agent in job.agents.values()), default=None),
        members=tuple(
            MemberStatus(name=agent.member, rental=agent.rental, heard_at=agent.heard_at)
            for agent in members.present(job)
            if agent.member
        ),
        awaits_deploy=resumes.awaits_deploy(job),
        recover=RecoverStatus(**dict(job.terms.recover)) if job.terms.recover else None,
        next_run=job.next_run.cause if job.next_run else None,
        labels=job.terms.labels,
        attempts=job.starts.attempts,
        rentals=[rental.id for rental in job.rentals],
        meters=[_meter_status(job, rental, clock, now) for rental in job.rentals],
    )


def _meter_status(job: Job, rental: JobRental, clock: Clock, now: datetime) -> JobRentalStatus:
    saved = NOTHING_SAVED if rental.state == "ended" else archives.saved(job, [rental.id])
    return JobRentalStatus(
        id=rental.id,
        account=rental.left_in or job.account,
        state=rental.state,
        spent_usd=meters.spent_on(rental, clock, now) if rental.priced else None,
        rate_usd_per_hour=clock.hourly(rental.rate_usd) if rental.priced else None,
        reason=rental.reason,
        can_stop=rental.can_stop,
        snapshot_at=saved.at,
        snapshot_caveat=saved.caveat,
    )


def _health(
    job: Job, workload: Workload, reading: Reading, findings: Iterable[Finding], now: datetime
) -> Health:
    if job.state == "finished":
        return "down"
    unseen = job.state in ("admitted", "resuming") or any(r.doubted for r in job.rentals)
    if unseen or not reading.is_fresh(now):
        return "unknown"
    if not job.billing:
        return "down"
    # A service waits by design, so being unused is no trouble for it.
    is_waiting = workload == "unused" and job.kind == "service"
    is_troubled = workload in verdicts.IN_TROUBLE and not is_waiting
    threatened = is_troubled or any(_threatens(finding, job) for finding in findings)
    is_unrestored = (
        any(rental.unrestored for rental in job.billing)
        or (job.snapshots.awaited and not job.collection)
        or any(agent.restore_error or agent.started_empty for agent in members.present(job))
    )
    return "at_risk" if threatened or job.is_busy or is_unrestored else "ok"


def _threatens(finding: Finding, job: Job) -> bool:
    if finding.job == job.id:
        return finding.kind not in ("stopped_disk", "locked_deposit")
    if finding.kind == "cannot_close":
        return job.needs_a_key
    return finding.subject in ("credit", "funds")
