"""What the scheduled passes share."""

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
from leaseguard.model.times import utcnow
from leaseguard.rules import blind_spots, findings
from leaseguard.store.table import MOST_RECORDS_A_COMMIT

T = TypeVar("T")


def run_pass(guard: Guard, run: Callable[[Guard, str], object]) -> None:
    """Side by side, so that a slow or broken account delays and hides no other."""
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


def must_wait(guard: Guard, account: str, now: datetime) -> RemoteError | None:
    """A provider's request to wait holds for every pass, whichever of them heard it."""
    for reading in guard.table.under(Reading, account):
        if reading.retry_at and now < reading.retry_at:
            return RemoteError(str(reading.error), retry_at=reading.retry_at)
    return None


def record_reading(guard: Guard, reading: Reading) -> Reading | None:
    """None if a later read is already stored: this pass is then out of date, and must stop."""
    stored = guard.reading(reading.account, reading.owner)
    if stored.tried_at and reading.tried_at and stored.tried_at > reading.tried_at:
        return None
    if stored.identity == reading.identity and stored.tick > reading.tick:
        return None
    try:
        return guard.table.save(reading.but(revision=stored.revision))
    except Conflict:
        return None


def record_failure(
    guard: Guard, last: Reading, error: RemoteError, started_at: datetime
) -> Reading | None:
    logger.warning("unreadable", account=last.account, reason=str(error))
    return record_reading(guard, blind_spots.failed(last, error, started_at))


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
    logger.info("pass", account=account, owner=owner, written=len(put), resolved=len(delete))
