"""What is checked before running rentals are put under a job's limits."""

from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal

from leaseguard.model.documents import RentalStatus
from leaseguard.model.errors import BadInput
from leaseguard.model.job import JobKind
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.times import MINUTE, format_duration, say_span, seconds, utcnow
from leaseguard_cli import tables
from leaseguard_cli.terminal import Prose, confirm, err, show
from leaseguard_client import Client


def unbound_rentals(guard: Client, account: str, ids: Iterable[str]) -> list[RentalStatus]:
    """The API takes any id, since it may be new. A name in its place would guard nothing."""
    if not (ids := set(ids)):
        return []
    status = guard.status()
    if account not in (each.name for each in status.accounts):
        return []  # the call itself will say so
    seen = [each for each in status.rentals if each.account == account and each.kind]
    for given in sorted(ids - {each.id for each in seen}):
        if meant := [each.id for each in seen if given in (each.name, f"{account}/{each.id}")]:
            raise BadInput(f"{given} is not a rental's id; give {' or '.join(meant)}")
        unseen = f"The last pass saw no {given} on {account}. Unless it is new, check the id."
        show(Prose(unseen, "yellow"), to=err)
    return [each for each in seen if each.id in ids and each.billing is not False and not each.job]


def confirm_if_past_limits(
    rentals: list[RentalStatus],
    kind: JobKind,
    room_usd: Decimal | None,
    runtime: timedelta | None,
    yes: bool,
) -> None:
    """Limits count from a rental's own start, so an old one may be stopped as soon as it joins."""
    soon = utcnow() + MINUTE
    starts = [(rental, rental.started_at) for rental in rentals if rental.started_at]
    if not starts:
        return
    ran = soon - min(at for _, at in starts)
    month = soon.replace(day=1, hour=0, minute=0, second=0)
    cost = ZERO
    for rental, at in starts:
        counted = soon - (at if kind == "batch" else max(at, month))
        cost += (rental.rate_usd_per_hour or ZERO) * seconds(counted) / 3600
    if runtime and ran >= runtime:
        past = f"{say_span(ran)} of a runtime of {format_duration(runtime)}"
    elif room_usd is not None and cost >= room_usd:
        past = f"about {say_usd(cost)} of the {say_usd(room_usd)} that its cap allows"
    else:
        return
    what = f"This stops the job at once. Limits count from a rental's start, so it has used {past}."
    confirm(what, [tables.loss(rental, discard=False) for rental, _ in starts], yes)
