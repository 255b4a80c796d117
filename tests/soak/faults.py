"""Injected faults. Each lasts for a period, and affects a share of the calls within it."""

import threading
import time
from dataclasses import replace

import httpx
from botocore.exceptions import ClientError

from leaseguard.model.controls import HoldRequest
from leaseguard.policies.controls import switch_hold
from leaseguard_local.simulators.server import Response
from tests.harness.pods import Backend
from tests.harness.world import MINUTE, Crash

ON_THE_WIRE = ("timeout before", "timeout after", "5xx before", "5xx after", "429", "closes fail")
IN_AWS = ("crash", "throttling", "slow", "late passes", "repeated passes", "aborted workflows")
IN_LISTS = ("partial list", "empty list")
SWITCHED = ("stale list", "swapped key", "lagging index", "stalled mempool", "failed transaction")
DEAD = ("dead channels", "dead read key", "dead write key", "outage", "chain halt")
AT_LAUNCH = ("no stock", "refused create rents")
SPELLS = (*ON_THE_WIRE, *IN_AWS, *IN_LISTS, *SWITCHED, *DEAD, "hold", *AT_LAUNCH)
KINDS = (*SPELLS, "guard down")
HOLD_TAKES = 90  # A launch that is waiting for bids still goes on to its lease.
_NO_HINDRANCE = ("dead channels", "repeated passes", *AT_LAUNCH)
_ON_CHAIN = ("stalled mempool", "failed transaction", "chain halt")
HARMLESS = {  # These faults do not affect the account, so they excuse no late close.
    "render": (*_NO_HINDRANCE, *_ON_CHAIN),
    "spot": (*_NO_HINDRANCE, *_ON_CHAIN, "swapped key", "stale list"),
    "agents": (*_NO_HINDRANCE, "swapped key", "dead read key", "dead write key"),
}
TABLE_CALLS = ("GetItem", "BatchGetItem", "Query", "PutItem", "TransactWriteItems")
PASSES = ("PollEscrow", "ReconcileLeases", "TickBudgets", "WatchSpend", "Notify", "TryKeys")
FOREIGN_KEY, RENEWED_KEY, EXPIRED_KEY = "rpa_foreign_key", "rpa_renewed_key", "rpa_expired_key"


class Faults:
    def __init__(self, world, truth, market, chance, story):
        self.truth, self.market, self._began_at = truth, market, {}
        self.world, self.chance, self.story = world, chance, story
        self.spells = {}  # This maps each kind to the share of calls that it affects.
        self.ended_at = dict.fromkeys(KINDS, 0)
        self.held_since = None
        self.answered_at = {}  # This is keyed by simulator.
        self.after_write = self.before_removal = None
        self.callers = set()  # (function, simulator)
        self._invocation = threading.local()
        self._invoke = world.deployment.invoke
        world.runpod.add_foreign_key(FOREIGN_KEY)
        world.runpod.add_key(RENEWED_KEY)
        world.wires.carry = self._carry
        world.deployment.before_call = self._before_aws_call
        world.workflows.before_state = self._before_state

    def calm_for(self, kinds):
        """Returns the seconds since the last fault of these kinds."""
        if any(kind in self.spells for kind in kinds):
            return 0
        return time.time() - max(self.ended_at[kind] for kind in kinds)

    def lasted(self, kind):
        return time.time() - self._began_at[kind] if kind in self.spells else 0

    def stop_the_guard(self, seconds, meanwhile):
        """Stops all of the guard for that long, while the simulators keep running."""
        self.story.tell("fault: guard down", f"for {seconds:.0f} s")
        self.spells["guard down"] = 1
        for share in (0.05, 0.25, 0.7):
            self.world.timeline.skip(seconds * share)
            self.truth.look()
            meanwhile()
        self._end_spell("guard down")

    def begin_spell(self, latest_end):
        kind = self.chance.choice(SPELLS)
        seconds = self.chance.choice((20, MINUTE, 2 * MINUTE, 4 * MINUTE))
        seconds = min(
            7 * MINUTE if kind in ("outage", "chain halt") else seconds, latest_end - time.time()
        )
        if kind in self.spells:
            return
        self.spells[kind], self._began_at[kind] = self.chance.choice((0.05, 0.3, 1)), time.time()
        if kind == "chain halt":
            self.world.akash.halt_now(seconds)
        self.story.tell(f"fault: {kind}", f"{self.spells[kind]:.0%} for {seconds:.0f} s")
        self._switch(kind, True)
        self.world.timeline.after(seconds, lambda: self._end_spell(kind))

    def invoke(self, name, event):
        """Replaces the deployment's own `invoke`, so that faults can be injected."""
        if name in PASSES and not event and self._strikes("repeated passes", 0.5):
            self.world.timeline.after(self.chance.random(), lambda: self.world.invoke(name))
        if name in PASSES and not event and self._strikes("late passes"):
            time.sleep(self.chance.uniform(0, self._left_of_a_minute()))
        limits = self.world.deployment.template["Resources"][name]["Properties"]
        self._invocation.name = name
        self._invocation.dies_at = time.time() + limits.get("Timeout", 180)
        answer = self._invoke(name, event)
        self._before_effect()  # The response counts as the invocation's last side effect.
        return answer

    def _left_of_a_minute(self):
        return MINUTE - time.time() % MINUTE

    def _end_spell(self, kind):
        del self.spells[kind]
        self.ended_at[kind] = time.time()
        self.story.note(f"fault over: {kind}")
        self._switch(kind, False)

    def _switch(self, kind, on):
        world = self.world
        if kind == "stale list":
            (world.runpod.freeze_list if on else world.runpod.thaw_list)()
            self.truth.look()
            self.truth.is_list_stale = on
            world.akash.lag_blocks = self.chance.choice((3, 15, 40)) if on else 0
        elif kind == "lagging index":
            table = world.deployment.table
            (table.freeze_index if on else table.thaw_index)()
        elif kind == "stalled mempool":
            world.akash.mempool_stalled = on
        elif kind == "failed transaction" and on:
            world.akash.fail_next_in_block("sdk", 11, "out of gas")
        elif kind == "failed transaction":
            world.akash.forget_staged_failures()
        elif kind == "no stock":
            world.runpod.in_stock = not on
            self.market.stock(not on)
        elif kind == "refused create rents":
            world.vast.settings.create_fails_and_rents = self.chance.random() < 0.5 if on else None
        elif kind == "hold":
            with world.deployment.as_deployer():
                switch_hold(world.deployment.stack.guard, HoldRequest(on=on), "the owner")
            self.held_since = time.time() if on else None
        elif kind.endswith(" key"):
            use = "WRITE" if kind == "dead write key" else "READ"
            keys = dict.fromkeys((f"RUNPOD_{use}_KEY", f"VAST_{use}_KEY"), EXPIRED_KEY)
            if kind == "swapped key":
                keys = {"RUNPOD_READ_KEY": self.chance.choice((FOREIGN_KEY, RENEWED_KEY))}
            for name, key in keys.items():
                world.secrets[name] = key if on else world.providers.secrets()[name]
                self.story.note(f"{name} is now {world.secrets[name]}")
            world.configure()

    def _strikes(self, kind, scale=1):
        return kind in self.spells and self.chance.random() < self.spells[kind] * scale

    def _before_effect(self):
        if self._strikes("slow", 0.2):
            time.sleep(self.chance.uniform(0, 5))
        # This also happens without faults, so that invocations interleave.
        elif self.chance.random() < 0.02:
            time.sleep(self.chance.uniform(0, 0.3))
        if self._strikes("crash", 0.15):
            self.story.tell("crash", self._invocation.name)
            # This keeps `finally` blocks from having side effects too.
            self._invocation.dies_at = 0
        if time.time() > self._invocation.dies_at:
            raise Crash

    def _before_aws_call(self, function, operation, parameters):
        if operation == "GetConfig":  # Python 3.11 holds a lock around a cached property.
            return
        if function == "SweepBucket":
            self._hinder_the_sweep()
        self._before_effect()
        if operation == "DeleteObject":
            self.before_removal(parameters["Key"])
        if operation in TABLE_CALLS:
            self.callers.add((function, "table"))
        throttled = operation in TABLE_CALLS and self._strikes("throttling", 0.5)
        if throttled or (operation == "Publish" and self._strikes("dead channels")):
            raise ClientError({"Error": {"Code": "ThrottlingException"}}, operation)

    def _hinder_the_sweep(self):
        """Snapshots come and go, and other sweeps run, between any two of its steps."""
        if self.chance.random() < 0.1:
            time.sleep(self.chance.uniform(0, MINUTE))
        if self.chance.random() < 0.03:
            self.story.tell("the sweep crashes")
            self._invocation.dies_at = 0

    def _before_state(self, execution):
        if self._strikes("aborted workflows", 0.3):
            self.story.tell("workflow aborted", f"at {execution.state}")
            execution.status = "ABORTED"

    def _carry(self, simulator, request):
        self._before_effect()
        self.callers.add((self._invocation.name, simulator))
        if simulator in (self.world.slack, self.world.webhook):
            return Response(503) if self._strikes("dead channels") else simulator.serve(request)
        writes = request.method != "GET" and not request.path.endswith(("simulate", "bundles/"))
        if self.held_since and writes and not isinstance(simulator, Backend):
            under_way = time.time() - self.held_since < HOLD_TAKES
            self.story.require(under_way, 1, f"{request} was sent under the hold")
        fault = self._fault_for(request)
        if fault is None or fault.endswith("after"):
            answer = simulator.serve(request)
            if request.method != "GET":
                self.after_write()
        if fault is None:
            self.answered_at[simulator] = time.time()
            return self._thinned(request, answer)
        if request.method != "GET":
            self.story.note(f"{request}: {fault}")
        if fault.startswith("timeout"):
            time.sleep(10)
            raise httpx.ReadTimeout("no answer")
        if fault == "429":
            return Response(429, {}, {"Retry-After": str(self.chance.choice((1, 20)))})
        # A provider's error may quote the secrets that it was sent.
        quoted = request.headers.get("authorization") or request.headers.get("x-api-key", "")
        quoted += " " + " ".join(s for s in self.world.planted if s.encode() in request.body)
        return Response(503, {"title": "error", "status": 503, "detail": quoted, "message": quoted})

    def _fault_for(self, request):
        if "outage" in self.spells:
            return "5xx before"
        for kind in ON_THE_WIRE:
            # Writes fail more often, because they are rare and most of these faults target them.
            scale = (kind != "closes fail") * 0.3 if request.method == "GET" else 3
            if self._strikes(kind, scale):
                return kind
        return None

    def _thinned(self, request, answer):
        if not (
            request.path.endswith(("/pods", "/list", "/instances/")) and request.method == "GET"
        ):
            return answer
        for kind, kept in zip(IN_LISTS, (0.5, 0), strict=True):
            if self._strikes(kind):
                body = dict(answer.body)
                for name in ("pods", "deployments", "leases", "instances"):
                    if name in body:
                        body[name] = [row for row in body[name] if self.chance.random() < kept]
                return replace(answer, body=body)
        return answer
