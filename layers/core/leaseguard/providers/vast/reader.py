"""Reading a Vast.ai account."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from decimal import Decimal

from leaseguard.model.charge import Billed
from leaseguard.model.errors import BadInput
from leaseguard.model.money import ZERO
from leaseguard.model.rental import Funds, Rental, RentalRecord, View
from leaseguard.model.spend import OTHER, Bill
from leaseguard.model.times import DAY, WALL_CLOCK, seconds, utcnow
from leaseguard.providers import remote
from leaseguard.providers.protocol import Prices, RunningBills
from leaseguard.providers.vast import offers, wire
from leaseguard.providers.vast.account import VastAccount
from leaseguard.providers.vast.client import Client

_REMEMBERS_FOR = 31 * DAY
_PRICE_LASTS_SECONDS = 600
_prices: dict[tuple[str, str, int], tuple[float, Decimal]] = {}
_MOST_PRICES = 1000


class Vast(RunningBills, Prices):
    def __init__(self, client: Client) -> None:
        self._client = client

    def look(self, only: frozenset[str] | None = None) -> View:
        tick, volumes, mounts = _now(), self._volumes(), defaultdict(list)
        for volume in volumes:
            for instance in volume.instances:
                mounts[instance].append(str(volume.id))
        return self._with_instances([each.to_rental() for each in volumes], mounts, tick, only)

    def glance(self, records: Collection[RentalRecord]) -> View:
        shown = (record.seen for record in records if record.seen and record.is_open)
        volumes = [each for each in shown if each.is_storage]
        return self._with_instances(volumes, _mounts(records), _now())

    def find(self, records: Collection[RentalRecord]) -> View:
        tick, mounts, seen = _now(), _mounts(records), {each.id: each.seen for each in records}
        answers = remote.ask_each(list(seen), self._instance)
        found = {i: a.to_rental(tick, mounts.get(i, ())) for i, a in answers.items() if a}
        missing = answers.keys() - found.keys()
        if any((known := seen[id_]) is None or known.is_storage for id_ in missing):
            found |= {str(v.id): v.to_rental() for v in self._volumes() if str(v.id) in missing}
        samples = {
            id_: answer.to_sample(known.started, utcnow())
            for id_, answer in answers.items()
            if answer and (known := seen[id_]) and known.state == found[id_].state == "billing"
        }
        absent = frozenset(missing - found.keys())
        return replace(self._view(tick, found), absent=absent, samples=samples)

    def funds(self) -> Funds:
        """Prepaid money is in `credit`, and `balance` is 0 unless there is a debt."""
        user = self._client.get(wire.User, "/api/v0/users/current/")
        return Funds(balance_usd=None if user.credit is None else user.credit + (user.balance or 0))

    def bill(self, start: datetime, end: datetime) -> Bill:
        by_rental = defaultdict[str, Decimal](Decimal)
        for charge in self._charges(start, end):
            by_rental[charge.rental or OTHER] += charge.amount
        return Bill(by_rental=by_rental, is_current=True)

    def running_totals(self, since: datetime) -> tuple[dict[str, Billed], str]:
        totals: dict[str, Billed] = {}
        for charge in self._charges(since, utcnow()):
            if rental := charge.rental:
                billed, more = charge.billed, totals.get(rental)
                sums = {name: usd + getattr(more, name, ZERO) for name, usd in billed}
                totals[rental] = Billed(**sums)
        return totals, self._client.fingerprint

    def rental_totals(self, since: datetime) -> dict[str, Decimal]:
        return self.bill(since, utcnow()).by_rental

    def remembers(self, rental_id: str) -> bool:
        return rental_id in self.rental_totals(utcnow() - _REMEMBERS_FOR)

    def price(self, gpu: str, count: int, tier: str) -> Decimal:
        """Returns the dearest of the cheapest few, since the very cheapest is soon taken."""
        key = self._client.fingerprint, gpu, count
        with suppress(KeyError):
            if time.monotonic() - _prices[key][0] < _PRICE_LASTS_SECONDS:
                return _prices[key][1]
        if not (found := offers.search(self._client, gpu, count)):
            raise BadInput(
                f"gpu: Vast.ai has no offer for {count} of it; name it as Vast does, such as "
                '"RTX 4090", or give rate_usd_per_hour'
            )
        if len(_prices) >= _MOST_PRICES:
            _prices.clear()
        _prices[key] = time.monotonic(), round(max(each.dph_total for each in found), 6)
        return _prices[key][1]

    def _with_instances(
        self,
        volumes: list[Rental],
        mounts: Mapping[str, Collection[str]],
        tick: Decimal,
        only: frozenset[str] | None = None,
    ) -> View:
        order = [
            {"col": "id", "dir": "asc"}
        ]  # With this order, no change can make a page skip one.
        pages = self._client.pages(wire.Instances, "/api/v1/instances/", limit=25, order_by=order)
        listed = (each for page in pages for each in page.instances)
        wanted = remote.bounded(each for each in listed if only is None or str(each.id) in only)
        instances = [each.to_rental(tick, mounts.get(str(each.id), ())) for each in wanted]
        return replace(self._view(tick, {r.id: r for r in (*volumes, *instances)}), only=only)

    def _view(self, tick: Decimal, rentals: dict[str, Rental]) -> View:
        lag = seconds(VastAccount.traits.shows_after)
        return View(WALL_CLOCK, tick, self._client.fingerprint, rentals, lag=lag)

    def _instance(self, rental_id: str) -> wire.Instance | None:
        path = f"/api/v0/instances/{rental_id}/"
        return self._client.get(wire.OneInstance, path, owner="me").instances

    def _volumes(self) -> list[wire.Volume]:
        return self._client.get(
            wire.Volumes, "/api/v0/volumes/", owner="me", type="all_volume"
        ).volumes

    def _charges(self, start: datetime, end: datetime) -> Iterator[wire.Charge]:
        """Vast keeps charges by the day."""
        first, last = (int(each.timestamp()) for each in (start, end))
        days = {"day": {"gte": first - first % int(seconds(DAY)), "lte": last}}
        pages = self._client.pages(wire.Charges, "/api/v0/charges/", select_filters=days, limit=500)
        return (charge for page in pages for charge in page.results)


def _mounts(records: Collection[RentalRecord]) -> dict[str, Collection[str]]:
    """Only the list of volumes surely says which instance mounts which."""
    return {record.id: record.seen.volumes for record in records if record.seen}


def _now() -> Decimal:
    return WALL_CLOCK.tick_at(utcnow())
