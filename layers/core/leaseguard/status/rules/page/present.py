"""Troubles as they stand now.

A finding is up to a minute old. Somebody may have acted on it since, or the guard may have.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from leaseguard.alerts.rules import health
from leaseguard.budgets.rules import job_advice, limit_findings, limits, meters, stakes, tenants
from leaseguard.model import advice
from leaseguard.model.account import Reading
from leaseguard.model.controls import Hold
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.money import say_usd
from leaseguard.model.overview import Trouble
from leaseguard.model.provider import Account
from leaseguard.model.remedy import Remedy
from leaseguard.model.rental import RentalRecord
from leaseguard.model.tenant import Tenant
from leaseguard.model.times import FRESH_FOR, MINUTE, Clock, say_time
from leaseguard.model.words import RESTING, STATE_WORDS
from leaseguard.policies.rules import leaks
from leaseguard.status.rules import census, documents
from leaseguard.status.rules.page import titles, troubles

OF_A_LIMIT = ("near_limit", "over_limit")
_LEAKS = ("orphan", "locked_deposit", "stopped_disk", "unmounted_volume")
_WHILE_IT_RUNS = ("orphan", "never_started", "crash_loop", "exited", "unused", "long_running")


@dataclass(frozen=True)
class Records:
    """The records that have just been read. A finding about any other stands as it is."""

    accounts: Mapping[str, Account]
    readings: Mapping[str, Reading]
    jobs: Mapping[str, Job]
    rentals: Mapping[tuple[str, str], RentalRecord]
    tenants: Mapping[str, Tenant]
    now: datetime

    def clock(self, job: Job) -> Clock:
        return self.readings[job.account].billing_clock

    def within_tenant(self, job: Job, remedies: Iterable[Remedy]) -> tuple[Remedy, ...]:
        if tenant := self.tenants.get(job.terms.tenant or ""):
            return tenants.make_room(remedies, tenant, job, self.clock(job), self.now)
        return tuple(remedies)


def all_troubles(findings: Iterable[Finding], records: Records, hold: Hold) -> list[Trouble]:
    """Returns the troubles of these findings, of the jobs that were read, and of the hold."""
    held = health.hold_finding(hold, records.now)
    current = (_refreshed(each, records) for each in findings if each.kind != "hold")
    found = [_of_finding(each, records) for each in filter(None, (held, *current))]
    overdue = {job.id: job for job in records.jobs.values() if is_overdue(job, records)}
    folded = [t for t in found if t.job in overdue and t.kind in (*OF_A_LIMIT, "close_failing")]
    told = {each.job for each in found if each.kind == "lost"}
    return [
        *(each for each in found if each not in folded),
        *(
            _overdue(job, [t for t in folded if t.job == job.id], records)
            for job in overdue.values()
        ),
        *(
            _setback(job, records)
            for job in records.jobs.values()
            if job.id not in told and census.is_setback(job, records.now)
        ),
    ]


def unchecked(ticked_at: Mapping[str, datetime | None], now: datetime) -> Iterator[Trouble]:
    for account, at in ticked_at.items():
        if at and now - at > FRESH_FOR:
            yield Trouble(
                kind="unchecked",
                account=account,
                title=titles.of_one("unchecked", account, None, None),
                text=f"The guard last checked them at {say_time(at)}, so they may not be kept.",
                remedies=[advice.offer("To find out why", advice.run("doctor"))],
                urgent=True,
            )


def is_overdue(job: Job, records: Records) -> bool:
    """The meter decides this, since a dead ticker opens no finding."""
    clock, now = records.clock(job), records.now
    if job.closing and job.closing.cause in ("cap", "runtime") and job.billing:
        is_over = job.limit_usd is not None and meters.spent_usd(job, clock, now) > job.limit_usd
        ends_at = limits.runtime_reached_at(job)
        return is_over or (ends_at is not None and ends_at + MINUTE < now)
    plan = limits.plan(job, clock, now) if job.state in ("running", "pausing") else None
    return plan is not None and plan.hard_at is not None and plan.hard_at + MINUTE < now


def ways_on(job: Job, records: Records) -> tuple[Remedy, ...]:
    """Returns what can be done with a job at rest."""
    clock, now, account = records.clock(job), records.now, records.accounts.get(job.account)
    if job.state not in RESTING or job.next_run or account is None:
        return ()
    if job.state != "budget_exceeded" or not account.can_write:
        remedies = [job_advice.go_on(job, clock, now, can_write=account.can_write)]
        return records.within_tenant(
            job, [*remedies, *[job_advice.give_up(job)] * (not job.policy)]
        )
    # Once the cap has been raised well above the spend, no further raise is offered.
    is_tight = meters.spent_usd(job, clock, now) >= (job.limit_usd or 0) * limit_findings.WARN_AT
    at_cap = job.stops.stopped_by is not None and job.stops.stopped_by.limit == "cap" and is_tight
    limit = "cap" if at_cap else None
    return records.within_tenant(job, job_advice.after_limit(job, limit, clock, now))


def _refreshed(finding: Finding, records: Records) -> Finding | None:
    job = records.jobs.get(finding.job or "")
    record = records.rentals.get((finding.account, finding.rental or ""))
    if job and finding.kind in OF_A_LIMIT:
        fresh = limit_findings.limit_finding(job, records.clock(job), records.now)
        if fresh is None or fresh.id != finding.id:
            return fresh and fresh.replace(remedies=records.within_tenant(job, fresh.remedies))
        kept = {name: getattr(finding, name) for name in ("opened_at", "snoozed_until", "labels")}
        return fresh.replace(remedies=records.within_tenant(job, fresh.remedies), **kept)
    if job and finding.kind == "lost" and finding.subject == f"job:{job.id}":
        return finding if job.state in RESTING or job.next_run else None
    if record and record.seen and finding.kind == "stopped_disk" and record.seen.state == "billing":
        return None
    if record and finding.kind in (*_LEAKS, *_WHILE_IT_RUNS):
        has_stopped = record.seen is not None and record.seen.state == "stopped"
        is_kept = finding.kind in _LEAKS and record.protected is not None
        if not record.is_open or is_kept or (has_stopped and finding.kind in _WHILE_IT_RUNS):
            return None
    return finding


def _of_finding(finding: Finding, records: Records) -> Trouble:
    job, now = records.jobs.get(finding.job or ""), records.now
    record = records.rentals.get((finding.account, finding.rental or ""))
    seen = record.seen if record else None
    name = titles.of_rental(seen.kind, seen.name, seen.id) if seen else None
    trouble = troubles.of_finding(documents.finding_status(finding, now), now, name)
    if finding.will_close and finding.kind in _LEAKS:
        ends_at = (finding.told_at or now) + leaks.notice_period(records.accounts[finding.account])
        trouble = replace(trouble, runs_out_at=ends_at, will_close=True)
    if job and job.policy:
        trouble = replace(trouble, title=_title(finding.kind, job))
    if job and trouble.usd_per_hour is None:
        trouble = replace(trouble, usd_per_hour=records.clock(job).hourly(meters.rate_usd(job)))
    return trouble


def _title(kind: str, job: Job) -> str:
    """People know a policy's job only by its rental."""
    if job.policy and (rental := job.rentals[0]):
        name = titles.of_rental(rental.kind, rental.name, rental.id)
        return titles.of_one(kind, job.account, None, name)
    return titles.of_one(kind, job.account, job.id, None)


def _overdue(job: Job, own: Sequence[Trouble], records: Records) -> Trouble:
    causes = [each.text for each in own if each.kind == "close_failing"]
    late = "The guard should have ended it by now, and no read has shown it ended."
    cap = f"Its cap is {say_usd(job.terms.cap_usd)}. " if job.terms.cap_usd else ""
    remedies = [remedy for each in own for remedy in each.remedies]
    return replace(
        _of_job("overdue", job, cap + " ".join(causes or [late]), records),
        remedies=remedies or [advice.offer("To find out why", advice.run("doctor"))],
        urgent=True,
    )


def _setback(job: Job, records: Records) -> Trouble:
    stake = stakes.of_loss(job)
    reason = str(job.reason)
    text = f"{reason[0].upper()}{reason[1:]}. {stake.say(records.now) if stake.fate else ''}"
    return replace(
        _of_job("setback", job, text.strip(), records),
        title=f"Job {job.id} {STATE_WORDS[job.state]}",
        remedies=ways_on(job, records),
        since=job.state_since,
    )


def _of_job(kind: str, job: Job, text: str, records: Records) -> Trouble:
    clock = records.clock(job)
    return Trouble(
        kind=kind,
        account=job.account,
        title=_title(kind, job),
        text=text,
        job=job.id,
        usd_per_hour=clock.hourly(meters.rate_usd(job)),
        cost_usd=meters.spent_usd(job, clock, records.now),
    )
