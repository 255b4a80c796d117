"""`leaseguard check`: the passes' rules on one read and an inventory file, with no AWS."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NoReturn

from leaseguard.model import advice
from leaseguard.model.account import Inventory, Known, Reading
from leaseguard.model.config import MOST_ACCOUNTS, Config
from leaseguard.model.documents import Check, PolicyStatus
from leaseguard.model.errors import RemoteError
from leaseguard.model.finding import Finding
from leaseguard.model.provider import Account
from leaseguard.model.rental import RentalRecord, View
from leaseguard.model.times import EPOCH, utcnow
from leaseguard.model.workload import Telemetry
from leaseguard.passes.poll_escrow import assess
from leaseguard.policies.rules import previews
from leaseguard.providers.protocol import Access, Provider
from leaseguard.providers.registry import connect
from leaseguard.rentals import bills, reads, sampling
from leaseguard.rentals.rules import all_findings, unreadable, updates
from leaseguard.rentals.rules.drift import Drift
from leaseguard.runtime.guard import Guard
from leaseguard.status.rules import census, documents
from leaseguard.workloads.rules import samples

_MOST_SAMPLES = 30  # Each takes a call.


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
) -> Check:
    access = NoStack(config, secret)

    def check_account(name: str) -> Check:
        ids = inventories.get(name)
        inventory = None if ids is None else Inventory(account=name, as_of=utcnow(), rentals=ids)
        known = Known(name, inventory=inventory, policies=config.policies_of(name))
        return _check(config.accounts[name], known, access)

    with ThreadPoolExecutor(MOST_ACCOUNTS) as pool:
        parts = list(pool.map(check_account, config.accounts))
    return Check(
        at=utcnow(),
        accounts=[account for part in parts for account in part.accounts],
        rentals=[rental for part in parts for rental in part.rentals],
        findings=[finding for part in parts for finding in part.findings],
        policies=[policy for part in parts for policy in part.policies],
    )


def preview(guard: Guard, config: Config, secret: Callable[[str], str]) -> list[PolicyStatus]:
    """Returns what the policies of a config that is about to be pushed would do on this stack."""
    found: list[PolicyStatus] = []
    for name in dict.fromkeys(policy.account for policy in config.policies):
        known = replace(guard.known(name), policies=config.policies_of(name))
        account = config.accounts[name]
        try:
            provider = connect(account, NoStack(config, secret), guard.reading(name))
            known, view = _look(provider, known)
        except RemoteError:
            found += map(previews.unread, known.policies)
        else:
            found += previews.of_account(Drift(account, known, view.clock, utcnow()))
    return found


def _look(provider: Provider, known: Known) -> tuple[Known, View]:
    """With no stored record, a rental whose age the provider does not tell counts as old."""
    view = provider.look()
    ids = sorted(reads.unrecorded(known, view))
    blank = {id_: RentalRecord(account=known.account, id=id_, known_since=EPOCH) for id_ in ids}
    known = replace(known, rentals=known.rentals | blank)
    view = reads.complete(provider, known, view)
    return _fold(known, view, known.rentals), view


def _fold(known: Known, view: View, ids: Iterable[str]) -> Known:
    """Nothing is stored, so a rental that is seen for the first time needs no event."""
    records, now = dict(known.rentals), utcnow()
    for id_ in ids:
        if records[id_].seen is None and (seen := view.rentals.get(id_)):
            records[id_] = updates.noted(records[id_], seen, view, now)
        else:
            records[id_] = updates.fold(records[id_], view, now)
    return replace(known, rentals=records)


def _sample(provider: Provider, drift: Drift, view: View) -> Known:
    """Samples the costliest rentals once, which shows whether each has a container."""
    known, now = drift.known, drift.now
    candidates = sorted(sampling.candidates(drift), key=lambda each: -each.rate_usd)
    spare = _MOST_SAMPLES if provider.spare_calls is None else max(provider.spare_calls, 0)
    ids = [each.id for each in candidates[: min(_MOST_SAMPLES, spare)]]
    taken = sampling.take(provider, [known.rentals[id_] for id_ in ids]) if ids else {}
    choice = samples.Choice(ids, Telemetry(covered=frozenset(ids)))
    telemetry = samples.add(choice, candidates, taken, now, is_extra=False)
    # One sample cannot tell a GPU that rests from one that is unused.
    suspects = {
        i: s.replace(is_unknown=s.is_unknown or bool(s.quiet))
        for i, s in telemetry.suspects.items()
    }
    known = replace(known, telemetry=telemetry.replace(suspects=suspects))
    return _fold(known, replace(view, samples=taken), taken)


def _check(account: Account, known: Known, access: Access) -> Check:
    name, started_at = known.account, utcnow()
    reading = Reading(account=name, judged_by="reconcile_leases")
    money = Reading(account=name, judged_by="poll_escrow")
    provider = connect(account, access, reading)
    try:
        known, view = _look(provider, known)
    except RemoteError as error:
        reading = unreadable.failed(reading, error, started_at)
        finding = unreadable.unreadable(reading, account.only_watched(), utcnow())
        policies = list(map(previews.unread, known.policies))
        return _document(account, reading, money, [], [finding], policies)

    money, findings = assess(provider, account, known, view, money, started_at)
    known = _sample(provider, Drift(account, known, view.clock, utcnow(), has_stack=False), view)
    known.rentals.update({each.id: each for each in bills.with_past_costs(provider, known, view)})
    drift = Drift(account, known, view.clock, utcnow(), has_stack=False)
    findings += all_findings.of(drift)
    reading = unreadable.succeeded(reading, view, started_at).replace(telemetry=known.telemetry)
    records = [record for record in known.rentals.values() if record.is_open]
    return _document(account, reading, money, records, findings, previews.of_account(drift))


def _document(
    account: Account,
    reading: Reading,
    money: Reading,
    records: list[RentalRecord],
    findings: list[Finding],
    policies: list[PolicyStatus],
) -> Check:
    now, sums = utcnow(), census.of_rentals(account, records, reading.clock)
    return Check(
        policies=policies,
        at=now,
        accounts=[documents.account_status(account, reading, money, sums, now)],
        rentals=[documents.rental_status(record, reading, now) for record in records],
        findings=[
            documents.finding_status(
                each.replace(remedies=advice.without_stack(each.remedies)), now
            )
            for each in findings
        ],
    )
