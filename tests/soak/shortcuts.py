"""Leaves out work that a seed would repeat thousands of times with the same result."""

import functools
import json
import os
from contextlib import ExitStack, contextmanager
from unittest import mock

import httpx

from leaseguard.providers import remote
from leaseguard.services import outbound
from leaseguard.store import layout


@contextmanager
def taken(world):
    """Each distinct item and URL is still parsed once."""
    to_guard, to_others = _Direct(world._gateway, world.api), _Direct(world.wires.handle_request)
    with ExitStack() as patches:
        for patch in (
            mock.patch.object(layout, "from_item", _opened_once(layout.from_item)),
            mock.patch.object(os, "environ", dict(os.environ)),
            mock.patch.object(world, "api", to_guard),
            mock.patch.object(remote, "_client", to_others.itself),
            mock.patch.object(outbound, "_client", to_others.itself),
        ):
            patches.enter_context(patch)
        yield


def _opened_once(from_item):
    records = {}

    def opened(kind, item):
        key = (item["pk"]["S"], item["sk"]["S"], item["revision"]["N"], *item["data"].values())
        if key not in records:
            records[key] = from_item(kind, item)
        return records[key]

    return opened


class _Direct:
    """An httpx client with no cookies, redirects or hooks."""

    def __init__(self, answer, like=None):
        self._answer, self._base = answer, str(like.base_url) if like else ""
        self._headers = dict(like.headers) if like else {"user-agent": "leaseguard"}
        self.post = functools.partial(self.request, "POST")

    def itself(self):
        return self

    def request(self, method, url, *, headers=None, timeout=None, params=None, **body):
        request = httpx.Request(
            method,
            _url(self._base + url, json.dumps(params)),
            headers=self._headers | {name.lower(): text for name, text in (headers or {}).items()},
            extensions={"timeout": httpx.Timeout(timeout).as_dict()},
            **body,
        )
        response = self._answer(request)
        response.request = request
        return response


@functools.lru_cache(4096)
def _url(url, params):
    return httpx.URL(url, params=json.loads(params)) if json.loads(params) else httpx.URL(url)
