"""AWS clients, made once and only when needed."""

import functools
import threading
from typing import Any

import boto3
from botocore.config import Config

# A hung connection must fail and be retried well within a timer's lead.
_CONFIG = Config(
    connect_timeout=2,
    read_timeout=10,
    retries={"mode": "standard", "max_attempts": 4},
    max_pool_connections=32,
)
_lock = threading.Lock()  # boto3's clients are thread-safe, but making them is not


@functools.cache
def client(service: str) -> Any:
    with _lock:
        return boto3.client(service, config=_CONFIG)  # type: ignore[call-overload]
