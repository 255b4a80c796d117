"""The share of a month that has fast looks, and the usage of their Express workflow."""

import math
import time
from collections import defaultdict
from types import SimpleNamespace
from unittest import mock

from leaseguard.budgets.rules import churn
from leaseguard.model.job_parts import Spend, Starts
from leaseguard.model.times import utcnow
from leaseguard.runtime.config_file import build_config
from tests.harness.world import MINUTE

EXPRESS_GIGABYTES = 64 / 1024
AROUND_A_STOP = 4 * MINUTE
WATCHED_FOR = 2 * MINUTE


def pace(world, rentals):
    """Returns the guard's seconds between looks around a stop, for a fleet of this size."""
    accounts, now = build_config(world.settings).accounts, utcnow()
    busy = [SimpleNamespace(starts=Starts(churned_at=now), state="budget_exceeded", spend=Spend())]
    every = churn.look_every(accounts["render"], busy, rentals // len(accounts), now)
    return round(every.total_seconds())


def share(world, stops, seconds):
    """Stops fall at random times, and those that overlap in one account share their looks."""
    return 1 - math.exp(-stops / len(world.settings["accounts"]) * AROUND_A_STOP / seconds)


def watch(world, lambdas, every):
    """Returns the looks made in `WATCHED_FOR` at this pace, and the usage of their rounds."""
    world.configure(**{name: {"look_every": f"{every}s"} for name in world.settings["accounts"]})
    # Each round then begins and ends within the time that is watched.
    world.skip(MINUTE)
    steps = defaultdict(list)

    def note(execution):
        steps[execution.name].append(time.time())

    world.workflows.rounds.clear()
    with mock.patch.object(world.workflows, "before_state", note):
        uses = lambdas.during(lambda: world.run(WATCHED_FOR - 1))
    rounds = [steps[each.name] for each in world.workflows.rounds]
    seconds = sum(math.ceil((times[-1] - times[0]) * 10) / 10 for times in rounds)
    return [use for use in uses if use.is_look], {
        "Express workflow requests": len(rounds),
        "Express workflow GB-seconds": seconds * EXPRESS_GIGABYTES,
    }
