"""The states of a job, and the one function that moves between them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import JsonValue

from leaseguard.budgets.rules import meters, ranges, stakes
from leaseguard.model.errors import Refused
from leaseguard.model.event import Alert
from leaseguard.model.job import RESTING, Job, JobState
from leaseguard.model.money import format_usd, say_usd
from leaseguard.model.remedy import Remedy
from leaseguard.model.stake import Stake
from leaseguard.model.times import Clock

Trigger = Literal[
    "billing_seen",
    "launch_missed",
    "pause",
    "pause_called_off",
    "snapshot_verified",
    "hard_at",
    "others_run_on",
    "rentals_ended",
    "limit_reached",
    "paused",
    "resume",
    "restored",
    "resume_failed",
    "finish",
    "closed_to_finish",
]

_LIVE: tuple[JobState, ...] = ("admitted", "running", "pausing")
_MOVES: dict[Trigger, tuple[tuple[JobState, ...], JobState]] = {
    "billing_seen": (("admitted", *RESTING), "running"),
    "launch_missed": (("admitted",), "lost"),
    "pause": (("running",), "pausing"),
    "pause_called_off": (("pausing",), "running"),
    "snapshot_verified": (("pausing",), "closing"),
    "hard_at": (("running", "pausing"), "closing"),
    "others_run_on": (("closing",), "running"),
    "rentals_ended": ((*_LIVE, "closing"), "lost"),
    "limit_reached": ((*_LIVE, "closing"), "budget_exceeded"),
    "paused": (("pausing", "closing"), "paused"),
    "resume": (RESTING, "resuming"),
    "restored": (("resuming",), "running"),
    "resume_failed": (("resuming",), "closing"),
    "finish": ((*_LIVE, *RESTING, "resuming"), "closing"),
    "closed_to_finish": (("closing",), "finished"),
}


def move(
    job: Job,
    trigger: Trigger,
    reason: str,
    clock: Clock,
    now: datetime,
    *,
    stake: Stake | None = None,
    alert: Alert = "none",
    remedies: Sequence[Remedy] = (),
    **evidence: JsonValue,
) -> Job:
    """The job after `trigger`, with its event. A repeat changes nothing; a wrong move raises."""
    sources, target = _MOVES[trigger]
    if job.state == target:
        return job
    if job.state not in sources:
        raise Refused(f"job {job.id} is {job.state}, so it cannot become {target}")
    spent = meters.spent_usd(job, clock, now)
    of_cap = f" of its {say_usd(job.cap_usd)} cap" if job.cap_usd else ""
    has_spent = f"It has spent {ranges.say(job, clock, now)}{of_cap}."

    runs = job.runs + (trigger in ("billing_seen", "restored"))
    moved = job.but(state=target, state_since=now, reason=reason, runs=runs)
    if trigger in ("billing_seen", "restored") and not job.collection:
        stake = stakes.at_limit(moved, now)  # Its rentals are known only now.
    told = f" {stake.say(now)}" if stake and stake.fate else ""
    return moved.telling(
        target,
        now,
        f"Job {job.id} {_WORDS[target]}: {reason}. {has_spent}{told}",
        alert=alert,
        remedies=remedies,
        **{"from": job.state},
        reason=reason,
        spent_usd=format_usd(spent),
        cap_usd=format_usd(job.cap_usd) if job.cap_usd else None,
        **evidence,
    )


_WORDS: dict[JobState, str] = {
    "running": "is running",
    "pausing": "is being paused",
    "closing": "is being closed",
    "paused": "is paused",
    "resuming": "is resuming",
    "budget_exceeded": "has ended at its limit",
    "lost": "is lost",
    "finished": "has finished",
}
