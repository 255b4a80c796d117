"""The scheduled functions' table reads, with and without a long history."""

import json
from collections import Counter

from bench.harness import fleet
from bench.harness.lambdas import Lambdas
from bench.report import Row
from leaseguard.model.event import Cursor, FeedEntry
from leaseguard.store import layout
from tests.harness.deployment import deployed
from tests.harness.world import MINUTE, new_world

OPEN_RENTALS = 100
FINISHED = "finished-job"


def measure(quick):
    finished = 1000 if quick else 100_000
    with deployed() as deployment:
        ours, plain = (reads(deployment, count) for count in (finished, 0))
    yield Row(
        f"Table reads of every scheduled function once: {finished:,} finished jobs behind",
        describe(ours),
        f"With none: {describe(plain)}",
        "Equal",
        describe(ours) == describe(plain),
    )


def reads(deployment, finished):
    with new_world(deployment, in_memory=True, shortcuts=False) as world:
        fleet.build(world, OPEN_RENTALS)
        if finished:
            add_finished_jobs(world, finished)
        world.run(2 * MINUTE)
        with Lambdas(world) as lambdas:
            return sum((use.table for use in lambdas.during(world.passes)), Counter())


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


def describe(used):
    return f"{used['reads']} reads, {used['items read']} items, {used['read units']:g} units"
