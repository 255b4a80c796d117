"""Findings on a RunPod account."""

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import DAY, HOUR, MINUTE


def render(world):
    return world.status()["accounts"][1]


def use_key(world, key):
    world.secrets |= {"RUNPOD_READ_KEY": key, "RUNPOD_WRITE_KEY": key}
    world.configure()


def test_spend_that_no_rental_explains(world):
    world.runpod.set_serverless_rate(9)
    world.passes()
    assert "$9.00 an hour" in world.emails("unexplained spend")[0].body
    assert render(world)["rate_usd_per_hour"] == "9.00"

    world.configure(render={"other_usd_per_hour": 10})
    world.passes()
    assert not world.findings()


def test_a_pod_that_starts_between_two_reads_is_not_unexplained(world):
    world.runpod.faults.append(Fault("/account/limits", before=world.pod, times=1))
    world.passes()
    assert not world.findings()


def test_stopped_disks_are_shown_and_never_deleted(world):
    pods = [world.runpod.create_pod(status="EXITED", volume=100, cost="2") for _ in range(20)]
    world.passes()
    assert (len(world.findings("stopped_disk")), world.emails()) == (20, [])
    for _ in range(2):
        world.skip(3 * DAY)
        world.passes()
    (email,) = world.emails("stopped disk")
    assert "$400.00 a month" in email.body
    assert sorted(world.runpod.pod_ids()) == sorted(pods)


def test_low_credit_names_the_pods_whose_data_is_at_stake(world):
    doomed = world.runpod.create_pod(cost="6", name="trainer")
    safe = world.runpod.create_pod(cost="6", network_volume=world.runpod.create_volume(10))
    world.runpod.set_balance(6)
    world.passes()
    (email,) = world.emails()
    assert "URGENT" in email.subject
    assert "30 minutes left" in email.body
    assert f'{doomed} ("trainer") will be deleted, which erases all its files' in email.body
    assert (
        f'{safe} ("pod") will be stopped, which keeps its network volume and erases' in email.body
    )
    assert '("data") will be at risk of deletion' in email.body


@pytest.mark.parametrize("kind", ["postpaid", "organization"])
def test_accounts_without_credit_have_no_runway(world, kind):
    world.runpod.postpaid = True
    world.runpod.organization = kind == "organization"
    world.runpod.has_billing_account = kind != "organization"
    world.runpod.set_balance(0)
    world.runpod.create_pod()
    world.passes()
    assert (world.findings(), render(world)["runway_seconds"]) == ([], None)


def test_a_key_that_cannot_read_funds_still_watches_pods_and_says_so(world):
    world.runpod.add_key("narrow", {"pods:read", "volumes:read"})
    use_key(world, "narrow")
    world.batch()
    world.pod()
    world.passes()
    assert (world.job()["state"], render(world)["balance_usd"]) == ("running", None)
    assert "billing:read" in world.emails("unreadable")[0].body


def test_an_expired_key_is_unreadable_at_once(world):
    world.batch()
    world.pod()
    world.passes()
    world.runpod.expire_key(world.secrets["RUNPOD_READ_KEY"])
    world.run(MINUTE + 5)
    assert (world.job()["state"], world.job()["health"]) == ("running", "unknown")
    assert "expired" in world.emails("unreadable")[0].body


def test_another_accounts_key_proves_no_loss_and_no_close(world):
    world.batch("calm", cap="1000")
    world.batch("due")
    world.pod("calm")
    due = world.pod("due", age_seconds=61 * MINUTE)
    world.passes()
    original = dict(world.secrets)
    world.runpod.add_foreign_key("foreign")
    use_key(world, "foreign")
    world.run(4 * MINUTE)

    assert (world.job("calm")["state"], world.job("calm")["health"]) == ("running", "unknown")
    assert world.job("due")["state"] == "closing"
    assert "another account" in world.emails("unreadable")[0].body

    world.secrets = original
    world.configure()
    world.run(2 * MINUTE)
    assert (world.job("calm")["health"], world.runpod.status(due)) == ("ok", None)


@pytest.mark.parametrize("witness", ["another pod", "billing history"])
def test_a_renewed_key_proves_absence_once_it_is_shown_to_be_the_same_account(world, witness):
    world.batch(cap="1000")
    pod = world.pod(cost="1", age_seconds=3 * HOUR if witness == "billing history" else 0)
    if witness == "another pod":
        world.runpod.create_pod()
    world.passes()
    world.runpod.terminate_pod(pod)
    world.runpod.add_key("renewed")
    use_key(world, "renewed")
    world.passes()
    assert world.job()["state"] == "lost"


def test_a_pod_missing_from_the_list_is_asked_for_directly(world):
    world.batch()
    pod = world.pod()
    world.passes()
    world.runpod.hidden_from_list.add(pod)
    world.run(MINUTE)
    assert world.job()["state"] == "running"

    world.runpod.faults.append(Fault(f"/pods/{pod}", Response(404, {"detail": "no such route"})))
    world.run(MINUTE)
    assert (world.job()["state"], world.job()["health"]) == ("running", "unknown")


@pytest.mark.parametrize("volume", [0, 10])
def test_a_stale_list_does_not_revive_a_closed_pod(world, volume):
    world.batch()
    world.pod(age_seconds=61 * MINUTE, volume=volume)
    world.runpod.freeze_list()
    world.run(4 * MINUTE)
    assert world.job()["state"] == "budget_exceeded"
    assert len(world.events("job.running")) == 1


def test_a_batch_that_deletes_its_own_pod_is_lost_at_once_and_a_finding_later(world):
    world.batch()
    pod = world.pod()
    world.passes()
    world.runpod.terminate_pod(pod)
    world.run(MINUTE)
    assert (len(world.events("job.lost")), world.findings()) == (1, [])
    world.skip(5 * MINUTE)
    world.passes()
    assert world.findings("lost")[0]["job"] == "render-1"


def test_a_job_that_never_launches_is_lost_only_after_a_good_read(world):
    world.batch()
    world.runpod.faults.append(Fault("", Response(503, {})))
    world.skip(HOUR)
    world.passes()
    assert world.job()["state"] == "admitted"
    world.runpod.faults.clear()
    world.passes()
    assert world.job()["state"] == "lost"


def test_a_queued_pod_belongs_to_its_job_when_it_starts_hours_later(world):
    queued = world.runpod.queue_pod()
    world.batch(rentals=[queued])
    world.passes()
    world.skip(5 * HOUR)
    world.passes()
    assert world.job()["state"] == "admitted"

    pod = world.runpod.deploy_queued(queued)
    world.passes()
    assert (world.job()["state"], world.job()["rentals"]) == ("running", [queued, pod])


def test_orphans_include_queued_pods_and_spare_protected_names(world):
    world.configure(render={"protect": ["infra-*"]})
    stray = {world.runpod.create_pod(), world.runpod.queue_pod()}
    volume = world.runpod.create_volume(50)
    world.runpod.create_pod(name="infra-db", network_volume=world.runpod.create_volume(50))
    world.inventory("render", [])
    world.passes()
    world.skip(31 * MINUTE)
    world.passes()
    assert {finding["rental"] for finding in world.findings("orphan")} == stray
    assert [finding["rental"] for finding in world.findings("unmounted_volume")] == [volume]


def test_a_pod_with_no_price_is_never_free(world):
    world.batch()
    world.pod(cost=None)
    world.passes()
    assert world.findings("unpriced")[0]["urgent"]
    assert world.job()["spent_usd"] is None


def test_neither_reading_pass_calls_runpod_while_it_has_asked_to_wait(world):
    world.passes()
    world.runpod.requests.clear()
    too_many = Response(429, {"detail": "slow down"}, {"Retry-After": "200"})
    world.runpod.faults.append(Fault("", too_many, times=1))
    world.invoke("PollEscrow")
    world.run(3 * MINUTE + 5)
    assert (len(world.runpod.requests), render(world)["readable"]) == (1, False)
    world.run(MINUTE)
    assert render(world)["readable"]


def test_an_organizations_serverless_spend_is_found_from_its_bill_and_is_unknown_till_then(world):
    world.runpod.organization = True
    world.runpod.set_serverless_rate("1.80")
    world.passes()
    assert world.status()["accounts"][1]["rate_usd_per_hour"] is None
    world.skip(12 * HOUR)
    world.passes()
    assert world.status()["accounts"][1]["rate_usd_per_hour"] == "1.80"
    assert "$1.80 an hour" in world.findings("unexplained_spend")[0]["message"]


def test_a_list_that_comes_back_empty_is_no_unexplained_spend(world):
    pod = world.runpod.create_pod()
    world.passes()
    world.runpod.hidden_from_list.add(pod)
    world.run(3 * MINUTE)
    assert world.emails() == []
