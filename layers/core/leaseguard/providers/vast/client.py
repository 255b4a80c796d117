"""One Vast.ai key: its errors, its paging, and the gap that each endpoint wants between calls."""

import hashlib
import json
import random
import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import httpx
from pydantic import ValidationError

from leaseguard.model.errors import RemoteError
from leaseguard.model.times import SECOND, utcnow
from leaseguard.model.values import printable
from leaseguard.providers import remote
from leaseguard.providers.remote import Rejected
from leaseguard.providers.vast.wire import Outcome, Page

P = TypeVar("P", bound=Page)

_PAUSES_SECONDS = (0.2, 1.0)  # These come before the second and the third try of a read.
_PAGE_GAP_SECONDS = 1.1
_MOST_TRIES = 8
_WORTH_WAITING_SECONDS = 15
_BAD_KEY = "; the key is wrong or was revoked, so make a new one"
_FIXES = {
    401: "; the key has expired or lacks a permission, so make one that has it",
    403: "; give the key that permission in Vast.ai's console",
}


class Client:
    def __init__(
        self, endpoint: str, key: Callable[[], str], seconds: float = remote.BUDGET_SECONDS
    ) -> None:
        """The key is read on first use, so a close needs no read key."""
        self._endpoint = endpoint
        self._read_key = key
        self._until = remote.deadline(seconds)

    @cached_property
    def _key(self) -> str:
        return self._read_key()

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(f"{self._endpoint} {self._key}".encode()).hexdigest()[:16]

    def get(self, shape: type[remote.W], path: str, **query: Any) -> remote.W:
        texts = {name: v if isinstance(v, str) else json.dumps(v) for name, v in query.items()}
        return remote.read(shape, lambda: self.call("GET", path, params=texts), _PAUSES_SECONDS)

    def pages(self, shape: type[P], path: str, **query: Any) -> Iterator[P]:
        tokens: set[str] = set()
        while True:
            next_at = time.monotonic() + _PAGE_GAP_SECONDS
            yield (page := self.get(shape, path, **query))
            if not (token := page.next_token):
                return
            if token in tokens or len(tokens) >= remote.MOST_PAGES:
                raise RemoteError(f"Vast.ai's list {path} does not reach its end")
            tokens.add(token)
            query["after_token"] = token
            time.sleep(max(next_at - time.monotonic(), 0))

    def call(
        self, method: str, path: str, secrets: Iterable[object] = (), **options: Any
    ) -> httpx.Response:
        """Sends the request again only after a 429, which proves that nothing happened.

        A 200 may still be a refusal, which `outcome` shows. A redirect has done nothing.
        """
        headers = {"Authorization": f"Bearer {self._key}"}
        for tries_left in reversed(range(_MOST_TRIES)):
            response = remote.send(
                method, self._endpoint + path, self._until, headers=headers, **options
            )
            if response.status_code != 429:
                break
            self._wait_out(response, is_last=not tries_left)
        if not response.is_success:
            raise self.refusal(response, secrets)
        return response

    def refusal(self, response: httpx.Response, secrets: Iterable[object] = ()) -> Rejected:
        said, status = outcome(response), response.status_code
        words = ": ".join(str(each) for each in (said.error, said.msg or said.detail) if each)
        detail = printable(remote.without(words, [self._key, *secrets]), 200) or "no reason"
        # A bad key is a 404 too, and says nothing of what was asked for.
        is_bad_key = said.error == "auth_error"
        fix = _BAD_KEY if is_bad_key else _FIXES.get(status, "")
        error = Rejected("Vast.ai", status, detail, fix, code=said.error)
        error.lasting = error.lasting or is_bad_key
        return error

    def _wait_out(self, response: httpx.Response, *, is_last: bool) -> None:
        """Callers that have collided wait for different times, so that they do not again."""
        asked = re.findall(r"^[0-9]{1,6}$", response.headers.get("Retry-After", ""))
        gaps = re.findall(r"threshold=([0-9]{1,4}(?:\.[0-9]{1,4})?)", response.text)
        seconds = float(next(iter([*asked, *gaps]), 1))
        pause = seconds * random.uniform(0.5, 1.5) + 0.5 * seconds * bool(asked)
        has_time = time.monotonic() + pause < self._until and seconds <= _WORTH_WAITING_SECONDS
        if has_time and not is_last:
            time.sleep(pause)
            return
        why = "Vast.ai's rate limit is used up"
        if outcome(response).error == "search_quota_exceeded":
            why = "Vast.ai's quota of searches is used up until midnight UTC"
        raise RemoteError(why, retry_at=utcnow() + seconds * SECOND)


def outcome(response: httpx.Response) -> Outcome:
    try:
        return Outcome.model_validate_json(response.content)
    except ValidationError:
        return Outcome(msg="not from Vast.ai's API")
