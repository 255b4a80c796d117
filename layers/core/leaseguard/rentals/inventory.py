"""Taking in the ids that the owner's own database believes are running."""

from leaseguard.jobs.rules import naming
from leaseguard.model.account import MOST_INVENTORY_BYTES, Inventory, InventoryReport
from leaseguard.model.errors import BadInput, Refused
from leaseguard.model.event import Event
from leaseguard.model.times import EPOCH, MINUTE, say_time, utcnow
from leaseguard.runtime.guard import Guard, until_committed

_CLOCK_SKEW = 5 * MINUTE


def replace_inventory(guard: Guard, account: str, report: InventoryReport) -> Inventory:
    ids, now = frozenset(report.rentals), utcnow()
    if not EPOCH < report.as_of <= now + _CLOCK_SKEW:
        raise BadInput("as_of: give the time at which you read your database, with its UTC offset")
    if sum(len(id_) + 3 for id_ in ids) > MOST_INVENTORY_BYTES:
        raise BadInput(f"rentals: the ids take over {MOST_INVENTORY_BYTES} bytes; send fewer")
    naming.check_rental_ids(report.rentals, guard.config.account(account))

    def try_once() -> Inventory:
        old = guard.table.get(Inventory, account)
        # The date is capped at now, or it would vouch for rentals that the sender never saw.
        new = Inventory(account=account, as_of=min(report.as_of, now), rentals=ids)
        if old and new.as_of < old.as_of:
            raise Refused(f"as_of: a later inventory, of {say_time(old.as_of)}, is already stored")
        if old is None or old.rentals != ids:
            new = new.with_unsaved(_changed(new, old.rentals if old else frozenset()))
        return guard.table.save(new.replace(revision=old.revision if old else 0))

    return until_committed(try_once)


def _changed(inventory: Inventory, before: frozenset[str]) -> Event:
    added, removed = sorted(inventory.rentals - before), sorted(before - inventory.rentals)
    return Event(
        type="inventory.changed",
        at=utcnow(),
        account=inventory.account,
        message=f"The inventory of {inventory.account} lists {len(inventory.rentals)}: "
        f"{len(added)} added, {len(removed)} removed.",
        evidence={"added": list(added[:50]), "removed": list(removed[:50])},
    )
