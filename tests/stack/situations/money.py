"""Situations in which money runs out, reaches a limit, or leaks."""

from leaseguard.model.times import utcnow
from leaseguard.providers.akash.console.runtime_limits import RuntimeLimit
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import DAY, HOUR, MINUTE
from tests.stack.money.test_settlement import await_the_bill, ends_unseen
from tests.stack.situations.scene import situation
from tests.stack.state.test_resume import POD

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
def a_grant_is_expiring(scene):
    scene.world.akash.grant_close(scene.world.address, expires_in=3 * DAY)


@situation("cannot_close")
def a_grant_is_missing(scene):
    scene.world.akash.revoke(scene.world.address, "close")


@situation("cannot_close")
def the_write_key_has_expired(scene):
    scene.world.runpod.expire_key(scene.world.secrets["RUNPOD_WRITE_KEY"])


@situation("uncertain_spend", "finish")
def pods_ended_in_an_outage(scene):
    scene.world.batch("app", cap="20")
    pods = [scene.world.pod("app", cost="2", volume=10) for _ in range(10)]
    scene.world.passes()
    for pod in pods[1:]:
        scene.world.runpod.stop_pod(pod)
    scene.world.skip(2 * HOUR)


@situation("relaunching", "raise")
def a_loop_relaunches_it(scene):
    scene.world.batch("app", cap="5")
    for age in (7 * MINUTE, 0, 0):
        scene.world.pod("app", age_seconds=age)
        scene.world.run(MINUTE + 5)


@situation("low_gas", "by_hand")
def gas_is_low(scene):
    scene.world.akash.set_wallet(100_000, "uakt", owner=scene.world.address)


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
    cap=({"cap_usd": "1"}, "raise"),
    runtime=({"max_runtime": "1h"}, "extend"),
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
    scene.world.runpod.has_audit_log = False
    ends_unseen(scene.world, ran=10 * MINUTE, blind=40 * MINUTE)
    scene.world.passes()
    await_the_bill(scene.world)


@situation("rental.refused")
def a_used_up_pod_is_named_unseen(scene):
    scene.world.runpod.faults.append(Fault("GET", Response(400), times=1))
    scene.world.batch(
        "app", cap="1", rentals=[scene.world.runpod.create_pod(cost="1", age_seconds=DAY)]
    )


@situation("rental.left_running")
def a_finish_misses_a_pod_with_state(scene):
    scene.world.batch("app", snapshot={"paths": ["/data"]})
    scene.world.pod("app", age_seconds=30)
    scene.world.runpod.faults.append(Fault("GET", Response(400), times=1))
    scene.world.call("POST", "/jobs/app/finish", {})


@situation("rental.unknown", "bind")
def a_name_is_given_for_an_id(scene):
    scene.world.runpod.create_pod(name="trainer", cost="1")
    scene.world.batch("app", rentals=["trainer"])
    scene.world.skip(3 * MINUTE)


# Leaks


@situation(
    "orphan",
    pod=({"boots": False}, "protect", "close"),
    in_use=({}, "protect"),
    disk=({"volume": 10}, "protect", "close"),
    lease=("lease", "protect", "close"),
    cluster=("cluster", "protect"),
    watched=("watched", "protect", "by_hand"),
)
def nothing_claims_it(scene, what):
    world = scene.world
    world.batch("launcher")
    world.batch("deployer", account="agents")
    if what == "lease":
        world.akash.deploy(deposit=10**8, persistent=True)
    elif what == "cluster":
        world.runpod.create_cluster(2, cost="1")
    else:
        world.runpod.create_pod(cost="1", **{"volume": 10} if what == "watched" else what)
    for job in ("launcher", "deployer"):
        world.call("POST", f"/jobs/{job}/finish")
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
    scene.world.passes()
    scene.world.skip(3 * DAY)


@situation("unmounted_volume", "protect", "close")
def a_volume_is_forgotten(scene):
    scene.world.runpod.create_volume(10)
    scene.world.passes()
    scene.world.skip(7 * DAY)


@situation("stopped_disk", "release", "protect", "close")
def a_disk_bills_that_a_resume_would_not_start(scene):
    pods = [scene.world.runpod.create_pod(cost="1", volume=size) for size in (10, 0)]
    scene.world.batch("app", rentals=pods)
    scene.world.passes()
    scene.world.runpod.stop_pod(pods[0])
    scene.world.passes()
    scene.world.runpod.terminate_pod(pods[1])
    scene.world.passes()
    scene.world.skip(3 * DAY)


@situation("extra_rental", disk=(10, "close", "bind"), in_use=(0, "bind"))
def a_service_has_two_pods(scene, volume):
    scene.world.service("app", "render")
    for minutes in (5, 4):
        scene.world.pod("app", cost="1", volume=volume, age_seconds=minutes * MINUTE)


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


@situation("job.over_cap")
def a_pod_is_first_seen_past_the_cap(scene):
    scene.world.batch("app")
    scene.world.pod("app", age_seconds=65 * MINUTE)


@situation("early_close", "snapshot")
def console_will_not_move_its_limit(scene):
    world = scene.world
    world.use_console()
    agent = scene.service("agents", max_runtime="3h", limit_wins=True)
    limit = RuntimeLimit(account="agents", dseq=agent.rental, since=utcnow(), hours=2)
    world.deployment.stack.guard.table.save(limit)
    world.console.faults.append(Fault("deployment-settings", Response(500)))
