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
# Only signature version 4 signs a checksum. The regional address works from a bucket's first
# minute.
_S3 = Config(signature_version="s3v4", s3={"addressing_style": "path"})
_lock = threading.Lock()  # A boto3 client is thread-safe, but making one is not.


@functools.cache
def client(service: str) -> Any:
    with _lock:
        config = _CONFIG.merge(_S3) if service == "s3" else _CONFIG
        return boto3.client(service, config=config)  # type: ignore[call-overload]
