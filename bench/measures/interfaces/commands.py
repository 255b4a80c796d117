"""One run of every command, in the order of a job's life."""

from datetime import UTC, datetime

from bench.measures.interfaces import routes

# These wait for AWS, or run until they are stopped, so only their start is timed.
START_ONLY = ("doctor", "config push", "email subscribe", "email confirm", "stack reuse")
START_ONLY += ("stack restore", "akash grants", "local", "demo")
LISTS = (
    "status",
    "jobs",
    "findings",
    "events",
    "report",
    "estimates",
    "tenants list",
    "tokens list",
)
# This makes the calls that it is given, and prints their answers as a table.
BASELINE = """
import os, sys, httpx, typer
from rich.console import Console
from rich.table import Table

def main(paths: list[str]):
    table, token = Table("Answer"), os.environ["LEASEGUARD_TOKEN"]
    with httpx.Client(headers={"authorization": "Bearer " + token}) as http:
        for path in paths:
            table.add_row(str(len(http.get(os.environ["LEASEGUARD_URL"] + path).json())))
    Console().print(table)

typer.run(main)
"""


def run_all(world, name, run):
    """`run` takes a label and the arguments, and returns what the command printed."""
    pod, _ = routes.new_job(world, name, lambda terms: world.call("PUT", f"/jobs/{name}", terms))
    spare, rental = world.runpod.create_pod(), f"render/{pod}"

    def on_job(label, more="", then=0):
        run(label, f"{label} {name} {more}")
        world.run(then)

    on_job("snapshot", "--no-wait", 20)
    for label, more in [
        *((label, "") for label in ("job", "why", "snapshots list", "snapshots verify")),
        ("snapshots download", f"--output {name}.tar.gz"),
        ("raise", "70"),
        ("amend", "--runtime 5h --yes"),
        ("extend", "6h"),
        ("bind", f"--rental {spare}"),
        ("release", f"--rental {spare}"),
    ]:
        on_job(label, more)
    world.runpod.terminate_pod(spare)
    run("protect", f"protect {rental} --note ours")
    run("unprotect", f"unprotect {rental}")
    for label in ("pause", "collect", "pause", "resume"):
        on_job(label, "--no-wait", 20)
    on_job("attempt")
    on_job("move", "--account render --no-wait")
    run("close", f"close {rental} --yes --no-wait")
    world.run(10)
    on_job("finish", "--discard --yes --no-wait", 10)

    quote = "--account render --gpu L4 --work frames=9 --signature x --rate 1 --seconds-per-unit 9"
    token = world.call("POST", "/tokens", {"name": "any", "scope": "read"})["id"]
    for label, more in [
        *((label, "") for label in ("--help", *LISTS, "hold", "open")),
        *((label, "--help") for label in START_ONLY),
        ("register", f"{name}-2 --account render --cap 5"),
        ("quote", quote),
        ("tenants set", "acme --monthly-cap 100"),
        ("tenants show", "acme"),
        (
            "inventory push",
            f"ids.txt --account render --as-of {datetime.now(UTC).isoformat()} --yes",
        ),
        ("snooze", routes.a_finding(world)),
        ("release-brake", "render --yes"),
        ("tokens create", "any"),
        ("tokens revoke", f"{token} --yes"),
        ("init", f"{name}.toml"),
        ("pod-agent", f"{name}.pyz"),
    ]:
        run(label, f"{label} {more}")
