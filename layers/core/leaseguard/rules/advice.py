"""The remedies that several findings and events share, and the steps that all are made of.

A step is built here so that it works in the state in which it is offered: with `--discard` where
the call would be refused without, and after a raise where a limit leaves no room.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from math import ceil
from typing import Any

from leaseguard.model.config import Account
from leaseguard.model.job import Job
from leaseguard.model.launch import COLLECT_FOR
from leaseguard.model.money import ZERO, round_up
from leaseguard.model.remedy import Remedy, Step
from leaseguard.model.rental import Rental, RentalRecord
from leaseguard.model.times import HOUR, SECOND, Clock, format_duration, say_span
from leaseguard.model.values import say_some
from leaseguard.rules import archives, by_hand, limits, ranges, stakes
from leaseguard.rules.stakes import Holding


def offer(purpose: str, *steps: Step, note: str = "") -> Remedy:
    return Remedy(purpose=purpose, steps=steps, note=note)


def run(do: str, *arguments: object, **fields: Any) -> Step:
    flags = [f"--{flag}" for flag in ("discard", "accept") if fields.get(flag)]
    return Step(do=do, command=" ".join(map(str, ("leaseguard", do, *arguments, *flags))), **fields)


def on_job(do: str, job: Job, **fields: Any) -> Step:
    return run(do, job.id, job=job.id, **fields)


def on_rental(do: str, record: RentalRecord, *arguments: str, **fields: Any) -> Step:
    return run(do, record.path, *arguments, account=record.account, rental=record.id, **fields)


def elsewhere(command: str) -> Step:
    """With a provider's own tool, or SAM."""
    return Step(do="by_hand", command=command)


def why(subject: Job | RentalRecord) -> Step:
    return on_job("why", subject) if isinstance(subject, Job) else on_rental("why", subject)


def bind(job_id: str, rental_id: str) -> Step:
    return run("bind", job_id, "--rental", rental_id, job=job_id, rental=rental_id)


def raise_cap(job: Job, spent: Decimal) -> Step:
    cap = job.cap_usd or ZERO
    least = round_up(spent) if spent > cap else cap  # Rounded, so that it seldom changes.
    usd = ceil(max(least * 3 / 2, least + 2 * limits.least_room_usd(job)))
    return run("raise", job.id, usd, job=job.id, usd=usd)


def extend(job: Job, now: datetime) -> Step:
    ran = (
        rental.earlier_seconds * SECOND + (now - (rental.running_since or now))
        for rental in job.open_rentals
        if job.runtime_of(rental)
    )
    runtime, longest = job.max_runtime or HOUR, max(ran, default=timedelta(0))
    if longest > runtime * 1.25:
        runtime = ceil(longest / HOUR) * HOUR
    return run("extend", job.id, format_duration(runtime * 2), job=job.id, runtime=runtime * 2)


def go_on(
    job: Job, clock: Clock, now: datetime, *, can_write: bool = True, limit: str | None = None
) -> Remedy:
    """For a job at rest. `limit` is the one that has just ended it."""
    if _waits_for_the_bill(job, clock, now):
        # No cap should rest on a figure that the bill may yet take back.
        return offer("To see how it can go on once RunPod's bill is in", why(job))
    steps = []
    if limit == "cap" or limits.is_nearly_spent(job, clock, now):
        steps.append(raise_cap(job, ranges.most_usd(job, clock, now)))
    if limit == "runtime" or limits.out_of_runtime(job):
        steps.append(extend(job, now))
    if can_write and job.stopped_pods:
        return offer("To go on", *steps, on_job("resume", job))
    if can_write and job.launch_digest:
        empty = "" if archives.saved_at(job) else f"It {_say_empty(job)}."
        return offer("To go on with a new rental", *steps, on_job("resume", job), note=empty)
    stopped = (each for each in job.rentals if each.state == "stopped")
    if pods := say_some([each.id for each in stopped if each.id in job.last_running]):
        if not steps:
            return offer(f"To go on, start {pods} at RunPod.")
        return offer("To go on", *steps, note=f"Then start {pods} at RunPod.")
    return redeploy("To go on", job, *steps)


def _waits_for_the_bill(job: Job, clock: Clock, now: datetime) -> bool:
    unsure = ranges.margin(job, clock, now)
    is_blind = unsure.width_usd - unsure.brief_usd > ranges.allowance_usd(job)
    return is_blind and not limits.has_room(job, clock, now)


def redeploy(purpose: str, job: Job, *first: Step) -> Remedy:
    start = "is restored from the snapshot" if archives.saved_at(job) else _say_empty(job)
    note = f"Deploy with the variables that it prints: the new rental {start}."
    return offer(purpose, *first, on_job("attempt", job), note=note)


def _say_empty(job: Job) -> str:
    has_volume = any(rental.has_volume for rental in job.rentals)
    return "starts empty" + ", but for a network volume that it mounts" * has_volume


def collect(job: Job) -> Remedy:
    note = f"That starts it for {say_span(COLLECT_FOR)}."
    return offer("To copy its output off", on_job("collect", job), note=note)


def start_apart(job: Job, pod_id: str) -> Remedy:
    """Started within its job, the pod would wake that, and be stopped at its limit."""
    release = run("release", job.id, "--rental", pod_id, job=job.id, rental=pod_id)
    return offer("To copy its output off", release, note="Then start it at RunPod.")


def give_up(job: Job, purpose: str = "To give it up") -> Remedy:
    discard = bool(stakes.unsaved(job))
    stake = stakes.of_job(job, job.open_rentals, "discard" if discard else "close")
    finish = on_job("finish", job, discard=discard)
    return offer(purpose, finish, note=stake.fate if stake.erases else "")


def after_limit(job: Job, limit: str, clock: Clock, now: datetime) -> list[Remedy]:
    output = [collect(job)] if job.stopped_pods else []
    return [go_on(job, clock, now, limit=limit), *output, give_up(job)]


def close(purpose: str, account: str, rental: Holding, job: Job | None) -> Remedy:
    discard = stakes.close_takes_discard(rental, job)
    stake = stakes.of([rental], "discard" if discard else "close")
    step = run(
        "close", f"{account}/{rental.id}", account=account, rental=rental.id, discard=discard
    )
    return offer(purpose, step, note=stake.fate if stake.erases else "")


def renew_key(account: Account) -> Remedy:
    what = "write_key in RunPod's console" if account.provider == "runpod" else "console_key"
    return offer(f"Make a new {what}, and run `leaseguard config push`.")


def close_by_hand(
    purpose: str, name: str, account: Account, rental: Rental, discard: bool
) -> Remedy:
    if rental.cluster:  # No command, since it would end pods that nobody has asked to close.
        erases = "which erases all of its pods"
        return offer(f"{purpose}, delete cluster {rental.cluster} at RunPod, {erases}.")
    stake = stakes.of([rental], "discard" if discard else "close")
    step = elsewhere(by_hand.close(account, rental, keep_disk=rental.can_stop and not discard))
    step = step.but(account=name, rental=rental.id, discard=discard)
    return offer(purpose, step, note=stake.fate if stake.erases else "")


def protect(purpose: str, record: RentalRecord) -> Remedy:
    return offer(purpose, on_rental("protect", record, "--note", "ours"))


def mint(amount: str, owner: str) -> Remedy:
    """No command can do it all: how much AKT to burn depends on the price of the moment."""
    return offer(
        f"Mint {amount} or more of ACT in {owner}, from AKT of that worth: "
        "see `akash tx bme mint-act --help`."
    )


def without_stack(remedies: Iterable[Remedy]) -> tuple[Remedy, ...]:
    return tuple(each for each in remedies if all(step.do == "by_hand" for step in each.steps))
