"""The rows that the status page searches: one short line for each finding, job and rental."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from leaseguard.budgets.rules import meters
from leaseguard.model import links
from leaseguard.model.documents import RentalStatus
from leaseguard.model.job import Job
from leaseguard.model.money import say_usd
from leaseguard.model.overview import Trouble
from leaseguard.model.times import SECOND, Clock, say_span
from leaseguard.model.words import RESTING, STATE_WORDS

RENTAL_WORDS = {
    "billing": "is running",
    "stopped": "is stopped",
    "waiting": "waits for a provider",
    "idle": "runs nothing",
    "ended": "has ended",
    None: "is in an unknown state",
}


class Row(NamedTuple):
    title: str
    about: str
    address: str
    account: str
    state: str  # The page filters by this: "running", "resting", "ended", "urgent" or "".
    usd_per_hour: Decimal | None
    trouble: Trouble | None = None


def of_trouble(trouble: Trouble) -> Row:
    about = _join(
        trouble.finding and trouble.kind.replace("_", " "),
        trouble.account,
        trouble.rental,
        trouble.job,
    )
    state = "urgent" if trouble.urgent else ""
    return Row(
        trouble.title, about, trouble.address, trouble.account, state, trouble.usd_per_hour, trouble
    )


def of_job(job: Job, clock: Clock, now: datetime) -> Row:
    is_priced = all(rental.priced for rental in job.rentals)
    spent = say_usd(meters.spent_usd(job, clock, now)) if is_priced else "an unknown amount"
    about = _join(
        STATE_WORDS[job.state].removeprefix("is "),
        f"{spent} of {say_usd(job.terms.cap_usd)}" if job.terms.cap_usd else f"{spent} spent",
        job.account,
        job.terms.tenant and f"tenant {job.terms.tenant}",
        *(f"{name}={text}" for name, text in job.terms.labels.items()),
        *_names(job),
    )
    state = "resting" if job.state in RESTING else "ended" if job.state == "finished" else "running"
    rate = clock.hourly(meters.rate_usd(job)) if is_priced else None
    return Row(f"Job {job.id}", about, links.to(job=job.id), job.account, state, rate)


def of_rental(rental: RentalStatus) -> Row:
    kind, left = (rental.kind or "rental").replace("_", " "), rental.runway_seconds
    about = _join(
        say_state(rental).removeprefix("is "),
        rental.workload not in (None, "unknown") and str(rental.workload),
        rental.cost_usd and f"{say_cost(rental)} so far",
        left is not None and rental.billing and f"{say_span(left * SECOND)} of escrow",
        f"{rental.account}/{rental.id}" if rental.name else rental.account,
        rental.job and f"job {rental.job}",
        rental.protected and f"protected: {rental.protected}",
    )
    return Row(
        f"{kind.capitalize()} {rental.name or rental.id}",
        about,
        links.to(account=rental.account, rental=rental.id),
        rental.account,
        "running" if rental.billing or rental.state is None else "resting",
        rental.rate_usd_per_hour,
    )


def say_state(rental: RentalStatus) -> str:
    if rental.closing and rental.state != "ended":
        return "is being closed"
    return "bills" if rental.is_storage and rental.billing else RENTAL_WORDS[rental.state]


def say_cost(rental: RentalStatus) -> str:
    if rental.cost_usd is None:
        return "an unknown amount"
    return "at least " * (not rental.cost_is_whole) + say_usd(rental.cost_usd)


def _names(job: Job) -> Iterable[str]:
    """A policy's job is known to people only by its rental's name."""
    return (rental.name for rental in job.rentals if job.policy and rental.name)


def _join(*parts: object) -> str:
    return " · ".join(str(part) for part in parts if part)
