"""Where what the provider shows differs from what the owner believes, in both directions."""

from collections.abc import Iterator

from leaseguard.budgets.rules import job_advice, limits, stakes
from leaseguard.jobs.rules import lifecycle, resumes
from leaseguard.jobs.rules.moving import next_runs
from leaseguard.model import advice
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.launch import NextRun
from leaseguard.model.money import Money, to_usd
from leaseguard.model.rental import Rental, RentalRecord
from leaseguard.model.times import MINUTE, say_time
from leaseguard.model.values import say_some
from leaseguard.rentals.rules import updates
from leaseguard.rentals.rules.drift import Drift
from leaseguard.snapshots.rules import archives

EXTRA_AFTER = 2 * MINUTE  # An owner may start a replacement before it ends the old rental.


def findings(drift: Drift) -> Iterator[Finding]:
    for job in drift.known.jobs.values():
        yield from filter(None, (_lost_job(drift, job), _extra_rental(drift, job)))
    for record in drift.known.rentals.values():
        if record.doubt:
            continue
        if lost := _lost_rental(drift, record) or _lost_part(drift, record):
            yield lost
        if record.seen and record.is_open:
            for check in (_leak, _unpriced, _reclaiming, _offline):
                if finding := check(drift, record, record.seen):
                    yield finding
    if stale := _stale_inventory(drift):
        yield stale


def is_overtaken(drift: Drift, finding: Finding) -> bool:
    """Returns whether a finding that is no longer true ended in a loss, and not in a fix."""
    record = drift.known.rentals.get(finding.rental or "")
    seen = record.seen if record else None
    if finding.kind == "lost":
        is_back = seen and seen.state == "billing" and finding.job is None and not finding.urgent
        return not is_back
    if finding.kind in ("reclaiming", "crash_loop"):
        return seen is None or seen.state != "billing"
    is_taken = seen is not None and seen.ended_by == "provider"
    return is_taken and finding.kind != "locked_deposit"


def _lost_job(drift: Drift, job: Job) -> Finding | None:
    if job.next_run:
        return _recovering(drift, job, job.next_run)
    if not lifecycle.is_told_lost(job, drift.now):
        return None
    last = max(job.rentals, key=lambda rental: rental.since, default=None)
    record = drift.known.rentals.get(last.id) if last else None
    locked = _locked(record.seen) if record and record.seen else None
    can_write, stake = drift.account.can_write, stakes.of_loss(job)
    remedies = [job_advice.go_on(job, drift.clock, drift.now, can_write=can_write)]
    if can_write or not any(rental.state in ("idle", "waiting") for rental in job.rentals):
        remedies.append(job_advice.give_up(job))
    return Finding(
        kind="lost",
        account=job.account,
        subject=f"job:{job.id}",
        job=job.id,
        rental=last.id if last else None,
        as_of=drift.now,
        summary=f"Job {job.id} should be running and is not: {job.reason}.{_say_lock(locked)}",
        stake=stake if stake.fate else None,
        remedies=tuple(remedies),
        locked=locked,
    )


def _recovering(drift: Drift, job: Job, run: NextRun) -> Finding | None:
    """One notice follows the recovery, so this sends none unless that takes long."""
    is_overdue = next_runs.is_overdue(job, drift.now)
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
        as_of=drift.now,
        summary=f"Job {job.id} should be running and is not: it {run.what}. {doing}",
        remedies=tuple(remedies),
        quiet=not is_overdue,
    )


def _extra_rental(drift: Drift, job: Job) -> Finding | None:
    """Finds a rental that nobody asked for, such as a timed-out deploy that landed late."""
    if job.kind != "service" or job.state != "running" or len(job.rentals) < 2:
        return None
    billing = job.billing
    unasked = [rental for rental in billing if not rental.wanted]
    if len(billing) <= max(1, len(billing) - len(unasked), len(job.stops.last_running)):
        return None
    extra = max(unasked, key=lambda rental: rental.running_since or drift.now)
    youngest = max(rental.running_since or drift.now for rental in billing)
    record = drift.known.rentals.get(extra.id)
    if drift.now - youngest < EXTRA_AFTER or record is None or record.seen is None:
        return None
    others = [rental.id for rental in billing if rental is not extra]
    return drift.finding(
        "extra_rental",
        record,
        f"bills beside {say_some(others)}, and nobody asked for both. It may be a deploy that "
        "timed out, and came up after all.",
        [
            *drift.close("If it is not needed", record),
            advice.offer("To keep both", advice.bind(job.id, extra.id)),
        ],
        usd_per_hour=drift.clock.hourly(extra.rate_usd),
    )


def _lost_rental(drift: Drift, record: RentalRecord) -> Finding | None:
    seen, job = record.seen, drift.known.job_of(record.id)
    down = seen.state in ("stopped", "idle", "ended") if seen else not record.is_open
    told_by_job = job is not None and job.state != "running"
    if not down or told_by_job or not drift.known.in_inventory(record.id):
        return None
    if record.id in drift.left_the_queue:
        return None
    reason = (seen.reason or "it was stopped") if seen else updates.NEVER_SEEN
    locked = _locked(seen) if seen else None
    ran = seen is not None and seen.started is not None
    return drift.finding(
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


def _lost_part(drift: Drift, record: RentalRecord) -> Finding | None:
    if not (record.seen and record.is_open and record.seen.lost_parts):
        return None
    saved = archives.saved(drift.known.job_of(record.id), [record.id])
    return drift.finding(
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


def _leak(drift: Drift, record: RentalRecord, seen: Rental) -> Finding | None:
    if drift.is_orphan(record, seen):
        return _orphan(drift, record, seen)
    marked = None if record.job or record.released_from else drift.known.jobs.get(seen.marker or "")
    if marked and marked.is_full and seen.state == "billing":
        what = f"is under no limit, since its job {marked.id} can take no more rentals."
        return drift.finding("orphan", record, what, drift.close("To end it", record), urgent=True)
    if drift.is_locked_deposit(record, seen):
        return _locked_deposit(drift, record, seen)
    return None


def _orphan(drift: Drift, record: RentalRecord, seen: Rental) -> Finding:
    meter = seen.meter
    spent = to_usd(meter.spent_at(drift.clock.tick_at(drift.now)), meter.denom)
    return drift.finding(
        "orphan",
        record,
        "is in no job and no inventory.",
        [advice.protect("If it is yours", record), *drift.close("If nobody needs it", record)],
        usd_per_hour=drift.clock.hourly(meter.rate_usd) if meter.rate_usd else None,
        cost_usd=spent if seen.started is not None else None,
    )


def _locked_deposit(drift: Drift, record: RentalRecord, seen: Rental) -> Finding:
    job = drift.known.job_of(record.id)
    lost = (job and job.state == "lost") or (drift.known.in_inventory(record.id) and not job)
    locked = _locked(seen)
    drains = " A stale payment is still draining it." if seen.meter.rate else ""
    return drift.finding(
        "locked_deposit",
        record,
        f"has no live lease, and locks {locked}: {seen.reason or 'it never got one'}.{drains}",
        drift.close("To get the deposit back", record),
        locked=locked,
        # The alert for `lost` gives the sum, and a recovery gets the deposit back.
        quiet=(bool(lost) or bool(job and job.next_run)) and seen.state == "idle",
    )


def _unpriced(drift: Drift, record: RentalRecord, seen: Rental) -> Finding | None:
    if seen.state != "billing" or seen.meter.rate_usd is not None:
        return None
    job = drift.known.job_of(record.id)
    capped = job is not None and job.terms.cap_usd is not None
    why = f"is billed in {seen.meter.denom}" if seen.meter.rate else "is billing"
    return drift.finding(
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


def _reclaiming(drift: Drift, record: RentalRecord, seen: Rental) -> Finding | None:
    if seen.reclaim_at is None:
        return None
    job = drift.known.job_of(record.id)
    is_moving = job is not None and job.next_run is not None
    remedies = [
        advice.offer("Copy its files off, and start it elsewhere before then."),
        advice.offer("To see what the guard will do", advice.why(record)),
    ]
    if job and is_moving:
        remedies = [advice.offer("The guard is moving it. To follow that", advice.why(job))]
    elif job and job.terms.snapshot_method and job.state in ("running", "pausing"):
        remedies = [advice.offer("To save it now", advice.on_job("snapshot", job))]
        can_move = job.has_launch() and job_advice.can_pause(job, drift.account, drift.now)
        if can_move and limits.has_room(job, drift.clock, drift.now):
            steps = [advice.on_job("pause", job), advice.on_job("resume", job)]
            if seen.can_stop:  # A resume would start it again where it is.
                steps = [job_advice.recover(job)]
            remedies.append(advice.offer("To move it", *steps))
        else:
            remedies.append(advice.offer("Deploy a replacement in the same job before then."))
    stake = stakes.when("At the deadline", stakes.of_one(seen, "discard", job))
    if seen.stop_keeps_all:
        fate = "At the deadline, it is stopped for good, and its files may be deleted soon after."
        stake = stake.replace(fate=fate)
    return drift.finding(
        "reclaiming",
        record,
        "is being taken back by its provider.",
        remedies,
        stake=stake,
        runs_out_at=seen.reclaim_at,
        urgent=seen.reclaim_at - drift.now < 60 * MINUTE and not is_moving,
        quiet=is_moving or record.is_left,
    )


def _offline(drift: Drift, record: RentalRecord, seen: Rental) -> Finding | None:
    if not (seen.is_offline and seen.state == "billing"):
        return None
    job = drift.known.job_of(record.id)
    remedies = [advice.offer("It may come back with its files. To follow it", advice.why(record))]
    remedies += drift.close("To give it up, so that it does not bill if it comes back", record)
    return drift.finding(
        "host_offline",
        record,
        "is on a host that is offline, and is not billed meanwhile."
        + " Silence alone starts no second copy." * bool(job and job.terms.recover),
        remedies,
    )


def _stale_inventory(drift: Drift) -> Finding | None:
    inventory = drift.known.inventory
    if inventory is None or drift.now - inventory.as_of <= drift.account.inventory_stale_after:
        return None
    return Finding(
        kind="stale_inventory",
        account=inventory.account,
        subject="inventory",
        as_of=drift.now,
        summary=f"The inventory of {inventory.account} dates from "
        f"{say_time(inventory.as_of)}. Newer rentals may be wrongly taken for orphans, "
        "so none of them will be closed.",
        remedies=(
            advice.offer("Check the program that sends it: it may be dead."),
            advice.offer("To see what runs meanwhile", advice.run("status")),
        ),
    )


def _locked(seen: Rental) -> Money | None:
    if seen.state not in ("waiting", "idle") or seen.meter.funded is None:
        return None
    return Money(amount=seen.meter.funded - seen.meter.spent, denom=seen.meter.denom)


def _say_lock(locked: Money | None) -> str:
    return f" Its deployment still locks {locked}." if locked else ""
