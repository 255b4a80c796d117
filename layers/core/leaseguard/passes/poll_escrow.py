"""The runway of escrows, wallets and credit."""

from datetime import datetime

from leaseguard.alerts import reporting
from leaseguard.funds import top_ups
from leaseguard.funds.rules import runway
from leaseguard.jobs.rules.saving import rescues
from leaseguard.jobs.storage import change_job
from leaseguard.model.account import Known, Reading
from leaseguard.model.config import Account
from leaseguard.model.errors import RemoteError
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.rental import Funds, View
from leaseguard.model.times import Clock, utcnow
from leaseguard.providers.akash.reader import Akash
from leaseguard.providers.protocol import Provider
from leaseguard.rentals import reads
from leaseguard.rentals.rules import unreadable, updates
from leaseguard.runtime import parallel
from leaseguard.runtime.guard import Guard


def poll_escrow(guard: Guard, name: str) -> None:
    account, readings = guard.config.account(name), guard.table.under(Reading, name)
    last = reads.own_reading(readings, name, "poll_escrow")
    known, started_at = guard.known(name), utcnow()
    if (sight := reads.look(guard, last, readings, started_at)) is None:
        return

    provider, view = sight
    upkeep = top_ups.Upkeep(view, [])
    if isinstance(provider, Akash) and account.provider == "akash" and account.signer:
        upkeep = top_ups.keep_funded(guard, account, known, view, provider)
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
        if finding.subject == "credit":  # It ran out unseen, and was filled up afterwards.
            rate = runway.rate_usd_per_hour(view.rentals.values(), view.clock)
            is_past = finding.runs_out_at is not None and finding.runs_out_at <= utcnow()
            return is_past and rate < (finding.usd_per_hour or rate) / 2
        rental = view.rentals.get(finding.rental or "")
        return finding.rental is not None and (rental is None or rental.state != "billing")

    if reading := reads.record_reading(guard, read):
        reporting.report(
            guard,
            name,
            reading.owner,
            findings + upkeep.findings,
            undecided=undecided,
            overtaken=overtaken,
            unless_replaced=[reading],
        )
    _rescue(guard, known, view, findings)


def _rescue(guard: Guard, known: Known, view: View, findings: list[Finding]) -> None:
    credit = (each.runs_out_at or utcnow() for each in findings if each.subject == "credit")
    ends_at = next(credit, None)

    def decide(job: Job, _clock: Clock, now: datetime) -> Job:
        return rescues.rescue(job, view, ends_at, now)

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
    """Reads the account's funds and judges its runway. Escrows are judged even without them."""
    findings = list(runway.low_escrows(account, known, view, utcnow()))
    try:
        funds = provider.funds()
        findings += runway.low_balance(known.account, account, view, funds, utcnow())
        findings += _unexplained(provider, account, known, view, funds, last)
    except RemoteError as error:
        failure = unreadable.failed(last, error, started_at)
        return failure, [*findings, unreadable.unreadable(failure, account, utcnow())]
    unexplained = any(finding.kind == "unexplained_spend" for finding in findings)
    reading = unreadable.succeeded(last, view, started_at)
    return reading.but(funds=funds, unexplained=unexplained), findings


def _unexplained(
    provider: Provider, account: Account, known: Known, view: View, funds: Funds, last: Reading
) -> list[Finding]:
    if account.provider != "runpod":
        return []
    gap = runway.unexplained_usd_per_hour(account, known, view, funds)
    if gap and not last.unexplained:  # a pod that started between the two reads would explain it
        gap = min(gap, runway.unexplained_usd_per_hour(account, known, provider.look(), funds))
    return [runway.unexplained_spend(last.account, gap, utcnow())] if gap else []
