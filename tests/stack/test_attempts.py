"""A retry that the guard has allowed keeps its money, until it starts or its time is up."""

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
