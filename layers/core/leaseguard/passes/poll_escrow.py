"""The runway of escrows, wallets and credit."""

from contextlib import suppress
from datetime import datetime
from functools import partial

from leaseguard.alerts import reporting
from leaseguard.funds.ceilings import JobCeilings
from leaseguard.funds.rules import keys, outlook, runway
from leaseguard.jobs.rules.saving import rescues
from leaseguard.jobs.storage import change_job
from leaseguard.model.account import Known, Reading
from leaseguard.model.errors import RemoteError, TooManyRentals
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.provider import Account
from leaseguard.model.rental import Funds, View, rate_usd_per_hour
from leaseguard.model.times import Clock, utcnow
from leaseguard.providers.protocol import FundsEscrows, Provider, Upkeep
from leaseguard.rentals import reads
from leaseguard.rentals.rules import unreadable, updates
from leaseguard.runtime import parallel
from leaseguard.runtime.guard import Guard

_NEED_NO_LIST = ("grant", "low_gas")


def poll_escrow(guard: Guard, name: str) -> None:
    account, readings = guard.config.account(name), guard.table.under(Reading, name)
    last = reads.own_reading(readings, name, "poll_escrow")
    if _is_settled_by_outlook(guard, account, last, readings):
        return

    known, started_at = guard.known(name), utcnow()
    read_list = partial(_list, known, reads.own_reading(readings, name).is_too_large)
    if (result := reads.look(guard, last, readings, started_at, read_list)) is None:
        return

    provider, view = result
    upkeep = Upkeep(view, [])
    if isinstance(provider, FundsEscrows):
        upkeep = provider.keep_funded(view, JobCeilings(guard, known))
    view = upkeep.view
    read, findings = assess(provider, account, known, view, last, started_at)

    def undecided(finding: Finding) -> bool:
        if finding.kind in ("shortfall", "top_up_failing", "grant", "low_gas", "cannot_close"):
            return not upkeep.complete
        rental = view.rentals.get(finding.rental or "")
        if rental and updates.lacks_its_leases(known.rentals.get(rental.id), rental):
            return True
        return read.error is not None and finding.rental is None

    def overtaken(finding: Finding) -> bool:
        if _is_about_all_rentals(finding, account):
            # The funds may have run out between two reads, and been filled up afterwards.
            rate = rate_usd_per_hour(view.rentals.values(), view.clock)
            is_past = finding.runs_out_at is not None and finding.runs_out_at <= utcnow()
            return is_past and rate < (finding.usd_per_hour or rate) / 2
        rental = view.rentals.get(finding.rental or "")
        return finding.rental is not None and (rental is None or rental.state != "billing")

    if reading := reads.record_reading(guard, read):
        reporting.report(
            guard,
            name,
            reading.judged_by,
            known.with_labels(findings)
            + [keys.with_exposed_jobs(f, known.jobs.values()) for f in upkeep.findings],
            undecided=undecided,
            overtaken=overtaken,
            unless_replaced=[reading],
        )
    _rescue(guard, known, view, [f for f in findings if _is_about_all_rentals(f, account)])


def _list(known: Known, is_too_large: bool, provider: Provider) -> View:
    """Lists all rentals or, if they are too many, the known ones, so that these stay funded."""
    if not is_too_large:
        with suppress(TooManyRentals):
            return provider.look()
    return provider.look(only=frozenset(known.rentals))


def _is_settled_by_outlook(
    guard: Guard, account: Account, last: Reading, readings: list[Reading]
) -> bool:
    """Judges a calm account by its balance alone. Returns False if the rentals must be listed."""
    listed, started_at = reads.own_reading(readings, last.account), utcnow()
    calm = outlook.if_calm(listed, started_at)
    if calm is None or listed.identity != last.identity or last.error or last.unexplained:
        return False
    stored = [f for f in guard.table.under(Finding, last.account) if f.judged_by == last.judged_by]
    if any(finding.kind not in _NEED_NO_LIST for finding in stored):
        return False

    def read(provider: Provider) -> tuple[Funds, list[Finding]] | None:
        funds = runway.with_traffic(account, provider.funds(), calm.usd_per_hour, last, started_at)
        if not outlook.has_ample_funds(account, calm, funds):
            return None
        found = provider.stand_by(calm) if isinstance(provider, FundsEscrows) else []
        is_whole = found is not None and all(each.kind in _NEED_NO_LIST for each in found)
        return (funds, found or []) if is_whole else None

    if listed.tick > last.tick:
        last = last.replace(clock=listed.clock, tick=listed.tick)
    if (result := reads.look(guard, last, readings, started_at, read)) is None:
        return True
    if result[1] is None:
        return False

    funds, findings = result[1]
    fresh = last.replace(tried_at=started_at, read_at=started_at, funds=funds)
    if (reading := reads.record_reading(guard, fresh)) and (stored or findings):
        reporting.report(
            guard,
            last.account,
            last.judged_by,
            findings,
            undecided=lambda finding: finding.kind not in _NEED_NO_LIST,
            unless_replaced=[reading],
        )
    return True


def _is_about_all_rentals(finding: Finding, account: Account) -> bool:
    """Returns whether the finding is about low funds whose end would end every rental."""
    return account.traits.ends_all_at_zero and finding.subject == account.traits.funds_noun


def _rescue(guard: Guard, known: Known, view: View, low_funds: list[Finding]) -> None:
    ends_at = next((each.runs_out_at or utcnow() for each in low_funds), None)

    def decide(job: Job, _clock: Clock, now: datetime) -> Job:
        # The index may still list a job that has moved to another account.
        return rescues.rescue(job, view, ends_at, now) if job.account == known.account else job

    due = [job.id for job in known.jobs.values() if decide(job, view.clock, utcnow()) is not job]
    parallel.for_each(due, lambda job_id: change_job(guard, job_id, decide))


def assess(
    provider: Provider,
    account: Account,
    known: Known,
    view: View,
    last: Reading,
    started_at: datetime,
) -> tuple[Reading, list[Finding]]:
    """Reads the account's funds and judges its runway. Escrows are judged even if that fails."""
    findings = list(runway.low_escrows(account, known, view, utcnow()))
    try:
        rate = runway.known_rate(known, view)
        funds = runway.with_traffic(account, provider.funds(), rate, last, started_at)
        findings += runway.low_balance(known.account, account, view, funds, utcnow())
        findings += _unexplained(provider, account, known, view, funds, last)
    except RemoteError as error:
        failure = unreadable.failed(last, error, started_at)
        return failure, [*findings, unreadable.unreadable(failure, account, utcnow())]
    unexplained = any(finding.kind == "unexplained_spend" for finding in findings)
    reading = unreadable.succeeded(last, view, started_at)
    return reading.replace(funds=funds, unexplained=unexplained), findings


def _unexplained(
    provider: Provider, account: Account, known: Known, view: View, funds: Funds, last: Reading
) -> list[Finding]:
    if (expected := account.expected_other_usd_per_hour) is None or view.only is not None:
        return []
    gap = runway.unexplained(expected, runway.known_rate(known, view), funds)
    # A pod that started between the two reads would explain the gap.
    if gap and not last.unexplained:
        gap = min(
            gap, runway.unexplained(expected, runway.known_rate(known, provider.look()), funds)
        )
    return [runway.unexplained_spend(last.account, account, gap, utcnow())] if gap else []
