"""Keeping Console's runtime limits in step with the jobs whose leases the guard launched."""

from contextlib import suppress

from leaseguard.funds.rules import runtime_limits
from leaseguard.model.config import AkashAccount
from leaseguard.model.errors import Conflict, RemoteError
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.launch import RuntimeLimit
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import Clock, utcnow
from leaseguard.providers.akash.console import Console
from leaseguard.providers.remote import Rejected
from leaseguard.runtime.guard import Guard, logger


def keep_in_step(guard: Guard, name: str, account: AkashAccount) -> list[Finding]:
    """The findings are for those that are too early and could not be moved."""
    if not (stored := guard.table.under(RuntimeLimit, name)):
        return []
    records = guard.table.get_many(RentalRecord, [(name, limit.dseq) for limit in stored])
    found = guard.table.get_many(Job, [(record.job,) for record in records if record.job])
    limits, jobs = {limit.dseq: limit for limit in stored}, {job.id: job for job in found}
    clock, findings = guard.clock(name), []
    for record in records:
        with suppress(Conflict):  # An overlapping run has it in hand.
            if not record.is_open:
                guard.table.commit(delete=[limits[record.id]])
            elif record.job and record.job not in jobs:
                continue  # The table may be about to get it back.
            elif record.seen and record.seen.state == "billing":
                job = jobs.get(record.job or "")
                findings.append(_keep(guard, account, limits[record.id], job, clock))
    return list(filter(None, findings))


def _keep(
    guard: Guard, account: AkashAccount, limit: RuntimeLimit, job: Job | None, clock: Clock
) -> Finding | None:
    wanted = runtime_limits.wanted_hours(limit, job, clock, utcnow())
    if runtime_limits.is_near(limit, utcnow()) and guard.hold().on:
        return runtime_limits.early_close(limit, job, "the hold is on", utcnow())
    try:
        if runtime_limits.should_move(limit, wanted, utcnow()):
            _move(guard, _console(guard, account), limit, wanted)
    except RemoteError as error:
        logger.warning("Console's runtime limit was not set", dseq=limit.dseq, reason=str(error))
        limit = guard.table.get(RuntimeLimit, limit.account, limit.dseq) or limit
        if runtime_limits.is_near(limit, utcnow()) and runtime_limits.is_too_early(limit, wanted):
            return runtime_limits.early_close(limit, job, str(error), utcnow())
    return None


def _console(guard: Guard, account: AkashAccount) -> Console:
    if guard.hold().on:
        raise RemoteError("the hold is on")
    if not account.console_key:
        raise RemoteError("the account no longer has a console_key")
    return Console(account.console_endpoint, guard.settings.secret(account.console_key))


def _move(guard: Guard, console: Console, limit: RuntimeLimit, wanted: int | None) -> None:
    hours = console.runtime_limit(limit.dseq)
    if hours and wanted is None:
        console.set_runtime_limit(limit.dseq, hours := None)
    if hours is None and not runtime_limits.is_young(limit, utcnow()):
        wanted = None

    while wanted and (hours or 0) < wanted:
        step = min((hours or 0) + runtime_limits.STEP_HOURS, wanted)
        if hours is None:
            limit = guard.table.save(limit.but(hours=step, is_sure=False))
        try:
            console.set_runtime_limit(limit.dseq, step)
        except Rejected as error:
            if error.status < 500:
                guard.table.save(limit.but(hours=hours, is_sure=True))
            raise
        hours = step
    guard.table.save(limit.but(hours=hours, is_sure=True))
