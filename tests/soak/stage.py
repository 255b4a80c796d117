"""A fast, deterministic world with no provider sockets, thread pools or real randomness."""

import io
import itertools
import random
from contextlib import ExitStack, contextmanager, redirect_stdout
from types import SimpleNamespace
from unittest import mock

from leaseguard.runtime.guard import logger
from leaseguard.services import settings, signing_key
from leaseguard_local.simulators.server import Simulator
from tests.harness import pods
from tests.harness.timeline import thread_pools
from tests.harness.world import new_world
from tests.soak import shortcuts
from tests.soak.overlap import Overlapping


@contextmanager
def staged(deployment, seed, start):
    """Provides the world with its `topic` and its `log`. Push a config before it runs."""
    log, ports = io.StringIO(), itertools.count(1)

    def listen_nowhere(simulator):
        simulator._server = SimpleNamespace(server_port=next(ports))
        return simulator

    random.seed(seed)
    settings._cached.cache_clear()  # An earlier seed's cache would change this seed's calls.
    signing_key._public_key.cache_clear()
    with ExitStack() as stack:
        for patch in (
            mock.patch("secrets.token_bytes", random.Random(f"ids {seed}").randbytes),
            mock.patch.object(pods, "_boots", itertools.count()),
            thread_pools(),
            mock.patch.object(Simulator, "__enter__", listen_nowhere),
            mock.patch.object(Simulator, "__exit__", return_value=None),
            mock.patch.object(logger.registered_handler, "stream", log),
            redirect_stdout(log),
        ):
            stack.enter_context(patch)
        world = stack.enter_context(new_world(deployment, start, True, Overlapping, shortcuts=True))
        world.log, world.topic = log, deployment.stand_ins["sns"]
        world.tolerate_failures = True
        world.overlap_invocations()
        stack.enter_context(shortcuts.taken(world))
        world.timeline.while_asleep = deployment.as_deployer
        stack.callback(world.timeline.close)
        yield world
