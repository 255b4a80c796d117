"""Counting a workload's failures, whoever saw them."""

from datetime import datetime

from leaseguard.model.times import HOUR, MINUTE
from leaseguard.model.workload import MOST_CRASHES, Failures

LOOP_FAILURES, LOOP_WITHIN = 3, 10 * MINUTE
STREAK_ENDS_AFTER = HOUR
# A host may wait five minutes before each restart, so a shorter calm would end a loop too soon.
LOOP_ENDS_AFTER = 15 * MINUTE


def add(failures: Failures, at: datetime, exit_code: int | None = None) -> Failures:
    times = (*streak(failures, at), at)
    last = times[-LOOP_FAILURES:]
    has_begun = len(last) == LOOP_FAILURES and at - last[0] <= LOOP_WITHIN
    return Failures(
        times=times[:MOST_CRASHES] + times[MOST_CRASHES:][-LOOP_FAILURES:],
        is_loop=has_begun or is_looping(failures, at),
        exit_code=exit_code,
    )


def streak(failures: Failures, now: datetime) -> tuple[datetime, ...]:
    """Returns the times of the failures that still count."""
    return failures.times if failures.times and now - failures.times[-1] < STREAK_ENDS_AFTER else ()


def is_recent(failures: Failures, now: datetime) -> bool:
    return bool(failures.times) and now - failures.times[-1] < LOOP_ENDS_AFTER


def is_looping(failures: Failures, now: datetime) -> bool:
    return failures.is_loop and is_recent(failures, now)


def is_one_short(failures: Failures, now: datetime) -> bool:
    """Returns whether one more failure would begin a loop."""
    return bool(failures.times) and not is_looping(failures, now) and add(failures, now).is_loop
