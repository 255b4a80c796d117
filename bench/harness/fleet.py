"""A healthy fleet that the guard knows: half on each provider, and a capped job for each rental."""

import json
import math
import random
from unittest import mock

from leaseguard.model.errors import RemoteError
from leaseguard.model.job import Job
from leaseguard.model.record import Cursor, FeedEntry
from leaseguard.rentals import intake, recording
from leaseguard.runtime.guard import Guard
from leaseguard.store import layout
from leaseguard.workloads.rules import samples
from tests.harness.pods import Agent
from tests.harness.world import DAY, HOUR, MINUTE

PASSES = ("ReconcileLeases", "PollEscrow", "TickBudgets")
TERMS = {"cap_usd": "1000"}
BLOCKS_AN_HOUR = 600
FINISHED = "finished-job"


class SettledAgent(Agent):
    """An agent that has been up for a day, and so reports at the slowest interval."""

    def report(self, **changes):
        return super().report(uptime_seconds=DAY, **changes)


def build(world, rentals, agents=False, has_akash=True):
    if not has_akash:
        del world.settings["accounts"]["agents"]
        world.configure()
    with _config_read_once(world), _no_read_at_naming():
        _register(world, rentals, agents)
    table = world.deployment.stack.guard.table
    with mock.patch.object(intake, "WRITING_SECONDS", DAY):
        world.invoke("ReconcileLeases")
    if sum(job.state == "running" for job in table.indexed(Job, "jobs")) != rentals:
        raise RuntimeError(f"not all of {rentals} jobs were seen running")
    _see_pods_come_up(world)
    world.run(MINUTE)
    world.deployment.calls.clear()


def add_finished_jobs(world, count):
    """One job really runs and finishes. The rest are copies of its items and of its last event."""
    world.batch(FINISHED)
    pod = world.pod(FINISHED, age_seconds=MINUTE)
    world.passes()
    world.call("POST", f"/jobs/{FINISHED}/finish", {"outcome": "succeeded"})
    world.run(2 * MINUTE)
    if world.job(FINISHED)["state"] != "finished":
        raise RuntimeError("the job that is to be copied did not finish")
    memory, table = world.deployment.table, world.deployment.stack.guard.table
    name = world.deployment.stack.resources["Table"]
    own = [i for i in memory.items() if any(id_ in i["pk"]["S"] for id_ in (FINISHED, pod))]
    own = [item | {"data": {"S": layout.text_of(item)}} for item in own]
    text, last = json.dumps(own), table.under(FeedEntry)[-1]
    for number in range(1, count):
        copy = text.replace(FINISHED, f"{FINISHED}-{number}").replace(pod, f"{pod}x{number}")
        for item in (*json.loads(copy), layout.to_item(last.replace(number=last.number + number))):
            memory.put_item(TableName=name, Item=item)
    for cursor in table.under(Cursor):
        table.save(cursor.replace(number=cursor.number + count - 1))


def _see_pods_come_up(world):
    """A pod's first sample is stored once in its run, so it is no part of a steady minute."""
    pods = len(world.runpod.all_pod_ids())
    for _ in range(min(math.ceil(pods / samples.CALLS_A_MINUTE), samples.ROUND_MINUTES)):
        world.skip(MINUTE)
        world.invoke("ReconcileLeases")


def _config_read_once(world):
    """Caches the config, because serving it from MiniStack dominates a registration's time."""
    return mock.patch.object(Guard, "settings", world.deployment.stack.guard.settings)


def _no_read_at_naming():
    """Skips the read at naming, since a whole fleet's reads would use up RunPod's quota."""
    return mock.patch.object(recording, "read", side_effect=RemoteError("left to the pass"))


def _register(world, rentals, agents):
    chance = random.Random(1)
    world.runpod.set_balance(100_000_000)
    world.akash.set_wallet(10**14)
    for number in range(rentals):
        name = f"service-{number:05}"
        if number % 2 or "agents" not in world.settings["accounts"]:
            account = "render"
            rental = world.runpod.create_pod(
                name=name, cost="0.44", disk=20, age_seconds=HOUR, env={"LEASEGUARD_JOB": name}
            )
        else:
            # Providers withdraw hourly, each lease in its own minute.
            account, settled = "agents", chance.randrange(BLOCKS_AN_HOUR)
            rental = world.akash.deploy(
                deposit=500_000_000, age_blocks=BLOCKS_AN_HOUR, settled_blocks_ago=settled
            )
        saved = {"snapshot": {"paths": ["/data"]}} if agents else {}
        env = world.service(name, account, rentals=[rental], **TERMS, **saved)["pod_env"]
        if agents:
            world.timeline.after(
                chance.uniform(0, MINUTE),
                lambda e=env, r=rental: SettledAgent(world, e, r, eager=False),
            )
