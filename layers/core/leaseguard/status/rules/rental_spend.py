"""Spend by rental, from the provider's own figures, so that it needs no job."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from leaseguard.model.config import Config
from leaseguard.model.documents import GroupTotal, RentalSpend
from leaseguard.model.money import ZERO
from leaseguard.model.rental import RentalRecord
from leaseguard.model.spend import Day, Spender
from leaseguard.model.tenant import ReportRow
from leaseguard.model.times import Clock

MOST_RENTALS = 1000

Place = tuple[str, str]  # This is an account's name and a rental's id.


class Spent(NamedTuple):
    usd: Decimal
    spender: Spender


def add_up(days: Mapping[str, Mapping[date, Day]]) -> dict[Place, Spent]:
    """Returns the costliest rentals of these days, with the costliest first."""
    totals, spenders = defaultdict[Place, Decimal](Decimal), dict[Place, Spender]()
    for account, own in days.items():
        for _, day in sorted(own.items()):
            for id_, usd in day.by_rental.items():
                totals[account, id_] += usd
                if (spender := day.spenders.get(id_)) and (spender.title or spender.person):
                    spenders[account, id_] = spender
    ranked = sorted(totals, key=lambda place: (-totals[place], place))[:MOST_RENTALS]
    return {place: Spent(totals[place], spenders.get(place, Spender())) for place in ranked}


def line(
    place: Place,
    spent: Spent,
    record: RentalRecord | None,
    labels_of_jobs: Mapping[str, Mapping[str, str]],
    config: Config,
    clock: Clock | None = None,
) -> RentalSpend:
    """A rental has the labels of its last job, or else of the policy that its name matches."""
    seen, spender = record.seen if record else None, spent.spender
    name = (seen.name if seen else None) or spender.name
    job = job_of(spent, record)
    matching = (each for each in config.policies_of(place[0]) if each.matches(name or ""))
    is_covered = not (job or record is None or record.protected or (seen and seen.is_storage))
    policy = next(matching, None) if is_covered else None
    labels = labels_of_jobs.get(job or "") or (policy.labels if policy else {})
    return RentalSpend(
        account=place[0],
        id=place[1],
        name=name or None,
        job=job,
        spent_usd=spent.usd,
        labels=({"person": spender.person} if spender.person else {}) | dict(labels),
        created_at=clock.time_at(seen.created) if clock and seen and seen.created else None,
    )


def job_of(spent: Spent, record: RentalRecord | None) -> str | None:
    return (record.job or record.released_from) if record else spent.spender.marker


def with_rental_labels(
    rows: Iterable[ReportRow], rentals: Sequence[RentalSpend]
) -> list[ReportRow]:
    """Gives each policy's job the name of its rental, and of the person who started that."""
    own = {(each.account, each.id): labels_of(each) for each in rentals}
    return [
        row.replace(labels=own.get((row.account, row.rental), {}) | row.labels)
        if row.rental
        else row
        for row in rows
    ]


def labels_of(rental: RentalSpend) -> dict[str, str]:
    return ({"name": rental.name} if rental.name else {}) | rental.labels


def value_of(rental: RentalSpend, label: str) -> str | None:
    return ({"account": rental.account} | labels_of(rental)).get(label)


def outside_jobs(
    rentals: Iterable[RentalSpend], rows: Sequence[ReportRow]
) -> Iterator[RentalSpend]:
    """Yields the rentals with only the cost that no job has counted, where that can be told."""
    jobs, by_policies = {row.job: row for row in rows}, defaultdict[Place, Decimal](Decimal)
    for row in (row for row in rows if row.rental):
        by_policies[row.account, str(row.rental)] += row.spent_usd
    for rental in rentals:
        last = jobs.get(rental.job or "")
        left = rental.spent_usd - by_policies[rental.account, rental.id]
        if (last is None or last.rental) and left > 0:
            yield rental.replace(spent_usd=left)


def with_rentals(
    groups: Iterable[GroupTotal], rentals: Iterable[RentalSpend], label: str
) -> list[GroupTotal]:
    """Adds rentals with no job to the groups. The provider's figure for a day may still rise."""
    totals, usd = (
        {group.value: group for group in groups},
        defaultdict[str | None, Decimal](Decimal),
    )
    counts = Counter[str | None]()
    for rental in rentals:
        usd[value_of(rental, label)] += rental.spent_usd
        counts[value_of(rental, label)] += 1
    for value, count in counts.items():
        blank = GroupTotal(
            value=value,
            jobs=0,
            spent_usd=ZERO,
            uncertain_usd=ZERO,
            earlier_usd=ZERO,
            is_final=False,
        )
        old = totals.get(value, blank)
        totals[value] = old.replace(
            spent_usd=old.spent_usd + usd[value], rentals=count, is_final=False
        )
    return sorted(totals.values(), key=lambda group: (group.value is None, group.value))
