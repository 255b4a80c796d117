"""The pass that compares the provider's list with jobs and inventory, both ways."""

from dataclasses import replace
from datetime import datetime
from functools import partial

from leaseguard.alerts import reporting
from leaseguard.budgets.rules import churn
from leaseguard.funds.rules import outlook
from leaseguard.jobs.storage import within_tenants
from leaseguard.model.account import Census, Known, Reading
from leaseguard.model.finding import Finding
from leaseguard.model.provider import FASTEST_LOOK
from leaseguard.model.rental import View
from leaseguard.model.times import EPOCH, MINUTE, Clock, utcnow
from leaseguard.model.workflow import Next, then
from leaseguard.policies import leaks, policy_jobs, unused
from leaseguard.providers.protocol import Provider
from leaseguard.rentals import bills, intake, looks, reads, reclaims, returns, sampling
from leaseguard.rentals.rules import all_findings, drift_findings, settlement, unreadable
from leaseguard.rentals.rules.drift import Drift
from leaseguard.runtime.guard import Guard, until_committed
from leaseguard.status.rules import census


def reconcile_leases(guard: Guard, account: str) -> None:
    started_at = utcnow()
    if next_at := _reconcile(guard, account, started_at, is_extra=False):
        looks.go_on(guard, account, next_at, started_at)


def look_again(guard: Guard, round_: looks.Round) -> Next:
    """Runs the one step of the look workflow."""
    now, last = utcnow(), guard.reading(round_.account)
    if round_.account not in guard.config.accounts or (last.passed_at or EPOCH) > round_.began_at:
        return then("done")

    tried_at, until = last.tried_at or EPOCH, round_.began_at + looks.LONGEST_ROUND
    next_at: datetime | None = tried_at + round_.least_apart
    if now - tried_at >= FASTEST_LOOK / 2:  # Otherwise another round or a pass has just looked.
        next_at = _reconcile(guard, round_.account, now, is_extra=True)
    return then("look", next_at) if next_at and next_at <= until else then("done")


def _reconcile(guard: Guard, name: str, started_at: datetime, *, is_extra: bool) -> datetime | None:
    """Returns when to look next, or None to wait for the next pass, as after a failed read."""
    readings = guard.table.under(Reading, name)
    last = reads.own_reading(readings, name)
    known = guard.known(name).with_reading(last)
    sampled = sampling.Sampling(_drift(guard, known, last.clock), is_extra=is_extra)

    def read(provider: Provider) -> View:
        with sampled.meanwhile(guard, last):
            view = provider.glance(known.rentals.values()) if is_extra else provider.look()
        if not (is_extra or last.is_looking_fast):  # Near a limit, every second counts.
            sampled.add_newcomers(guard, last, view)
        return sampled.add_to(view)

    if (result := reads.look(guard, last, readings, started_at, read)) is None:
        return None
    provider, view = result[0], reads.with_memory(result[1], readings)
    known, view, last = intake.complete(guard, provider, known, view, last, is_extra=is_extra)

    known = replace(known, telemetry=sampled.outcome(provider.spare_calls))
    changes = intake.changes(guard, known, view)
    ask_every = settlement.ASK_EVERY[guard.config.account(name).traits.bill]
    is_bill_due = not is_extra and started_at - (last.billed_at or EPOCH) >= ask_every
    good = unreadable.succeeded(last, view, started_at).replace(
        has_had_jobs=known.has_had_jobs,
        telemetry=known.telemetry,
        rentals=max(len(view.rentals), len(known.rentals), len(known.jobs)),
        jobs=len(known.jobs),
        outlook=outlook.of(guard.config.account(name), known, view, utcnow()),
        census=_census(guard, known, view),
        listed_until=last.listed_until if any(changes) else view.tick,
        billed_at=started_at if is_bill_due else last.billed_at,
        passed_at=last.passed_at if is_extra else started_at,
        is_looking_fast=any(churn.needs_fast_looks(job, utcnow()) for job in known.jobs.values()),
    )
    reading = reads.record_reading(guard, good)
    if reading is None and (is_extra or not _take_over_from_looks(guard, good)):
        return _next_look(_drift(guard, known, view.clock), provider, started_at)

    try:
        if intake.take_in(guard, known, view, changes) and any(changes) and reading:
            reading = _note_listed(guard, reading, _census(guard, known, view))
    finally:  # A job that cannot be stored must not hide any finding.
        if reading:
            _judge(guard, known, view, reading)
    if is_bill_due:
        bills.note_past_costs(guard, provider, known, view)
        bills.settle(guard, provider, known)
    return _next_look(_drift(guard, known, view.clock), provider, started_at)


def _take_over_from_looks(guard: Guard, overtaken: Reading) -> bool:
    """Returns whether a pass that a quicker look has overtaken should go on, and notes the pass.

    A look cannot replace a pass, since it does not read volumes, the queue or the bill.
    """

    def try_once() -> bool:
        stored = guard.reading(overtaken.account)
        is_later_pass = (stored.passed_at or EPOCH) >= (overtaken.passed_at or EPOCH)
        if is_later_pass or stored.identity != overtaken.identity:
            return False
        guard.table.save(
            stored.replace(passed_at=overtaken.passed_at, billed_at=overtaken.billed_at)
        )
        return True

    return until_committed(try_once)


def _census(guard: Guard, known: Known, view: View) -> Census:
    account = guard.config.account(known.account)
    return census.of_rentals(account, known.rentals.values(), view.clock)


def _note_listed(guard: Guard, own: Reading, sums: Census) -> Reading | None:
    """Notes that the whole list is stored.

    Returns None if a later read is stored, since that read's findings then stand.
    """

    def try_once() -> Reading | None:
        stored = guard.reading(own.account)
        if stored.identity == own.identity and stored.listed_until < own.tick:
            latest = sums if stored.tried_at == own.tried_at else stored.census
            stored = guard.table.save(stored.replace(listed_until=own.tick, census=latest))
        return stored if stored.tried_at == own.tried_at else None

    return until_committed(try_once)


def _drift(guard: Guard, known: Known, clock: Clock) -> Drift:
    return Drift(guard.config.account(known.account), known, clock, utcnow())


def _next_look(drift: Drift, provider: Provider, last_at: datetime) -> datetime | None:
    known = drift.known
    every = churn.look_every(drift.account, known.jobs.values(), len(known.rentals), drift.now)
    every = min(every, FASTEST_LOOK) if sampling.needs_fast_looks(drift) else every
    has_calls = provider.spare_calls is None or provider.spare_calls > 0
    return last_at + every if has_calls and every < MINUTE else None


def _judge(guard: Guard, known: Known, view: View, reading: Reading) -> None:
    drift = _drift(guard, known, view.clock)
    try:
        intake.note_mounts(guard, known)
        sampling.count_failures(guard, drift)
        policy_jobs.keep_up(guard, drift)
        reclaims.move_jobs(guard, drift)
        returns.stop_them(guard, drift)
    finally:  # A job that cannot be stored must not hide any finding.
        findings = _report(guard, drift, reading)
    if any(each.will_close and each.kind != "unused" for each in findings):
        leaks.close_when_due(guard, drift)
    unused.end_when_due(guard, drift, findings)


def _report(guard: Guard, drift: Drift, reading: Reading) -> list[Finding]:
    known = drift.known
    findings = within_tenants(guard, all_findings.of(drift), known.jobs, drift.clock)
    findings = leaks.give_notice(guard, drift, unused.give_notice(guard, drift, findings))
    reporting.report(
        guard,
        known.account,
        reading.judged_by,
        known.with_labels(findings),
        undecided=lambda finding: _is_undecided(finding, known, reading),
        overtaken=partial(drift_findings.is_overtaken, drift),
        unless_replaced=[reading],
    )
    return findings


def _is_undecided(finding: Finding, known: Known, reading: Reading) -> bool:
    record = known.rentals.get(finding.rental or "")
    doubted = record is not None and record.doubt is not None
    job = known.jobs.get(finding.job or "")
    if finding.kind == "crash_loop" and job and job.is_billing(finding.subject):
        # An agent's report may just have opened it, and the index may not yet show why.
        return doubted or finding.as_of > (reading.tried_at or EPOCH) - MINUTE
    if finding.kind == "unused" and job and job.state == "pausing":
        return True  # The snapshot keeps the rental busy.
    if finding.kind == "stopped_disk" and job and job.collection:
        return True  # The pod will be stopped again within minutes.
    return doubted or finding.rental in known.damaged or finding.job in known.damaged
