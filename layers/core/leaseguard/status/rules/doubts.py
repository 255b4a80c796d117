"""What a status leaves unknown."""

from collections.abc import Iterator

from leaseguard.model.documents import Status
from leaseguard.model.times import FRESH_FOR
from leaseguard.model.values import say_count


def doubts(status: Status) -> Iterator[str]:
    if not status.accounts:
        yield "The config has no accounts."
    for account in status.accounts:
        if not account.readable or not account.read_at or status.at - account.read_at > FRESH_FOR:
            yield f"There is no fresh read of {account.name}."
        elif account.balance_usd is None or account.rate_usd_per_hour is None:
            figure = "balance" if account.balance_usd is None else "rate"
            yield f"The {figure} of {account.name} is unknown."
    readable = {account.name for account in status.accounts if account.readable}
    if unseen := sum(r.state is None and r.account in readable for r in status.rentals):
        yield f"The state of {say_count(unseen, 'rental')} is unknown."
    if status.next:
        yield "This is only the first page of the status."
