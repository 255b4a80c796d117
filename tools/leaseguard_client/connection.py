"""One request to the API: its retries, and its failures as the guard's own errors."""

import functools
import os
import random
import re
import time
from collections.abc import Iterator, Mapping
from typing import TypeVar
from urllib.parse import urlsplit

import httpx
from pydantic import BaseModel, ValidationError

from leaseguard.model.documents import Problem
from leaseguard.model.errors import BadInput, GuardError, NotFound, Refused, RemoteError, explain
from leaseguard.model.urls import check_url, is_loopback

D = TypeVar("D", bound=BaseModel)

_PAUSES_SECONDS = (0.5, 1.5, 4.0)  # One pause comes before each further try.
_TIMEOUT = httpx.Timeout(35, connect=5)  # The gateway gives up after 30 s.
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
# Loading the certificates is most of the cost of making a client.
_certificates = functools.cache(httpx.create_ssl_context)


class Denied(GuardError):
    """The token is wrong or revoked, or its scope is too small."""


class Corrupt(GuardError):
    """What was downloaded is not what the guard verified."""


_ERRORS = {401: Denied, 403: Denied, 404: NotFound, 409: Refused, 413: BadInput, 422: BadInput}


class Connection:
    def __init__(self, url: str, token: str) -> None:
        self.url = url.strip().rstrip("/")
        # The token is checked here, since httpx's own error would quote it.
        if not re.fullmatch(r"[!-~]+", token.strip()):
            raise BadInput("token: is empty, or holds spaces or odd characters; copy it again")
        try:
            self._http = http_client(self.url, {"Authorization": f"Bearer {token.strip()}"})
        except ValueError as error:
            raise BadInput(f"url: {error}") from None

    def close(self) -> None:
        self._http.close()

    def call(
        self,
        shape: type[D],
        method: str,
        path: str,
        body: BaseModel | None = None,
        *,
        query: Mapping[str, str | int | None] | None = None,
        repeatable: bool = True,
    ) -> D:
        try:
            request = self._http.build_request(
                method,
                f"{self.url}/v1{path}",
                params={name: value for name, value in (query or {}).items() if value is not None},
                json=body and body.model_dump(mode="json", by_alias=True, exclude_defaults=True),
            )
        except ValueError:
            raise BadInput("an argument holds NaN, or bytes that are not UTF-8 text") from None
        doubt = "" if repeatable else "; the call may have been carried out all the same"
        try:
            response = self._send(request, repeatable)
        except httpx.HTTPError as error:
            fix = "; check the URL and the network" if isinstance(error, _NEVER_SENT) else doubt
            raise self._failure(f"gave no answer ({type(error).__name__}){fix}") from None
        if not response.is_success:
            raise self._rejection(response, doubt if response.is_server_error else "")
        try:
            return shape.model_validate_json(response.content)
        except ValidationError as error:
            fix = "check that the URL is the guard's, and that its version is this one or later"
            raise self._failure(f"gave a strange answer ({explain(error)}); {fix}") from None

    def pages(self, shape: type[D], path: str, **query: str | int | None) -> Iterator[D]:
        after = None
        while True:
            page = self.call(shape, "GET", path, query=query | {"after": after})
            yield page
            if (after := dict(page)["next"]) is None:
                return

    def whole(self, shape: type[D], path: str, lists: list[str], **query: str | int | None) -> D:
        """Returns the first page, with each of `lists` joined from all pages."""
        pages = list(self.pages(shape, path, **query))
        joined = {name: [row for page in pages for row in getattr(page, name)] for name in lists}
        return pages[0].model_copy(update={**joined, "next": None})

    def _send(self, request: httpx.Request, repeatable: bool) -> httpx.Response:
        """A call that must not happen twice is sent again only if it cannot have happened."""
        for pause in _PAUSES_SECONDS:
            try:
                response = self._http.send(request)
            except httpx.TransportError as error:
                if not (repeatable or isinstance(error, _NEVER_SENT)):
                    raise
            else:
                if not (response.status_code == 429 or (repeatable and response.is_server_error)):
                    return response
            time.sleep(pause * random.uniform(0.5, 1))
        return self._http.send(request)

    def _rejection(self, response: httpx.Response, doubt: str) -> GuardError:
        try:
            detail = Problem.model_validate_json(response.content).detail
        except ValidationError:
            # The gateway or another server answered, so a 404 is not about a job.
            passing = response.is_server_error or response.status_code == 429
            fix = doubt or ("; try again later" if passing else "; check the URL")
            return self._failure(f"answered {response.status_code}{fix}")
        return _ERRORS.get(response.status_code, RemoteError)(detail + doubt)

    def _failure(self, what: str) -> RemoteError:
        return RemoteError(f"the API at {urlsplit(self.url).netloc} {what}")


def http_client(url: str, headers: Mapping[str, str] | None = None) -> httpx.Client:
    """Raises ValueError unless what is sent to `url` is encrypted or stays on this machine."""
    try:
        # Decoding the host is the check.
        httpx.URL(check_url(url)).host  # noqa: B018
    except (httpx.InvalidURL, UnicodeError):
        raise ValueError("its host is not a valid name; copy it again") from None
    try:
        return httpx.Client(
            headers={"User-Agent": "leaseguard", **(headers or {})},
            timeout=_TIMEOUT,
            verify=_certificates(),
            trust_env=not is_loopback(url),  # A proxy would see the plain HTTP.
        )
    except (OSError, ImportError, ValueError, httpx.InvalidURL):
        # The error's text may hold a password, so it is not shown.
        raise BadInput(
            "the certificates or the proxy that the environment names cannot be used; "
            "check SSL_CERT_FILE, HTTPS_PROXY and ALL_PROXY"
        ) from None


def from_environment() -> tuple[str, str] | None:
    """Returns the URL and the token, or None if neither is set."""
    url, token = (os.environ.get(f"LEASEGUARD_{name}", "") for name in ("URL", "TOKEN"))
    if bool(url) != bool(token):
        given, missing = ("URL", "TOKEN") if url else ("TOKEN", "URL")
        raise BadInput(f"LEASEGUARD_{missing}: is not set, and LEASEGUARD_{given} is; set both")
    return (url, token) if url else None
