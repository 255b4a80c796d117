"""Taking a lease for a new deployment. Each step is safe to repeat."""

import time
from contextlib import suppress
from decimal import Decimal

from leaseguard.model.errors import RemoteError
from leaseguard.model.money import say_usd
from leaseguard.model.times import SECOND, Clock, utcnow
from leaseguard.providers.akash.console.client import Bid, Console
from leaseguard.providers.protocol import LaunchFailed
from leaseguard.providers.remote import Rejected

BIDDING = 60 * SECOND
MORE_BIDS = 10 * SECOND  # After the first acceptable bid, a better one has this long to come.


def lease(console: Console, dseq: str, most_usd_per_hour: Decimal, clock: Clock) -> None:
    why = f"no provider bid {say_usd(most_usd_per_hour)} an hour or less"
    for bid in _bids(console, dseq, most_usd_per_hour / clock.hourly(Decimal(1))):
        try:
            return console.lease(bid)
        except Rejected as error:
            why = str(error)
            # No lease was made, so the next bid may be tried.
            if error.code == "provider_unreachable":
                continue
            if _is_final(console, dseq, bid, error):
                break
            raise
    raise LaunchFailed(why)


def _is_final(console: Console, dseq: str, bid: Bid, error: Rejected) -> bool:
    if error.status == 429 or (error.status >= 500 and error.code != "manifest_not_delivered"):
        return False
    # If this try made the lease, the step runs again, to send the manifest once more.
    return bid.state == "active" or all(each.state != "active" for each in console.bids(dseq))


def _bids(console: Console, dseq: str, most_usd_per_block: Decimal) -> list[Bid]:
    """Returns the three cheapest acceptable bids, or the one that an earlier try accepted."""
    until, good = utcnow() + BIDDING, list[Bid]()
    while utcnow() < until:
        with suppress(RemoteError):
            bids = console.bids(dseq)
            if accepted := [bid for bid in bids if bid.state == "active"]:
                return accepted
            good = [b for b in bids if b.state == "open" and b.usd_per_block <= most_usd_per_block]
        if good:
            until = min(until, utcnow() + MORE_BIDS)
        time.sleep(2)
    return sorted(good, key=lambda bid: bid.usd_per_block)[:3]
