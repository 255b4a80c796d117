"""What a command is about to erase, for its prompt."""

from collections.abc import Sequence

from leaseguard.budgets.rules import stakes
from leaseguard.model.documents import JobStatus, RentalStatus
from leaseguard.model.stake import NOTHING_SAVED, Saved
from leaseguard.model.times import utcnow


def of_closing(rentals: Sequence[RentalStatus], discard: bool, job: JobStatus | None) -> list[str]:
    stake = stakes.of(rentals, "discard" if discard else "close", _saved(rentals, job))
    refunds = (
        f"About {rental.remaining} is refunded from {rental.id}."
        for rental in rentals
        if (rental.remaining_usd or 0) > 0
    )
    return [*filter(None, [stake.say(utcnow())]), *refunds]


def _saved(rentals: Sequence[RentalStatus], job: JobStatus | None) -> Saved:
    if job is None:
        return NOTHING_SAVED
    ids = {rental.id for rental in rentals}
    own = [each for each in job.meters if each.id in ids]
    times = (each.snapshot_at for each in own if each.snapshot_at)
    caveats = dict.fromkeys(each.snapshot_caveat for each in own if each.snapshot_caveat)
    return Saved(at=min(times, default=None if own else job.snapshot_at), caveat=" ".join(caveats))
