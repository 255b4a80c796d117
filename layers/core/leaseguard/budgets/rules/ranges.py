"""A job's spend as a range that contains the truth, and which end of it counts for what.

A decision to end work counts the least spend, and a little of the rest. A decision to admit work
destroys nothing, so it counts the most.
"""

from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from leaseguard.budgets.rules import meters
from leaseguard.budgets.rules.metering import runs
from leaseguard.model.account import Reading
from leaseguard.model.charge import EXACT, Margin
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.times import MINUTE, SECOND, Clock, month_of
from leaseguard.model.words import RESTING

UNCERTAIN_SHARE = Decimal("0.05")  # No more of a cap than this is ever taken on trust.
_JUST_BEGUN = 30 * SECOND
_TIME_TO_CLOSE = 5 * MINUTE
# A range is shown only if it is wider than this share of the spend.
_WORTH_SAYING = Decimal("0.01")


class Range(NamedTuple):
    least_usd: Decimal
    most_usd: Decimal | None  # This is None while no bound is known, as when a rental has no price.


def margin(job: Job, clock: Clock, now: datetime) -> Margin:
    """Returns the margin of `meters.spent_usd`.

    The margin assumes that every rental still runs unless a read showed it ended or missing.
    """
    months = job.spend.margins if job.kind == "batch" else [month_of(now)]
    total = EXACT
    for month in months if job.spend.margins else ():
        total = total.plus(job.spend.margins.get(month, EXACT))

    missing = [rental for rental in job.rentals if rental.missed_at]
    tick = clock.tick_at(now) if missing else ZERO
    for rental in missing:
        likely = meters.runs_until(rental, tick)
        below, above = likely - max(rental.seen_until or ZERO, rental.since), tick - likely
        total = total.plus(
            Margin(below_usd=rental.rate_usd * below, above_usd=rental.rate_usd * above)
        )
    return total


def allowance_usd(job: Job) -> Decimal:
    return (job.limit_usd or ZERO) * UNCERTAIN_SHARE


def counted_usd(job: Job, clock: Clock, now: datetime) -> Decimal:
    """Returns the spend that counts when the guard decides to end the job for its cap."""
    spent, unsure = meters.spent_usd(job, clock, now), margin(job, clock, now)
    if unsure is EXACT:
        return spent

    trusted = _trusted_usd(job, unsure)
    if all(now - (rental.running_since or now) < _JUST_BEGUN for rental in job.billing):
        # No rental has done any work yet, so ending the job is like refusing its admission.
        trusted = max(trusted, unsure.brief_usd if job.billing else ZERO)
    return spent - unsure.below_usd + min(unsure.width_usd, trusted)


def most_usd(job: Job, clock: Clock, now: datetime) -> Decimal:
    """Returns the top of the range, which is what admission counts."""
    return meters.spent_usd(job, clock, now) + margin(job, clock, now).above_usd


def is_wide(job: Job, clock: Clock, now: datetime) -> bool:
    """Returns whether more of the spend is uncertain than the job's cap takes on trust."""
    unsure = margin(job, clock, now)
    return unsure.width_usd > _trusted_usd(job, unsure)


def _trusted_usd(job: Job, unsure: Margin) -> Decimal:
    """Where a stop erases nothing, the minutes that no read can date count in full."""
    return max(allowance_usd(job), unsure.brief_usd if job.traits.stop_keeps_all else ZERO)


def of(job: Job, reading: Reading, now: datetime) -> Range:
    """Returns the range of the job's spend, with all that may have happened since the last read."""
    clock = reading.billing_clock
    spent, unsure = meters.spent_usd(job, clock, now), margin(job, clock, now)
    least, most = spent - unsure.below_usd, spent + unsure.above_usd
    opens, tick = meters.counts_from(job, clock, now), clock.tick_at(now)
    # A chain that seems halted may have gone on unseen. A tick that has begun may be billed whole.
    latest = reading.clock.tick_at(now) + 1
    # If the chain did go on, the month also began at a later tick.
    opens_by = meters.counts_from(job, reading.clock, now)

    is_over = job.state == "finished" and reading.listed_until >= clock.tick_at(job.state_since)
    for rental in job.billing if is_over else job.rentals:
        seen_until = meters.shown_until(job, rental, reading.listed_until)
        sure = min(meters.paid_until(rental, seen_until), tick)
        if rental.state == "billing" and not rental.missed_at:
            least -= rental.rate_usd * max(tick - max(sure, rental.since, opens), ZERO)
            least -= rental.rate_usd * max(min(sure, opens_by) - max(rental.since, opens), ZERO)
            most += rental.rate_usd * (latest - tick)
            if not rental.rate_usd:  # Its compute may have begun to bill.
                most += (rental.run_rate_usd or ZERO) * max(latest - max(seen_until, opens), ZERO)
        elif rental.state == "idle":  # The rental may have got a lease since the read.
            most += max(rental.funded_usd - rental.prior_usd - rental.banked_usd, ZERO)
        elif rental.state == "stopped":
            most += (rental.run_rate_usd or ZERO) * max(tick - max(seen_until, opens), ZERO)

    # A rental that is named or waiting may have started since, at any price.
    is_bounded = all(r.priced and r.state not in ("named", "waiting") for r in job.rentals)
    is_stale = now - (reading.read_at or now) > runs.BRIEF * SECOND
    if is_stale and any(r.state == "idle" for r in job.rentals if r.funded_usd):
        is_bounded = False  # The rental may have got a lease at any price, and more deposits.
    if (
        job.state == "finished"
        and job.starts.launch_by
        and now < job.starts.launch_by + _TIME_TO_CLOSE
    ):
        is_bounded = False  # The job was finished during a resume, so a rental may yet start.
    is_stopped = any(rental.state == "stopped" for rental in job.rentals)
    has_turned_back = job.state in RESTING and any(rental.left_in for rental in job.rentals)
    if has_turned_back and is_stopped and reading.listed_until < clock.tick_at(job.state_since):
        is_bounded = False  # No list has been compared with the pods that waited for the job.
    return Range(max(least, ZERO), most if is_bounded and not unsure.unpriced else None)


def say(job: Job, clock: Clock, now: datetime) -> str:
    """Formats the spend for people, such as "$12.50" or "between $4.00 and $40.00"."""
    spent, unsure = meters.spent_usd(job, clock, now), margin(job, clock, now)
    if unsure.width_usd <= max(spent * _WORTH_SAYING, allowance_usd(job)):
        return say_usd(spent)
    return f"between {say_usd(spent - unsure.below_usd)} and {say_usd(spent + unsure.above_usd)}"
