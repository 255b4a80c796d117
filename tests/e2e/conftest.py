import pytest

from tests.e2e.live import live_stack


@pytest.fixture(scope="module")
def shared():
    with live_stack() as live:
        yield live


@pytest.fixture
def live():
    with live_stack() as live:
        yield live
