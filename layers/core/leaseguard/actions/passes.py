"""What the scheduled passes share."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from leaseguard.actions.guard import Guard, logger
from leaseguard.model.account import Reading
from leaseguard.model.config import MOST_ACCOUNTS
from leaseguard.model.errors import Conflict, RemoteError
from leaseguard.model.event import Record
from leaseguard.model.finding import Finding, Pass
from leaseguard.model.rental import View
from leaseguard.model.times import utcnow
from leaseguard.providers.protocol import Provider
from leaseguard.rules import blind_spots, findings
from leaseguard.store.table import MOST_RECORDS_A_COMMIT

T = TypeVar("T")


def run_pass(guard: Guard, run: Callable[[Guard, str], object]) -> None:
    """Side by side, so that a slow or broken account delays and hides no other."""
    # A pass keeps all that it reads, so frequent collections would only walk it again and again.
    gc.set_threshold(30_000)
    for_each(list(guard.config.accounts), lambda account: run(guard, account), MOST_ACCOUNTS)


def for_each(names: Sequence[str], run: Callable[[str], object], at_once: int = 8) -> None:
    """Runs all, whichever fail, and then fails if any did, which is what the alarms watch."""
    with ThreadPoolExecutor(at_once) as pool:
        outcomes = {name: pool.submit(run, name) for name in names}
    failures = {name: error for name, done in outcomes.items() if (error := done.exception())}
    for name, error in failures.items():
        logger.error("failed", subject=name, exc_info=error)
    if failures:
        raise next(iter(failures.values()))


def measure(guard: Guard, name: str, value: float) -> None:
    """One metric for the stack: one for each account or rental would cost more than the rest."""
    metrics = EphemeralMetrics(namespace="leaseguard", service=guard.environment["STACK"])
    metrics.add_metric(name, MetricUnit.Count, value)
    metrics.flush_metrics()


def chunks(items: Sequence[T], size: int = MOST_RECORDS_A_COMMIT) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def own_reading(
    readings: Iterable[Reading], account: str, owner: Pass = "reconcile_leases"
) -> Reading:
    own = (reading for reading in readings if reading.owner == owner)
    return next(own, Reading(account=account, owner=owner))


def respect_wait(readings: Iterable[Reading], now: datetime) -> None:
    """A provider's request to wait holds for every reader, whichever of them heard it."""
    if asked := [each for each in readings if each.retry_at and now < each.retry_at]:
        raise RemoteError(str(asked[0].error), retry_at=asked[0].retry_at)


def look(
    guard: Guard,
    last: Reading,
    readings: Iterable[Reading],
    started_at: datetime,
    read: Callable[[Provider], View] = lambda provider: provider.look(),
) -> tuple[Provider, View] | None:
    """A pass's read of its account. A failed one is stored and reported, and concludes nothing."""
    try:
        respect_wait(readings, started_at)
        provider = guard.provider(last)
        return provider, read(provider)
    except RemoteError as error:
        logger.warning("unreadable", account=last.account, reason=str(error))
        failure = record_reading(guard, blind_spots.failed(last, error, started_at))
    if failure:
        finding = blind_spots.unreadable(failure, guard.config.account(last.account), utcnow())
        if last.owner == "poll_escrow" and guard.reading(last.account).error is not None:
            finding = finding.but(quiet=True)  # reconcile_leases raises that alert
        report(guard, last.account, last.owner, [finding], undecided=lambda _: True)
    return None


def record_reading(guard: Guard, reading: Reading) -> Reading | None:
    """None if a later read is already stored: this pass is then out of date, and must stop."""
    stored = guard.reading(reading.account, reading.owner)
    if stored.tried_at and reading.tried_at and stored.tried_at > reading.tried_at:
        return None
    if stored.identity == reading.identity and stored.tick > reading.tick:
        return None
    merged = reading.but(
        revision=stored.revision,
        has_had_jobs=reading.has_had_jobs or stored.has_had_jobs,
        passed_at=max(filter(None, (reading.passed_at, stored.passed_at)), default=None),
        billed_at=max(filter(None, (reading.billed_at, stored.billed_at)), default=None),
    )
    if stored.identity == reading.identity:
        merged = merged.but(listed_until=max(reading.listed_until, stored.listed_until))
    try:
        return guard.table.save(merged)
    except Conflict:
        return None


def report(
    guard: Guard,
    account: str,
    owner: Pass,
    true_now: Iterable[Finding],
    *,
    undecided: Callable[[Finding], bool],
    overtaken: Callable[[Finding], bool] = lambda _: False,
    unless_replaced: Sequence[Record] = (),
) -> None:
    """Brings this pass's stored findings in line with what is true now."""
    stored = guard.table.under(Finding, account)
    put, delete = findings.compare(owner, stored, true_now, utcnow(), undecided, overtaken)
    # A conflict means that an overlapping pass has spoken, and the next one will again.
    for batch in chunks(put):
        with suppress(Conflict):
            guard.table.commit(batch, unchanged=unless_replaced)
    for batch in chunks(delete):
        with suppress(Conflict):
            guard.table.commit(delete=batch, unchanged=unless_replaced)
    if put or delete:
        logger.info("findings", account=account, owner=owner, put=len(put), resolved=len(delete))
