"""Pods that a person starts under a policy, whose use comes and goes and is badly reported.

The least `unused_after` is longer than a seed, so a seed shortens it and its notice to a tenth.
"""

import time
from dataclasses import dataclass
from unittest import mock

from leaseguard.model import workload
from leaseguard.model.times import SECOND
from tests.harness.world import MINUTE
from tests.soak.truth import NEVER

UNUSED_AFTER, NOTICE, RUNTIME, CAP = 3 * MINUTE, 90, 9 * MINUTE, 3
LEAST_WORK = 6 * MINUTE  # Samples cannot show a burst that is shorter than the longest gap.


@dataclass
class Use:
    """What the pod really does, and what RunPod shows of that."""

    idle_since: float = NEVER
    busy_since: float = 0
    was_idle_since: float = NEVER  # The idle time before the present work began then.
    hidden_since: float = NEVER
    is_ever_shown: bool = True


class Idlers:
    def __init__(self, world, truth, chance, story):
        self.world, self.truth, self.chance, self.story = world, truth, chance, story
        self.act = chance.choice((None, "tell", "stop", "stop", "close"))
        if "render" not in world.settings["accounts"]:
            self.act = None
        if self.act:
            for patch in (
                mock.patch.object(workload, "LEAST_UNUSED_AFTER", UNUSED_AFTER * SECOND),
                mock.patch.object(workload, "NOTICE", NOTICE * SECOND),
            ):
                world.cleanup.enter_context(patch)
            limits = {
                "unused_after": f"{UNUSED_AFTER}s",
                "max_runtime": f"{RUNTIME}s",
                "cap_usd": CAP,
            }
            world.set_policies({"match": "dev-*", "act": self.act} | limits)
            story.tell(f"policy: {self.act}")

    def act_once(self):
        if self.act is None:
            return
        own = [each for each in self.truth.rentals.values() if each.use and each.is_open]
        if len(own) < 2 and self.chance.random() < 0.7:
            self._rent()
        elif own:
            rented = self.chance.choice(own)
            deed = self.chance.choice(
                (self._switch, self._switch, self._flicker, self._flicker, self._end)
            )
            (deed if rented.billing else self._start)(rented)

    def _rent(self):
        hourly, volume = self.chance.choice((6, 6, 30)), self.chance.choice((0, 10, 10, 10))
        id_ = self.world.runpod.create_pod(name="dev-1", cost=hourly, volume=volume)
        use = Use(is_ever_shown=self.chance.random() < 0.85)
        rented = self.truth.add(id_, "render", None, hourly / 3600, has_disk=bool(volume), use=use)
        self.story.note(f"person: rents {id_} at ${hourly}/h")
        rented.work = 1
        use.idle_since = time.time() if self.chance.random() < 0.7 else NEVER
        self._show(rented)

    def _start(self, rented):
        self.story.note(f"person: starts {rented.id} again")
        self.world.runpod.start_pod(rented.id)
        self.truth.look()

    def _end(self, rented):
        self.story.note(f"person: stops {rented.id}")
        self.world.runpod.stop_pod(rented.id)
        self.truth.look()

    def _switch(self, rented):
        use = rented.use
        if use.idle_since < NEVER:
            use.was_idle_since, use.idle_since, use.busy_since = use.idle_since, NEVER, time.time()
        elif time.time() - use.busy_since >= LEAST_WORK:
            use.idle_since = time.time()
        self._show(rented)

    def _flicker(self, rented):
        rented.use.hidden_since = time.time() if rented.use.hidden_since == NEVER else NEVER
        self.story.tell("fault: telemetry flickers", rented.id)
        self._show(rented)

    def _show(self, rented):
        use = rented.use
        gpu, cpu = (0, 0) if use.idle_since < NEVER else self.chance.choice(((80, 0), (0, 20)))
        is_shown = use.is_ever_shown and use.hidden_since == NEVER
        if not is_shown and self.chance.random() < 0.5:
            gpu, is_shown = None, True
        self.story.note(f"person: {rented.id} shows {gpu, cpu if is_shown else None}")
        self.world.runpod.set_use(rented.id, gpu, cpu=cpu, is_shown=is_shown)

    def overdue(self, claims):
        """Lists the pods that the policy has yet to end, unless a brake has paged about that."""
        if self.act in (None, "tell") or any(event.type == "brake.set" for event in claims.events):
            return
        for rented in (each for each in self.truth.rentals.values() if each.use and each.billing):
            if not rented.protected and (rented.has_disk or self.act == "close"):
                yield 6, f"{rented.id} still bills, in spite of its policy"

    def warrants(self, rented, fresh_read, early):
        """Returns what the policy allows now. The last read may be `fresh_read` seconds old."""
        if self.act in (None, "tell") or rented.protected:
            return {}
        use, now = rented.use, time.time()
        idle_since = use.was_idle_since if now - use.busy_since <= fresh_read else use.idle_since
        is_known = use.is_ever_shown and now - use.hidden_since <= fresh_read

        def is_warned(words):
            return any(
                rented.id in line and words in line
                for email in self.world.topic.emails
                if now - email.at >= NOTICE
                for line in email.body.splitlines()
            )

        ran = now - rented.started_at + early
        return {
            "unused": rented.has_disk
            and now - max(idle_since, rented.started_at) >= UNUSED_AFTER
            and is_known
            and is_warned("the guard ends it at"),
            "policy": (rented.has_disk or (self.act == "close" and is_warned("is near its")))
            and (ran >= RUNTIME or ran * rented.rate >= CAP * 0.95),
        }
