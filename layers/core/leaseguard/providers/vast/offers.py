"""Searching Vast.ai's offers. Each row found counts against a daily quota that launches need."""

from decimal import Decimal
from typing import NamedTuple

from pydantic import JsonValue

from leaseguard.model.money import ZERO
from leaseguard.model.times import DAY, WALL_CLOCK, seconds, utcnow
from leaseguard.providers import remote
from leaseguard.providers.vast import wire
from leaseguard.providers.vast.client import Client
from leaseguard.providers.vast.launch import VastLaunch

_ROWS = 5
_OVER_LEAST_BID = Decimal("1.25")  # The least bid would lose to the next one that comes.
_RENTABLE: dict[str, JsonValue] = {
    "verified": {"eq": True},
    "rentable": {"eq": True},
    "rented": {"eq": False},
    "external": {"eq": False},
}


class Choice(NamedTuple):
    offer: int
    bid: Decimal | None  # The instance is on demand if this is None.


def search(client: Client, gpu: str, count: int, **query: JsonValue) -> list[wire.Offer]:
    """Returns the cheapest few. Vast's own client writes a GPU's name with underscores."""
    body = _RENTABLE | {"type": "on-demand", "order": [["dph_total", "asc"]], "limit": _ROWS}
    body |= query | {"gpu_name": {"eq": gpu.replace("_", " ")}, "num_gpus": {"eq": count}}
    return remote.parse(wire.Offers, client.call("POST", "/api/v0/bundles/", json=body)).offers


def within_bounds(client: Client, launch: VastLaunch) -> list[Choice]:
    """Returns the offers to try, cheapest first. Vast may ignore a filter, so each is checked."""
    span = seconds(launch.min_days * DAY)
    bounds: dict[str, JsonValue] = {
        "dph_total": {"lte": float(launch.max_usd_per_hour)},
        "inet_up_cost": {"lte": float(launch.max_usd_per_gb)},
        "inet_down_cost": {"lte": float(launch.max_usd_per_gb)},
        "duration": {"gte": int(span)},
        "disk_space": {"gte": launch.disk_gb},
        "type": "bid" if launch.interruptible else "on-demand",
        "allocated_storage": launch.disk_gb,
    }
    found = search(client, launch.gpu, launch.gpu_count, **(launch.search | bounds))
    until = WALL_CLOCK.tick_at(utcnow()) + span
    fitting = (each for each in found if _fits(each, launch, until))
    return [Choice(o.id, _bid(o, launch)) for o in sorted(fitting, key=lambda o: o.dph_total)]


def _fits(offer: wire.Offer, launch: VastLaunch, until: Decimal) -> bool:
    traffic = (offer.inet_up_cost, offer.inet_down_cost)
    hourly = offer.dph_total
    if launch.interruptible:
        hourly = (offer.min_bid or hourly) + (offer.storage_total_cost or ZERO)
    return (
        hourly <= launch.max_usd_per_hour
        and all(price is not None and price <= launch.max_usd_per_gb for price in traffic)
        and (offer.end_date or until) >= until
    )


def _bid(offer: wire.Offer, launch: VastLaunch) -> Decimal | None:
    """A bid is for the GPUs alone."""
    most = launch.max_usd_per_hour - (offer.storage_total_cost or ZERO)
    least = offer.min_bid or offer.dph_total
    return min(round(least * _OVER_LEAST_BID, 4), most) if launch.interruptible else None
