"""AWS clients, made once and only when needed."""

import functools
import threading
from typing import Any

from botocore.config import Config
from botocore.session import get_session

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
_lock = threading.Lock()  # A client is thread-safe, but making one is not.
# boto3 adds nothing that the guard uses, and takes a tenth of a cold start to import.
session = functools.cache(get_session)


@functools.cache
def client(service: str) -> Any:
    with _lock:
        config = _CONFIG.merge(_S3) if service == "s3" else _CONFIG
        return session().create_client(service, config=config)


def forget() -> None:
    """Has the next client read its credentials and its endpoint anew."""
    session.cache_clear()
    client.cache_clear()
