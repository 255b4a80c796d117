"""One RunPod key: its errors, its paging, and the quota it shares with the owner's programs."""

import hashlib
import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import httpx
from pydantic import ValidationError

from leaseguard.model.errors import RemoteError
from leaseguard.model.times import EPOCH, SECOND, utcnow
from leaseguard.model.values import printable
from leaseguard.providers import remote
from leaseguard.providers.remote import Rejected
from leaseguard.providers.runpod.wire import Page, Problem

T = TypeVar("T")
P = TypeVar("P", bound=Page)

_PAUSES_SECONDS = (0.2, 1.0)  # These come before the second and the third try of a read.
_WORTH_WAITING = 5 * SECOND
_FIXES = {
    401: "; the key is wrong or has expired (new keys last 30 days), so make a new one",
    403: "; give the key that scope in RunPod's console",
}


class Client:
    def __init__(
        self,
        endpoint: str,
        key: str | Callable[[], str],
        seconds: float = remote.BUDGET_SECONDS,
        reserve: int = 0,
    ) -> None:
        """The client leaves `reserve` calls in each window of the quota to others.

        A key that is given as a function is read on first use, so a close needs no read key.
        """
        # This many more calls still leave a quarter of each window unused.
        self.spare_calls: int | None = None
        self._reserve = reserve
        self._endpoint = endpoint
        self._given_key = key
        self._until = remote.deadline(seconds)
        self._quota_returns_at = EPOCH

    @cached_property
    def _key(self) -> str:
        return self._given_key if isinstance(self._given_key, str) else self._given_key()

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(f"{self._endpoint} {self._key}".encode()).hexdigest()[:16]

    def get(self, shape: type[remote.W], path: str, **query: Any) -> remote.W:
        return remote.read(shape, lambda: self.call("GET", path, params=query), _PAUSES_SECONDS)

    def pages(
        self, shape: type[P], path: str, take: Callable[[P], Iterable[T]], **query: Any
    ) -> list[T]:
        """Returns what `take` makes of every page. The pages are large, so none is kept."""
        for limit in (1000, 200, 25):
            try:
                pages = self.each_page(shape, path, query | {"limit": limit})
                return list(remote.bounded(each for page in pages for each in take(page)))
            except Rejected as error:
                # A 413 means too large a page. A new limit voids the cursor, so start over.
                if error.status != 413:
                    raise
        raise RemoteError(f"RunPod finds even a small page of {path} too large")

    def call(
        self, method: str, path: str, secrets: Iterable[object] = (), **options: Any
    ) -> httpx.Response:
        """Sends the request again only after a 429, which proves that nothing happened."""
        for _ in range(3):
            self._await_quota()
            headers = {"Authorization": f"Bearer {self._key}"}
            url = self._endpoint + path
            response = remote.send(method, url, self._until, headers=headers, **options)
            self._note_quota(response)
            if response.is_success:
                return response
            if response.status_code != 429:
                status, detail = response.status_code, self._detail(response, secrets)
                raise Rejected("RunPod", status, detail, _FIXES.get(status, ""))
        raise self._out_of_quota()

    def each_page(self, shape: type[P], path: str, query: dict[str, Any]) -> Iterator[P]:
        cursors: set[str] = set()
        while True:
            page = self.get(shape, path, **query)
            yield page
            if not page.pagination.has_next_page:
                return
            cursor = page.pagination.next_cursor
            if not cursor or cursor in cursors or len(cursors) >= remote.MOST_PAGES:
                raise RemoteError(f"RunPod's list {path} does not reach its end")
            cursors.add(cursor)
            query = query | {"cursor": cursor}

    def _note_quota(self, response: httpx.Response) -> None:
        quotas = dict(
            re.findall(r'"(\w+)";q=([0-9]{1,9})\b', response.headers.get("RateLimit-Policy", ""))
        )
        windows = re.findall(
            r'"(\w+)";r=([0-9]{1,9});t=([0-9]{1,5})\b', response.headers.get("RateLimit", "")
        )
        if windows:
            self.spare_calls = min(
                int(left) - int(quotas.get(name, 0)) // 4 for name, left, _ in windows
            )

        # The reserve applies only to the last minute of a window, or closes could wait for hours.
        waits = [t for _, left, t in windows if int(left) <= self._reserve * (int(t) <= 60)]
        if response.status_code == 429:
            waits += re.findall(r"^[0-9]{1,5}$", response.headers.get("Retry-After", "")) or ["60"]
        if waits:
            returns_at = utcnow() + max(map(int, waits)) * SECOND
            self._quota_returns_at = max(self._quota_returns_at, returns_at)

    def _await_quota(self) -> None:
        wait = self._quota_returns_at - utcnow()
        if wait > _WORTH_WAITING:
            raise self._out_of_quota()
        if wait.total_seconds() > 0:
            time.sleep(wait.total_seconds())

    def _out_of_quota(self) -> RemoteError:
        return RemoteError(
            "RunPod's rate limit is used up; all keys and programs of one user share it",
            retry_at=self._quota_returns_at,
        )

    def _detail(self, response: httpx.Response, secrets: Iterable[object]) -> str:
        try:
            detail = Problem.model_validate_json(response.content).detail
        except ValidationError:
            return "not from RunPod's API"
        return printable(remote.without(detail, [self._key, *secrets]), 200)
