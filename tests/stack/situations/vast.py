"""Situations that only Vast.ai has."""

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import MINUTE
from tests.stack.situations.scene import PATHS, WORK, situation
from tests.stack.vast.test_surviving import VAST


def start(scene, days=30, **job):
    world = scene.world
    world.use_vast("agents", "render")
    instance = world.vast.create("6", days=days, age_seconds=2 * MINUTE)
    scene.env = world.service("app", "spot", rentals=[instance], **job)["pod_env"]
    return instance


@situation("host_offline", "close")
def a_host_goes_offline(scene):
    scene.world.vast.set_offline(start(scene))
    scene.world.run(2 * MINUTE)


@situation("reclaiming", "snapshot", "amend")
def a_contract_is_about_to_end(scene):
    scene.boot(start(scene, days=0.9, snapshot=PATHS, launch={"vast": VAST}), WORK)
    scene.world.run(2 * MINUTE)
    scene.world.vast.add_offer()
    scene.world.vast.on_start = scene.boot


@situation("close_failing", "by_hand")
def vast_refuses_a_stop(scene):
    start(scene, cap_usd="0.5")
    scene.world.vast.faults.append(Fault("PUT .*/3", Response(503, {})))
    scene.world.run(5 * MINUTE)
    return scene.world.vast.faults.clear
