"""Stopping a rental that has started again by itself, after its job went on elsewhere."""

from contextlib import suppress

from leaseguard.jobs.rules import binding
from leaseguard.jobs.storage import save_rental
from leaseguard.model.errors import Conflict
from leaseguard.model.rental import RentalRecord
from leaseguard.rentals.rules.drift import Drift
from leaseguard.runtime.guard import Guard


def stop_them(guard: Guard, drift: Drift) -> None:
    for record in [each for each in drift.known.rentals.values() if _has_returned(each, drift)]:
        why = (
            f"it runs again, though job {record.released_from} no longer needs it. To start it "
            "yourself, protect it first"
        )
        with suppress(Conflict):  # The next pass looks again.
            closing = binding.close(record, "orphan", why, drift.now)
            drift.known.rentals[record.id] = save_rental(guard, record, closing)


def _has_returned(record: RentalRecord, drift: Drift) -> bool:
    seen = record.seen
    if not (record.is_left and seen and seen.may_start and seen.state == "billing"):
        return False
    is_free = not (record.activity or record.doubt or seen.is_stopping or drift.is_claimed(record))
    return is_free and drift.account.can_write
