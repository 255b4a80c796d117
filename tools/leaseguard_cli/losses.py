"""What a command is about to erase, for its prompt."""

from collections.abc import Sequence

from leaseguard.model.documents import JobStatus, RentalStatus
from leaseguard.model.times import utcnow
from leaseguard.rules import stakes


def of_closing(rentals: Sequence[RentalStatus], discard: bool, job: JobStatus | None) -> list[str]:
    stake = stakes.of(rentals, "discard" if discard else "close", job.snapshot_at if job else None)
    refunds = (
        f"About {rental.remaining} is refunded from {rental.id}."
        for rental in rentals
        if (rental.remaining_usd or 0) > 0
    )
    return [*filter(None, [stake.say(utcnow())]), *refunds]
