"""The simulated workloads, which write whenever they are not frozen."""

import json
import time

from leaseguard_local.simulators.server import Response
from tests.harness.pods import Agent, Backend

SNAPSHOT_FLAWS = ("fails", "hangs", "corrupt", "partial", "short", "empty", "killed")
FLAWS = (None,) * 16 + SNAPSHOT_FLAWS + ("restore",) * 2


def written(data):
    """Returns the job, rental, member and number of a write, and whether it is of a fork."""
    return json.loads(data.partition(b"\n")[0])


class Hook(Backend):
    """A hook that freezes the rentals that it is asked to save, until it is released."""

    def __init__(self, truth, chance):
        super().__init__()
        self.truth, self.chance = truth, chance
        self.saved, self.holding = {}, {}  # Both are keyed by snapshot id.

    def answer(self, request):
        super().answer(request)
        type_, data = self.calls[-1]["type"], self.calls[-1]["data"]
        attempt, reply = data["attempt"], {"state": "done", "reference": "backup", "bytes": 10}
        if type_ == "snapshot.release":
            self.holding.pop(attempt, None)
        elif type_ == "snapshot.start" and attempt not in self.saved:
            rentals = [self.truth.rentals[id_] for id_ in data["rentals"]]
            # An instance that is still loading is held in its first run.
            self.holding[attempt] = {(r.id, r.runs or 1) for r in rentals if data["hold"]}
            self.saved[attempt] = {r.id: r.work for r in rentals if self.chance.random() < 0.8}
            reply = {"state": "running"}
        elif type_.startswith("snapshot"):
            reply |= {"files": len(self.saved[attempt]), "files_expected": len(data["rentals"])}
        elif self.chance.random() < 0.2:
            reply = {"state": "failed", "error": "no space left"}
        return Response(200, {"attempt": attempt} | reply)

    def holds(self, rented):
        return any((rented.id, rented.runs) in runs for runs in self.holding.values())


class Member(Agent):
    """An agent that lets the referee see what each restore does to its disk."""

    def __init__(self, workloads, rented, env, data, **more):
        self.workloads, self.rented = workloads, rented
        self.is_forked = False  # What it has written does not build on its job's saved state.
        self.mishaps = []  # Each is a (kind, time) that must be reported to people.
        super().__init__(workloads.world, env, rented.id, data, **more)

    def _restore(self, order):
        before, had_run = self.data, self.rented.work > 0
        is_restored = super()._restore(order)
        if not is_restored:
            self.mishaps.append(("failed", time.time()))
        elif self.data != before:
            self.workloads.on_restore(self, before)
            self.is_forked = False
            self.mishaps += [("rollback", time.time())] * had_run
        return is_restored


class Workloads:
    def __init__(self, world, truth, bucket, chance, story):
        self.world, self.truth, self.chance, self.story = world, truth, chance, story
        self.archives, self.ever_kept = bucket.archives, bucket.ever_kept
        self.hook = world.endpoint(("hooks", "backup"), Hook(truth, chance))
        self.on_restore = self.has_snapshot = None

    def boot(self, rented):
        disks = {agent.member: agent for agent in rented.agents}
        for agent in rented.agents:
            agent.alive = False
        wish = rented.wish
        if not (wish and wish.method == "paths" and wish.env):
            return
        env = self.world.env_of(rented.id) or wish.env
        env = {name: value for name, value in env.items() if name != "LEASEGUARD_MEMBER"}
        self.world.planted.add(env["LEASEGUARD_POD_TOKEN"])
        rented.agents = []
        for name in wish.services:
            old = disks.get(name) if rented.has_disk else None
            agent = Member(
                self,
                rented,
                env,
                old.data if old else b"",
                flaw=self.chance.choice(FLAWS),
                member=name,
                revision=wish.revision,
            )
            agent.is_forked = bool(old and old.is_forked)
            rented.agents.append(agent)

    def restart_a_container(self):
        live = (
            r for r in self.truth.rentals.values() if r.billing and not self.truth.is_stopping(r)
        )
        if not (agents := [agent for rented in live for agent in rented.agents]):
            return
        # A restart matters most for an agent that is being saved.
        agent = self.chance.choice([a for a in agents if a.phase == "held"] or agents)
        how = self.chance.choice(("restart", "restart", "wiped disk", "empty start"))
        if how == "empty start" and (agent.phase != "running" or not agent.orders):
            how = "wiped disk"  # The real agent remembers a freeze or a due restore, and waits.
        self.story.tell(f"fault: container {how}", agent.rental)
        agent.flaw = self.chance.choice(FLAWS)
        if how == "empty start":
            agent.start_unrestored(b"")
            agent.is_forked = self.has_snapshot(agent)
            agent.mishaps += [("empty", time.time())] * agent.is_forked
            return
        agent.restart()
        if how == "wiped disk":
            agent.data = b""

    def write(self):
        for rented in (each for each in self.truth.rentals.values() if each.billing):
            running = [agent for agent in rented.agents if agent.phase == "running"]
            if running or not (rented.agents or self.hook.holds(rented)):
                rented.work += 1
            for agent in running:
                work = [rented.wish.id, rented.id, agent.member, rented.work, agent.is_forked]
                # The second line changes seldom and comes back, so that snapshots share packs.
                agent.data = f"{json.dumps(work)}\n{rented.work // 7 % 2}".encode()

    def is_saved(self, rented, snapshots):
        """Says whether these snapshots contain all that each member of the rental has written."""
        if rented.wish.method == "hook":
            return any(
                self.hook.saved[each.id].get(rented.id) == rented.work for each in snapshots[-1:]
            )
        stored = set().union(*(self.archives(rented.wish, f"{each.id}/") for each in snapshots))
        return bool(rented.agents) and all(a.data in stored or not a.data for a in rented.agents)
