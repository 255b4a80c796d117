"""MiniStack as a child process that listens on loopback, enforces IAM, and ends with its parent."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from leaseguard.model.errors import GuardError
from leaseguard_local.processes import tethered

REGION = "us-east-1"


def credentials(endpoint: str) -> dict[str, str]:
    """Returns an environment in which botocore can reach this endpoint and nothing else."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1,localhost",
    }


@contextmanager
def ministack(**settings: str) -> Iterator[tuple[str, Path]]:
    """Yields MiniStack's endpoint and the path of its log."""
    port = _reserve_port()
    endpoint = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory(prefix="leaseguard-", ignore_cleanup_errors=True) as folder:
        # Handlers inherit this environment, so it has none of the user's variables.
        environment = credentials(endpoint) | {
            "HOME": folder,
            "TMPDIR": folder,
            "AUTH": "true",
            "BOTO_DISABLE_CRT": "true",  # The CLI has the CRT library, and the layer does not.
            "BIND_HOST": "127.0.0.1",
            "MINISTACK_HOST": "127.0.0.1",
            "GATEWAY_PORT": str(port),
            "IOT_MTLS_ENABLED": "0",
            "SFTP_ENABLED": "0",
            "DOCKER_HOST": "unix:///nonexistent",
            "LAMBDA_ACCOUNT_CONCURRENCY": "25",  # Each running Lambda is a process.
        }
        log = Path(folder, "ministack.log")
        with tethered("ministack", [], environment | settings, log) as process:
            _await_health(endpoint, process, log)
            yield endpoint, log


def _reserve_port() -> int:
    """Leaves a port in TIME_WAIT, so no request for a free port gets it while MiniStack starts."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()):
            server.accept()[0].close()
        return int(server.getsockname()[1])


def _await_health(endpoint: str, process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + 60
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(f"{endpoint}/_ministack/health").is_success:
                    return
            time.sleep(0.05)
    raise GuardError(f"MiniStack did not start. Its log ends:\n{log.read_text()[-2000:]}")
