"""Where the fix is at the provider, an alert gives that provider's own command."""

import os
import re
import shutil
import subprocess

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import GAS, MINUTE

needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="the commands use curl")


def commands(world, kind):
    (finding,) = world.findings(kind)
    return re.findall(r"`([^`]+)`", finding["action"])


def stuck(world, provider):
    """Returns the alert's commands after the provider has refused writes for three minutes."""
    provider.faults.append(Fault("^(POST|DELETE|PATCH) ", Response(500)))
    world.run(4 * MINUTE)
    provider.faults.clear()
    return commands(world, "close_failing")


def paste(commands, **keys):
    for command in commands:
        environment = {"PATH": os.environ["PATH"], **keys}
        subprocess.run(["sh", "-c", command], env=environment, capture_output=True, check=True)


@needs_curl
def test_pasting_the_command_ends_each_pod_and_keeps_a_disk(world):
    world.batch(cap="100")
    plain, kept = world.pod(age_seconds=62 * MINUTE), world.pod(age_seconds=62 * MINUTE, volume=10)
    locked = world.pod(locked=True, volume=10)
    paste(stuck(world, world.runpod), RUNPOD_WRITE_KEY=world.secrets["RUNPOD_WRITE_KEY"])
    assert [world.runpod.status(pod) for pod in (plain, kept, locked)] == [None, "EXITED", "EXITED"]


def test_no_command_ends_a_cluster_which_may_hold_a_stranger(world):
    _, (member, _stranger) = world.runpod.create_cluster(2, cost="48", age_seconds=62 * MINUTE)
    world.batch(rentals=[member])
    assert stuck(world, world.runpod) == [f"leaseguard why render/{member}"]


@needs_curl
def test_pasting_the_command_closes_a_deployment_through_console(world):
    world.use_console()
    dseq = world.akash.deploy(deposit=10**8)
    world.service(rentals=[dseq], max_runtime="2m", limit_wins=True)
    world.passes()
    paste(stuck(world, world.console), AKASH_CONSOLE_KEY=world.console.api_key)
    assert not world.akash.is_open(dseq)


def test_an_own_wallet_gets_the_akash_command(world):
    world.configure(agents={"top_up": None})
    dseq = world.akash.deploy(deposit=600_000)
    owner = world.settings["accounts"]["agents"]["owner"]
    signed = f"--dseq {dseq} --from {owner} --chain-id akashnet-2 {GAS}"
    world.passes()
    assert commands(world, "low_runway") == [
        f"akash tx escrow deposit deployment 15000000uact {signed}"
    ]
    world.call("POST", f"/accounts/agents/rentals/{dseq}/close", {"discard": True})
    assert stuck(world, world.akash) == [f"akash tx deployment close {signed}"]


def test_no_command_names_a_pod_that_the_key_cannot_see(world):
    world.batch()
    world.pod(age_seconds=61 * MINUTE)
    world.passes()
    world.runpod.add_foreign_key("another-account")
    world.secrets["RUNPOD_READ_KEY"] = "another-account"
    world.configure()
    assert stuck(world, world.runpod) == ["leaseguard doctor"]


def test_no_command_names_a_dseq_under_another_owner(world):
    dseq = world.akash.deploy(deposit=10**8)
    world.passes()
    world.akash.faults.append(Fault("", Response(500)))
    world.call("POST", f"/accounts/agents/rentals/{dseq}/close", {"discard": True})
    world.configure(agents={"owner": world.address})
    assert stuck(world, world.akash) == ["leaseguard doctor"]
