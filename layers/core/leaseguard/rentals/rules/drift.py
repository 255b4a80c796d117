"""Where what the provider shows differs from what the owner believes, in both directions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from leaseguard.budgets.rules import job_advice, limits, stakes
from leaseguard.jobs.rules import lifecycle, resumes
from leaseguard.jobs.rules.moving import next_runs
from leaseguard.model import advice
from leaseguard.model.account import Known
from leaseguard.model.finding import Finding, FindingKind
from leaseguard.model.job import Job
from leaseguard.model.launch import NextRun
from leaseguard.model.money import ZERO, Money, to_usd
from leaseguard.model.provider import Account
from leaseguard.model.remedy import Remedy
from leaseguard.model.rental import Rental, RentalRecord
from leaseguard.model.times import MINUTE, Clock, say_time
from leaseguard.model.values import say_some
from leaseguard.rentals.rules import updates
from leaseguard.snapshots.rules import archives
from leaseguard.workloads.rules import verdicts

EXTRA_AFTER = 2 * MINUTE  # An owner may start a replacement before it ends the old rental.


@dataclass(frozen=True)
class Drift:
    """One account after a good read."""

    account: Account
    known: Known
    clock: Clock
    now: datetime
    has_stack: bool = True  # `leaseguard check` has no stack, so its advice must do without one.

    def findings(self) -> Iterator[Finding]:
        for job in self.known.jobs.values():
            yield from filter(None, (self._lost_job(job), self._extra_rental(job)))
        for record in self.known.rentals.values():
            if record.doubt:
                continue
            if lost := self._lost_rental(record) or self._lost_part(record):
                yield lost
            if record.seen and record.is_open:
                for check in (self._leak, self._unpriced, self._reclaiming, self._offline):
                    if finding := check(record, record.seen):
                        yield finding
        if stale := self._stale_inventory():
            yield stale

    def is_overtaken(self, finding: Finding) -> bool:
        """Returns whether a finding that is no longer true ended in a loss, and not in a fix."""
        record = self.known.rentals.get(finding.rental or "")
        seen = record.seen if record else None
        if finding.kind == "lost":
            is_back = (
                seen and seen.state == "billing" and finding.job is None and not finding.urgent
            )
            return not is_back
        if finding.kind in ("reclaiming", "crash_loop"):
            return seen is None or seen.state != "billing"
        is_taken = seen is not None and seen.ended_by == "provider"
        return is_taken and finding.kind != "locked_deposit"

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
    def _left_the_queue(self) -> set[str | None]:
        return {r.seen.queued_as for r in self.known.rentals.values() if r.seen and r.is_open}

    def _lost_job(self, job: Job) -> Finding | None:
        if job.next_run:
            return self._recovering(job, job.next_run)
        if not lifecycle.is_told_lost(job, self.now):
            return None
        last = max(job.rentals, key=lambda rental: rental.since, default=None)
        record = self.known.rentals.get(last.id) if last else None
        locked = self._locked(record.seen) if record and record.seen else None
        can_write, stake = self.account.can_write, stakes.of_loss(job)
        remedies = [job_advice.go_on(job, self.clock, self.now, can_write=can_write)]
        if can_write or not any(rental.state in ("idle", "waiting") for rental in job.rentals):
            remedies.append(job_advice.give_up(job))
        return Finding(
            kind="lost",
            account=job.account,
            subject=f"job:{job.id}",
            job=job.id,
            rental=last.id if last else None,
            as_of=self.now,
            summary=f"Job {job.id} should be running and is not: {job.reason}.{_say_lock(locked)}",
            stake=stake if stake.fate else None,
            remedies=tuple(remedies),
            locked=locked,
        )

    def _recovering(self, job: Job, run: NextRun) -> Finding | None:
        """One notice follows the recovery, so this sends none unless that takes long."""
        is_overdue = next_runs.is_overdue(job, self.now)
        if job.billing or (run.cause == "move" and not is_overdue):
            return None
        doing = "The guard is trying to run it again."
        remedies = [advice.offer("To follow it", advice.why(job))]
        if resumes.awaits_deploy(job):
            doing = "The webhook has asked your backend to deploy it."
            remedies.insert(0, job_advice.redeploy("To deploy it yourself", job))
        return Finding(
            kind="lost",
            account=job.account,
            subject=f"job:{job.id}",
            job=job.id,
            as_of=self.now,
            summary=f"Job {job.id} should be running and is not: it {run.what}. {doing}",
            remedies=tuple(remedies),
            quiet=not is_overdue,
        )

    def _extra_rental(self, job: Job) -> Finding | None:
        """Finds a rental that nobody asked for, such as a timed-out deploy that landed late."""
        if job.kind != "service" or job.state != "running" or len(job.rentals) < 2:
            return None
        billing = job.billing
        unasked = [rental for rental in billing if not rental.wanted]
        if len(billing) <= max(1, len(billing) - len(unasked), len(job.stops.last_running)):
            return None
        extra = max(unasked, key=lambda rental: rental.running_since or self.now)
        youngest = max(rental.running_since or self.now for rental in billing)
        record = self.known.rentals.get(extra.id)
        if self.now - youngest < EXTRA_AFTER or record is None or record.seen is None:
            return None
        others = [rental.id for rental in billing if rental is not extra]
        return self.finding(
            "extra_rental",
            record,
            f"bills beside {say_some(others)}, and nobody asked for both. It may be a deploy that "
            "timed out, and came up after all.",
            [
                *self.close("If it is not needed", record),
                advice.offer("To keep both", advice.bind(job.id, extra.id)),
            ],
            usd_per_hour=self.clock.hourly(extra.rate_usd),
        )

    def _lost_rental(self, record: RentalRecord) -> Finding | None:
        seen, job = record.seen, self.known.job_of(record.id)
        down = seen.state in ("stopped", "idle", "ended") if seen else not record.is_open
        told_by_job = job is not None and job.state != "running"
        if not down or told_by_job or not self.known.in_inventory(record.id):
            return None
        if record.id in self._left_the_queue:
            return None
        reason = (seen.reason or "it was stopped") if seen else updates.NEVER_SEEN
        locked = self._locked(seen) if seen else None
        ran = seen is not None and seen.started is not None
        return self.finding(
            "lost",
            record,
            f"is in the inventory and is not running: {reason}.{_say_lock(locked)}",
            [
                advice.offer("Start its workload again, and bring the inventory up to date."),
                advice.offer("To see how it ended", advice.why(record)),
            ],
            stake=stakes.of_one(seen, "past", job) if seen and ran else None,
            locked=locked,
        )

    def _lost_part(self, record: RentalRecord) -> Finding | None:
        if not (record.seen and record.is_open and record.seen.lost_parts):
            return None
        saved = archives.saved(self.known.job_of(record.id), [record.id])
        return self.finding(
            "lost",
            record,
            f"has lost {'; '.join(record.seen.lost_parts)}. The rest of it bills on.",
            [
                advice.offer("Start that group again, or deploy its services anew."),
                advice.offer("To see what is left", advice.why(record)),
            ],
            stake=stakes.of_part(saved),
            urgent=True,
        )

    def _leak(self, record: RentalRecord, seen: Rental) -> Finding | None:
        if self.is_orphan(record, seen):
            return self._orphan(record, seen)
        marked = (
            None if record.job or record.released_from else self.known.jobs.get(seen.marker or "")
        )
        if marked and marked.is_full and seen.state == "billing":
            what = f"is under no limit, since its job {marked.id} can take no more rentals."
            return self.finding(
                "orphan", record, what, self.close("To end it", record), urgent=True
            )
        if self.is_locked_deposit(record, seen):
            return self._locked_deposit(record, seen)
        return None

    def _orphan(self, record: RentalRecord, seen: Rental) -> Finding:
        meter = seen.meter
        spent = to_usd(meter.spent_at(self.clock.tick_at(self.now)), meter.denom)
        return self.finding(
            "orphan",
            record,
            "is in no job and no inventory.",
            [advice.protect("If it is yours", record), *self.close("If nobody needs it", record)],
            usd_per_hour=self.clock.hourly(meter.rate_usd) if meter.rate_usd else None,
            cost_usd=spent if seen.started is not None else None,
        )

    def _locked_deposit(self, record: RentalRecord, seen: Rental) -> Finding:
        job = self.known.job_of(record.id)
        lost = (job and job.state == "lost") or (self.known.in_inventory(record.id) and not job)
        locked = self._locked(seen)
        drains = " A stale payment is still draining it." if seen.meter.rate else ""
        return self.finding(
            "locked_deposit",
            record,
            f"has no live lease, and locks {locked}: {seen.reason or 'it never got one'}.{drains}",
            self.close("To get the deposit back", record),
            locked=locked,
            # The alert for `lost` gives the sum, and a recovery gets the deposit back.
            quiet=(bool(lost) or bool(job and job.next_run)) and seen.state == "idle",
        )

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

    def _unpriced(self, record: RentalRecord, seen: Rental) -> Finding | None:
        if seen.state != "billing" or seen.meter.rate_usd is not None:
            return None
        job = self.known.job_of(record.id)
        capped = job is not None and job.terms.cap_usd is not None
        why = f"is billed in {seen.meter.denom}" if seen.meter.rate else "is billing"
        return self.finding(
            "unpriced",
            record,
            f"{why} with no dollar price, so totals leave it out"
            f"{' and its job may pass its cap' if capped else ''}.",
            [
                advice.offer("Watch its cost at the provider."),
                advice.offer("For its limits", advice.why(record)),
            ],
            urgent=capped,
        )

    def _reclaiming(self, record: RentalRecord, seen: Rental) -> Finding | None:
        if seen.reclaim_at is None:
            return None
        job = self.known.job_of(record.id)
        is_moving = job is not None and job.next_run is not None
        remedies = [
            advice.offer("Copy its files off, and start it elsewhere before then."),
            advice.offer("To see what the guard will do", advice.why(record)),
        ]
        if job and is_moving:
            remedies = [advice.offer("The guard is moving it. To follow that", advice.why(job))]
        elif job and job.terms.snapshot_method and job.state in ("running", "pausing"):
            remedies = [advice.offer("To save it now", advice.on_job("snapshot", job))]
            can_move = job.has_launch() and job_advice.can_pause(job, self.account, self.now)
            if can_move and limits.has_room(job, self.clock, self.now):
                steps = [advice.on_job("pause", job), advice.on_job("resume", job)]
                if seen.can_stop:  # A resume would start it again where it is.
                    steps = [job_advice.recover(job)]
                remedies.append(advice.offer("To move it", *steps))
            else:
                remedies.append(advice.offer("Deploy a replacement in the same job before then."))
        stake = stakes.when("At the deadline", stakes.of_one(seen, "discard", job))
        if seen.stop_keeps_all:
            fate = (
                "At the deadline, it is stopped for good, and its files may be deleted soon after."
            )
            stake = stake.replace(fate=fate)
        return self.finding(
            "reclaiming",
            record,
            "is being taken back by its provider.",
            remedies,
            stake=stake,
            runs_out_at=seen.reclaim_at,
            urgent=seen.reclaim_at - self.now < 60 * MINUTE and not is_moving,
            quiet=is_moving or record.is_left,
        )

    def _offline(self, record: RentalRecord, seen: Rental) -> Finding | None:
        if not (seen.is_offline and seen.state == "billing"):
            return None
        job = self.known.job_of(record.id)
        remedies = [
            advice.offer("It may come back with its files. To follow it", advice.why(record))
        ]
        remedies += self.close("To give it up, so that it does not bill if it comes back", record)
        return self.finding(
            "host_offline",
            record,
            "is on a host that is offline, and is not billed meanwhile."
            + " Silence alone starts no second copy." * bool(job and job.terms.recover),
            remedies,
        )

    def _stale_inventory(self) -> Finding | None:
        inventory = self.known.inventory
        if inventory is None or self.now - inventory.as_of <= self.account.inventory_stale_after:
            return None
        return Finding(
            kind="stale_inventory",
            account=inventory.account,
            subject="inventory",
            as_of=self.now,
            summary=f"The inventory of {inventory.account} dates from "
            f"{say_time(inventory.as_of)}. Newer rentals may be wrongly taken for orphans, "
            "so none of them will be closed.",
            remedies=(
                advice.offer("Check the program that sends it: it may be dead."),
                advice.offer("To see what runs meanwhile", advice.run("status")),
            ),
        )

    def _locked(self, seen: Rental) -> Money | None:
        if seen.state not in ("waiting", "idle") or seen.meter.funded is None:
            return None
        return Money(amount=seen.meter.funded - seen.meter.spent, denom=seen.meter.denom)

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


def _say_lock(locked: Money | None) -> str:
    return f" Its deployment still locks {locked}." if locked else ""
