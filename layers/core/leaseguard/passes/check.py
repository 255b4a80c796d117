"""`leaseguard check`: the passes' rules on one read and an inventory file, with no AWS."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NoReturn

from leaseguard.model import advice
from leaseguard.model.account import Inventory, Known, Reading
from leaseguard.model.config import MOST_ACCOUNTS, Config
from leaseguard.model.documents import Status
from leaseguard.model.errors import RemoteError
from leaseguard.model.finding import Finding
from leaseguard.model.provider import Account
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import EPOCH, utcnow
from leaseguard.passes.poll_escrow import assess
from leaseguard.providers.protocol import Access
from leaseguard.providers.registry import connect
from leaseguard.rentals import reads
from leaseguard.rentals.rules import unreadable, updates
from leaseguard.rentals.rules.drift import Drift
from leaseguard.status.rules import documents


class NoStack:
    """A stand-in for the stack, since a provider needs only its secrets to read."""

    def __init__(self, config: Config, secret: Callable[[str], str]) -> None:
        self.config, self._secret = config, secret

    def secret(self, reference: str) -> str:
        return self._secret(reference)

    def is_held(self) -> bool:
        return True

    @property
    def table(self) -> NoReturn:
        raise RuntimeError("a read has asked for the table")

    @property
    def signing_key(self) -> NoReturn:
        raise RuntimeError("a read has asked for the signing key")


def check(
    config: Config, inventories: dict[str, frozenset[str]], secret: Callable[[str], str]
) -> Status:
    access = NoStack(config, secret)

    def check_account(name: str) -> Status:
        ids = inventories.get(name)
        inventory = None if ids is None else Inventory(account=name, as_of=utcnow(), rentals=ids)
        return _check(config.accounts[name], Known(name, inventory=inventory), access)

    with ThreadPoolExecutor(MOST_ACCOUNTS) as pool:
        parts = list(pool.map(check_account, config.accounts))
    return Status(
        at=utcnow(),
        accounts=[account for part in parts for account in part.accounts],
        rentals=[rental for part in parts for rental in part.rentals],
        findings=[finding for part in parts for finding in part.findings],
    )


def _check(account: Account, known: Known, access: Access) -> Status:
    name, started_at = known.account, utcnow()
    reading = Reading(account=name, judged_by="reconcile_leases")
    money = Reading(account=name, judged_by="poll_escrow")
    provider = connect(account, access, reading)
    try:
        view = provider.look()
    except RemoteError as error:
        reading = unreadable.failed(reading, error, started_at)
        return _document(
            account,
            reading,
            money,
            [],
            [unreadable.unreadable(reading, account.only_watched(), utcnow())],
        )

    # With no stored records, a rental whose age the provider does not tell counts as old.
    ids = sorted(reads.unrecorded(known, view))
    blank = {id_: RentalRecord(account=name, id=id_, known_since=EPOCH) for id_ in ids}
    view = reads.complete(provider, replace(known, rentals=blank), view)
    now = utcnow()
    known = replace(known, rentals={id_: updates.fold(blank[id_], view, now) for id_ in ids})
    money, findings = assess(provider, account, known, view, money, started_at)
    findings += Drift(account, known, view.clock, now, has_stack=False).findings()
    findings += unreadable.doubts(known, view.clock, now)
    records = [record for record in known.rentals.values() if record.is_open]
    return _document(
        account, unreadable.succeeded(reading, view, started_at), money, records, findings
    )


def _document(
    account: Account,
    reading: Reading,
    money: Reading,
    records: list[RentalRecord],
    findings: list[Finding],
) -> Status:
    now = utcnow()
    return Status(
        at=now,
        accounts=[documents.account_status(account, reading, money, records, now)],
        rentals=[documents.rental_status(record, reading, now) for record in records],
        findings=[
            documents.finding_status(
                each.replace(remedies=advice.without_stack(each.remedies)), now
            )
            for each in findings
        ],
    )
