"""The definition of a situation, and the setup that each one starts from."""

from dataclasses import dataclass, field

from tests.harness.pods import Agent

PATHS = {"paths": ["/data"]}
WORK = b"a month of work"


@dataclass
class Situation:
    name: str
    kind: str  # It is a finding's kind, an event's type, or words of a subject.
    offers: tuple
    enter: object  # It may return a function that fixes the cause.


@dataclass
class Scene:
    """What a situation leaves for the remedies to work on."""

    world: object
    env: dict = field(default_factory=dict)
    agents: list = field(default_factory=list)

    def boot(self, rental, data=b"", **more):
        self.agents.append(Agent(self.world, self.env, rental, data, **more))
        return self.agents[-1]

    def service(self, account="render", flaw=None, saved=True, pod=None, **job):
        world = self.world
        if account == "render":
            rental = world.runpod.create_pod(cost="1", **pod or {})
        else:
            rental = world.akash.deploy(deposit=10**8, **pod or {})
        self.env = world.service("app", account, rentals=[rental], snapshot=PATHS, **job)["pod_env"]
        agent = self.boot(rental, WORK, flaw=flaw)
        world.passes()
        if saved:
            self.ask("snapshot")
        world.runpod.on_start = self.boot
        return agent

    def ask(self, what, seconds=30):
        self.world.call("POST", f"/jobs/app/{what}")
        self.world.run(seconds)

    def tenant(self, cap):
        self.world.call("PUT", "/tenants/acme", {"monthly_cap_usd": str(cap)})
        return {"tenant": "acme"}


SITUATIONS = []


def situation(kind, *offers, **variants):
    """Registers a situation. Each variant is a name, the function's argument and its offers."""

    def register(enter):
        for name, (argument, *own) in variants.items():

            def one(scene, argument=argument):
                return enter(scene, argument)

            SITUATIONS.append(Situation(f"{enter.__name__} {name}", kind, tuple(own), one))
        if not variants:
            SITUATIONS.append(Situation(enter.__name__, kind, offers, enter))

    return register
