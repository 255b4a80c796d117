"""Money stays reserved for an allowed retry until it starts or expires."""

import pytest

from tests.harness.world import MINUTE


def other_job_is_admitted(world):
    body = {"account": "render", "kind": "batch", "tenant": "acme", "cap_usd": "40"}
    return world.api.put("/v1/jobs/other", json=body).is_success


@pytest.fixture
def failed_pod(world):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "50"})
    world.batch(tenant="acme")
    pod = world.pod()
    world.passes()
    world.skip(10)
    world.runpod.terminate_pod(pod)


@pytest.mark.usefixtures("failed_pod")
@pytest.mark.parametrize("loss_is_seen_first", [True, False])
def test_no_other_job_is_admitted_with_the_money_of_a_retry(world, loss_is_seen_first):
    if loss_is_seen_first:
        world.passes()
    world.call("POST", "/jobs/render-1/attempts")
    world.passes()
    assert (world.job()["state"], other_job_is_admitted(world)) == ("lost", False)

    world.skip(31 * MINUTE)
    world.passes()
    assert (len(world.events("job.attempt_lapsed")), other_job_is_admitted(world)) == (1, True)


@pytest.mark.usefixtures("failed_pod")
def test_a_retry_is_refused_once_another_job_has_its_money(world):
    world.passes()
    assert other_job_is_admitted(world)
    assert world.api.post("/v1/jobs/render-1/attempts").status_code == 409


@pytest.mark.usefixtures("failed_pod")
def test_a_retry_that_has_run_reserves_nothing_more(world):
    world.call("POST", "/jobs/render-1/attempts")
    retry = world.pod()
    world.passes()
    world.runpod.terminate_pod(retry)
    world.passes()
    assert other_job_is_admitted(world)


def test_an_earlier_pod_that_is_seen_late_is_not_taken_for_the_retry(world):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "50"})
    world.batch(tenant="acme")
    earlier = world.pod()
    world.skip(10)
    world.call("POST", "/jobs/render-1/attempts")
    world.passes()
    world.runpod.terminate_pod(earlier)
    world.passes()
    assert (world.job()["state"], other_job_is_admitted(world)) == ("lost", False)


def test_a_job_that_was_never_retried_reserves_nothing_at_rest(world):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "50"})
    world.batch(tenant="acme")
    world.pod(status="EXITED", volume=10)
    world.passes()
    assert (world.job()["state"], other_job_is_admitted(world)) == ("lost", True)
