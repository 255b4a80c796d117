"""What runs in the rentals. It writes whenever nothing holds it."""

import json

from leaseguard.services import aws
from leaseguard_local.simulators.server import Response
from tests.harness.pods import Agent, Backend

FLAWS = (None,) * 9 + ("fails", "hangs", "corrupt", "partial", "short", "empty", "restore")


class Hook(Backend):
    """Holds the rentals that it is asked to save, until it is released."""

    def __init__(self, truth, chance):
        super().__init__()
        self.truth, self.chance = truth, chance
        self.saved, self.holding = {}, {}  # by attempt

    def answer(self, request):
        super().answer(request)
        type_, data = self.calls[-1]["type"], self.calls[-1]["data"]
        attempt, reply = data["attempt"], {"state": "done", "reference": "backup", "bytes": 10}
        if type_ == "snapshot.release":
            self.holding.pop(attempt, None)
        elif type_ == "snapshot.start" and attempt not in self.saved:
            rentals = [self.truth.rentals[id_] for id_ in data["rentals"]]
            self.holding[attempt] = {(r.id, r.started_at) for r in rentals if data["hold"]}
            self.saved[attempt] = {r.id: r.work for r in rentals if self.chance.random() < 0.8}
            reply = {"state": "running"}
        elif type_.startswith("snapshot"):
            reply |= {"files": len(self.saved[attempt]), "files_expected": len(data["rentals"])}
        elif self.chance.random() < 0.2:
            reply = {"state": "failed", "error": "no space left"}
        return Response(200, {"attempt": attempt} | reply)

    def holds(self, rented):
        return any((rented.id, rented.started_at) in runs for runs in self.holding.values())


class Workloads:
    def __init__(self, world, truth, chance, story):
        self.world, self.truth, self.chance, self.story = world, truth, chance, story
        self.hook = world.endpoint(("hooks", "backup"), Hook(truth, chance))

    def boot(self, rented):
        if rented.agent:
            rented.agent.alive = False
        wish = rented.wish
        if wish and wish.method == "paths" and wish.env:
            env = self.world.env_of(rented.id) or wish.env
            rented.agent = Agent(self.world, env, rented.id, flaw=self.chance.choice(FLAWS))
            self.world.planted.add(env["LEASEGUARD_POD_TOKEN"])

    def restart_a_container(self):
        if agents := [r.agent for r in self.truth.rentals.values() if r.agent and r.billing]:
            # One that is being saved is the one whose restart matters.
            agent = self.chance.choice([a for a in agents if a.phase == "held"] or agents)
            self.story.tell("fault: container restart", agent.rental)
            agent.restart()
            agent.flaw = self.chance.choice(FLAWS)

    def write(self):
        for rented in self.truth.rentals.values():
            held = rented.agent.phase != "running" if rented.agent else self.hook.holds(rented)
            if rented.billing and not held:
                rented.work += 1
            if rented.agent and not held:
                rented.agent.data = json.dumps([rented.id, rented.work]).encode()

    def is_saved(self, rented, snapshot):
        """Whether this snapshot holds all that the rental has written."""
        if rented.wish.method == "hook":
            return self.hook.saved.get(snapshot, {}).get(rented.id) == rented.work
        bucket = self.world.deployment.stack.resources["Bucket"]
        key = f"snapshots/{rented.wish.id}/{snapshot}/archive.tar.gz"
        with self.world.deployment.as_deployer():
            stored = snapshot and aws.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read()
        return rented.agent is not None and stored == rented.agent.data
