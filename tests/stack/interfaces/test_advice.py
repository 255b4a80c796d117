"""Promise 10: each remedy does what it says and ends nothing else.

Each is run in the state in which it was offered, and the simulators show the result.
"""

import ast
import os
import re
import shlex
import subprocess
from decimal import Decimal
from pathlib import Path
from typing import get_args

import pytest

import leaseguard
from leaseguard.model.finding import FindingKind
from tests.cli.driver import logged_in, run
from tests.harness import pages
from tests.harness.world import GAS, MINUTE
from tests.stack.situations import SITUATIONS, WORK, Scene

gateway = pytest.fixture(logged_in, autouse=True)
# Each read-only command has the exit codes by which it may report the problem.
LOOKS = {
    "why": (0,),
    "job": (0,),
    "snapshots list": (0,),
    "findings": (0,),
    "status": (0, 1),
    "report": (0,),
    "akash grants": (0, 1),
    "doctor": (0, 1),
}
# Only these findings, which show that a running rental does no wanted work, may offer to erase it.
NOT_IN_USE = {
    "never_started",
    "crash_loop",
    "exited",
    "unused",
    "restore_failed",
    "orphan",
    "unmounted_volume",
    "close_failing",
    "brake",
}
CASES = [(each, n, "command") for each in SITUATIONS for n in range(len(each.offers) or 1)]
CASES += [
    (each, n, "button")
    for each in SITUATIONS
    for n, steps in enumerate(each.offers)
    if set(steps.split("+")) - {"by_hand", "attempt"}
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("situation", "choice", "by"), CASES, ids=[f"{each.name}-{n}-{by}" for each, n, by in CASES]
)
def test_a_remedy_works_and_ends_nothing_else(world, situation, choice, by):
    bystanders = start_bystanders(world)
    scene = Scene(world)
    fix = situation.enter(scene)
    world.passes()
    world.run(4)
    told, remedies = offered(world, situation.kind)
    acting = [r for r in remedies if any(step["do"] not in LOOKS for step in r["steps"])]
    assert tuple("+".join(step["do"] for step in r["steps"]) for r in acting) == situation.offers
    assert any(
        all(step["command"] in e.body for r in remedies for step in r["steps"])
        for e in world.emails()
    )

    if told:
        pages.check_offered(world, told, acting)

    before = truth(world)
    looks = [step for r in remedies for step in r["steps"] if step["do"] in LOOKS]
    for step in looks if (choice, by) == (0, "command") else ():
        assert run(step["command"].removeprefix("leaseguard "), LOOKS[step["do"]]).said
    if not acting:
        assert truth(world) == before
        return
    remedy = acting[choice]
    if fix and "as they should be" not in remedy["purpose"]:
        fix()
    may_end = set()
    for step in remedy["steps"]:
        may_end |= take(step, remedy, scene, before, by)
    world.passes()
    after = truth(world)
    ended = {id_ for id_, state in before.items() if RANK[after.get(id_)] < RANK[state]}
    assert ended <= may_end
    erased = {id_ for id_ in ended if before[id_] == "billing" and id_ not in after}
    assert not erased or situation.kind in NOT_IN_USE or remedy["steps"][0]["do"] == "pause"
    assert all(after[id_] == "billing" for id_ in bystanders)
    if told and not stays(told, remedy):
        assert told["id"] not in [finding["id"] for finding in world.findings()]


def test_every_finding_kind_and_every_alert_has_a_situation():
    alerts = {"budget_exceeded", "running", "failed"}  # Their names are built at run time.
    for file in Path(leaseguard.__file__).parent.rglob("*.py"):
        for call in (n for n in ast.walk(ast.parse(file.read_text())) if isinstance(n, ast.Call)):
            is_alert = any(keyword.arg == "alert" for keyword in call.keywords)
            if is_alert and ast.unparse(call.func).endswith("with_event"):
                alerts |= {each.value for each in call.args[:1] if isinstance(each, ast.Constant)}
    kinds = {situation.kind for situation in SITUATIONS}
    assert kinds >= set(get_args(FindingKind))
    assert {kind.partition(".")[2] for kind in kinds} >= alerts >= {"restored", "lost"}


RANK = {"billing": 2, "open": 1, None: 0}


def start_bystanders(world):
    pod, dseq = world.runpod.create_pod(cost="1"), world.akash.deploy(deposit=10**10)
    world.service("other-pod", "render", rentals=[pod])
    world.service("other-lease", rentals=[dseq])
    return pod, dseq


def offered(world, kind):
    """Returns the finding, if there is one, and the remedies."""
    if kind in get_args(FindingKind):
        findings = sorted(world.findings(kind), key=lambda each: (not each["rental"], each["id"]))
        return findings[0], findings[0]["remedies"]
    if "." in kind:
        return None, [each for each in world.events(kind) if each["alert"] != "none"][-1][
            "remedies"
        ]
    commands = re.findall(r"`(leaseguard [^`]+)`", world.emails(kind)[0].body)
    return None, [{"steps": [{"do": each.split()[1], "command": each}]} for each in commands]


def truth(world):
    runpod, akash = world.runpod, world.akash
    rentals = {id_: runpod.is_billing(id_) for id_ in runpod.pod_ids()}
    rentals |= dict.fromkeys(runpod.volume_ids(), True)
    rentals |= {id_: akash.is_billing(id_) for id_ in akash.dseqs() if akash.is_open(id_)}
    rentals |= {id_: world.vast.truth(id_).contract.now == "running" for id_ in world.vast.ids()}
    return {id_: "billing" if bills else "open" for id_, bills in rentals.items()}


def stays(finding, remedy):
    """Says whether the remedy only buys time or saves data, and so leaves the finding open."""
    steps = [step["do"] for step in remedy["steps"]]
    return (finding["kind"], steps) in (
        ("reclaiming", ["snapshot"]),
        ("reclaiming", ["amend"]),  # The disk that is left behind will still be deleted.
        ("early_close", ["snapshot"]),
        ("stopped_disk", ["collect"]),
        ("snapshot_failed", ["raise"]),
        ("unused", ["snooze"]),
    )


def take(step, remedy, scene, before, by):
    """Takes one step, checks what it promises, and returns the rentals that it may end."""
    world, do = scene.world, step["do"]
    if do == "by_hand":
        by_hand(world, step["command"])
        return check_closed(world, step, remedy, before) if step["account"] else set()
    own = set(world.job(step["job"])["rentals"]) if step["job"] else set()
    snapshots = own and world.call("GET", f"/jobs/{step['job']}/snapshots")["snapshots"]
    if by == "command" or not pages.press(world, step):
        ran = run(step["command"].removeprefix("leaseguard "), typed="y\n")
    if do == "close":
        return check_closed(world, step, remedy, before)
    if "--recover" in step["command"]:
        world.run(4 * MINUTE)
        assert (scene.agents[-1].rental in own, scene.agents[-1].data) == (False, WORK)
        return own
    if do == "snooze":
        assert world.findings("unused")[0]["snoozed_until"]
    if do == "release-brake":
        world.run(13 * MINUTE)
        leaks = {finding["rental"] for finding in world.events("rental.closed")}
        assert len(leaks) == 3
        return leaks
    if do == "attempt":
        deploy(scene, dict(line.split("=", 1) for line in shlex.split(ran.out)))
    if do == "collect":
        assert all(world.runpod.is_billing(pod) for pod in own)
        world.skip(9 * MINUTE)
        world.run(2 * MINUTE)
        assert [world.runpod.status(pod) for pod in own] == ["EXITED"]
    if step["job"]:
        check_job(scene, step, remedy, snapshots)
    return own if do in ("finish", "pause") else set()


def check_job(scene, step, remedy, snapshots):
    world, do = scene.world, step["do"]
    job, rentals = world.job(step["job"]), truth(world)
    billing = [id_ for id_ in job["rentals"] if rentals.get(id_) == "billing"]
    if do == "raise":
        assert Decimal(job["cap_usd"]) == Decimal(step["usd"]) > Decimal(job["spent_usd"])
    elif do == "extend":
        assert job["max_runtime"] == step["runtime"]
    elif do in ("resume", "attempt"):
        world.run(90)
        assert (world.job(job["id"])["state"], truth(world)[billing[0]]) == ("running", "billing")
        if job["snapshot"] and scene.agents:
            assert "starts empty" not in remedy["note"]
            assert (scene.agents[-1].rental, scene.agents[-1].data) == (billing[0], WORK)
    elif do in ("pause", "finish"):
        assert (job["state"], billing) == ({"pause": "paused", "finish": "finished"}[do], [])
    elif do == "release":
        world.runpod.start_pod(step["rental"])
        world.run(2 * MINUTE)
        assert world.runpod.is_billing(step["rental"])
        assert world.job(job["id"])["state"] == job["state"]
    elif do == "bind":
        assert step["rental"] in billing
    if do in ("pause", "snapshot"):
        newest = world.call("GET", f"/jobs/{job['id']}/snapshots")["snapshots"][0]
        assert newest["clean"]
        assert newest not in snapshots


def check_closed(world, step, remedy, before):
    """Checks that a close erased a disk only if its remedy said so."""
    rental = step["rental"]
    now = truth(world).get(rental)
    assert now != "billing"
    if "keeps its volume disk" in remedy["note"] or world.provider_of(rental) is world.vast:
        assert now == "open"
    elif before[rental] == "billing" or not rental.isdecimal():
        assert (now, "erases all its" in remedy["note"]) == (None, True)
    return {rental}


def deploy(scene, env):
    world, scene.env = scene.world, env
    if world.job("app")["account"] == "render":
        world.runpod.create_pod(cost="1", env=env)
    else:
        scene.boot(dseq := world.akash.deploy(deposit=10**8))
        run(f"bind app --rental {dseq}")
    world.passes()


def by_hand(world, command):
    """There is no `akash` program here, so the simulator does as its arguments say."""
    assert GAS in command or not command.startswith("akash")
    if deposit := re.match(r"akash tx escrow deposit deployment (\d+)uact --dseq (\d+)", command):
        world.akash.owner_deposit(deposit[2], int(deposit[1]))
    elif send := re.match(r"akash tx bank send (\w+) (\d+)uakt", command):
        world.akash.set_wallet(
            world.akash.wallet("uakt", owner=send[1]) + int(send[2]), "uakt", owner=send[1]
        )
    elif not command.startswith("sam "):  # Its situation changes the parameter.
        assert command.startswith("curl ")
        environment = {"PATH": os.environ["PATH"], **world.secrets}
        line = command.replace("curl ", "curl --fail ")
        subprocess.run(["sh", "-c", line], env=environment, capture_output=True, check=True)
    world.run(MINUTE)
