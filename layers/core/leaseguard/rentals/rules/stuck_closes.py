"""The finding that pages a person until the provider shows an overdue close as done."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from leaseguard.budgets.rules import job_advice, limits, meters
from leaseguard.model import advice
from leaseguard.model.activity import Closing
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO
from leaseguard.model.provider import Account
from leaseguard.model.remedy import Remedy
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import MINUTE, Clock
from leaseguard.model.values import say_some

CLOSE_SHOULD_TAKE = 2 * MINUTE
_AT_A_CAP = MINUTE  # With the next tick, a person is paged within two minutes of the cap.
_MOST_COMMANDS = 5  # The finding names the next rentals once these are closed.


def is_overdue(subject: Job | RentalRecord, now: datetime) -> bool:
    if (closing := subject.closing) is None:
        return False
    # A close of many rentals gets more time for the provider's pace, unless a try has failed.
    pace = timedelta(0)
    if isinstance(subject, Job) and not closing.error:
        pace = limits.time_to_close(subject, len(closing.rentals))
    if isinstance(subject, Job) and not closing.error and any(r.closed_at for r in subject.billing):
        pace += subject.traits.shows_after
    usual = _AT_A_CAP if closing.cause == "cap" else CLOSE_SHOULD_TAKE
    return now - closing.due_at >= usual + pace


def may_meet_a_new_run(job: Job, now: datetime) -> bool:
    """Returns whether a pod may have restarted since the snapshot that its close rests on."""
    is_saved = job.closing is not None and job.closing.warrant == "verified"
    return is_saved and job.traits.restarts_under_same_id and is_overdue(job, now)


def of_job(
    job: Job, left: Sequence[RentalRecord], account: Account, clock: Clock, now: datetime
) -> Finding:
    return Finding(
        kind="close_failing",
        account=job.account,
        subject=f"job:{job.id}",
        job=job.id,
        rental=left[0].id if left else None,
        as_of=now,
        summary=f"Job {job.id} should be closed, since {job.reason}, but {_why(job.closing)}.",
        remedies=_remedies(left, job.closing, account),
        urgent=True,
        usd_per_hour=clock.hourly(meters.rate_usd(job)),
        cost_usd=meters.spent_usd(job, clock, now),
    )


def of_rental(record: RentalRecord, account: Account, clock: Clock, now: datetime) -> Finding:
    rate = record.seen.meter.rate_usd if record.seen else None
    return Finding(
        kind="close_failing",
        account=record.account,
        subject=record.id,
        rental=record.id,
        as_of=now,
        summary=f"{record} should be closed, but {_why(record.closing)}.",
        remedies=_remedies([record], record.closing, account),
        urgent=True,
        usd_per_hour=clock.hourly(rate or ZERO),
    )


def _why(closing: Closing | None) -> str:
    return (closing and closing.error) or "the provider does not show it closed"


def _remedies(
    left: Sequence[RentalRecord], closing: Closing | None, account: Account
) -> tuple[Remedy, ...]:
    """Returns remedies that do just what the guard is trying, and so erase no disk it keeps."""
    sure = [(r, r.seen) for r in left if r.seen and _is_the_accounts(r, account)]
    if closing is None or not sure:
        blind = advice.offer("The guard keeps trying, but cannot see what to close.")
        return blind, advice.offer("To find out why", advice.run("doctor"))
    if closing.key_refused:  # A command would use the same refused key.
        ids = say_some([record.id for record, _ in sure])
        how = "stop" if all(closing.keeps_disk(s.can_stop) for _, s in sure) else "end"
        return account.renew_key(), advice.offer(f"Or {how} {ids} at the provider's website.")

    remedies = [advice.offer("The guard keeps trying.")]
    for record, seen in sure[:_MOST_COMMANDS]:
        purpose = f"To end {seen.id} by hand"
        remedies.append(
            job_advice.close_by_hand(purpose, record.account, account, seen, closing.discard)
        )
        if seen.cluster:
            remedies.append(advice.offer("To see which job it belongs to", advice.why(record)))
    return tuple(remedies)


def _is_the_accounts(record: RentalRecord, account: Account) -> bool:
    """Returns whether the rental is surely this account's.

    Under another key or owner, the same id may be somebody else's rental.
    """
    if account.identity:
        return record.seen_with == account.identity
    return record.doubt != "other_identity"
