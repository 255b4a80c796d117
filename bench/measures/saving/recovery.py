"""From the loss of a rental until its job works again, on the virtual clock."""

import random
import time

from bench.report import Row
from tests.harness.deployment import deployed
from tests.harness.world import MINUTE, new_world
from tests.stack.surviving.jobs import App

BOOT_SECONDS = 90
UPLOAD_SECONDS = 20
WAYS = {
    "a pod": ("render", ["render"]),
    "a lease": ("agents", ["agents"]),
    "a pod, with no stock on RunPod": ("render", ["render", "agents"]),
}


class Worker(App):
    """Its data is the time of its last work. A boot and an upload take their time."""

    def boot(self, rental, data=b"", env=None):
        def come_up():
            App.boot(self, rental, data, env)
            agent, upload = self.agent, self.agent._upload
            agent.eager = False

            def slowly(order):
                result = upload(order)
                self.world.timeline.after(UPLOAD_SECONDS, lambda: finish(order, result))
                return {"state": "uploading"}

            def finish(order, result):
                agent.snapshot = {"id": order["id"]} | result
                if self.world.provider_of(rental).is_billing(rental):
                    agent.report()

            agent._upload = slowly

        self.world.timeline.after(0 if data else BOOT_SECONDS, come_up)

    def work(self, seconds):
        for _ in range(seconds):
            self.agent.data = b"%d" % time.time()
            self.world.run(1)


def measure(quick):
    chance, losses = random.Random(1), 1 if quick else 30
    with deployed() as deployment:
        for name, (account, accounts) in WAYS.items():
            outcomes = [lose(deployment, account, accounts, chance) for _ in range(losses)]
            down, lost = map(max, zip(*outcomes, strict=True))
            yield Row(
                f"Recovery, less the boot: the worst of {losses} losses of {name}",
                f"{down:.0f} s; {lost / MINUTE:.1f} minutes of work lost",
                "",
                "3 minutes; at most 10 minutes lost",
                down <= 3 * MINUTE and lost <= 10 * MINUTE,
            )


def lose(deployment, account, accounts, chance):
    """Returns the seconds for which the job was down, and those of work that it lost."""
    with new_world(deployment) as world:
        method = {"paths": ["/data"], "every": "10m"}
        app = Worker(world, account, snapshot=method, recover={"accounts": accounts})
        app.work(chance.randrange(3 * MINUTE, 25 * MINUTE))
        world.runpod.in_stock, old, lost_at = len(accounts) == 1, app.agent, time.time()
        app.lose()
        while app.agent is old or app.agent.phase != "running":
            world.run(1)
            if time.time() > lost_at + 30 * MINUTE:
                raise TimeoutError(f"it was not recovered: {app.job['reason']}")
        return time.time() - lost_at - BOOT_SECONDS, lost_at - int(app.agent.data)
