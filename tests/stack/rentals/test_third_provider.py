"""A new provider is guarded once its folder is added, with no other change."""

import pytest

from tests.cli.driver import logged_in, run
from tests.harness.pods import Agent
from tests.harness.world import MINUTE
from tests.providers import awkward
from tests.stack.interfaces.test_cli_deploying import doctor, push, stored  # noqa: F401

gateway = pytest.fixture(logged_in, autouse=True)


@pytest.fixture
def cloud(world, push):  # noqa: F811
    cloud = world.cleanup.enter_context(awkward.installed())
    world.settings["accounts"] = {"odd": cloud.settings()}
    world.provider_of = lambda _: cloud
    world.secrets |= awkward.SECRETS
    assert "+ accounts.odd.admin_token = (a secret)" in push("--yes").out
    return cloud


def test_a_push_keeps_its_secrets_apart_and_check_and_doctor_read_it(world, cloud):
    machine = cloud.create()
    assert {"/read/accounts.odd.token", "/write/accounts.odd.admin_token"} <= stored(world)[
        1
    ].keys()
    (shown,) = run("check --json").json["rentals"]
    assert (shown["id"], shown["kind"], shown["rate_usd_per_hour"]) == (machine, "machine", "48.00")

    world.passes()
    assert (doctor(0, "--no-alert"), world.findings()) == ({}, [])
    assert world.api.get("/").is_success


def test_a_job_of_several_machines_stops_within_its_cap_at_the_providers_pace(world, cloud):
    env = world.batch(account="odd")["pod_env"]
    machines = [cloud.create("12", age_seconds=55 * MINUTE, env=env) for _ in range(4)]
    world.run(9 * MINUTE)
    assert world.job()["state"] == "budget_exceeded"
    assert 49.5 < sum(map(cloud.cost_of, machines)) <= 50
    assert abs(float(world.job()["spent_usd"]) - sum(map(cloud.cost_of, machines))) < 0.02
    assert not world.events("job.close_failed")


def test_a_bad_key_proves_no_loss(world, cloud):
    world.service("app", "odd", rentals=[cloud.create()])
    world.passes()
    cloud.tokens.clear()
    world.run(15 * MINUTE)
    assert world.job("app")["state"] == "running"
    assert {each["kind"] for each in world.findings()} == {"unreadable", "cannot_close"}


def test_a_pause_and_a_resume_give_a_new_machine_the_same_bytes(world, cloud):
    first = cloud.create()
    terms = {"snapshot": {"paths": ["/data"]}, "launch": {"awkward": {"usd_per_hour": "2"}}}
    Agent(world, world.service("app", "odd", rentals=[first], **terms)["pod_env"], first, b"work")
    world.passes()
    world.call("POST", "/jobs/app/pause")
    world.run(30)
    assert (world.job("app")["state"], cloud.is_billing(first)) == ("paused", False)

    world.call("POST", "/jobs/app/resume")
    world.run(5)
    (second,) = filter(cloud.is_billing, cloud.machines)
    agent = Agent(world, cloud.machines[second]["env"], second, b"")
    world.run(30)
    assert (world.job("app")["state"], agent.data) == ("running", b"work")
