"""Restores by a hook that really keeps each lease's files."""

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.cli.driver import logged_in, run
from tests.harness.pods import Backend
from tests.harness.world import HOUR, MINUTE

gateway = pytest.fixture(logged_in, autouse=True)


class Backup(Backend):
    def __init__(self):
        super().__init__()
        self.disks, self.saved, self.is_broken = {}, {}, False

    def answer(self, request):
        super().answer(request)
        type_, data = self.calls[-1]["type"], self.calls[-1]["data"]
        reply = {"attempt": data["attempt"], "state": "done"}
        if type_ == "snapshot.start":
            files = "".join(self.disks.get(rental, "") for rental in data["rentals"])
            self.saved[data["attempt"]] = files
        elif type_ == "restore.start" and self.is_broken:
            reply |= {"state": "failed", "error": "ssh refused"}
        elif type_ == "restore.start":
            self.disks |= dict.fromkeys(data["rentals"], self.saved[data["reference"]])
        return Response(200, reply | {"reference": data["attempt"], "bytes": 10})


@pytest.fixture
def hook(world):
    hook = world.endpoint(("hooks", "backup"), Backup())
    hook.first = world.akash.deploy(deposit=10**8)
    hook.disks[hook.first] = "customer"
    world.service("app", rentals=[hook.first], snapshot={"hook": "backup"})
    world.passes()
    return hook


def bind(world, dseq=None):
    dseq = dseq or world.akash.deploy(deposit=10**8)
    run(f"bind app --rental {dseq}")
    world.run(2 * MINUTE + 5)
    return dseq


def test_a_lease_that_began_before_the_snapshot_is_restored_too(world, hook):
    early = world.akash.deploy(deposit=10**8)
    world.run(MINUTE)
    run("pause app")
    assert hook.disks[bind(world, early)] == "customer"


@pytest.mark.parametrize("resume", [False, True])
def test_a_hook_that_comes_back_late_overwrites_no_work(world, hook, resume):
    run("pause app")
    hook.faults.append(Fault("", Response(503)))
    if resume:
        run("resume app")
    dseq = bind(world)
    world.skip(9 * MINUTE)
    world.run(MINUTE + 10)
    hook.disks[dseq] = "new work"
    hook.faults.clear()
    world.run(2 * MINUTE)
    assert (hook.disks[dseq], len(world.findings("restore_failed"))) == ("new work", 1)


def test_one_leases_failure_is_not_the_next_ones(world, hook):
    run("pause app")
    hook.is_broken = True
    blank = bind(world)
    hook.is_broken = False
    assert hook.disks[bind(world)] == "customer"
    assert f"runs in {blank} without" in world.findings("restore_failed")[0]["message"]


def test_a_failure_in_a_second_lease_does_not_condemn_the_first(world, hook):
    run("snapshot app")
    hook.disks[hook.first], hook.is_broken = "newer", True
    blank = bind(world)
    hook.is_broken = False
    (finding,) = world.findings("restore_failed")
    assert (blank in finding["message"], hook.first in finding["message"]) == (True, False)
    assert finding["remedies"][0]["purpose"].startswith("To go on without it")
    run("pause app")
    assert hook.disks[bind(world)] == "newer"


def test_a_loss_gives_the_age_of_the_snapshot_that_will_be_restored(world, hook):
    run("pause app")
    hook.is_broken = True
    dseq = bind(world)
    world.skip(5 * HOUR)
    world.passes()
    run("snapshot app")
    world.akash.provider_close(dseq)
    world.run(MINUTE + 5)
    message = world.findings("lost")[0]["message"]
    assert ("09:00 UTC" in message, f"lacks the files of {dseq}" in message) == (True, True)
