"""Situations in which the guard itself is in trouble."""

from unittest import mock

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Backend
from tests.harness.world import HOUR, MINUTE
from tests.stack.situations.scene import situation


@situation("unreadable")
def a_key_has_expired(scene):
    scene.world.runpod.expire_key(scene.world.secrets["RUNPOD_READ_KEY"])


@situation("hold", "hold")
def the_hold_is_on(scene):
    scene.world.call("PUT", "/hold", {"on": True})


@situation("channel_down")
def the_webhook_is_down(scene):
    scene.world.endpoint(("alerts", "webhook"), Backend()).faults.append(Fault("", Response(503)))
    scene.world.batch("app")
    scene.world.run(MINUTE)
    scene.world.skip(10 * MINUTE)


@situation("low_memory", "by_hand")
def the_fleet_has_outgrown_the_memory(scene):
    environment = scene.world.deployment.environment_of("TickBudgets")
    scene.world.cleanup.enter_context(mock.patch.dict(environment, PASS_MEMORY="146"))
    return lambda: environment.update(PASS_MEMORY="256")


@situation("unwatched")
def there_are_no_accounts(scene):
    scene.world.settings["accounts"] = {}
    scene.world.configure()


@situation("has spent over")
def a_day_is_dear(scene):
    scene.world.runpod.create_pod(cost="48", age_seconds=2 * HOUR)


@situation("Slack is not taking")
def slack_is_gone(scene):
    scene.world.slack.faults.append(Fault("", Response(404, b"no_service")))
    scene.world.runpod.set_balance(1)
