"""One way or more into each kind of finding and each alert, and the remedies that it must offer.

A remedy is written as its steps, joined by "+". Those that only look are left out.
"""

from dataclasses import dataclass, field

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Agent, Backend
from tests.harness.world import DAY, HOUR, MINUTE
from tests.stack.test_recounts import await_the_bill, ends_unseen
from tests.stack.test_resume import POD, SDL

PATHS = {"paths": ["/data"]}
WORK = b"a month of work"


@dataclass
class Situation:
    name: str
    kind: str  # It is a finding's kind, an event's type, or words of a subject.
    offers: tuple
    enter: object  # It may return what mends the cause.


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
    """With variants, each is its name, the function's argument, and its own offers."""

    def register(enter):
        for name, (argument, *own) in variants.items():

            def one(scene, argument=argument):
                return enter(scene, argument)

            SITUATIONS.append(Situation(f"{enter.__name__} {name}", kind, tuple(own), one))
        if not variants:
            SITUATIONS.append(Situation(enter.__name__, kind, offers, enter))

    return register


# Money that is running out


@situation("low_runway", "by_hand")
def an_escrow_is_low(scene):
    scene.world.akash.deploy(deposit=600_000)


@situation("low_runway")
def the_credit_is_low(scene):
    scene.world.runpod.set_balance(1)


@situation("shortfall")
def top_ups_lack_their_grant(scene):
    scene.world.configure(agents={"top_up": {"to": "48h"}})
    scene.world.akash.grant_deposit(scene.world.address, 10**6)
    scene.world.service(rentals=[scene.world.akash.deploy(deposit=600_000)])


@situation("top_up_failing")
def the_chain_refuses_a_deposit(scene):
    scene.world.configure(agents={"top_up": {"to": "48h"}})
    scene.world.akash.faults.append(Fault("simulate", Response(500)))
    scene.world.service(rentals=[scene.world.akash.deploy(deposit=600_000)])
    return scene.world.akash.faults.clear


@situation("deposit.failed")
def a_deposit_fails(scene):
    scene.world.configure(agents={"top_up": {"to": "48h"}})
    scene.world.service(rentals=[scene.world.akash.deploy(deposit=600_000)])
    scene.world.akash.fail_next_in_block("sdk", 11, "out of gas")


@situation("grant")
def a_grant_is_missing(scene):
    scene.world.akash.revoke(scene.world.address, "close")


@situation("low_gas", "by_hand")
def gas_is_low(scene):
    scene.world.akash.set_wallet(1000, "uakt", owner=scene.world.address)


@situation("unexplained_spend")
def serverless_bills(scene):
    scene.world.runpod.set_serverless_rate(9)


@situation("unpriced")
def rent_is_in_akt(scene):
    scene.world.akash.deploy(deposit=10**9, denom="uakt")


# Limits


@situation(
    "near_limit",
    cap=({}, "raise"),
    runtime=({"max_runtime": "1h", "cap": "500"}, "extend"),
    both=({"max_runtime": "1h"}, "extend+raise"),
    tenant=({"tenant": True}, "tenants set+raise"),
)
def a_limit_is_near(scene, job):
    scene.world.batch("app", **job | (scene.tenant(55) if "tenant" in job else {}))
    scene.world.pod("app", age_seconds=52 * MINUTE)


@situation(
    "over_limit",
    cap=({"cap_usd": "1"}, "raise", "finish"),
    runtime=({"max_runtime": "1h"}, "extend", "finish"),
)
def a_service_is_past_its_limit(scene, job):
    dseq = scene.world.akash.deploy(deposit=10**8, age_blocks=6000, persistent=True)
    scene.world.service("app", rentals=[dseq], **job)


@situation(
    "job.budget_exceeded",
    stopped=(({}, 10), "raise+resume", "collect", "finish"),
    deleted=(({}, 0), "raise+attempt", "finish"),
    launch=(({"launch": {"runpod": POD}}, 0), "raise+resume", "finish"),
    runtime=(({"max_runtime": "62m", "cap": "500"}, 10), "extend+resume", "collect", "finish"),
    both=(({"max_runtime": "62m"}, 10), "raise+extend+resume", "collect", "finish"),
    tenant=(({"tenant": True}, 10), "tenants set+raise+resume", "tenants set+collect", "finish"),
)
def a_limit_has_ended_it(scene, how):
    job, volume = how
    scene.world.batch("app", **job | (scene.tenant(50) if "tenant" in job else {}))
    scene.world.pod("app", age_seconds=61 * MINUTE, volume=volume)
    scene.world.passes()
    scene.world.run(90)


@situation("job.running")
def the_default_runtime_ends_one_of_two(scene):
    by_hand = scene.world.runpod.create_pod(cost="1", age_seconds=HOUR)
    scene.world.batch("app", rentals=[by_hand])
    scene.world.pod("app", cost="1", age_seconds=4 * HOUR - 20)
    scene.world.passes()
    scene.world.run(20)


@situation("job.recounted")
def the_bill_gives_money_back(scene):
    ends_unseen(scene.world, ran=10 * MINUTE, blind=40 * MINUTE)
    scene.world.passes()
    await_the_bill(scene.world)


@situation("rental.refused")
def a_used_up_pod_is_named_unseen(scene):
    scene.world.batch(
        "app", cap="1", rentals=[scene.world.runpod.create_pod(cost="1", age_seconds=DAY)]
    )


@situation("rental.unknown", "bind")
def a_name_is_given_for_an_id(scene):
    scene.world.runpod.create_pod(name="trainer", cost="1")
    scene.world.batch("app", rentals=["trainer"])
    scene.world.skip(3 * MINUTE)


# Leaks


@situation(
    "orphan",
    pod=({}, "protect", "close"),
    disk=({"volume": 10}, "protect", "close"),
    lease=("lease", "protect", "close"),
    volume=("volume", "protect", "close"),
    cluster=("cluster", "protect"),
    watched=("watched", "protect", "by_hand"),
)
def nothing_claims_it(scene, what):
    world = scene.world
    if what == "lease":
        world.akash.deploy(deposit=10**8, persistent=True)
    elif what == "volume":
        world.runpod.create_volume(10)
    elif what == "cluster":
        world.runpod.create_cluster(2, cost="1")
    else:
        world.runpod.create_pod(cost="1", **{} if what == "watched" else what)
    if what == "watched":
        world.configure(render={"write_key": None})
    world.passes()
    world.skip(31 * MINUTE)


@situation("locked_deposit", alone=(False, "close"), of_a_job=(True, "close"))
def a_deploy_never_got_its_lease(scene, has_job):
    dseq = scene.world.akash.deploy(price=None, age_blocks=600)
    if has_job:
        scene.world.service("app", rentals=[dseq])


@situation("rental.closed")
def a_rule_has_closed_it(scene):
    scene.world.configure(agents={"locked_deposits": "close", "orphan_after": "3m"})
    scene.world.akash.deploy(price=None, age_blocks=600)
    scene.world.run(4 * MINUTE)


@situation(
    "stopped_disk",
    alone=(False, "protect", "close"),
    of_a_job=(True, "collect", "protect", "close"),
)
def a_disk_bills(scene, has_job):
    pod = scene.world.runpod.create_pod(cost="1", volume=10)
    if has_job:
        scene.world.batch("app", rentals=[pod])
    scene.world.passes()
    scene.world.runpod.stop_pod(pod)


@situation("extra_rental", "close", "bind")
def a_service_has_two_pods(scene):
    scene.world.service("app", "render")
    for minutes in (5, 4):
        scene.world.pod("app", cost="1", age_seconds=minutes * MINUTE)


@situation("close_failing", deleted=(0, "by_hand"), stopped=(10, "by_hand"))
def the_provider_refuses_a_close(scene, volume):
    scene.world.batch("app")
    scene.world.pod("app", age_seconds=62 * MINUTE, volume=volume)
    scene.world.runpod.faults.append(Fault("^(POST|DELETE) ", Response(500)))
    scene.world.run(4 * MINUTE)
    return scene.world.runpod.faults.clear


@situation("brake", "release-brake")
def most_leases_are_orphans(scene):
    scene.world.configure(agents={"orphans": "close"})
    for _ in range(3):
        scene.world.akash.deploy(deposit=10**8, age_blocks=600)
    scene.world.inventory("agents", [])


@situation("stale_inventory")
def the_inventory_is_old(scene):
    scene.world.inventory("render", [])
    scene.world.skip(2 * HOUR)


# Losses


@situation(
    "lost",
    own_wallet=({"account": "agents"}, "attempt", "finish"),
    no_snapshot=({"saved": False}, "attempt", "finish"),
    launch=({"launch": {"runpod": POD}}, "resume", "finish"),
    stopped=({"pod": {"volume": 10}}, "resume", "finish"),
    no_room=({"cap_usd": "0.2", "pod": {"age_seconds": 300}}, "raise+attempt", "finish"),
)
def a_service_is_lost(scene, how):
    rental, world = scene.service(**how).rental, scene.world
    if rental.isdecimal():
        world.akash.provider_close(rental)
    else:
        (world.runpod.stop_pod if how.get("pod") == {"volume": 10} else world.runpod.terminate_pod)(
            rental
        )
    world.skip(2 * MINUTE)


@situation("lost")
def an_inventory_id_is_lost(scene):
    scene.world.inventory("agents", [dseq := scene.world.akash.deploy(deposit=10**8)])
    scene.world.passes()
    scene.world.akash.provider_close(dseq)


@situation("lost")
def a_group_is_lost(scene):
    scene.world.akash.add_lease(dseq := scene.world.akash.deploy(deposit=10**8), 300)
    scene.world.skip(MINUTE)
    scene.world.akash.provider_close(dseq, gseq=1)


@situation("rental.lost")
def an_unregistered_lease_is_lost(scene):
    dseq = scene.world.akash.deploy(deposit=10**8)
    scene.world.passes()
    scene.world.akash.provider_close(dseq)


@situation("job.rental_lost")
def one_of_two_is_lost(scene):
    dseqs = [scene.world.akash.deploy(deposit=10**8) for _ in range(2)]
    scene.world.service("app", rentals=dseqs)
    scene.world.passes()
    scene.world.akash.provider_close(dseqs[0])


@situation("job.running")
def a_lost_service_starts_empty(scene):
    scene.world.runpod.terminate_pod(scene.service(saved=False).rental)
    scene.world.passes()
    scene.world.pod("app", cost="1")


@situation("reclaiming", own_wallet=(False, "snapshot"), console=(True, "snapshot", "pause+resume"))
def a_provider_gives_notice(scene, can_launch):
    world, job = scene.world, {}
    if can_launch:
        world.use_console()
        job = {"launch": {"akash": {"sdl": SDL, "max_usd_per_hour": "1"}}}
    world.akash.reclaim(scene.service("agents", **job).rental, DAY)
    world.passes()
    world.run(30)
    if can_launch:
        world.console.on_lease = scene.boot


# Snapshots, restores and agents


@situation(
    "snapshot_failed",
    pause=(("pause", "fails"), "pause", "finish"),
    snapshot=(("snapshot", "fails"), "snapshot", "finish"),
    emptied=(("pause", "empty"), "pause", "pause", "finish"),
)
def a_snapshot_fails(scene, how):
    agent = scene.service()
    agent.flaw = how[1]
    scene.ask(how[0])
    return lambda: setattr(agent, "flaw", None)


@situation("snapshot_failed", "pause", "raise", "finish")
def a_snapshot_fails_before_a_hard_limit(scene):
    scene.env = scene.world.batch("app", snapshot=PATHS)["pod_env"]
    agent = scene.boot(scene.world.pod("app", age_seconds=58 * MINUTE), WORK, flaw="fails")
    scene.world.passes()
    scene.world.run(20)
    return lambda: setattr(agent, "flaw", None)


@situation("cannot_save", "snapshot")
def a_pod_has_no_agent(scene):
    scene.env = scene.world.service("app", "render", snapshot=PATHS)["pod_env"]
    pod = scene.world.pod("app", cost="1")
    scene.world.skip(20 * MINUTE)
    return lambda: (scene.boot(pod, WORK), scene.world.run(1))


@situation("restore_failed", "close")
def a_restore_fails(scene):
    scene.service()
    scene.ask("pause")
    scene.world.runpod.on_start = lambda pod: scene.boot(pod, flaw="restore")
    scene.world.pod("app", cost="1")
    scene.world.passes()
    scene.world.run(3)


@situation("restore_failed", "snapshot")
def a_member_never_comes(scene):
    scene.service()
    scene.ask("pause")
    scene.world.runpod.on_start = None
    pod = scene.world.pod("app", cost="1")
    scene.world.skip(20 * MINUTE)

    def bring_an_agent():
        scene.boot(pod, WORK)
        scene.world.run(1)

    return bring_an_agent


@situation("restore_failed", "pause+attempt", "snapshot")
def a_hook_fails_to_restore(scene):
    hook = scene.world.endpoint(("hooks", "backup"), Backend())
    scene.world.service("app", "render", snapshot={"hook": "backup"})
    scene.world.pod("app", cost="1")
    scene.world.passes()
    scene.ask("pause")
    done, hook.reply = hook.reply, {"state": "failed", "error": "no such backup"}
    scene.world.pod("app", cost="1")
    scene.world.passes()
    scene.world.run(5)
    return lambda: setattr(hook, "reply", done)


@situation(
    "empty_start",
    deleted=({}, "pause+attempt", "snapshot"),
    stopped=({"volume": 10}, "pause+resume", "snapshot"),
)
def a_workload_starts_empty(scene, pod):
    scene.service(pod=pod).start_unrestored(b"fresh install")
    scene.world.run(1)


@situation("job.started_empty", "snapshot")
def a_restart_wipes_what_was_never_saved(scene):
    agent = scene.service(saved=False)
    scene.world.run(1)
    agent.restart()
    agent.data = b""
    scene.world.run(1)
    return lambda: setattr(agent, "data", WORK)


@situation("job.restored")
def a_restart_rolls_back(scene):
    agent = scene.service()
    agent.restart()
    agent.data = b""
    scene.world.run(1)


@situation(
    "job.resume_failed", launch=({"launch": {"runpod": POD}}, "resume"), owner=({}, "attempt")
)
def a_resume_fails(scene, job):
    scene.service(**job)
    scene.ask("pause")
    scene.world.runpod.in_stock = False
    scene.ask("resume", 10)
    scene.world.skip(HOUR)
    scene.world.run(25)
    return lambda: setattr(scene.world.runpod, "in_stock", True)


@situation("silent_agent", "close")
def a_host_goes_dark_and_is_replaced(scene):
    scene.service().alive = False
    scene.world.skip(HOUR)
    scene.world.pod("app", cost="1")
    scene.world.run(1)


@situation("agent_unfit")
def an_agent_complains(scene):
    agent = scene.service(saved=False)
    agent.alive = False
    agent.report(complaints=["RunPod refuses RUNPOD_API_KEY"])


# The guard itself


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
