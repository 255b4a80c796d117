"""One node of the chain, checked and pinned to one height, so that all its answers agree."""

from bisect import bisect_right
from collections.abc import Iterator
from decimal import Decimal
from itertools import pairwise
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from pydantic import ValidationError

from leaseguard.model.errors import RemoteError
from leaseguard.model.times import (
    HOUR,
    MINUTE,
    SECOND,
    Clock,
    month_start,
    say_span,
    seconds,
    utcnow,
)
from leaseguard.model.values import printable
from leaseguard.providers import remote
from leaseguard.providers.akash.chain import wire

P = TypeVar("P", bound=wire.Page)

STALE_AFTER = 2 * MINUTE
HEIGHT_HEADER = "x-cosmos-block-height"
_NO_NODE = -1
_MEASURE_EVERY = 50  # The block time is measured once in this many blocks.
_BLOCKS = "/cosmos/base/tendermint/v1beta1/blocks"


class Failed(RemoteError):
    """The node answered with an error."""

    def __init__(self, host: str, response: httpx.Response) -> None:
        try:
            failure = wire.Failure.model_validate_json(response.content)
        except ValidationError:
            failure = wire.Failure(code=_NO_NODE, message="not from a chain node")
        self.code = failure.code
        self.detail = printable(failure.message, 400)
        super().__init__(f"{host} answered {response.status_code}: {self.detail[:160]}")


class _Pruned(RemoteError):
    """The node itself says that it lacks a block. A proxy's passing failure does not count."""


class Node:
    def __init__(self, endpoint: str, chain_id: str, not_before: int, until: float) -> None:
        self._endpoint = endpoint
        self._until = until
        self._not_before = not_before
        self.host = urlsplit(endpoint).netloc
        self._head = self._header("latest")
        self.height = self._head.height
        self._pinned = False
        self._check(chain_id)
        self._made_at = utcnow()

    @property
    def is_new(self) -> bool:
        """Returns whether the chain has made at most a block or two since the height was read."""
        return utcnow() - self._made_at < 10 * SECOND

    def get(
        self, shape: type[remote.W], path: str, query: dict[str, Any] | None = None
    ) -> remote.W:
        try:
            response = self.call("GET", path, params=query, headers=self._pin())
        except Failed as error:
            # A node announces a block a moment before it can answer for it.
            if self._pinned or "invalid height" not in error.detail:
                raise
            self.height -= 1
            self._check_height()
            response = self.call("GET", path, params=query, headers=self._pin())
        finally:
            self._pinned = True
        if response.headers.get(HEIGHT_HEADER, str(self.height)) != str(self.height):
            raise RemoteError(f"{self.host} did not answer at the height that was asked for")
        return remote.parse(shape, response)

    def pages(self, shape: type[P], path: str, filters: dict[str, Any]) -> Iterator[P]:
        query = {f"filters.{name}": value for name, value in filters.items()}
        query["pagination.limit"] = 500
        keys: set[str] = set()
        while True:
            page = self.get(shape, path, query)
            yield page
            if not (key := page.pagination.next_key):
                return
            if key in keys or len(keys) >= remote.MOST_PAGES:
                raise RemoteError(f"{self.host} gives a list that does not reach its end")
            keys.add(key)
            query["pagination.key"] = key

    def call(self, method: str, path: str, **options: Any) -> httpx.Response:
        response = remote.send(method, self._endpoint + path, self._until, **options)
        if not response.is_success:
            raise Failed(self.host, response)
        return response

    def clock(self, earlier: Clock | None = None) -> Clock:
        """Reuses a recent block time, and searches the blocks for the start of a new month."""
        is_recent = earlier is not None and self._head.time - earlier.at < STALE_AFTER
        if (
            earlier
            and is_recent
            and self._head.height // _MEASURE_EVERY == earlier.tick // _MEASURE_EVERY
        ):
            block_time = earlier.seconds_per_tick
        else:
            block_time = self._block_time()
        head = Clock(
            tick=Decimal(self._head.height), at=self._head.time, seconds_per_tick=block_time
        )
        clock, first = head.after(earlier), month_start(self._head.time)
        # A job that was registered before the first read may have begun in the last month.
        if first <= (earlier.at if earlier else self._head.time - HOUR):
            return clock

        start = earlier.tick if earlier else max(round(head.tick_at(first - HOUR)), 0)
        heights = range(int(start) + 1, self._head.height + 1)
        try:
            before = bisect_right(heights, first, key=lambda height: self._old_header(height).time)
        except _Pruned:
            return clock
        return clock.replace(months=(*clock.months[:-1], (first, Decimal(start + before))))

    def _block_time(self) -> Decimal:
        """Measures two spans and takes the faster, since a halt in one would inflate runway."""
        headers = [self._head]
        for back in (200, 1200):
            height = max(self._head.height - back, 1)
            try:
                if height < headers[-1].height:
                    headers.append(self._old_header(height))
            except _Pruned:  # One span will do.
                break
        spans = [
            seconds(newer.time - older.time) / (newer.height - older.height)
            for newer, older in pairwise(headers)
            if newer.height > older.height and newer.time > older.time
        ]
        if not spans:
            raise RemoteError(f"{self.host} keeps too few blocks to measure the block time")
        return min(spans)

    def _pin(self) -> dict[str, str]:
        return {HEIGHT_HEADER: str(self.height)}

    def _header(self, which: str) -> wire.Header:
        return remote.parse(wire.BlockAnswer, self.call("GET", f"{_BLOCKS}/{which}")).block.header

    def _old_header(self, height: int) -> wire.Header:
        try:
            return self._header(str(height))
        except Failed as error:
            if error.code == _NO_NODE:
                raise
            raise _Pruned(str(error)) from None

    def _check(self, chain_id: str) -> None:
        if self._head.chain_id != chain_id:
            actual = printable(self._head.chain_id)
            raise RemoteError(f"{self.host} serves chain {actual}, not {chain_id}", lasting=True)
        age = utcnow() - self._head.time
        if abs(age) > STALE_AFTER:
            when = "old" if self._head.time < utcnow() else "ahead of this machine's clock"
            raise RemoteError(
                f"{self.host} is stale: its last block is {say_span(abs(age))} {when}"
            )
        self._check_height()

    def _check_height(self) -> None:
        if self.height < self._not_before:
            raise RemoteError(f"{self.host} is behind a height that was already read")
