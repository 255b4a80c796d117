"""The brake. Many ends at once more likely mean a wrong rule or wrong telemetry than real waste."""

from collections.abc import Sequence
from datetime import datetime

from leaseguard.budgets.rules import limits
from leaseguard.jobs.rules import timers
from leaseguard.model import advice, workload
from leaseguard.model.controls import Brake
from leaseguard.model.event import Event
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.times import EPOCH, HOUR, MINUTE, Clock
from leaseguard.policies.rules.policy_jobs import as_if_acting
from leaseguard.rentals.rules.drift import Drift

MOST_AT_ONCE = 10  # The rules end at most this many within RECENT, however large the account.
RECENT = HOUR
_TOGETHER = 5 * MINUTE
_QUIET_TOGETHER = 3
_TIMERS_SLACK = 2 * timers.EARLY  # A timer may fire early, which must not shorten a notice.
# Rounds of samples find rentals that turned quiet together up to this far apart.
_FOUND_TOGETHER = 10 * MINUTE


def is_approved(finding: Finding, brake: Brake) -> bool:
    return finding.opened_at is not None and finding.opened_at <= (brake.released_at or EPOCH)


def for_leaks(brake: Brake, leaks: Sequence[Finding], drift: Drift) -> Brake:
    unseen = [
        finding
        for finding in leaks
        if not is_approved(finding, brake) and not drift.known.rentals[finding.subject].activity
    ]
    orphans = sum(finding.kind == "orphan" for finding in unseen)
    emptied = drift.known.inventory is not None and not drift.known.inventory.rentals
    return _apply(brake, len(unseen), _is_most(orphans, brake, drift, alone_too=emptied), drift)


def for_policies(brake: Brake, drift: Drift) -> Brake:
    """Most of an account may be stopped at once, as on any evening, but it may not be erased."""
    jobs = drift.known.jobs.values()
    due = [
        job for job in jobs if is_due(job, drift.clock, drift.now) and not _is_passed(job, brake)
    ]
    erased = sum(limits.at_limit(as_if_acting(job)) == "erase" for job in due)
    return _apply(brake, len(due), _is_most(erased, brake, drift), drift)


def for_unused(brake: Brake, warned: Sequence[Finding], drift: Drift) -> Brake:
    unseen = [each.since or EPOCH for each in warned if not is_approved(each, brake)]
    together = max(
        (sum(at <= b <= at + _FOUND_TOGETHER for b in unseen) for at in unseen), default=0
    )
    is_suspect = together >= _QUIET_TOGETHER and 2 * together > _running(drift)
    return _apply(brake, len(unseen), is_suspect, drift)


def is_due(job: Job, clock: Clock, now: datetime) -> bool:
    """Returns whether the job's policy would end it within minutes, were nothing in its way."""
    if job.policy is None or job.policy.terms.act == "tell" or job.state != "running":
        return False
    plan = limits.plan(as_if_acting(job).with_stops(unused=None), clock, now)
    return bool(plan and plan.hard_at and plan.hard_at <= now + _TOGETHER)


def hold_back(
    job: Job, brake: Brake, clock: Clock, now: datetime, *, is_heard: bool, is_seen: bool
) -> Job:
    """Keeps a policy from ending its job under the brake, and from erasing it unannounced.

    Nor does it end a rental that cannot be read, which may have begun a new run.
    """
    if (policy := job.policy) is None or job.state != "running":
        return job
    new = policy.replace(waits_for=None)
    if is_due(job, clock, now) and brake.since:
        new = new.replace(waits_for="brake", braked_at=max(brake.since, policy.braked_at or EPOCH))
    elif is_due(job, clock, now) and not is_seen:
        new = new.replace(waits_for="read")
    elif not is_heard and will_erase(job, clock, now):
        new = new.replace(waits_for="audience")
    return job if new == policy else job.replace(policy=new)


def will_erase(job: Job, clock: Clock, now: datetime) -> bool:
    return is_due(job, clock, now) and limits.at_limit(as_if_acting(job)) == "erase"


def await_notice(job: Job, warning: Finding | None, now: datetime) -> Job:
    """Puts off erasing a policy's rental until its warning has been out for the whole notice."""
    told_at = warning.told_at if warning else None
    at = (told_at or now) + workload.NOTICE + _TIMERS_SLACK
    is_early = job.may_act and at > now and at != job.stops.save_by
    return job.with_stops(save_by=at) if is_early else job


def count_close(brake: Brake, now: datetime) -> Brake:
    recent = tuple(at for at in brake.recent_closes if now - at < RECENT)
    return brake.replace(recent_closes=(*recent, now))


def counts(job: Job, brake: Brake, finding: Finding | None) -> bool:
    """Returns whether ending the job counts towards the brake, since nobody has approved it."""
    return not (_is_passed(job, brake) or (finding and is_approved(finding, brake)))


def finding(brake: Brake, now: datetime) -> Finding:
    return Finding(
        kind="brake",
        account=brake.account,
        subject="account",
        as_of=now,
        summary=f"The brake of {brake.account} is on: {brake.reason}. No rule or policy ends "
        "anything until a person releases it. The limits of your own jobs still apply.",
        remedies=(
            advice.offer("To check what would be ended", advice.run("findings")),
            advice.offer(
                "If that is right",
                advice.run("release-brake", brake.account, account=brake.account),
                note="The rules then end them. A close erases their files.",
            ),
        ),
    )


def _is_passed(job: Job, brake: Brake) -> bool:
    braked_at = job.policy.braked_at if job.policy else None
    return braked_at is not None and braked_at <= (brake.released_at or EPOCH)


def _apply(brake: Brake, count: int, is_suspect: bool, drift: Drift) -> Brake:
    if brake.since or not count or not (is_suspect or count + _lately(brake, drift) > MOST_AT_ONCE):
        return brake
    reason = f"{count} rentals would have been ended at once, with {_running(drift)} running"
    message = f"The brake of {brake.account} is on: {reason}."
    event = Event(type="brake.set", at=drift.now, account=brake.account, message=message)
    return brake.replace(since=drift.now, reason=reason).with_unsaved(event)


def _is_most(count: int, brake: Brake, drift: Drift, *, alone_too: bool = False) -> bool:
    """Recent closes count too, or an account could be emptied a few rentals at a time."""
    lately = _lately(brake, drift)
    is_several = count + lately > 1 or alone_too
    return bool(count) and is_several and 2 * (count + lately) > _running(drift) + lately


def _lately(brake: Brake, drift: Drift) -> int:
    return sum(drift.now - at < RECENT for at in brake.recent_closes)


def _running(drift: Drift) -> int:
    seen = (record.seen for record in drift.known.rentals.values() if record.is_open)
    return sum(each.state == "billing" and not each.is_storage for each in seen if each)
