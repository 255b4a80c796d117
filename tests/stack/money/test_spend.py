"""Layer 4: the provider's own figures."""

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import DAY, HOUR, MINUTE


def watch(world, minutes):
    for _ in range(minutes // 5):
        world.skip(5 * MINUTE)
        world.invoke("WatchSpend")
    world.run(0)


def levels(world):
    return [email.subject.split()[-2] for email in world.emails("has spent")]


def test_fifty_dollars_to_email_and_two_hundred_to_slack_once_each(world):
    world.disabled = set(world.deployment.stack.scheduled)
    del world.settings["accounts"]["agents"]
    world.configure()
    pod = world.runpod.create_pod(name="runaway", cost="48", age_seconds=50 * MINUTE)
    world.runpod.create_pod(name="small", cost="0.2")
    watch(world, 10)
    assert levels(world) == []
    watch(world, 5)
    assert (levels(world), world.slack_texts()) == (["$50.00"], [])
    assert f'$52.00  Pod {pod} ("runaway")' in world.emails()[0].body

    world.skip(3 * HOUR)
    watch(world, 20)
    assert (levels(world), len(world.slack_texts())) == (["$50.00", "$200.00"], 1)
    assert not {"GetItem", "Query", "PutItem"} & world.deployment.operations().keys()

    world.skip(DAY - 11 * HOUR)
    watch(world, 5)
    assert levels(world)[2:] == ["$50.00"]


def test_pods_that_are_gone_count_before_their_history_is_posted(world):
    world.disabled = set(world.deployment.stack.scheduled)
    world.runpod.history_lag_seconds = 7 * HOUR
    for _ in range(3):
        pod = world.runpod.create_pod(cost="72")
        watch(world, 15)
        world.runpod.terminate_pod(pod)
    assert "has spent $54.00" in world.emails("has spent")[0].body


def test_history_covers_what_no_sample_saw(world):
    world.runpod.terminate_pod(world.runpod.create_pod(cost="30", age_seconds=2 * HOUR))
    world.skip(3 * HOUR)
    world.runpod.faults.append(Fault("/v2/pods", Response(500, {})))
    world.invoke("WatchSpend")
    assert "has spent $60.00" in world.emails("has spent")[0].body


def test_spend_that_is_no_pod_counts_by_its_rate_even_with_no_history(world):
    world.disabled = set(world.deployment.stack.scheduled)
    world.runpod.faults.append(Fault("/v2/billing$", Response(403, {"detail": "billing:read"})))
    world.runpod.set_serverless_rate(72)
    watch(world, 50)
    assert "serverless" in world.emails("has spent")[0].body


def test_on_akash_the_chain_is_the_bill_and_only_today_counts(world):
    world.disabled = set(world.deployment.stack.scheduled)
    # This has spent $27 since midnight.
    world.akash.deploy(deposit=10**10, price=5000, age_blocks=60_000)
    brief = world.akash.deploy(deposit=10**9, price=300_000)
    watch(world, 5)
    assert levels(world) == []
    world.skip(4 * MINUTE)
    world.akash.owner_close(brief)
    world.skip(MINUTE)
    world.invoke("WatchSpend")
    assert "agents has spent $54.50" in world.emails("has spent")[0].body


def test_overlapping_runs_send_one_alert(world):
    del world.settings["accounts"]["agents"]
    world.configure()
    world.runpod.create_pod(cost="48", age_seconds=2 * HOUR)
    world.deployment.before_call = lambda _, call, __: (
        call == "Publish" and world.invoke("WatchSpend")
    )
    world.invoke("WatchSpend")
    assert levels(world) == ["$50.00"]


def test_a_pod_that_earlier_samples_missed_counts_from_its_own_start(world):
    world.runpod.history_lag_seconds = 7 * HOUR
    pod = world.runpod.create_pod(cost="48", age_seconds=HOUR)
    world.runpod.hidden_from_list.add(pod)
    world.invoke("WatchSpend")
    world.runpod.hidden_from_list.clear()
    world.skip(5 * MINUTE)
    world.invoke("WatchSpend")
    assert "has spent $52.00" in world.emails("has spent")[0].body


def test_a_run_just_after_an_alert_is_not_skipped(world):
    world.disabled = set(world.deployment.stack.scheduled)
    world.runpod.create_pod(cost="6", age_seconds=8.5 * HOUR)
    world.invoke("WatchSpend")
    assert levels(world) == ["$50.00"]
    world.runpod.create_pod(cost="30", age_seconds=8.5 * HOUR)
    world.skip(5)
    world.invoke("WatchSpend")
    assert levels(world) == ["$50.00", "$200.00"]


def test_a_damaged_note_of_the_day_stops_no_alert(world):
    world.deployment.stack.guard.notes.write("spend/render.json", "{]", None)
    world.runpod.create_pod(cost="48", age_seconds=2 * HOUR)
    watch(world, 5)
    assert levels(world) == ["$50.00"]
