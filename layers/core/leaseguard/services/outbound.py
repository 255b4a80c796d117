"""HTTP calls to the owner's own endpoints, whose URLs may be secrets."""

import functools
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from leaseguard.model.errors import RemoteError
from leaseguard.model.times import SECOND, utcnow
from leaseguard.model.urls import check_url


@functools.cache
def _client() -> httpx.Client:
    return httpx.Client(headers={"User-Agent": "leaseguard"}, timeout=10)


def retry_at(response: httpx.Response) -> datetime | None:
    """Returns the time in `Retry-After`, which may give seconds or a date."""
    text = response.headers.get("retry-after", "")
    try:
        at = utcnow() + int(text) * SECOND if text.isdecimal() else parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return at if at.tzinfo else at.replace(tzinfo=UTC)


def post(url: str, **options: Any) -> httpx.Response:
    try:
        return _client().post(check_url(url), **options)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise RemoteError(f"it gave no answer ({type(error).__name__})") from None
    except ValueError:
        raise RemoteError("its address is not an https URL", lasting=True) from None
