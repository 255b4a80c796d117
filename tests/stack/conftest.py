from contextlib import nullcontext

import pytest

from tests.harness.deployment import deployed
from tests.harness.timeline import thread_pools
from tests.harness.world import IN_MEMORY, new_world


@pytest.fixture(scope="package")
def deployment():
    with deployed() as deployment:
        yield deployment


@pytest.fixture
def world(deployment):
    with (
        thread_pools() if IN_MEMORY else nullcontext(),
        new_world(deployment) as world,
    ):
        yield world
        assert world.tolerate_failures or not world.failures
