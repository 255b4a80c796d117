"""Reading and setting an account's brake."""

from collections.abc import Callable
from contextlib import suppress

from leaseguard.model.controls import Brake
from leaseguard.model.errors import Conflict
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.times import utcnow
from leaseguard.policies.rules import brakes
from leaseguard.runtime.guard import Guard, until_committed


def load(guard: Guard, account: str) -> Brake:
    return guard.table.get(Brake, account) or Brake(account=account)


def apply(guard: Guard, account: str, judge: Callable[[Brake], Brake]) -> Brake:
    """Returns the brake as the rule leaves it. If another writer was first, it holds for now."""
    brake = load(guard, account)
    if (applied := judge(brake)) is not brake:
        with suppress(Conflict):
            guard.table.save(applied)
    return applied


def count_end(guard: Guard, job: Job) -> None:
    """Counts an end that a policy or `unused_after` has just begun."""
    cause = job.closing.cause if job.closing else None
    if not (cause == "unused" or (job.policy and cause in ("cap", "runtime"))):
        return
    warnings = guard.table.under(Finding, job.account, "unused") if cause == "unused" else ()
    warning = next((each for each in warnings if each.job == job.id), None)

    def try_once() -> None:
        if brakes.counts(job, brake := load(guard, job.account), warning):
            guard.table.save(brakes.count_close(brake, utcnow()))

    until_committed(try_once)
