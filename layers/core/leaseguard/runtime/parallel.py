"""Work on many things at once, or in batches."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from leaseguard.runtime.guard import Guard, logger
from leaseguard.store.table import MOST_RECORDS_A_COMMIT

T = TypeVar("T")


def for_each(names: Sequence[str], run: Callable[[str], object], at_once: int = 8) -> None:
    """Runs every name even if some fail, and then raises the first failure for the alarms."""
    failures: dict[str, Exception] = {}

    def run_one(name: str) -> None:
        try:
            run(name)
        except Exception as error:  # noqa: BLE001 - The error is raised below.
            failures[name] = error

    if min(len(names), at_once) <= 1:
        for name in names:
            run_one(name)
    else:
        with ThreadPoolExecutor(at_once) as pool:
            outcomes = [pool.submit(run_one, name) for name in names]
        for outcome in outcomes:
            outcome.result()

    for name, error in failures.items():
        logger.error("failed", subject=name, exc_info=error)
    if failures:
        raise next(iter(failures.values()))


def measure(guard: Guard, name: str, value: float) -> None:
    """Sends one metric for the stack.

    A metric for each account or rental would cost more than the rest of the stack.
    """
    metrics = EphemeralMetrics(namespace="leaseguard", service=guard.environment["STACK"])
    metrics.add_metric(name, MetricUnit.Count, value)
    metrics.flush_metrics()


def chunks(items: Sequence[T], size: int = MOST_RECORDS_A_COMMIT) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
