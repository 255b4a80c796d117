"""AWS clients, made once and only when needed."""

import functools
import os
import threading
from typing import Any

if "AWS_LAMBDA_FUNCTION_NAME" in os.environ:
    # Lambda gives a cold start's imports a whole core. A command imports it only to call AWS.
    import botocore.session  # noqa: F401

_lock = threading.Lock()  # A client is thread-safe, but making one is not.


@functools.cache
def session() -> Any:
    """boto3 adds nothing that the guard uses, and takes a tenth of a cold start to import."""
    from botocore.session import get_session

    return get_session()


@functools.cache
def client(service: str) -> Any:
    with _lock:
        from botocore.config import Config

        # A hung connection must fail and be retried well within a timer's lead.
        config = Config(
            connect_timeout=2,
            read_timeout=5,
            retries={"mode": "standard", "max_attempts": 4},
            max_pool_connections=32,
        )
        if service == "s3":
            # Only signature version 4 signs a checksum. The regional address works from a
            # bucket's first minute.
            config = config.merge(Config(signature_version="s3v4", s3={"addressing_style": "path"}))
        return session().create_client(service, config=config)


def forget() -> None:
    """Has the next client read its credentials and its endpoint anew."""
    session.cache_clear()
    client.cache_clear()
