"""A job on any provider, whose new rentals each get an agent."""

import yaml

from tests.harness.pods import Agent
from tests.harness.world import MINUTE
from tests.stack.state.test_resume import POD, SDL

LAUNCH = {"runpod": POD, "akash": {"sdl": SDL, "max_usd_per_hour": "1"}}
EVERY = {"paths": ["/data"], "every": "2m"}
WORK = b"a month of work"


class App:
    def __init__(self, world, account="render", *, volume=0, revision=4, console=True, **terms):
        self.world, self.revision, self.flaw, self.agents = world, revision, None, []
        if account == "spot":
            world.use_vast("agents", "render")
        if console:
            world.use_console()
            world.configure(agents={"low_runway": "1h"})  # Console's first deposit lasts 8 hours.
            world.console.on_lease = self.boot
        if account == "render":
            self.first = world.runpod.create_pod(cost="1", volume=volume)
        elif account == "spot":
            self.first = world.vast.create("1", **terms.pop("instance", {}))
        else:
            self.first = world.akash.deploy(deposit=10**8)
        body = {"account": account, "kind": "service", "rentals": [self.first], "snapshot": EVERY}
        body |= ({"launch": LAUNCH} if console else {}) | terms
        self.admission = world.call("PUT", "/jobs/app", body)
        self.boot(self.first, WORK)
        world.runpod.on_start = world.vast.on_start = self.boot
        world.passes()

    def boot(self, rental, data=b"", env=None):
        world, env = self.world, env or self.admission["pod_env"]
        if world.provider_of(rental) is world.vast:
            env = env if rental == self.first else world.vast.env_of(rental)
            for earlier in (each for each in self.agents if each.rental == rental):
                data, earlier.alive = earlier.data, False
        elif rental != self.first and not rental.isdecimal():
            env = world.runpod.env_of(rental)
        elif rental != self.first and hasattr(world, "console"):
            listed = yaml.safe_load(world.console.sdl(rental))["services"]["agent"]["env"]
            env = dict(entry.split("=", 1) for entry in listed)
        if "LEASEGUARD_POD_TOKEN" in env:
            self.agents.append(Agent(world, env, rental, data, self.flaw, revision=self.revision))

    def add_pod(self, member, data=b"more work", volume=0):
        """Adds a member on a pod of its own, and waits until a snapshot has it."""
        world, env = self.world, self.admission["pod_env"]
        world.runpod.on_start = None
        pod = world.runpod.create_pod(cost="1", volume=volume, env=env)
        world.call("PATCH", "/jobs/app", {"rentals": [pod]})
        self.agents.append(Agent(world, env, pod, data, member=member))
        world.run(3 * MINUTE)
        world.runpod.on_start = self.boot
        return pod

    @property
    def agent(self):
        return self.agents[-1]

    @property
    def job(self):
        return self.world.job("app")

    @property
    def snapshots(self):
        return self.world.call("GET", "/jobs/app/snapshots")["snapshots"]

    @property
    def billing(self):
        world = self.world
        leases = filter(world.akash.is_billing, world.akash.dseqs())
        instances = filter(world.vast.is_billing, world.vast.ids())
        return [*leases, *instances, *filter(world.runpod.is_billing, world.runpod.pod_ids())]

    def ask(self, what, seconds=30, **body):
        answer = self.world.call("POST", f"/jobs/app/{what}", body)
        self.world.run(seconds)
        return answer

    def refusal(self, what, **body):
        answer = self.world.api.post(f"/v1/jobs/app/{what}", json=body)
        assert answer.is_client_error
        return answer.json()["detail"]

    def lose(self):
        rental = self.agent.rental
        if rental.isdecimal():
            self.world.akash.provider_close(rental)
        else:
            self.world.runpod.terminate_pod(rental)

    def until(self, holds, most=600):
        """Returns the seconds that it took."""
        for seconds in range(0, most, 5):
            if holds():
                return seconds
            self.world.run(5)
        raise AssertionError(f"it never happened: {self.job}")

    def until_running_anew(self, most=600):
        old = self.agent
        return self.until(lambda: self.agent is not old and self.job["state"] == "running", most)
