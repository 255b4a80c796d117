import pytest

from tests.cli.driver import logged_in

gateway = pytest.fixture(logged_in)


@pytest.fixture
def vast(world):
    world.use_vast()
    return world.vast
