"""What a read of a provider does to the record of a rental, and what it cannot prove."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal

from leaseguard.budgets.rules import stakes
from leaseguard.budgets.rules.metering import runs
from leaseguard.model import advice
from leaseguard.model.account import Known
from leaseguard.model.money import ZERO, Money, to_usd
from leaseguard.model.rental import Doubt, Meter, Rental, RentalRecord, View
from leaseguard.model.times import MINUTE
from leaseguard.rentals.rules import costs, dating

DOUBTS: dict[Doubt, str] = {
    "no_answer": "the provider's list leaves it out, and a direct read has not answered yet",
    "not_asked": "the provider's list leaves it out, and it is waiting for a direct read",
    "other_identity": "the present key or owner is not the one that last saw it, and does not see "
    "it; it may belong to another account",
    "no_record": "the provider has no record of it, although it keeps those that have ended",
}
NEVER_SEEN = "the provider knows no such id in this account"
TERMINATED = "it was terminated, and not by the guard"

NO_CREDIT = "the account ran out of credit"
# A rental that the owner has named gets this long to show at the provider.
TIME_TO_APPEAR = 2 * MINUTE
# Settlements may round away this many micro-units before a meter is reset.
_ROUNDING = Decimal(1000)
_RACE_SECONDS = 20


def to_ask_directly(known: Known, view: View) -> list[str]:
    """Returns the ids for which the list is not enough, with those of jobs first."""
    ids = [id_ for id_, record in known.rentals.items() if _needs_asking(record, view)]
    # The order changes each time, so that ids which never get an answer do not starve the rest.
    return sorted(ids, key=lambda id_: (known.job_of(id_) is None, hash((id_, view.tick))))


def _needs_asking(record: RentalRecord, view: View) -> bool:
    listed = view.rentals.get(record.id)
    if listed is None or lacks_its_leases(record, listed):
        return record.is_open
    # A list can be stale, so only a direct read takes a rental back in time.
    if record.seen is None or not listed.is_instance:
        return record.seen is not None and not record.is_open
    if listed.started != record.seen.started and not listed.is_undated:
        return (listed.started or ZERO) < (record.seen.started or ZERO) or not record.is_open
    return record.seen.state != listed.state and record.seen.state != "billing"


def last_shown(record: RentalRecord, view: View) -> Decimal:
    """Returns the tick of the last read before this view that showed the rental as recorded."""
    if record.doubt:
        return record.sure_until or record.as_of
    return max(record.as_of, view.listed_until or ZERO) if record.is_listed else record.as_of


def as_last_shown(record: RentalRecord, view: View) -> RentalRecord:
    """Leaves the change in this view for later, and lets no further list vouch for the record."""
    if record.doubt or not record.is_listed:
        return record
    return record.replace(is_listed=False, as_of=last_shown(record, view))


def lacks_its_leases(record: RentalRecord | None, shown: Rental) -> bool:
    """Returns whether the read has wrongly left out an open deployment's leases.

    The chain keeps closed leases, so a deployment that has had one always shows one.
    """
    had_one = record is not None and record.seen is not None and record.seen.started is not None
    return had_one and shown.holds_deposit and shown.state != "ended" and not shown.started


def strangers(records: list[RentalRecord], view: View) -> dict[str, list[str]]:
    """Returns the ids that this view's identity denies, by the identity that last saw them."""
    found: dict[str, list[str]] = {}
    for record in records:
        if record.id in view.absent and record.seen_with not in (None, view.identity):
            found.setdefault(str(record.seen_with), []).append(record.id)
    return found


def shared_identities(records: list[RentalRecord], view: View) -> frozenset[str]:
    """Returns the identities that saw a rental of this view, and so belong to its account."""
    return frozenset(r.seen_with for r in records if r.seen_with and r.id in view.rentals)


def fold(
    record: RentalRecord, view: View, now: datetime, patience: timedelta = TIME_TO_APPEAR
) -> RentalRecord:
    """Returns the record after this view, or the same object if there is nothing to store."""
    if record.seen_with == view.identity and view.tick < record.as_of:
        return record
    if (seen := view.rentals.get(record.id)) and not lacks_its_leases(record, seen):
        return record if _is_overtaken(record, seen, view) else _saw(record, seen, view, now)
    if not record.is_open:
        return record
    if record.seen is None:
        # A node may lag, so the time of its block counts, and not that of the read.
        shown_at = min(now, view.clock.time_at(view.tick))
        young = record.job is not None and shown_at - record.known_since < patience
        if young or record.id not in view.absent:
            return record
        return _never_seen(record.replace(ended_at=now), view, now)
    if doubt := _why_not_gone(record, record.seen, view):
        # A lack of answers does not replace a doubt that an answer raised.
        if doubt == record.doubt or (record.doubt and doubt in ("no_answer", "not_asked")):
            return record
        doubted = record.replace(doubt=doubt, as_of=view.tick, sure_until=last_shown(record, view))
        return doubted.with_event("doubted", now, f"{record} is in doubt: {DOUBTS[doubt]}.")
    gone = record.seen.replace(
        state="ended", meter=record.seen.meter.replace(rate=ZERO), reason=TERMINATED
    )
    rate = (record.seen.run_rate_usd or record.seen.meter.rate_usd) if gone.is_instance else None
    return _saw(
        record, gone.replace(stopped=view.deleted.get(record.id), run_rate_usd=rate), view, now
    )


def _is_overtaken(record: RentalRecord, seen: Rental, view: View) -> bool:
    """A pass that loaded the record before its run ended had no cause to doubt a stale list."""
    before = record.seen
    if before is None or seen.is_undated or not seen.is_instance or view.source == "call":
        return False
    is_back = before.state != "billing" == seen.state and before.started == seen.started
    return is_back and view.tick - record.as_of < _RACE_SECONDS


def _never_seen(record: RentalRecord, view: View, now: datetime) -> RentalRecord:
    """Notes an id that the provider does not know, and alerts if the id is a rental's name.

    A pod that came and went is routine, but a name in place of an id leaves a rental unguarded.
    """
    message = f"{record}: {NEVER_SEEN}."
    meant = [r.id for r in view.rentals.values() if r.name == record.id] if record.job else []
    if not meant:
        return record.with_event("unknown", now, message)
    return record.with_event(
        "unknown",
        now,
        f"{message} It is the name of {', '.join(meant[:5])}, and a name puts no rental under the "
        f"limits of job {record.job}.",
        alert="urgent",
        remedies=[advice.offer(f"If you meant {meant[0]}", advice.bind(str(record.job), meant[0]))],
    )


def _why_not_gone(record: RentalRecord, seen: Rental, view: View) -> Doubt | None:
    if record.id not in view.absent:
        return "not_asked" if record.id in view.unasked else "no_answer"
    if record.written_off:
        return None
    if record.seen_with != view.identity and record.seen_with not in view.same_account:
        return "other_identity"
    return "no_record" if seen.holds_deposit else None


def noted(record: RentalRecord, seen: Rental, view: View, now: datetime) -> RentalRecord:
    """Returns the record with what the view shows of its rental, and with no event about that."""
    before = record.seen
    if seen.is_undated:
        seen = dating.date(record, seen, view, last_shown(record, view))
    if before and before != seen:
        seen = _blame_credit(record, before, seen, view).replace(
            queued_as=seen.queued_as or before.queued_as,
            meter=before.meter if _is_same_meter(before.meter, seen.meter) else seen.meter,
        )
    # A pass misses the end of a rental that the index lacks, which matters only to a job's meter.
    may_be_missed = record.id in view.unindexed and bool(record.job or seen.marker)
    is_listed = (view.source == "pass" and not may_be_missed) or (record.is_listed and bool(before))
    is_proof = view.source == "call" and record.job and seen.is_instance and record.is_open
    is_same = (before, record.seen_with, record.is_listed) == (seen, view.identity, is_listed)
    up_since = _up_since(record, seen, view)
    # Nothing shows whether such a rental has stopped and started meanwhile, so its job must know.
    was_unseen = seen.is_undated and view.tick - last_shown(record, view) > runs.BRIEF
    is_same = is_same and up_since == record.up_since and not (was_unseen and record.job)
    if is_same and not (record.doubt or (is_proof and view.tick > record.as_of)):
        return record

    record = record.replace(
        ended_between=_ended_between(record, seen, view, now),
        up_since=up_since,
        cost=costs.follow(record, seen, view.tick, last_shown(record, view)),
        sure_until=last_shown(record, view) if before else None,
        is_listed=is_listed,
        by_call=view.source == "call",
        seen=seen,
        seen_with=view.identity,
        as_of=view.tick,
        doubt=None,
        written_off=False,
        closed=record.closed and seen.state != "billing",
        ended_at=(record.ended_at or now) if seen.state == "ended" else None,
    )
    return record if record.job else record.with_late_traffic(before)


def _saw(record: RentalRecord, seen: Rental, view: View, now: datetime) -> RentalRecord:
    before, record = record.seen, noted(record, seen, view, now)
    seen = record.seen or seen
    if before and (before.state, before.started) == (seen.state, seen.started):
        return record
    record = record.replace(refund=_refund(before, seen))
    refunded = f" {record.refund} was refunded." if record.refund else ""
    record = record.with_event(
        seen.state,
        now,
        f"{seen} {_STATES[seen.state]}.{refunded}",
        seen=seen.model_dump(mode="json", exclude_defaults=True),
        identity=view.identity,
        tick=str(view.tick),
    )
    return _tell_loss(record, before, seen, now) if before else record


def _up_since(record: RentalRecord, seen: Rental, view: View) -> datetime | None:
    if seen.state != "billing":
        return None
    if record.up_since and record.seen and record.seen.started == seen.started:
        return record.up_since
    sample = view.samples.get(seen.id)
    return sample.up_since if sample and sample.is_up and sample.run == seen.started else None


def _ended_between(
    record: RentalRecord, seen: Rental, view: View, now: datetime
) -> tuple[Decimal, Decimal] | None:
    """Returns the ticks between which the pod's last run ended, for a job that names it later."""
    if not seen.is_instance or seen.state == "billing" or seen.started is None:
        return None
    if record.seen is None or record.seen.started != seen.started:
        return seen.started, view.clock.tick_at(now)
    if record.seen.state == "billing":
        return last_shown(record, view), view.clock.tick_at(now)
    return record.ended_between


def may_be_for_credit(known: Known, view: View) -> bool:
    """Returns whether a rental has just ended and the provider does not say why."""
    return any(
        record.id in view.absent
        or (record.seen.state == "billing" and _is_stopped(record.id, view))
        for record in known.rentals.values()
        if record.seen and record.is_open and not record.activity
    )


def silence_if_inventoried(record: RentalRecord, known: Known) -> RentalRecord:
    """Silences the loss event of a rental in the inventory, since the `lost` finding alerts."""
    if not known.in_inventory(record.id):
        return record
    quiet = (
        each.replace(alert="none") if each.type == "rental.lost" else each
        for each in record.unsaved
    )
    return record.replace(unsaved=tuple(quiet))


def _is_stopped(rental_id: str, view: View) -> bool:
    return rental_id in view.rentals and view.rentals[rental_id].state == "stopped"


def _blame_credit(record: RentalRecord, before: Rental, seen: Rental, view: View) -> Rental:
    if seen.ended_by or seen.state not in ("stopped", "ended"):
        return seen
    is_same = (before.state, before.started) == (seen.state, seen.started)
    if before.ended_by if is_same else view.out_of_credit and not record.activity:
        return seen.replace(reason=NO_CREDIT, ended_by="provider")
    return seen


def _tell_loss(record: RentalRecord, before: Rental, seen: Rental, now: datetime) -> RentalRecord:
    """Alerts when the provider ends a rental that had files, unless its job reports the loss."""
    had_files = before.state == "billing" or (before.state == "stopped" and before.has_disk)
    told_by_job = record.job is not None and before.state == "billing" and not before.is_storage
    if seen.ended_by != "provider" or not had_files or told_by_job:
        return record
    stake = stakes.of([seen], "past")
    return record.with_event(
        "lost",
        now,
        f"{seen} is lost, because {seen.reason}. {stake.fate}",
        alert="urgent",
        remedies=[advice.offer("To see how it ended", advice.why(record))],
    )


def _refund(before: Rental | None, seen: Rental) -> Money | None:
    """Returns the refund: what the escrow held at the last read, less the rent paid since."""
    if seen.state != "ended" or before is None or before.meter.funded is None:
        return None
    amount = before.meter.funded - seen.meter.spent
    return Money(amount=amount, denom=before.meter.denom) if amount >= 1 else None


_STATES = {
    "waiting": "is waiting to start",
    "billing": "is billing",
    "stopped": "is stopped",
    "idle": "has no live lease",
    "ended": "has ended",
}


def _is_same_meter(old: Meter, new: Meter) -> bool:
    """Returns whether both meters predict the same spend, as after a provider's withdrawal."""
    if old.funded is None or not new.rate or to_usd(ZERO, new.denom) is None:
        return old == new
    return (old.denom, old.rate, old.funded) == (new.denom, new.rate, new.funded) and (
        abs(old.owed_at(new.since) - new.spent) < _ROUNDING
    )


def claimants(record: RentalRecord, known: Known) -> Iterator[str]:
    """Yields the jobs that the rental may belong to: the recorded one, then those by evidence."""
    if record.job:
        yield record.job
    if record.seen and record.is_open and not record.closing:
        if record.seen.marker and record.seen.marker != record.released_from:
            yield record.seen.marker
        if record.seen.queued_as and (job := known.job_of(record.seen.queued_as)):
            yield job.id
