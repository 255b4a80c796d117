"""What the guard needs from any provider. Every method raises RemoteError when it cannot tell."""

from collections.abc import Collection
from datetime import datetime
from decimal import Decimal
from typing import Protocol

from leaseguard.model.rental import Funds, RentalRecord, View
from leaseguard.model.spend import Bill


class Provider(Protocol):
    @property
    def spare_calls(self) -> int | None:
        """How many more leave enough of its quota to the owner. None if it has shown none."""

    def look(self) -> View:
        """Every open rental, or an error: never a part of them."""

    def glance(self, records: Collection[RentalRecord]) -> View:
        """The same in fewer calls. What cannot run, such as a volume, is taken as recorded."""

    def deletions(self, since: datetime) -> dict[str, Decimal]:
        """The tick at which each rental was deleted, where a direct read does not tell."""

    def find(self, records: Collection[RentalRecord]) -> View:
        """Direct reads. An id that got no answer in time is left out."""

    def remembers(self, rental_id: str) -> bool:
        """Whether this account was ever billed for a rental that it no longer shows."""

    def funds(self) -> Funds: ...

    def bill(self, start: datetime, end: datetime) -> Bill:
        """Its own history of charges, within one UTC day. Empty where it keeps none."""
