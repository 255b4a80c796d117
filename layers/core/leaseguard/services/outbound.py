"""HTTP calls to the owner's own endpoints, whose URLs may be secrets."""

import functools
from typing import Any

import httpx

from leaseguard.model.config import check_url
from leaseguard.model.errors import RemoteError


@functools.cache
def _client() -> httpx.Client:
    return httpx.Client(headers={"User-Agent": "leaseguard"}, timeout=10)


def post(url: str, **options: Any) -> httpx.Response:
    try:
        return _client().post(check_url(url), **options)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise RemoteError(f"it gave no answer ({type(error).__name__})") from None
    except ValueError:
        raise RemoteError("its address is not an https URL", lasting=True) from None
