"""The first pass over a very large account, while jobs reach their caps."""

import random
import time

from bench.harness import aws_model, renders
from bench.harness.cloud import new_cloud
from bench.report import Row
from leaseguard.model import capacity
from leaseguard.model.rental import RentalRecord
from tests.harness.deployment import deployed
from tests.harness.world import HOUR, MINUTE

CAPPED = 10  # This many jobs are known beforehand, and as many more are among the new rentals.
WATCHED_FOR = 5 * MINUTE


def measure(quick):
    unseen = 300 if quick else 10_000
    memory = capacity.megabytes_for(unseen)
    with (
        deployed() as deployment,
        aws_model.parameters(deployment.template, PassMemory=memory),
        deployment.with_variables(PASS_MEMORY=memory),
    ):
        alone, *_ = simulate(deployment, 0)
        crowded, seconds, stored = simulate(deployment, unseen)
        timeout = aws_model.setting(deployment.template, "ReconcileLeases", "Timeout")
    yield Row(
        f"First pass over {unseen:,} unseen rentals, in {memory} MB",
        f"{stored:,} stored in {seconds:.0f} s. Caps meanwhile: {crowded}",
        f"With none unseen: {alone}",
        f"Progress within its {timeout} s; no cap passed",
        stored > 0 and seconds < timeout and crowded.holds,
    )


def simulate(deployment, unseen):
    """Returns the capped jobs' costs, and the first pass's duration and stored count."""
    chance, first = random.Random(1), []
    with new_cloud(deployment, chance, charge_cpu=True) as cloud:
        world = cloud.world

        def capped(prefix, earliest, latest):
            for number in range(CAPPED):
                world.call("PUT", f"/jobs/{prefix}-{number}", renders.JOB)
            caps_at = [time.time() + chance.uniform(earliest, latest) for _ in range(CAPPED)]
            return renders.launch(world.runpod, caps_at, prefix)

        def reconcile():
            start = time.time()
            world.invoke("ReconcileLeases", {"for_account": "render"})
            records = table.indexed(RentalRecord, "rentals", "render")
            first.extend([time.time() - start, sum(record.id in crowd for record in records)])

        table = deployment.stack.guard.table
        pods = capped("known", 20, 3 * MINUTE)
        world.passes()
        crowd = {world.runpod.create_pod(cost="0.44", age_seconds=HOUR) for _ in range(unseen)}
        pods |= capped("new", 2 * MINUTE, 4 * MINUTE)
        with cloud:
            world.timeline.after(0, reconcile)
            cloud.schedule_passes(after=MINUTE)
            world.run(WATCHED_FOR)
        return renders.Outcome.of(world.runpod, pods), *(first or [WATCHED_FOR, 0])
