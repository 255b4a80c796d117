"""The URLs that a token or a secret may be sent to."""

import ipaddress
from urllib.parse import urlsplit


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_url(url: str) -> str:
    fix = "give a URL that starts with https:// (http:// is for loopback addresses only)"
    try:
        parts = urlsplit(url)
        whole = parts.hostname and parts.port != 0 and url.isprintable() and " " not in url
    except ValueError:
        raise ValueError(fix) from None
    if not whole or not (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(url))):
        raise ValueError(fix)
    if parts.username or parts.password:
        raise ValueError("take the user name and password out of the URL: the config is no secret")
    return url
