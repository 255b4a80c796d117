"""The harness's world with AWS's timing: overlap, jitter, cold starts and latency."""

import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest import mock

import httpx

from bench.harness import aws_model
from bench.harness.turns import Pool, Turns
from tests.harness.timeline import thread_pools
from tests.harness.wires import Wires
from tests.harness.world import new_world

PROVIDER_SECONDS = (1, 3)


@dataclass
class Invocation:
    function: str
    cpu_free_at: float = 0


class Cloud:
    """A world whose AWS timing applies only inside `with`, so that setup takes no time."""

    def __init__(self, world, turns, chance, charge_cpu):
        self.world, self.turns, self.chance, self.charge_cpu = world, turns, chance, charge_cpu
        # This runs when an AWS call takes effect.
        self.on_call = lambda operation, parameters: None
        self._own = threading.local()
        self._warm = Counter()
        self._patches = ExitStack()

    def __enter__(self):
        deployment = self.world.deployment
        self.turns.while_away = deployment.as_deployer
        self._invoke_now = deployment.invoke
        self.world.overlap_invocations()
        patches = [
            mock.patch("time.sleep", self._pass),
            mock.patch("time.monotonic", time.time),
            *map(self._slowed, (httpx.HTTPTransport, Wires)),
            mock.patch.object(deployment, "invoke", self._invoke),
            mock.patch.object(deployment, "before_call", self._call),
            thread_pools(self._pool),
        ]
        for patch in patches:
            self._patches.enter_context(patch)
        return self

    def __exit__(self, *_):
        self._patches.close()

    def keep_only(self, account):
        self.world.settings["accounts"] = {account: self.world.settings["accounts"][account]}
        self.world.configure()

    def schedule_passes(self, after=0, only=None):
        """Reschedules all but Notify, because disabling Notify would disable the stream too."""
        deployment = self.world.deployment
        for name in deployment.stack.scheduled:
            if name != "Notify":
                self.world.disabled.add(name)
                period = aws_model.period_seconds(deployment.template, name)
                if only is None or name in only:
                    self.every(period, lambda name=name: self.world.invoke(name), after)

    def every(self, period, action, after=0):
        """Fires at any time within the due minute, as EventBridge Scheduler may."""

        def due():
            self.world.timeline.after(period, due)
            self.world.timeline.after(self.chance.uniform(0, 60), action)

        self.world.timeline.after(after, due)

    def _slowed(self, kind):
        send_now = kind.handle_request

        def send(transport, request):
            self._pass(self.chance.uniform(*PROVIDER_SECONDS))
            return send_now(transport, request)

        return mock.patch.object(kind, "handle_request", send)

    def _invoke(self, name, event):
        if self._warm[name]:
            self._warm[name] -= 1
        else:
            self.turns.sleep(aws_model.COLD_START_SECONDS)
        try:
            with self._within(Invocation(name)):
                return self._invoke_now(name, event)
        finally:
            self._warm[name] += 1

    @contextmanager
    def _within(self, invocation):
        self._own.invocation, self._own.cpu = invocation, time.thread_time()
        try:
            yield
        finally:
            self._pass(0)
            self._own.invocation = None

    def _pool(self, max_workers):
        invocation = self._own.invocation

        @contextmanager
        def as_the_caller():
            with self.world.deployment.acting_as(invocation.function), self._within(invocation):
                yield

        return Pool(self.turns, max_workers, as_the_caller)

    def _call(self, _function, operation, parameters):
        self._pass(aws_model.call_seconds(operation))
        self.on_call(operation, parameters)

    def _pass(self, seconds):
        invocation = getattr(self._own, "invocation", None)
        if self.charge_cpu and invocation:  # An invocation's threads share one CPU allowance.
            used, self._own.cpu = time.thread_time() - self._own.cpu, time.thread_time()
            used *= aws_model.slowdown(self.world.deployment.template, invocation.function)
            invocation.cpu_free_at = max(invocation.cpu_free_at, time.time()) + used
            seconds += invocation.cpu_free_at - time.time()
        self.turns.sleep(seconds)


@contextmanager
def new_cloud(deployment, chance, charge_cpu=False, shortcuts=False):
    """With `charge_cpu`, the CPU time that a handler really uses passes on the clock as well."""
    turns = Turns()
    with (
        turns.on_next_timeline(),
        new_world(deployment, in_memory=True, shortcuts=shortcuts) as world,
    ):
        yield Cloud(world, turns, chance, charge_cpu)
