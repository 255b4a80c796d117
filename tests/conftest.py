import gc
import os

import pytest
from hypothesis import settings

from leaseguard_local.ministack import credentials

# Whatever a test forgets, no call can reach a real account: port 9 is closed.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(credentials("http://127.0.0.1:9"))

gc.set_threshold(50_000)  # Tests make many objects and few cycles, so collecting often is waste.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests that wait for real processes on the wall clock."""
    for item in items:
        if item.path.parent.name in ("e2e", "node") or "container" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
