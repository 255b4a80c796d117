"""HTTP to a provider, with every failure turned into a RemoteError that is safe to show."""

import functools
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from pydantic import BaseModel, ConfigDict, ValidationError

from leaseguard.model import capacity
from leaseguard.model.errors import RemoteError, TooManyRentals, explain

T = TypeVar("T")
W = TypeVar("W", bound=BaseModel)

REQUEST_SECONDS = 15
BUDGET_SECONDS = 90  # This covers all that one invocation asks of one account.
MOST_PAGES = 500


class Wire(BaseModel):
    """The part of an answer that we use. The rest, such as a pod's secrets, is dropped unread."""

    model_config = ConfigDict(hide_input_in_errors=True, defer_build=True)


class Unanswered(RemoteError):
    """The connection failed. Unlike a timeout, such a failure is quick and worth another try."""


class Rejected(RemoteError):
    """The provider answered, and said no."""

    def __init__(
        self, provider: str, status: int, detail: str, fix: str = "", code: str | None = None
    ) -> None:
        super().__init__(
            f"{provider} answered {status}: {detail}{fix}", lasting=status in (401, 403)
        )
        self.status = status
        self.detail = detail
        self.code = code


@functools.cache
def _client() -> httpx.Client:
    # RunPod's Cloudflare refuses the default User-Agent of some libraries.
    try:
        return httpx.Client(headers={"User-Agent": "leaseguard"})
    except (OSError, ImportError, ValueError, httpx.InvalidURL):
        # The error's text may hold a password, so it is not shown.
        fix = "check SSL_CERT_FILE, HTTPS_PROXY and ALL_PROXY"
        raise RemoteError(f"no connection can be set up; {fix}", lasting=True) from None


def deadline(seconds: float = BUDGET_SECONDS) -> float:
    return time.monotonic() + seconds


def send(
    method: str, url: str, until: float, *, seconds: float = REQUEST_SECONDS, **options: Any
) -> httpx.Response:
    # Errors name the host alone: some nodes take an access key in the path.
    host = urlsplit(url).netloc
    left = until - time.monotonic()
    if left <= 0:
        raise RemoteError(f"{host} is too slow: the read has run out of time")
    try:
        timeout = httpx.Timeout(min(left, seconds), connect=min(left, 4))
        return _client().request(method, url, timeout=timeout, **options)
    except httpx.TimeoutException:
        raise RemoteError(f"{host} did not answer in time") from None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise Unanswered(f"{host} gave no answer ({type(error).__name__})") from None


def parse(shape: type[W], response: httpx.Response) -> W:
    try:
        return shape.model_validate_json(response.content)
    except ValidationError as error:
        host = response.url.netloc.decode()
        raise RemoteError(f"{host} gave an answer of unknown shape ({explain(error)})") from None


def bounded(entries: Iterable[T]) -> Iterator[T]:
    """Stops a list that is too long before it fills the memory. Only a stack sets PASS_MEMORY."""
    megabytes = os.environ.get("PASS_MEMORY")
    most = capacity.most_in_an_account(int(megabytes)) if megabytes else capacity.MOST_IN_AN_ACCOUNT
    for count, entry in enumerate(entries):
        if count >= most:
            raise TooManyRentals(most)
        yield entry


def ask_each(ids: Collection[str], ask: Callable[[str], T]) -> dict[str, T]:
    """Returns the answers that came, by id. Raises only if every call failed."""
    with ThreadPoolExecutor(4) as pool:
        asked = {rental_id: pool.submit(ask, rental_id) for rental_id in ids}
    answers, failure = {}, None
    for rental_id, future in asked.items():
        try:
            answers[rental_id] = future.result()
        except RemoteError as error:
            failure = error
    if failure and not answers:
        raise failure
    return answers


def send_each(send: Callable[[T], None], subjects: Iterable[T]) -> None:
    """Sends for all subjects side by side, and then raises the first failure."""
    with ThreadPoolExecutor(16) as pool:
        sent = [pool.submit(send, subject) for subject in subjects]
    for outcome in sent:
        outcome.result()


def without(text: str, secrets: Iterable[object]) -> str:
    """Hides the secrets in `text`, since a provider's error may quote the request."""
    for secret in sorted(map(str, secrets), key=len, reverse=True):
        text = text.replace(secret, "[hidden]") if len(secret) >= 6 else text
    return text


def read(shape: type[W], get: Callable[[], httpx.Response], pauses: Iterable[float]) -> W:
    """Asks again after each pause, unless the provider has refused the request itself."""
    for pause in pauses:
        try:
            return parse(shape, get())
        except Unanswered:
            time.sleep(pause)
        except Rejected as error:
            if error.status < 500:
                raise
            time.sleep(pause)
    return parse(shape, get())
