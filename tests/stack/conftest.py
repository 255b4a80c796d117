import pytest

from tests.harness.deployment import deployed
from tests.harness.world import new_world


@pytest.fixture(scope="package")
def deployment():
    with deployed() as deployment:
        yield deployment


@pytest.fixture
def world(deployment):
    with new_world(deployment) as world:
        yield world
        assert world.tolerate_failures or not world.failures
