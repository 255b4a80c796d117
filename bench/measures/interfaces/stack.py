"""Every route, every command, the client and the page, on a small stack and on a large one."""

import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

from bench.harness import fleet
from bench.harness.lambdas import Lambdas
from bench.measures.interfaces import commands, routes
from bench.report import Row, table
from leaseguard_client import Client
from tests.harness.deployment import deployed
from tests.harness.gateway import PREFIX, Gateway
from tests.harness.world import new_world

ROUTE_ROUNDS, COMMAND_ROUNDS = 7, 2
STARTS = ("--help", "jobs", "status")


@dataclass
class Figures:
    """Each list has one figure for each round, and the least of them counts."""

    rentals: int
    cpu: dict = field(default_factory=lambda: defaultdict(list))
    reads: dict = field(default_factory=lambda: defaultdict(list))
    own_cpu: dict = field(default_factory=lambda: defaultdict(list))
    plain_cpu: dict = field(default_factory=lambda: defaultdict(list))


def measure(quick):
    with deployed() as deployment:
        sizes = ((10, 0), (40, 40) if quick else (10_000, 20_000))
        small, large = (time_all(deployment, *size, quick) for size in sizes)
    starts = {name: min(small.own_cpu[name]) / min(small.plain_cpu[name]) for name in STARTS}
    yield Row(
        "CPU of a command, on a small stack",
        "; ".join(f"`{n}` {ms(small.own_cpu[n])} ms, {starts[n]:.2f} times" for n in STARTS),
        "A script with typer, rich and httpx: " + "; ".join(ms(small.plain_cpu[n]) for n in STARTS),
        "At most 1.5 times",
        max(starts.values()) <= 1.5,
    )
    own = [label for label in small.cpu if routes.is_about_one_job(label)]
    growth = {label: min(large.cpu[label]) / min(small.cpu[label]) for label in own}
    worst, more = (
        max(growth, key=growth.get),
        [n for n in own if min(large.reads[n]) > min(small.reads[n])],
    )
    yield Row(
        f"CPU of the {len(own)} routes about one job: {large.rentals:,} jobs",
        f"At worst {growth[worst]:.2f} times (`{worst}`); {len(more)} read more items",
        "The same at 10",
        "At most 1.2 times; no more table reads",
        growth[worst] <= 1.2 and not more,
    )
    first = "GET /v1/page/view"
    yield Row(
        f"CPU of the page's first view: {large.rentals:,} rentals",
        f"{ms(large.cpu[first])} ms, {min(large.reads[first])} items",
        f"At 10: {ms(small.cpu[first])} ms, {min(small.reads[first])} items",
        "At most 1.2 times",
        min(large.cpu[first]) <= 1.2 * min(small.cpu[first]),
        details(small, large),
    )


def details(small, large):
    sizes, both = [f"{each.rentals:,} rentals" for each in (small, large)], (small, large)
    by_route = [
        [f"`{label}`", *(f"{ms(each.cpu[label])} ms, {min(each.reads[label]):,}" for each in both)]
        for label in sorted(small.cpu, key=lambda label: -min(large.cpu[label]))
    ]
    by_command = [
        [f"`{label}`", *(f"{ms(each.own_cpu[label])} ms" for each in both)]
        for label in sorted(small.own_cpu, key=lambda label: -min(large.own_cpu[label]))
    ]
    return "\n\n".join(
        [
            table(["Route: its CPU, and the items that it reads", *sizes], by_route),
            table(["Command or client: its own CPU", *sizes], by_command),
        ]
    )


def ms(seconds):
    return f"{min(seconds) * 1000:,.0f}" if min(seconds) >= 0.01 else f"{min(seconds) * 1000:.1f}"


def time_all(deployment, rentals, finished, quick):
    figures = Figures(rentals)
    with new_world(
        deployment, datetime.now(UTC) - timedelta(hours=6), in_memory=True, shortcuts=False
    ) as world:
        world.runpod.spend_limit = 10**6  # The default would refuse each resume in a large fleet.
        fleet.build(world, rentals)
        routes.add_a_finding(world)
        if finished:
            fleet.add_finished_jobs(world, finished)
        world.disabled |= set(deployment.stack.scheduled) - {"Notify"}
        with Lambdas(world) as lambdas, Gateway(world) as gateway:
            time_routes(world, lambdas, figures, 1 if quick else ROUTE_ROUNDS)
            time_commands(world, gateway, figures, 1 if quick else COMMAND_ROUNDS)
            time_client(world, gateway, figures)
    return figures


def time_routes(world, lambdas, figures, rounds):
    def timed(label, action):
        earlier, result = len(lambdas.uses), action()
        (use,) = lambdas.uses[earlier:]
        figures.cpu[label].append(use.cpu)
        figures.reads[label].append(use.table["items read"])
        return result

    def post_as_agent(path, **options):
        pattern = "/".join("{snapshot_id}" if "Z-" in part else part for part in path.split("/"))
        return timed(f"POST {pattern}", lambda: world.api.request("POST", path, **options))

    with mock.patch.object(world.api, "post", post_as_agent):
        for number in range(rounds):
            fresh_reads(world)
            routes.call_all(world, f"timed-{number}", timed)
    if missing := routes.missing(figures.cpu):
        raise RuntimeError(f"these routes were not timed: {sorted(missing)}")


def time_commands(world, gateway, figures, rounds):
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"LEASEGUARD_URL": gateway.api, "LEASEGUARD_TOKEN": world.token}
        environment |= {"HOME": home, "PYTHONDONTWRITEBYTECODE": ""}
        Path(home, "ids.txt").write_text("\n".join(world.runpod.pod_ids()))

        def cpu_of(*arguments):
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            command = [sys.executable, *arguments]
            ran = subprocess.run(
                command, env=environment, cwd=home, capture_output=True, check=False
            )
            if ran.returncode > 1 or b"Traceback" in ran.stderr or b"error:" in ran.stderr:
                raise RuntimeError(f"{arguments}: {ran.stderr.decode()}")
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])

        def run(label, line):
            for _ in range(5 if label in STARTS and figures.rentals <= 10 else 1):
                gateway.requests.clear()
                figures.own_cpu[label].append(cpu_of("-m", "leaseguard_cli", *shlex.split(line)))
                if label in STARTS and figures.rentals <= 10:
                    paths = [each.path.removeprefix(PREFIX) for each in gateway.requests]
                    figures.plain_cpu[label].append(
                        cpu_of("-c", commands.BASELINE, *paths or [label])
                    )

        for number in range(rounds):
            fresh_reads(world)
            commands.run_all(world, f"typed-{number}", run)


def time_client(world, gateway, figures):
    with Client(gateway.api, world.token) as client:
        calls = {"job": ["service-00001"], "unfinished_jobs": [], "status": [], "report": []}
        for name, arguments in [*calls.items()] * 2:
            start = time.thread_time()
            getattr(client, name)(*arguments)
            figures.own_cpu[f"Client.{name}"].append(time.thread_time() - start)


def fresh_reads(world):
    for name in fleet.PASSES:
        world.invoke(name)
