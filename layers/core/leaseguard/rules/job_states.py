"""The states of a job, and the one function that moves between them."""

from datetime import datetime
from typing import Literal

from pydantic import JsonValue

from leaseguard.model.errors import Refused
from leaseguard.model.job import RESTING, Job, JobState
from leaseguard.model.money import format_usd, say_usd
from leaseguard.model.times import Clock
from leaseguard.rules import advice, meters

Trigger = Literal[
    "billing_seen",
    "launch_missed",
    "rentals_ended",
    "limit_reached",
    "hard_at",
    "finish",
    "closed_to_finish",
]

_UNFINISHED: tuple[JobState, ...] = ("admitted", "running", "closing", *RESTING)
_MOVES: dict[Trigger, tuple[tuple[JobState, ...], JobState]] = {
    "billing_seen": (("admitted", *RESTING), "running"),
    "launch_missed": (("admitted",), "lost"),
    "rentals_ended": (("admitted", "running"), "lost"),
    "hard_at": (("running",), "closing"),
    "limit_reached": (("running", "closing"), "budget_exceeded"),
    "finish": (_UNFINISHED, "closing"),
    "closed_to_finish": (("closing",), "finished"),
}


def move(
    job: Job, trigger: Trigger, reason: str, clock: Clock, now: datetime, **evidence: JsonValue
) -> Job:
    """The job after `trigger`, with its event. A repeat changes nothing; a wrong move raises."""
    sources, target = _MOVES[trigger]
    if job.state == target:
        return job
    if job.state not in sources:
        raise Refused(f"job {job.id} is {job.state}, so it cannot become {target}")
    spent = meters.spent_usd(job, clock, now)
    of_cap = f" of its {say_usd(job.cap_usd)} cap" if job.cap_usd else ""
    moved = job.but(state=target, state_since=now, reason=reason)
    stopped = target == "budget_exceeded"
    return moved.telling(
        target,
        now,
        f"Job {job.id} {_WORDS[target]}: {reason}. It has spent {say_usd(spent)}{of_cap}.",
        alert="normal" if stopped else "none",
        action=advice.after_limit(job, spent) if stopped else None,
        **{"from": job.state},
        reason=reason,
        spent_usd=format_usd(spent),
        cap_usd=format_usd(job.cap_usd) if job.cap_usd else None,
        **evidence,
    )


_WORDS: dict[JobState, str] = {
    "running": "is running",
    "closing": "is being closed",
    "budget_exceeded": "was stopped",
    "lost": "is lost",
    "finished": "has finished",
}
