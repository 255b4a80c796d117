"""The remedies that several findings and events share, and the steps that all are made of.

A step is built here so that it works in the state in which it is offered: with `--discard` where
the call would be refused without, and after a raise where a limit leaves no room.
"""

from collections.abc import Iterable
from typing import Any

from leaseguard.model.job import Job
from leaseguard.model.launch import COLLECT_FOR
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.remedy import Remedy, Step
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import say_span, seconds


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
    """Returns a step that a person takes with a provider's own tool, or with SAM."""
    return Step(do="by_hand", command=command)


def why(subject: Job | RentalRecord) -> Step:
    return on_job("why", subject) if isinstance(subject, Job) else on_rental("why", subject)


def bind(job_id: str, rental_id: str) -> Step:
    return run("bind", job_id, "--rental", rental_id, job=job_id, rental=rental_id)


def collect(job: Job) -> Remedy:
    rate = sum((pod.run_rate_usd or ZERO for pod in job.stopped_pods), ZERO)
    cost = f" It costs about {say_usd(rate * seconds(COLLECT_FOR))}, even past its cap." * bool(
        rate
    )
    note = f"That starts it for {say_span(COLLECT_FOR)}, and its command too unless that is done."
    note += cost
    return offer("To copy its output off", on_job("collect", job), note=note)


def start_apart(job: Job, pod_id: str) -> Remedy:
    """Offers to release the pod first, or its start would wake the job and meet its limit."""
    release = run("release", job.id, "--rental", pod_id, job=job.id, rental=pod_id)
    return offer("To copy its output off", release, note=f"Then start it at {job.traits.title}.")


def protect(purpose: str, record: RentalRecord) -> Remedy:
    return offer(purpose, on_rental("protect", record, "--note", "ours"))


def snooze(finding_id: str) -> Step:
    return run("snooze", finding_id, finding=finding_id)


def hold(*, on: bool) -> Step:
    return run("hold", "on" if on else "off", on=on)


def say_lift_the_hold() -> str:
    return f"the hold is on; lift it with `{hold(on=False).command}`"


def watch() -> Remedy:
    return offer("To see what spends it", run("status"))


def without_stack(remedies: Iterable[Remedy]) -> tuple[Remedy, ...]:
    return tuple(each for each in remedies if all(step.do == "by_hand" for step in each.steps))
