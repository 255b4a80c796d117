"""What the provider shows of one account, beside what its owner believes."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from leaseguard.budgets.rules import job_advice, stakes
from leaseguard.model.account import Known
from leaseguard.model.finding import Finding, FindingKind
from leaseguard.model.money import ZERO
from leaseguard.model.provider import Account
from leaseguard.model.remedy import Remedy
from leaseguard.model.rental import Rental, RentalRecord
from leaseguard.model.times import Clock
from leaseguard.workloads.rules import verdicts


@dataclass(frozen=True)
class Drift:
    """One account after a good read."""

    account: Account
    known: Known
    clock: Clock
    now: datetime
    has_stack: bool = True  # `leaseguard check` has no stack, so its advice must do without one.

    def is_protected(self, record: RentalRecord) -> bool:
        name = record.seen.name if record.seen else ""
        return record.protected is not None or any(
            entry == record.id or (name and fnmatchcase(name, entry))
            for entry in self.account.protect
        )

    def is_claimed(self, record: RentalRecord) -> bool:
        """Returns whether the owner has said, in any way, that the rental is wanted."""
        known, queued_as = self.known, record.seen.queued_as if record.seen else None
        job = known.jobs.get(record.job or "")
        return bool(
            (job and job.policy is None)
            or record.job in known.damaged
            or known.in_inventory(record.id)
            or (queued_as and known.in_inventory(queued_as))
            or record.id in self.mounted
            or self.is_protected(record)
        )

    def _may_be_in_use(self, record: RentalRecord, seen: Rental) -> bool:
        """Where there is telemetry, only that or an agent can show that a rental is not in use."""
        job, telemetry = self.known.job_of(record.id), self.known.telemetry
        verdict = verdicts.of_rentals(job, telemetry, self.now).get(record.id) if job else None
        verdict = verdict or verdicts.of_record(record, telemetry, self.now)
        if (state := verdict.state) == "unused":
            return verdict.idle_since is None  # Its GPUs are quiet, but its CPU may be at work.
        can_tell = self.account.traits.has_telemetry and seen.is_instance
        return state == "working" or (state in ("unknown", "silent") and can_tell)

    def created_at(self, record: RentalRecord) -> datetime:
        created = record.seen.created if record.seen else None
        return record.known_since if created is None else self.clock.time_at(created)

    def is_orphan(self, record: RentalRecord, seen: Rental) -> bool:
        spends = (seen.state == "billing" or seen.will_bill) and not seen.is_storage
        return bool(
            (self.known.inventory or self.known.has_had_jobs)
            and self.account.orphans != "off"
            and spends
            and not (self.is_claimed(record) or self.known.policy_for(seen))
            and self.now - self.created_at(record) >= self.account.orphan_after
        )

    def is_locked_deposit(self, record: RentalRecord, seen: Rental) -> bool:
        if not seen.holds_deposit or seen.state == "billing" or self.is_protected(record):
            return False
        return not seen.collecting_bids or self.idle_for(seen) >= self.account.orphan_after

    def idle_for(self, seen: Rental) -> timedelta:
        return self.now - self.clock.time_at(seen.stopped or seen.created or ZERO)

    @cached_property
    def mounted(self) -> set[str]:
        return self.known.mounted()

    @cached_property
    def left_the_queue(self) -> set[str | None]:
        return {r.seen.queued_as for r in self.known.rentals.values() if r.seen and r.is_open}

    def close(self, purpose: str, record: RentalRecord) -> list[Remedy]:
        """Offers a close through the guard if that would work, or else by the provider's tool."""
        seen, job = record.seen, self.known.job_of(record.id)
        if seen is None or self.is_protected(record):
            return []
        if seen.state == "billing" and not seen.can_stop and self._may_be_in_use(record, seen):
            return [job_advice.close_in_use(purpose, record.account, seen, job)]
        if self.has_stack and self.account.can_write and not seen.cluster:
            is_starting = job and job.resume and seen.id in job.resume.pods
            return [] if is_starting else [job_advice.close(purpose, record.account, seen, job)]
        discard = stakes.close_takes_discard(seen, job)
        return [job_advice.close_by_hand(purpose, record.account, self.account, seen, discard)]

    def finding(
        self,
        kind: FindingKind,
        record: RentalRecord,
        what: str,
        remedies: Sequence[Remedy],
        **fields: Any,
    ) -> Finding:
        job = self.known.job_of(record.id)
        return Finding(
            kind=kind,
            account=record.account,
            subject=record.id,
            rental=record.id,
            job=job.id if job else None,
            as_of=self.now,
            summary=f"{record}{f' of job {job.id}' if job else ''} {what}",
            remedies=tuple(remedies),
            **fields,
        )
