"""Dating the runs of a rental whose provider tells only when it was created."""

from decimal import Decimal

from leaseguard.budgets.rules.metering import runs
from leaseguard.model.money import ZERO
from leaseguard.model.rental import Rental, RentalRecord, View


def date(record: RentalRecord, seen: Rental, view: View, shown_at: Decimal) -> Rental:
    """Returns the rental with the start of its run. It was last shown as recorded at `shown_at`.

    A run counts from the earliest time that it can have begun, unless no read saw that time.
    """
    before = record.seen
    if before and before.traffic and seen.traffic and seen.traffic.usd < before.traffic.usd:
        seen = seen.replace(traffic=seen.traffic.replace(usd=before.traffic.usd))
    if before and seen.is_stopping and _may_yet_show_as_up(record, before, view):
        return before.replace(traffic=seen.traffic)
    has_run = before and (before.running_rate_usd or before.state != "billing")
    if has_run and seen.state == "billing" and not seen.is_offline:
        # Compute is free only until the first container is up, and not while one restarts.
        seen = seen.replace(meter=seen.meter.replace(rate=seen.run_rate_usd))
    if before and not _is_new_run(before, seen):
        return _begun_at(seen, before.started or ZERO, before.began_unseen)

    created = seen.created or view.tick
    earliest = max(shown_at - view.lag, (before.started or ZERO) + 1) if before else created
    has_not_run = before is None and not seen.running_rate_usd
    if view.tick - earliest <= runs.BRIEF + view.lag or has_not_run:
        return _begun_at(seen, earliest, False)
    return _begun_at(seen, view.tick, before is None)


def _may_yet_show_as_up(record: RentalRecord, before: Rental, view: View) -> bool:
    """A run that was stopped before it had shown as up shows so afterwards, and is no new run."""
    if before.state != "stopped" or record.ended_between is None:
        return False
    stopped_at = record.ended_between[1]
    was_young = stopped_at - (before.started or ZERO) <= runs.BRIEF + view.lag
    return was_young and view.tick - stopped_at <= 2 * view.lag


def _is_new_run(before: Rental, seen: Rental) -> bool:
    was_ending = before.state != "billing" or (before.is_stopping and not seen.is_stopping)
    return seen.state == "billing" and was_ending


def _begun_at(seen: Rental, tick: Decimal, is_unseen: bool) -> Rental:
    return seen.replace(started=tick, began_unseen=is_unseen, meter=seen.meter.replace(since=tick))
