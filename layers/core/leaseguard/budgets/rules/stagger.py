"""Head starts for jobs that are due together, so that the last to close keeps its limit too."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from leaseguard.budgets.rules import limits
from leaseguard.model.job import Job
from leaseguard.model.times import MINUTE, SECOND, Clock

# A fresh read, a close and its confirmation are three calls, of the 180 a minute that a
# provider may allow. Ten Lambdas, all that a new AWS account has, get through about as many.
ONE_CLOSE_EVERY = 1.2 * SECOND
LOOK_AHEAD = 15 * MINUTE
_MOST_TO_SPARE = 40 * SECOND  # A close at a cap pages once it is a minute old.
_IN_A_QUEUE = 10 * SECOND  # A job with this head start has several others behind it.
_WITHIN_THE_LEAD = 2 * SECOND


def head_starts(jobs: Iterable[Job], clock: Clock, now: datetime) -> dict[str, timedelta]:
    """Returns a head start for each job that needs a longer one, in the order that they close.

    The queue is laid out from its end, so each close starts as late as those behind it allow.
    """
    due = []
    for job in jobs:
        plan = limits.plan(job, clock, now) if job.state == "running" else None
        if plan and plan.hard_at and now < plan.hard_at + job.stops.head_start < now + LOOK_AHEAD:
            due.append((plan.hard_at + job.stops.head_start, job.id, job))
    needed, taken_from = {}, now + 2 * LOOK_AHEAD
    for latest, _, job in sorted(due, key=lambda entry: entry[:2], reverse=True):
        takes = max(ONE_CLOSE_EVERY, job.traits.close_gap) + limits.time_to_close(
            job, len(job.billing)
        )
        taken_from = min(latest, taken_from - takes)
        if latest - taken_from > job.stops.head_start + _WITHIN_THE_LEAD:
            needed[job.id] = latest - taken_from
    return dict(reversed(needed.items()))


def start_earlier(job: Job, head_start: timedelta | None) -> Job:
    if head_start is None or job.state != "running" or head_start <= job.stops.head_start:
        return job
    return job.with_stops(head_start=head_start)


def time_to_spare(job: Job) -> timedelta:
    """Returns how long an accepted close may go unconfirmed, so that those behind it go first."""
    is_for_a_limit = job.closing is not None and job.closing.cause in ("cap", "runtime")
    is_accepted = all(rental.closed_at for rental in job.billing)
    may_wait = is_for_a_limit and is_accepted and job.stops.head_start >= _IN_A_QUEUE
    return min(job.stops.head_start, _MOST_TO_SPARE) * may_wait


def may_go_by_the_list(job: Job) -> bool:
    """Returns whether the job is ended on the last list, so that a queue of closes keeps its pace.

    A read protects one rental from the cost of another that has ended, and a policy's new run.
    """
    is_alone = len(job.billing) == 1 and job.policy is None and not job.billing[0].doubted
    return is_alone and job.stops.head_start >= _IN_A_QUEUE and not job.traits.can_halt
