"""Work that may hang, and work that is tried again."""

import threading
from concurrent.futures import Future, wait
from typing import Callable, Iterator, TypeVar

from leaseguard_pod.support.failure import Failure
from leaseguard_pod.support.web import CallFailed

T = TypeVar("T")

TICK_SECONDS = 0.05
# These add up to about 25 seconds, which outlasts a blip and costs a frozen workload little.
RETRY_PAUSES = (0.25, 0.5, 1, 2, 4, 8, 8)


def in_background(work: Callable[[], T]) -> "Future[T]":
    """Unlike an executor's thread, this one cannot keep the agent from exiting if it hangs."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001
            # Whoever reads the future handles the error.
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def await_result(work: Callable[[], T], check: Callable[[], None]) -> T:
    """Calls `check` while the work goes on. `check` may end the wait by raising."""
    outcome = in_background(work)
    while not wait([outcome], TICK_SECONDS).done:
        check()
    return outcome.result()


def backoff(first: float, longest: float) -> Iterator[float]:
    pause = first
    while True:
        yield pause
        pause = min(pause * 2, longest)


def with_retries(call: Callable[[], T], what: str, abandoned: threading.Event) -> T:
    for pause in RETRY_PAUSES:
        try:
            return call()
        except CallFailed as failure:
            if abandoned.wait(max(pause, failure.retry_after)):
                raise
    try:
        return call()
    except CallFailed as failure:
        raise Failure(f"{what} failed {len(RETRY_PAUSES) + 1} times: {failure}") from None
