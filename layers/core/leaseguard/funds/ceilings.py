"""What the jobs' limits allow, as a provider that funds escrows or keeps deadlines asks for it."""

from collections.abc import Collection
from dataclasses import dataclass

from leaseguard.budgets.rules import limits, stakes
from leaseguard.funds.rules import ceilings
from leaseguard.model import advice
from leaseguard.model.account import Known
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.rental import Escrow, RentalRecord, View
from leaseguard.model.times import Clock, utcnow
from leaseguard.providers.protocol import Ending
from leaseguard.runtime.guard import Guard


@dataclass(frozen=True)
class JobCeilings:
    guard: Guard
    known: Known

    def escrows(self, view: View) -> list[Escrow]:
        account = self.guard.config.account(self.known.account)
        return ceilings.funded(account, self.known, view, utcnow())

    def most_for(self, escrow: Escrow, view: View) -> int | None:
        return ceilings.most_for(escrow, self.known, view, utcnow())

    def ends_soon(self, escrow: Escrow, clock: Clock) -> bool:
        return ceilings.ends_soon(escrow, self.known, clock, utcnow())

    def refresh(self, rental_ids: Collection[str]) -> None:
        """Reloads these rentals and their jobs.

        A job may have taken a rental since the index was read, or had its cap lowered.
        """
        known = self.known
        records, jobs = _load(self.guard, known.account, rental_ids)
        known.rentals.update({record.id: record for record in records})
        known.jobs.update(
            {i: j for i, j in jobs.items() if j.state != "finished" or i in known.jobs}
        )


def endings(guard: Guard, account: str, rental_ids: Collection[str]) -> dict[str, Ending]:
    (records, jobs), clock, found = _load(guard, account, rental_ids), guard.clock(account), {}
    for record in records:
        job = jobs.get(record.job or "")
        rental = job.rental(record.id) if job else None
        plan = limits.plan_for(job, rental, clock, utcnow()) if job and rental else None
        # The job's record is missing, but a recovery may be about to put it back.
        is_lost = record.job is not None and job is None
        if not record.is_open:
            found[record.id] = Ending(None, is_over=True)
        elif record.seen and record.seen.state == "billing" and not is_lost:
            found[record.id] = Ending(plan.limit_at if plan and plan.hard_at else None)
    return found


def with_stakes(guard: Guard, finding: Finding) -> Finding:
    """Adds the job and its stake to a finding about a rental that the provider will end."""
    job = next(iter(_load(guard, finding.account, [str(finding.rental)])[1].values()), None)
    if job is None or (rental := job.rental(str(finding.rental))) is None:
        return finding
    save = [advice.offer("To save its state", advice.on_job("snapshot", job))]
    remedies = (*finding.remedies, *(save if job.terms.snapshot_method else ()))
    return finding.replace(
        job=job.id, stake=stakes.of_job(job, [rental], "close"), remedies=remedies
    )


def _load(
    guard: Guard, account: str, ids: Collection[str]
) -> tuple[list[RentalRecord], dict[str, Job]]:
    records = guard.table.get_many(RentalRecord, [(account, rental_id) for rental_id in ids])
    jobs = guard.table.get_many(Job, [(record.job,) for record in records if record.job])
    return records, {job.id: job for job in jobs}
