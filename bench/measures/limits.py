"""Each limit on size, at that size, against the memory and the timeout of its function."""

from datetime import UTC, datetime
from functools import partial

from bench.harness import aws_model, fleet
from bench.harness.lambdas import Lambdas
from bench.isolation import side_by_side
from bench.measures.bill import PROVIDER_SECONDS, seconds_on_lambda
from bench.report import Row
from leaseguard.model import capacity
from leaseguard.model.account import MOST_INVENTORY_IDS
from leaseguard.model.config import MOST_ACCOUNTS
from leaseguard.model.job import MOST_RENTALS_A_JOB
from leaseguard.model.job_requests import MOST_RENTALS_A_CALL
from leaseguard.model.launch import MOST_LAUNCH_BYTES
from leaseguard.model.snapshot import MOST_MEMBERS
from tests.harness.deployment import deployed
from tests.harness.pods import Agent
from tests.harness.world import HOUR, MINUTE, new_world


def measure(quick):
    scale = 100 if quick else 1
    parts = [
        [(two_accounts, 512, 1024, capacity.most_in_an_account(512) // scale)],
        [
            (two_accounts, 256, 512, capacity.most_in_an_account(256) // scale),
            (all_unseen, 256, 512, capacity.most_in_an_account(256) // scale),
            (all_unseen, 512, 512, capacity.most_in_an_account(512) // scale),
            (one_view, 512, 512, capacity.rentals_in(512) // scale),
            (many_accounts, 256, 512, 2 if quick else MOST_ACCOUNTS),
            (inventory, 512, 512, MOST_INVENTORY_IDS // scale),
            (wide_job, 256, 512, MOST_RENTALS_A_JOB // scale),
            (large_call, 256, 512, MOST_RENTALS_A_CALL),
            (many_members, 256, 512, 2 if quick else MOST_MEMBERS),
        ],
    ]
    for rows in side_by_side([partial(run, cases) for cases in parts], quick):
        yield from rows


def run(cases):
    with deployed() as deployment:
        return [at_its_size(deployment, *case) for case in cases]


def at_its_size(deployment, case, pass_memory, function_memory, size):
    """`case` sets up its scene, and returns its name and the action to measure."""
    template = deployment.template
    with (
        aws_model.parameters(template, PassMemory=pass_memory, FunctionMemory=function_memory),
        deployment.with_variables(PASS_MEMORY=pass_memory, FUNCTION_MEMORY=function_memory),
        new_world(deployment, in_memory=True, shortcuts=False) as world,
    ):
        world.runpod.quotas = None  # The simulator's clock stands still while a function runs.
        name, action = case(world, size)
        with Lambdas(world, partial(aws_model.pace, template, PROVIDER_SECONDS)) as lambdas:
            uses = lambdas.during(action)
            setting = partial(aws_model.setting, template)
            memory = [
                (lambdas.peak_megabytes(each), setting(each, "MemorySize"), each)
                for each in {use.function for use in uses}
            ]
        times = [
            (seconds_on_lambda(template, use), setting(use.function, "Timeout"), use.function)
            for use in uses
        ]
    fullest, slowest = (max(each, key=lambda one: one[0] / one[1]) for each in (memory, times))
    return Row(
        f"Limit: {name}",
        "`{2}` takes {0:.0f} of {1} MB; ".format(*fullest)
        + "`{2}` takes {0:.0f} of {1} s".format(*slowest),
        "",
        "Within each function's memory and timeout",
        fullest[0] < fullest[1] and slowest[0] < slowest[1],
    )


def guard_and_show(world, paths=("/status", "/report", "/jobs")):
    world.passes()
    world.passes()
    if not all(account["readable"] for account in world.status()["accounts"]):
        raise RuntimeError("an account was refused")
    for path in paths:
        world.call("GET", path)
    world.api.get("/").raise_for_status()


def two_accounts(world, size):
    fleet.build(world, 2 * size)
    name = f"{size:,} rentals with a job each, in each of two accounts"
    return name, partial(guard_and_show, world)


def one_view(world, size):
    fleet.build(world, size)
    return f"{size:,} rentals with a job each, in one view", partial(guard_and_show, world)


def all_unseen(world, size):
    world.runpod.postpaid = True
    world.batch()  # Each pod is then an orphan, with a finding.
    for _ in range(size):
        world.runpod.create_pod(cost="0.44", age_seconds=HOUR)
    return f"{size:,} orphans that appear at once", partial(guard_and_show, world)


def many_accounts(world, size):
    first = world.settings["accounts"]["render"]
    world.settings["accounts"] = {}
    for number in range(size):
        world.secrets[f"KEY_{number}"] = world.secrets["RUNPOD_READ_KEY"]
        world.settings["accounts"][f"team-{number}"] = first | {"key": f"env:KEY_{number}"}
    world.configure()
    for _ in range(100):
        world.runpod.create_pod(cost="0.44")
    return f"{size} accounts", partial(guard_and_show, world)


def inventory(world, size):
    world.runpod.postpaid = True
    ids = [world.runpod.create_pod(cost="0.44") for _ in range(size)]

    def action():
        body = {"as_of": datetime.now(UTC).isoformat(), "rentals": ids}
        world.call("PUT", "/accounts/render/inventory", body)
        guard_and_show(world)

    return f"{size:,} ids in an inventory", action


def wide_job(world, size):
    world.runpod.postpaid = True
    world.batch(cap=str(size), max_runtime="none")
    pods = [world.pod(cost="1", age_seconds=50 * MINUTE) for _ in range(size)]

    def action():
        guard_and_show(world, ["/jobs/render-1", "/why/render-1"])
        world.run(12 * MINUTE)
        if any(map(world.runpod.is_billing, pods)):
            raise RuntimeError("the wide job was not ended")

    return f"{size:,} rentals in a job, ended at its cap", action


def large_call(world, size):
    pods = [world.runpod.create_pod(cost="1") for _ in range(size)]
    launch = {"image": "app", "gpu": {}, "env": {"DATA": "x" * (MOST_LAUNCH_BYTES - 200)}}
    action = partial(world.batch, cap="1000", rentals=pods, launch={"runpod": launch})
    return f"{size} rentals and a launch of {MOST_LAUNCH_BYTES:,} bytes in one call", action


def many_members(world, size):
    paths = [f"/data/{number}" for number in range(16)]
    env = world.service("app", "render", snapshot={"paths": paths})["pod_env"]
    for _ in range(size):
        Agent(world, env, world.pod("app", cost="1"))
    world.run(MINUTE)

    def action():
        world.call("POST", "/jobs/app/pause")
        world.run(2 * MINUTE)
        if world.job("app")["state"] != "paused":
            raise RuntimeError("the job was not paused")

    return f"a pause of {size} members with 16 paths", action
