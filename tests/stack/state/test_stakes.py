"""Promise 1: nothing is erased without warning, and every loss is reported."""

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.cli.driver import logged_in, run
from tests.harness.pods import Agent
from tests.harness.world import DAY, HOUR, MINUTE

gateway = pytest.fixture(logged_in, autouse=True)
PATHS = {"paths": ["/data"]}


def old_pod(world, hours, **more):
    pod = world.runpod.create_pod(cost="0.69", age_seconds=hours * HOUR, **more)
    world.passes()
    return pod


def wait(world, seconds):
    world.skip(seconds - 130)
    world.run(130)


def test_an_old_lease_is_registered_with_no_runtime_and_the_truth(world):
    dseq = world.akash.deploy(deposit=10**9, age_blocks=3 * 24 * 600, persistent=True)
    world.passes()
    said = run(f"register cust-1 --account agents --cap 200 --rental {dseq}").said
    assert "erases all its files, its persistent storage included" in said
    wait(world, 5 * HOUR)
    job = world.job("cust-1")
    assert (job["max_runtime"], job["at_limit"], world.akash.is_billing(dseq)) == (
        None,
        "erase",
        True,
    )


@pytest.mark.parametrize("seen_first", [True, False])
@pytest.mark.parametrize("hours", [5, 3.5, 0.2])
def test_the_default_runtime_spares_a_pod_that_is_older_than_its_job(world, hours, seen_first):
    pod = world.runpod.create_pod(cost="0.69", age_seconds=hours * HOUR)
    if seen_first:
        world.passes()
    world.batch(cap="40", rentals=[pod])
    wait(world, 5 * HOUR)
    assert (world.runpod.is_billing(pod), world.job()["max_runtime"]) == (True, None)
    assert (
        "LEASEGUARD_RUNTIME_SECONDS" not in world.call("POST", "/jobs/render-1/attempts")["pod_env"]
    )
    wait(world, 54 * HOUR)
    assert world.job()["state"] == "budget_exceeded"


@pytest.mark.parametrize("how", ["register render-1 --account render --cap 40", "bind render-1"])
def test_the_default_runtime_spares_a_new_pod_that_a_person_names(world, how):
    if how.startswith("bind"):
        world.batch(cap="40")
    pod = old_pod(world, 0)
    run(f"{how} --rental {pod}")
    wait(world, 5 * HOUR)
    assert world.runpod.is_billing(pod)


def test_the_default_runtime_ends_only_the_pod_that_was_launched_for_the_job(world):
    by_hand = old_pod(world, 1)
    env = world.batch(cap="40", rentals=[by_hand])["pod_env"]
    launched, agent = world.pod(cost="1", age_seconds=4 * HOUR - 200), Agent(world, env, by_hand)
    world.run(3 * MINUTE)
    assert agent.orders["deadline"]["in_seconds"] > 10 * HOUR
    world.run(MINUTE)
    assert (world.runpod.is_billing(by_hand), world.runpod.status(launched)) == (True, None)
    assert (world.job()["state"], world.events("job.budget_exceeded")) == ("running", [])
    assert f"{launched} was deleted, which erased all its files" in world.emails()[-1].body
    assert not world.emails("Resolved")


def test_none_switches_the_default_runtime_off(world):
    assert world.batch(max_runtime="none")["max_runtime"] is None
    pod = world.pod(cost="1")
    wait(world, 5 * HOUR)
    assert world.runpod.is_billing(pod)


def test_a_rental_that_has_used_up_a_limit_is_named_only_with_discard(world):
    pod = old_pod(world, 5, volume=10)
    body = {"account": "render", "kind": "batch", "cap_usd": "3", "rentals": [pod]}
    refusal = world.api.put("/v1/jobs/late", json=body)
    assert refusal.status_code == 409
    assert "$3.46 of its cap of $3.00" in refusal.text
    assert "erases its container disk" in refusal.text
    world.call("PUT", "/jobs/late", body | {"discard": True})
    world.run(10)
    assert world.runpod.status(pod) == "EXITED"


def test_a_rental_past_its_limit_is_left_running_if_no_read_had_shown_it(world):
    world.runpod.faults.append(Fault("GET", Response(400), times=1))
    pod = world.runpod.create_pod(cost="0.69", age_seconds=5 * HOUR)
    world.batch(cap="3", rentals=[pod])
    world.run(3 * MINUTE)
    assert (world.runpod.is_billing(pod), world.status()["rentals"][0]["job"]) == (True, None)
    assert "under no limit" in world.emails("URGENT: rental refused")[0].body


@pytest.mark.parametrize(("volume", "at_limit"), [(0, "erase"), (10, "stop")])
def test_the_answer_the_warning_and_the_notice_all_say_what_goes(world, volume, at_limit):
    assert "erases all its files" in world.batch(cap="10")["at_stake"]
    pod = world.pod(age_seconds=10 * MINUTE, volume=volume)
    world.run(MINUTE + 5)
    assert world.job()["at_limit"] == at_limit
    world.run(2 * MINUTE)
    (warning,), (notice,) = world.emails("near limit"), world.emails("budget exceeded")
    if volume:
        assert "stopped, which keeps its volume disk and erases its container disk" in warning.body
        assert f"{pod} was stopped, which kept its volume disk" in notice.body
    else:
        assert f"{pod} will be deleted, which erases all its files" in warning.body
        assert f"{pod} was deleted, which erased all its files" in notice.body
        assert not any(word in warning.body + notice.body for word in ("stop", "resume"))


def test_a_service_runs_on_past_its_cap_funded_and_pages(world):
    world.configure(agents={"top_up": {"daily_limit_usd": 100}})
    world.passes()
    assert "you are paged" in world.service(cap_usd="1")["at_stake"]
    dseq = world.akash.deploy(deposit=1_100_000, persistent=True)
    assert world.call("PATCH", "/jobs/agent-1", {"rentals": [dseq]})["at_limit"] == "page"
    world.run(2 * MINUTE)
    wait(world, 85 * MINUTE)
    assert "you are paged" in world.emails("near limit")[0].body
    wait(world, 2 * HOUR)
    job = world.job("agent-1")
    assert (job["at_limit"], job["health"], world.akash.is_billing(dseq)) == (
        "page",
        "at_risk",
        True,
    )
    assert "It costs $0.60 an hour" in world.emails("URGENT: over limit")[0].body
    assert not world.emails("Resolved: near limit")

    assert "persistent storage included" in run("amend agent-1 --limit-wins", 4).said
    run("amend agent-1 --limit-wins --yes")
    world.run(MINUTE)
    assert not world.akash.is_open(dseq)


def test_a_service_on_runpod_is_stopped_only_where_that_keeps_its_disk(world):
    jobs = {
        name: world.service(name, "render", cap_usd="1")["pod_env"] for name in ("disk", "bare")
    }
    disk, bare = world.pod("disk", volume=10), world.pod("bare")
    agent = Agent(world, jobs["bare"], bare)
    world.run(4 * MINUTE)
    assert (world.runpod.status(disk), world.runpod.is_billing(bare)) == ("EXITED", True)
    assert agent.orders["deadline"]["in_seconds"] is None
    assert "LEASEGUARD_BUDGET_USD" not in jobs["bare"]


def test_a_tenants_service_must_be_allowed_to_end(world):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "100"})
    body = {"account": "agents", "kind": "service", "cap_usd": "5", "tenant": "acme"}
    refusal = world.api.put("/v1/jobs/agent-1", json=body)
    assert (refusal.status_code, "limit_wins" in refusal.text) == (422, True)


@pytest.mark.parametrize("first", ["ReconcileLeases", "PollEscrow"])
def test_credit_that_runs_out_is_a_loss_and_stays_a_finding(world, first):
    pod = world.runpod.create_pod(cost="6", name="trainer", volume=10)
    disk = world.runpod.create_pod(status="EXITED", volume=10)
    world.runpod.set_balance(2)
    world.passes()
    assert all(id_ in world.emails("low runway")[0].body for id_ in (pod, disk))
    world.skip(40 * MINUTE)
    world.invoke(first)
    world.run(2 * MINUTE)
    (notice,) = world.emails("URGENT: rental lost")
    assert all(
        words in notice.body for words in (pod, disk, "out of credit", "volume disk included")
    )
    assert not world.emails("Resolved")
    assert "has run out" in run("status", 1).said


def test_credit_that_ran_out_unseen_is_not_resolved_by_more(world):
    world.runpod.create_pod(cost="6")
    world.runpod.set_balance(2)
    world.passes()
    world.skip(HOUR)
    world.runpod.set_balance(100)
    world.run(2 * MINUTE)
    assert (len(world.emails("Lapsed")), world.emails("Resolved")) == (1, [])


def test_a_shortfall_is_not_resolved_by_the_death_of_its_lease(world):
    world.configure(agents={"top_up": {"to": "48h"}})
    world.akash.set_wallet(0)
    world.service(rentals=[world.akash.deploy(deposit=200_000)])
    world.run(2 * MINUTE)
    assert world.findings("shortfall")
    wait(world, HOUR)
    assert (world.findings("shortfall"), world.emails("Resolved")) == ([], [])


def test_a_reclaim_that_comes_true_is_not_resolved(world):
    dseq = world.akash.deploy(deposit=10**8)
    world.akash.reclaim(dseq, 600)
    world.passes()
    world.skip(700)
    world.akash.provider_close(dseq)
    world.run(2 * MINUTE)
    assert (world.findings("reclaiming"), world.emails("Resolved")) == ([], [])


@pytest.mark.parametrize("saved", [True, False])
def test_a_loss_and_its_resume_give_the_age_of_the_snapshot(world, saved):
    dseq = world.akash.deploy(deposit=10**9, persistent=True)
    env = world.service(rentals=[dseq], snapshot=PATHS)["pod_env"]
    Agent(world, env, dseq)
    world.passes()
    if saved:
        run("snapshot agent-1")
    world.skip(20 * DAY)
    world.akash.provider_close(dseq)
    world.run(MINUTE + 5)
    words = "20 days old" if saved else "here is no snapshot"
    assert all(each in world.emails("lost")[-1].body for each in (words, "erased all its files"))

    before = len(world.emails())
    assert "waits for a rental from you" in run("resume agent-1").said
    env, new = (
        world.call("POST", "/jobs/agent-1/attempts")["pod_env"],
        world.akash.deploy(deposit=10**9),
    )
    world.call("PATCH", "/jobs/agent-1", {"rentals": [new]})
    Agent(world, env, new, b"")
    world.run(2 * MINUTE)
    assert world.job("agent-1")["state"] == "running"
    assert [email for email in world.emails()[before:] if words in email.body]
    assert not world.emails("Resolved")


def test_protect_says_that_limits_still_apply_and_how_to_lift_them(world):
    world.batch(cap="2")
    pod = world.pod()
    world.passes()
    said = run(f"protect render/{pod} --note mine").said
    assert all(words in said for words in ("still apply", "erases all its files"))
    for command in said.split("`")[1::2][::-1]:
        run(command.removeprefix("leaseguard "))
    world.run(5 * MINUTE)
    assert world.runpod.is_billing(pod)


@pytest.mark.parametrize("by_provider", [True, False])
def test_the_loss_of_one_group_is_a_loss(world, by_provider):
    dseq = world.akash.deploy(deposit=10**8)
    world.akash.add_lease(dseq, 300)
    world.service(rentals=[dseq])
    world.run(MINUTE)
    (world.akash.provider_close if by_provider else world.akash.owner_close_lease)(dseq, gseq=1)
    world.run(MINUTE + 5)
    assert world.job("agent-1")["health"] == ("at_risk" if by_provider else "ok")
    told = [email.body for email in world.emails("URGENT: lost")]
    assert ["has lost group 1" in body and "erased" in body for body in told] == [
        True
    ] * by_provider


def test_a_rule_says_what_it_will_erase_before_it_does(world):
    world.configure(agents={"orphans": "close"})
    ours = [world.akash.deploy(deposit=10**8) for _ in range(3)]
    world.akash.deploy(deposit=10**8, age_blocks=600, persistent=True)
    world.inventory("agents", ours)
    world.passes()
    assert "its persistent storage included" in world.emails("orphan")[0].body


def test_each_pod_has_its_own_runtime_and_a_resume_starts_them_all(world):
    env = world.batch(max_runtime="1h")["pod_env"]
    old, young = (world.pod(cost="1", age_seconds=n * MINUTE, volume=10) for n in (58, 54))
    agent = Agent(world, env, young)
    world.run(3 * MINUTE)
    assert (world.runpod.status(old), world.job()["state"]) == ("EXITED", "running")
    assert 3 * MINUTE < agent.orders["deadline"]["in_seconds"] < 4 * MINUTE
    world.run(4 * MINUTE)
    run("extend render-1 2h")
    run("resume render-1")
    assert [world.runpod.is_billing(pod) for pod in (old, young)] == [True, True]


def test_a_runtime_spares_a_replacement_that_no_pass_has_seen(world):
    world.batch(cap="1000")
    old = world.pod(cost="1", age_seconds=4 * HOUR - 100)
    world.run(65)
    world.runpod.terminate_pod(old)
    new = world.pod(cost="1")
    world.call("PATCH", "/jobs/render-1", {"rentals": [new]})
    world.run(2 * MINUTE)
    assert (world.runpod.is_billing(new), world.job()["state"]) == (True, "running")


def test_a_runtime_leaves_a_stopped_pod_alone(world):
    world.batch(max_runtime="5m")
    stopped = world.pod(cost="1")
    world.runpod.stop_pod(stopped)
    world.pod(cost="1")
    world.run(6 * MINUTE)
    assert (world.runpod.pod_ids(), world.job()["state"]) == ([stopped], "budget_exceeded")
