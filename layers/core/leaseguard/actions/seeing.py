"""From a provider's list to a view that settles every rental of interest."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from leaseguard.model.account import Known, Reading
from leaseguard.model.errors import RemoteError
from leaseguard.model.rental import RentalRecord, View
from leaseguard.model.times import utcnow
from leaseguard.providers.protocol import Provider
from leaseguard.rules import sightings

_HISTORIES_TO_TRY = 3


def unrecorded(known: Known, view: View) -> set[str]:
    """The ids that matter now and have no open record."""
    ids = {*view.rentals, *(known.inventory.rentals if known.inventory else ())}
    ids.update(rental.id for job in known.jobs.values() for rental in job.open_rentals)
    queued = (rental.queued_as for rental in view.rentals.values())
    return {*ids, *filter(None, queued)} - known.rentals.keys() - known.damaged


def complete(provider: Provider, known: Known, listed: View, most: int | None = None) -> View:
    """Asks by id, `most` times at most, wherever the list is silent or contradicts a record."""
    unsure = sightings.to_ask_directly(known, listed)
    if not unsure:
        return listed
    rentals = dict(listed.rentals)
    for rental_id in unsure:
        rentals.pop(rental_id, None)
    view = replace(listed, rentals=rentals)
    with suppress(RemoteError):  # those ids stay unknown; the list is still good
        direct = provider.find([known.rentals[id_] for id_ in unsure[:most]])
        view = replace(view, rentals=rentals | direct.rentals, absent=direct.absent)
    return vouch(provider, view, known.rentals.values())


def vouch(provider: Provider, view: View, records: Collection[RentalRecord]) -> View:
    """Lets a new key prove absence, once it is shown to belong to the same account."""
    proven = set(sightings.shared_identities(list(records), view))
    for identity, ids in sightings.strangers(list(records), view).items():
        with suppress(RemoteError):
            if identity in proven or any(map(provider.remembers, ids[:_HISTORIES_TO_TRY])):
                proven.add(identity)
    return replace(view, same_account=frozenset(proven))


def check_credit(provider: Provider, view: View, last: Reading) -> View:
    """RunPod does not say why a pod has ended, and at zero credit it ends them all."""
    readings = [last.funds] if last.is_fresh(utcnow()) else []
    with suppress(RemoteError):
        readings.append(provider.funds())
    return replace(view, out_of_credit=any(funds and funds.is_spent for funds in readings))
