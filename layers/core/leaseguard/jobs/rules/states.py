"""The states of a job and the moves between them.

No other file sets the state, the activity or the generation of a job or a rental.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, TypeVar

from pydantic import JsonValue

from leaseguard.budgets.rules import meters, ranges, stakes
from leaseguard.model.activity import Activity
from leaseguard.model.errors import Refused
from leaseguard.model.event import Alert
from leaseguard.model.job import Job
from leaseguard.model.money import format_usd, say_usd
from leaseguard.model.remedy import Remedy
from leaseguard.model.snapshot import PendingSnapshot
from leaseguard.model.stake import Stake
from leaseguard.model.subject import Subject
from leaseguard.model.times import Clock
from leaseguard.model.words import RESTING, STATE_WORDS, JobState

S = TypeVar("S", bound=Subject)

Trigger = Literal[
    "billing_seen",
    "launch_missed",
    "pause",
    "limit_near",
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
    "run_ended",
]

_LIVE: tuple[JobState, ...] = ("admitted", "running", "pausing")
_MOVES: dict[Trigger, tuple[tuple[JobState, ...], JobState]] = {
    "billing_seen": (("admitted", *RESTING), "running"),
    "launch_missed": (("admitted",), "lost"),
    "pause": (("running",), "pausing"),
    "limit_near": (("running",), "pausing"),
    "pause_called_off": (("pausing",), "running"),
    "snapshot_verified": (("pausing",), "closing"),
    "hard_at": (("running", "pausing"), "closing"),
    "others_run_on": (("closing",), "running"),
    "rentals_ended": ((*_LIVE, "closing"), "lost"),
    "limit_reached": ((*_LIVE, "closing"), "budget_exceeded"),
    "paused": (("running", "pausing", "closing"), "paused"),
    "resume": (RESTING, "resuming"),
    "restored": (("resuming",), "running"),
    "resume_failed": (("resuming",), "closing"),
    "finish": ((*_LIVE, *RESTING, "resuming"), "closing"),
    "closed_to_finish": (("closing",), "finished"),
    "run_ended": ((*_LIVE, "closing", "lost"), "finished"),  # Only a policy's job ends so.
}
# After any other move, the job's present workflow goes on.
_NEW_WORKFLOW: tuple[Trigger, ...] = ("pause", "resume", "resume_failed", "finish")
# After any other move, the job runs or is meant to end, so the guard has no next run to start.
_ON_THE_WAY: tuple[Trigger, ...] = (
    *("pause", "snapshot_verified", "paused", "rentals_ended", "limit_reached"),
    *("resume", "resume_failed"),
)


def new_job(now: datetime, **fields: Any) -> Job:
    # AWS accepts a workflow's name only once, and a lost job of this id may have used some.
    return Job(created_at=now, state_since=now, generation=int(now.timestamp()), **fields)


def begin(subject: S, activity: Activity) -> S:
    """Sets the activity for a new workflow. Any older workflow ends at its next step."""
    return _set(subject, activity=activity, generation=subject.generation + 1)


def update(subject: S, activity: Activity) -> S:
    """Sets the activity, and keeps the present workflow."""
    return _set(subject, activity=activity)


def end(subject: S) -> S:
    return _set(subject, activity=None)


def with_pending(job: Job, pending: PendingSnapshot | None) -> Job:
    """Returns the job with this pending snapshot, or unchanged if the job is not saving."""
    return update(job, job.saving.replace(pending=pending)) if job.saving else job


def skip_to(subject: S, generation: int) -> S:
    """Moves a record that is put back into the table past the generations it may have used."""
    return _set(subject, generation=generation)


def _set(subject: S, **changes: Any) -> S:
    changed = subject.model_copy(update=changes)
    changed.check()
    return changed


def move(
    job: Job,
    trigger: Trigger,
    reason: str,
    clock: Clock,
    now: datetime,
    *,
    activity: Activity | None = None,
    stake: Stake | None = None,
    alert: Alert = "none",
    remedies: Sequence[Remedy] = (),
    **evidence: JsonValue,
) -> Job:
    """Returns the job after `trigger`, with its event.

    Raises Refused for a move that is not allowed. A repeat has no event, and changes only the
    activity, if one is given.
    """
    sources, target = _MOVES[trigger]
    generation = job.generation + (trigger in _NEW_WORKFLOW)
    if job.state == target:
        return _set(job, activity=activity, generation=generation) if activity else job
    if job.state not in sources:
        raise Refused(f"job {job.id} is {job.state}, so it cannot become {target}")
    spent = meters.spent_usd(job, clock, now)
    of_cap = f" of its {say_usd(job.terms.cap_usd)} cap" if job.terms.cap_usd else ""
    has_spent = f"It has spent {ranges.say(job, clock, now)}{of_cap}."

    runs = job.starts.runs + (trigger in ("billing_seen", "restored"))
    moved = _set(job, state=target, activity=activity, generation=generation)
    moved = moved.replace(state_since=now, reason=reason).with_starts(runs=runs)
    if trigger not in _ON_THE_WAY:
        moved = moved.with_starts(next_run=None, is_stranded=False)
    if trigger in ("billing_seen", "restored") and not job.collection:
        stake = stakes.at_limit(moved, now)  # The job's rentals are known only now.
    told = f" {stake.say(now)}" if stake and stake.fate else ""
    return moved.with_event(
        target,
        now,
        f"Job {job.id} {STATE_WORDS[target]}: {reason}. {has_spent}{told}",
        alert=alert,
        remedies=remedies,
        **{"from": job.state},
        reason=reason,
        spent_usd=format_usd(spent),
        cap_usd=format_usd(job.terms.cap_usd) if job.terms.cap_usd else None,
        **evidence,
    )
