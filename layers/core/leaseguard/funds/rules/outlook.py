"""Whether an account's money can be judged from the last list of its rentals.

An escrow drains at a steady rate, so one list says when the first will need attention.
"""

from collections.abc import Iterator
from datetime import datetime

from leaseguard.funds.rules import runway
from leaseguard.jobs.rules.saving import rescues
from leaseguard.model.account import Known, Outlook, Reading
from leaseguard.model.provider import Account, Refills
from leaseguard.model.rental import Funds, View, rate_usd_per_hour
from leaseguard.model.times import MINUTE

_AHEAD = 2 * MINUTE  # Two passes can be this far apart.


def of(account: Account, known: Known, view: View, now: datetime) -> Outlook:
    rentals = view.rentals.values()
    return Outlook(
        rentals=len(rentals),
        usd_per_hour=round(runway.known_rate(known, view), 6),
        paid_usd_per_hour=round(
            rate_usd_per_hour(runway.paid_from_funds(account, rentals), view.clock), 6
        ),
        attention_at=min(_attention_times(account, known, view, now), default=None),
    )


def _attention_times(
    account: Account, known: Known, view: View, now: datetime
) -> Iterator[datetime]:
    for rental in view.rentals.values():
        if rental.reclaim_at:
            yield now
        if dry_at := rental.meter.dry_at(view.clock):
            refills, job = account.refills(known.account, rental), known.job_of(rental.id)
            warnings = (
                [account.low_runway, rescues.warning_for(job)] if job else [account.low_runway]
            )
            warnings += [refills.below] if isinstance(refills, Refills) else []
            yield dry_at - max(warnings)


def if_calm(listed: Reading, now: datetime) -> Outlook | None:
    """Returns the reading's outlook, or None if it is stale or some rental needs attention."""
    is_recent = listed.is_fresh(now) and now - (listed.read_at or now) <= _AHEAD
    outlook = listed.outlook if is_recent else None
    is_due = outlook and outlook.attention_at and outlook.attention_at <= now + _AHEAD
    return None if is_due else outlook


def has_ample_funds(account: Account, outlook: Outlook, funds: Funds) -> bool:
    """Returns whether the funds will last, and the rentals explain all that drains them."""
    left = runway.account_runway(funds, runway.account_rate(outlook.paid_usd_per_hour, funds))
    if (left is not None and left < account.low_runway) or (
        account.traits.ends_all_at_zero and funds.is_spent
    ):
        return False
    expected = account.expected_other_usd_per_hour
    return expected is None or not runway.unexplained(expected, outlook.usd_per_hour, funds)
