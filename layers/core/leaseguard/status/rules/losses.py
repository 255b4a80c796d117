"""What a command or a button is about to erase, for its prompt."""

from collections.abc import Sequence
from datetime import datetime

from leaseguard.budgets.rules import stakes
from leaseguard.model.documents import JobStatus, RentalStatus
from leaseguard.model.provider import Traits
from leaseguard.model.stake import NOTHING_SAVED, Saved
from leaseguard.model.times import say_span
from leaseguard.snapshots.rules.retention import AFTER_FINISH

# The rules end the subjects of these findings once the brake is released.
BEHIND_THE_BRAKE = ("orphan", "locked_deposit", "over_limit", "unused")
_UNSEEN = (
    "A rental that has just been launched for it, and is not listed here, is ended too, which may "
    "erase its files."
)
_UNSEEN_WITH_STATE = "One that may hold state to save is left running instead."


def of_closing(
    rentals: Sequence[RentalStatus], discard: bool, job: JobStatus | None, now: datetime
) -> list[str]:
    stake = stakes.of(rentals, "discard" if discard else "close", _saved(rentals, job))
    refunds = (
        f"About {rental.remaining} is refunded from {rental.id}."
        for rental in rentals
        if (rental.remaining_usd or 0) > 0
    )
    return [*filter(None, [stake.say(now)]), *refunds]


def of_finish(
    job: JobStatus,
    rentals: Sequence[RentalStatus],
    traits: Traits | None,
    discard: bool,
    now: datetime,
) -> list[str]:
    lost = of_closing([each for each in rentals if not each.is_storage], discard, job, now)
    only_stops = not discard and traits is not None and traits.stop_keeps_all
    if job.state != "paused" and not only_stops:
        lost.append(_UNSEEN if discard else f"{_UNSEEN} {_UNSEEN_WITH_STATE}")
    kept = f"Its snapshots are deleted after {say_span(AFTER_FINISH)}."
    return [*lost, kept] if job.snapshot else lost


def _saved(rentals: Sequence[RentalStatus], job: JobStatus | None) -> Saved:
    if job is None:
        return NOTHING_SAVED
    ids = {rental.id for rental in rentals}
    own = [each for each in job.meters if each.id in ids]
    times = (each.snapshot_at for each in own if each.snapshot_at)
    caveats = dict.fromkeys(each.snapshot_caveat for each in own if each.snapshot_caveat)
    return Saved(at=min(times, default=None if own else job.snapshot_at), caveat=" ".join(caveats))
