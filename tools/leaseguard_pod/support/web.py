"""HTTP that follows no redirect, and whose errors quote neither a URL nor a header."""

import http.client
import ipaddress
import json
import os
import socket
import ssl
import urllib.request
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Mapping, Optional, Union
from urllib.parse import urlsplit

from leaseguard_pod.support.failure import Failure, describe

USER_AGENT = "leaseguard-pod/1"  # RunPod's CDN refuses urllib's own User-Agent.
CALL_SECONDS = 10
MAX_DOCUMENT_BYTES = 8 << 20  # The largest manifest fits in this.
MAX_RETRY_AFTER_SECONDS = 3600


@dataclass(frozen=True)
class Access:
    url: str
    token: str = field(repr=False)


class CallFailed(Failure):
    def __init__(self, cause: str, status: Optional[int] = None, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.status = status
        self.retry_after = retry_after


def call_api(method: str, url: str, token: str, document: object = None) -> bytes:
    headers = {"Authorization": f"Bearer {token}"}
    if document is None:
        return call(method, url, headers)
    headers["Content-Type"] = "application/json"
    return call(method, url, headers, json.dumps(document).encode())


def call(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: Union[bytes, memoryview, None] = None,
    *,
    timeout: float = CALL_SECONDS,
    max_bytes: int = MAX_DOCUMENT_BYTES,
) -> bytes:
    if not is_private_channel(url):
        raise Failure("refused a URL that is neither https nor on loopback")
    try:
        request = urllib.request.Request(
            url, body, {"User-Agent": USER_AGENT, **headers}, method=method
        )
        with _opener(request.type).open(request, timeout=timeout) as response:
            if not 200 <= response.status < 300:
                wait = _retry_after(response.headers.get("Retry-After", ""))
                raise CallFailed(f"HTTP {response.status}", response.status, wait)
            content: bytes = response.read(max_bytes)
            return content
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise CallFailed(_cause(error)) from None


def is_private_channel(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        if parts.scheme == "http":
            return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
    return parts.scheme == "https" and bool(host)


def has_ca_certificates() -> bool:
    # Certificates in a folder are loaded on demand, so the context does not count them.
    folder = ssl.get_default_verify_paths().capath
    in_folder = folder is not None and os.access(folder, os.R_OK) and bool(os.listdir(folder))
    return in_folder or ssl.create_default_context().cert_store_stats()["x509"] > 0


@lru_cache(maxsize=None)
def _opener(scheme: str) -> urllib.request.OpenerDirector:
    """The opener follows no redirect, and sends no plain HTTP through a proxy."""
    opener = urllib.request.OpenerDirector()
    if scheme == "https":
        opener.add_handler(urllib.request.ProxyHandler())
        opener.add_handler(urllib.request.HTTPSHandler(context=ssl.create_default_context()))
    else:
        opener.add_handler(urllib.request.HTTPHandler())
    return opener


def _retry_after(header: str) -> float:
    return min(int(header), MAX_RETRY_AFTER_SECONDS) if header.isdecimal() else 0


def _cause(error: Exception) -> str:
    reason = getattr(error, "reason", None)
    cause = reason if isinstance(reason, Exception) else error
    return "timed out" if isinstance(cause, socket.timeout) else describe(cause)
