"""The remedies that depend on a job's limits, or on what an ending would erase."""

from datetime import datetime, timedelta
from decimal import Decimal
from math import ceil

from leaseguard.budgets.rules import limits, ranges, stakes
from leaseguard.budgets.rules.stakes import RentalLike
from leaseguard.model.advice import collect, elsewhere, offer, on_job, run, why
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO, round_up
from leaseguard.model.provider import Account, Traits
from leaseguard.model.remedy import Remedy, Step
from leaseguard.model.rental import Rental
from leaseguard.model.times import HOUR, SECOND, Clock, format_duration
from leaseguard.model.values import say_some
from leaseguard.snapshots.rules import archives, members


def raise_cap(job: Job, spent: Decimal, needed: Decimal = ZERO) -> Step:
    cap = job.terms.cap_usd or ZERO
    # Rounding keeps the advice from changing often.
    least = round_up(spent) if spent > cap else cap
    usd = ceil(max(least * 3 / 2, least + 2 * limits.least_room_usd(job), round_up(needed)))
    return run("raise", _name(job), usd, job=job.id, usd=usd)


def extend(job: Job, now: datetime) -> Step:
    ran = (
        rental.earlier_seconds * SECOND + (now - (rental.running_since or now))
        for rental in job.open_rentals
        if job.runtime_of(rental)
    )
    runtime, longest = job.terms.max_runtime or HOUR, max(ran, default=timedelta(0))
    if longest > runtime * 1.25:
        runtime = ceil(longest / HOUR) * HOUR
    runtime += max(runtime, 2 * limits.least_notice(job))
    return run("extend", _name(job), format_duration(runtime), job=job.id, runtime=runtime)


def _name(job: Job) -> str:
    """A push may give a policy's rental a new job before anybody reads the alert."""
    return job.rentals[0].id if job.policy else job.id


def allow_crashes(job: Job) -> Step:
    most = job.terms.max_crashes or "none"
    return run("amend", job.id, "--max-crashes", most, job=job.id, changes={"max_crashes": most})


def recover(job: Job) -> Step:
    terms = job.terms.recover.model_dump(mode="json") if job.terms.recover else {}
    return run("amend", job.id, "--recover", job=job.id, changes={"recover": terms})


def go_on(
    job: Job, clock: Clock, now: datetime, *, can_write: bool = True, limit: str | None = None
) -> Remedy:
    """Returns the remedy for a job at rest. `limit` is the one that has just ended the job."""
    if _waits_for_the_bill(job, clock, now):
        # No cap should rest on a figure that the bill may yet take back.
        return offer(f"To see how it can go on once {job.traits.title}'s bill is in", why(job))
    steps = []
    if limit == "cap" or limits.is_nearly_spent(job, clock, now):
        steps.append(raise_cap(job, ranges.most_usd(job, clock, now)))
    if limit == "runtime" or limits.out_of_runtime(job):
        steps.append(extend(job, now))
    purpose = "Once the cause is fixed" if job.stops.crashed_out else "To go on"
    if job.has_expired_pod:
        return on_new_rentals(job, "To go on with a new rental", *steps)
    if can_write and job.stopped_pods:
        is_waiting = any(pod.may_be_outbid for pod in job.stopped_pods)
        note = "If it was outbid, it also starts by itself once its bid wins." * is_waiting
        return offer(purpose, *steps, on_job("resume", job), note=note)
    if can_write and job.has_launch():
        empty = "" if archives.saved_at(job) else f"It {_say_empty(job)}."
        return offer(
            purpose if job.stops.crashed_out else "To go on with a new rental",
            *steps,
            on_job("resume", job),
            note=empty,
        )
    stopped = (each for each in job.rentals if each.state == "stopped")
    if pods := say_some([each.id for each in stopped if each.id in job.stops.last_running]):
        if not steps:
            return offer(f"To go on, start {pods} at {job.traits.title}.")
        return offer("To go on", *steps, note=f"Then start {pods} at {job.traits.title}.")
    return redeploy(purpose, job, *steps, *[allow_crashes(job)] * job.stops.crashed_out)


def on_new_rentals(job: Job, purpose: str, *first: Step) -> Remedy:
    if not job.has_launch():
        return redeploy(purpose, job, *first)
    start = "starts from the snapshot" if archives.saved_at(job) else _say_empty(job)
    note = f"The new rental {start}, and the old disk stays. It asks first if that has newer files."
    return offer(
        purpose,
        *first,
        run("resume", job.id, "--new-rentals", job=job.id, new_rentals=True),
        note=note,
    )


def say_expired(traits: Traits) -> str:
    return (
        f"Its contract has ended, so it cannot start again, and {traits.title} may soon delete it. "
        f"Copy its files off now, with {traits.title}'s own tools."
    )


def _waits_for_the_bill(job: Job, clock: Clock, now: datetime) -> bool:
    unsure = ranges.margin(job, clock, now)
    is_blind = unsure.width_usd - unsure.brief_usd > ranges.allowance_usd(job)
    return is_blind and not limits.has_room(job, clock, now)


def redeploy(purpose: str, job: Job, *first: Step) -> Remedy:
    start = "is restored from the snapshot" if archives.saved_at(job) else _say_empty(job)
    note = f"Deploy with the variables that it prints: the new rental {start}."
    where = ("--account", job.account) * (job.account != job.admission.registration.account)
    return offer(purpose, *first, run("attempt", job.id, *where, job=job.id), note=note)


def _say_empty(job: Job) -> str:
    has_volume = any(rental.has_volume for rental in job.rentals)
    return "starts empty" + ", but for a network volume that it mounts" * has_volume


def give_up(job: Job, purpose: str = "To give it up") -> Remedy:
    discard = bool(stakes.unsaved(job))
    if job.billing and (discard or not all(rental.can_stop for rental in job.billing)):
        return _save_first(purpose)
    stake = stakes.of_job(job, job.open_rentals, "discard" if discard else "close")
    finish = on_job("finish", job, discard=discard)
    return offer(purpose, finish, note=stake.fate if stake.erases else "")


def can_pause(job: Job, account: Account, now: datetime) -> bool:
    return account.can_write and not members.gap(job, now)


def after_limit(job: Job, limit: str | None, clock: Clock, now: datetime) -> list[Remedy]:
    output = [collect(job)] if job.stopped_pods and not job.has_expired_pod else []
    return [go_on(job, clock, now, limit=limit), *output, give_up(job)]


def close(purpose: str, account: str, rental: RentalLike, job: Job | None) -> Remedy:
    discard = stakes.close_takes_discard(rental, job)
    stake = stakes.of([rental], "discard" if discard else "close")
    step = run(
        "close", f"{account}/{rental.id}", account=account, rental=rental.id, discard=discard
    )
    return offer(purpose, step, note=stake.fate if stake.erases else "")


def close_in_use(purpose: str, account: str, rental: RentalLike, job: Job | None) -> Remedy:
    """Returns the remedy for a rental that may be at work, which is never to erase it."""
    return close(purpose, account, rental, job) if rental.can_stop else _save_first(purpose)


def _save_first(purpose: str) -> Remedy:
    return offer(
        f"{purpose}, copy its files off first, since it may be at work and ending it may erase "
        "them. Then close it through leaseguard, or end it at its provider."
    )


def close_by_hand(
    purpose: str, name: str, account: Account, rental: Rental, discard: bool
) -> Remedy:
    # No command is offered, since it would end pods that nobody has asked to close.
    if rental.cluster:
        erases = "which erases all of its pods"
        return offer(
            f"{purpose}, delete cluster {rental.cluster} at {account.traits.title}, {erases}."
        )
    stake = stakes.of([rental], "discard" if discard else "close")
    step = elsewhere(account.close_command(rental, keep_disk=rental.can_stop and not discard))
    step = step.replace(account=name, rental=rental.id, discard=discard)
    return offer(purpose, step, note=stake.fate if stake.erases else "")
