"""What the scheduled passes share."""

import gc
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from leaseguard.model.config import MOST_ACCOUNTS
from leaseguard.runtime.guard import Guard, logger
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
