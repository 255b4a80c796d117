import json
import shutil
import subprocess

import pytest

from tests.harness.world import HOOK_SECRET
from tests.node.host import (
    COMMAND,
    EXAMPLE,
    Host,
    Listener,
)
from tests.stack.conftest import deployment, world

__all__ = ["deployment", "world"]


@pytest.fixture(autouse=True, scope="package")
def node():
    if not shutil.which("node"):
        pytest.skip("needs Node")


@pytest.fixture
def host(world, tmp_path):
    host = Host(world, tmp_path)
    yield host
    assert not any(b"discard" in request.body for request in host.gateway.requests)
    given = json.dumps(host.wallet.envs)
    assert host.environment["LEASEGUARD_TOKEN"] not in given
    assert HOOK_SECRET not in given


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("node") / "host")
    subprocess.run(
        ["npm", "install", "--no-audit", "--no-fund", "--silent"], cwd=folder, check=True
    )
    return folder


@pytest.fixture
def webhook(installed, host, world):
    with host.running(installed / "webhook.js", *COMMAND) as process:
        yield Listener(world, process)
