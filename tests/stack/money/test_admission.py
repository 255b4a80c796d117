"""Layer 1: quotes, and the tenant's monthly cap."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.harness.world import DAY, HOUR, MINUTE, new_world

RENDER = {
    "account": "render",
    "work": {"samples": 100, "tiles": 4, "frames": 9},
    "signature": {"blender": "4.2", "bounces": 8},
    "gpu": "NVIDIA GeForce RTX 4090",
    "rate_usd_per_hour": "10",
    "fallback_seconds_per_unit": "1",
    "startup_seconds": 0,
}


def quote(world, **changes):
    return world.call("POST", "/quotes", RENDER | changes)


def admit(world, job="render-1", **fields):
    return world.api.put(f"/v1/jobs/{job}", json={"account": "render", "kind": "batch", **fields})


def tenant(world, cap="100", **terms):
    return world.api.put("/v1/tenants/acme", json={"monthly_cap_usd": cap, **terms})


def books(world, **query):
    return world.call("GET", "/tenants/acme", **query)


def test_a_quote_shows_its_arithmetic_and_sets_the_default_cap(world):
    quoted = quote(world)
    assert (quoted["base_usd"], quoted["estimate_usd"], quoted["based_on_jobs"]) == (
        "10.00",
        "12.00",
        0,
    )
    assert quoted["arithmetic"][0] == "100 samples x 4 tiles x 9 frames = 3600 units"
    assert admit(world, quote=quoted["id"]).json()["cap_usd"] == "14.40"


def test_the_price_comes_from_the_catalogue_unless_it_is_given(world):
    price = world.runpod.gpu_prices[RENDER["gpu"]]
    assert Decimal(
        quote(world, rate_usd_per_hour=None, gpu_count=2)["rate_usd_per_hour"]
    ) == 2 * Decimal(price)
    unknown = world.api.post("/v1/quotes", json=RENDER | {"gpu": "4090", "rate_usd_per_hour": None})
    assert (unknown.status_code, RENDER["gpu"] in unknown.text) == (422, True)


def test_with_no_history_and_no_fallback_it_does_not_guess(world):
    answer = world.api.post("/v1/quotes", json=RENDER | {"fallback_seconds_per_unit": None})
    assert (answer.status_code, "nothing to estimate from" in answer.text) == (409, True)


def test_a_quote_is_confirmed_once_and_before_it_expires(world):
    used, late = quote(world)["id"], quote(world)["id"]
    assert [admit(world, job, quote=used).status_code for job in "aab"] == [201, 200, 409]
    world.skip(HOUR + 1)
    assert "expired" in admit(world, "c", quote=late).text


def test_an_estimate_above_the_tenants_cap_is_refused_with_the_numbers(world):
    tenant(world, "30", require_quote=True)
    assert "requires one" in admit(world, tenant="acme", cap_usd="1").text
    first, second, third = (quote(world)["id"] for _ in range(3))
    admit(world, "a", tenant="acme", quote=first)
    admit(world, "b", tenant="acme", quote=second)
    refusal = admit(world, "c", tenant="acme", quote=third)
    assert refusal.status_code == 409
    assert "estimate is $12.00, and tenant acme has $1.20 left of its $30.00" in refusal.text
    assert world.api.get("/v1/jobs/c").status_code == 404
    assert world.api.post("/v1/quotes", json=RENDER | {"tenant": "acme"}).status_code == 409


def test_an_estimate_longer_than_the_runtime_is_refused(world):
    ninety_minutes = quote(world, fallback_seconds_per_unit="1.5")["id"]
    refusal = admit(world, quote=ninety_minutes, max_runtime="60m")
    assert (refusal.status_code, "may run for only 1h" in refusal.text) == (409, True)
    assert admit(world, quote=ninety_minutes).json()["max_runtime"] == "4h"


def test_a_runtime_is_extended_while_the_job_runs(world):
    world.batch(cap="500", max_runtime="60m")
    pod = world.pod(age_seconds=58 * MINUTE)
    world.passes()
    world.call("PATCH", "/jobs/render-1", {"max_runtime": "2h"})
    world.skip(30 * MINUTE)
    world.run(MINUTE)
    assert world.runpod.is_billing(pod)


def run_job(world, job, seconds, finish, **changes):
    admit(world, job, quote=quote(world, **changes)["id"])
    world.pod(job, cost="10", age_seconds=seconds)
    world.passes()
    world.run(3)
    world.call("POST", f"/jobs/{job}/finish", finish)
    world.run(5)


def test_the_baseline_is_learned_from_successful_jobs_with_start_up_apart(world):
    run_job(world, "cut-short", 2 * HOUR, {"outcome": "succeeded"})
    run_job(world, "good", 1997, {"outcome": "succeeded", "startup_seconds": 200})
    run_job(world, "failed", 60, {"outcome": "failed"})
    run_job(world, "other", 60, {"outcome": "succeeded"}, signature={"blender": "5"})

    same = {"bounces": 8.0, "blender": "4.2"}
    work = RENDER["work"] | {"frames": 18}
    quoted = quote(
        world, signature=same, work=work, fallback_seconds_per_unit=None, startup_seconds=None
    )
    assert (quoted["based_on_jobs"], quoted["base_usd"][:5]) == (1, "10.55")
    assert "200 s to start + 7200 x 0.5 s" in quoted["arithmetic"][2]
    signatures = world.call("GET", "/estimates")["signatures"]
    (learned,) = (each for each in signatures if each["baseline"] == quoted["baseline"])
    # The job that was cut short had doubled its estimate.
    assert (learned["jobs"][0]["estimated_usd"], learned["median_error_percent"]) == ("20.00", 260)


def test_a_tenants_books_follow_its_jobs(world):
    tenant(world)
    world.batch(tenant="acme")
    pod = world.pod(age_seconds=10 * MINUTE)
    world.passes()
    shown = books(world)
    assert (shown["spent_usd"], shown["held_usd"], shown["left_usd"]) == ("8.00", "42.00", "50.00")
    assert world.api.patch("/v1/jobs/render-1", json={"cap_usd": "101"}).status_code == 409
    assert tenant(world, "49").status_code == 409

    world.runpod.terminate_pod(pod)
    world.passes()
    world.call("POST", "/jobs/render-1/finish")
    world.skip(30 * DAY)
    assert (books(world)["left_usd"], books(world)["jobs"]) == ("100.00", [])
    january = books(world, month="2027-01")
    assert (january["spent_usd"], january["held_usd"], january["jobs"][0]["job"]) == (
        "8.00",
        "0.00",
        "render-1",
    )


def test_an_admission_that_never_launches_frees_its_reserved_money(world):
    tenant(world)
    world.batch(cap="100", tenant="acme")
    world.skip(HOUR)
    world.passes()
    assert books(world)["left_usd"] == "100.00"


def test_a_job_started_again_unasked_gets_only_what_its_tenant_has_left(world):
    tenant(world)
    world.batch(cap="100", tenant="acme")
    world.skip(HOUR)
    world.passes()
    world.batch("other", cap="98", tenant="acme")
    for call in ("attempts", "resume"):
        assert world.api.post(f"/v1/jobs/render-1/{call}").status_code == 409
    pod = world.pod()
    world.run(4 * MINUTE)
    assert Decimal("1.7") < world.runpod.cost_of(pod) <= 2
    assert "tenant's cap is spent" in world.job()["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("in_memory", [True, False])
def test_fifty_calls_race_for_the_last_100_dollars_across_a_months_end(deployment, in_memory):
    with new_world(deployment, datetime(2027, 1, 31, 23, 0, tzinfo=UTC), in_memory) as world:
        tenant(world, "150")
        for number in range(10):
            world.batch(f"resting-{number}", cap="15", tenant="acme")
        world.skip(59 * MINUTE)
        world.passes()
        for number in range(10):
            world.batch(f"open-{number}", cap="5", tenant="acme")
        pods = {f"open-{number}": world.pod(f"open-{number}", cost="120") for number in range(3)}
        world.invoke("ReconcileLeases")
        world.skip(datetime(2027, 2, 1, tzinfo=UTC).timestamp() - time.time() - 1)
        in_january = sum(map(world.runpod.cost_of, pods.values())) + 3 * Decimal(120) / 3600
        new = {"account": "render", "kind": "batch", "tenant": "acme", "cap_usd": 9}
        calls = [("PUT", f"new-{n}", new) for n in range(30)]
        calls += [("PATCH", f"open-{n}", {"cap_usd": 12}) for n in range(10)]
        calls += [("POST", f"resting-{n}/resume", None) for n in range(10)]
        random.Random(27).shuffle(calls)

        def send(call):
            world.skip(0.05)
            return world.api.request(call[0], f"/v1/jobs/{call[1]}", json=call[2]).status_code

        with deployment.acting_as("Api"), ThreadPoolExecutor(10) as pool:
            answers = set(pool.map(send, calls))
        assert {201, 409} <= answers <= {200, 201, 202, 409}

        def assert_the_books_are_true():
            """Checks the total against February's true spend plus all reserved money."""
            cost = {job: world.runpod.cost_of(pod) for job, pod in pods.items()}
            spent = sum(cost.values()) - in_january
            held = sum(
                Decimal(job["cap_usd"]) - cost.get(job["id"], 0)
                for job in world.call("GET", "/jobs")["jobs"]
                if job["state"] != "lost"
            )
            shown = books(world)
            assert 0 < spent <= spent + held <= 150
            assert [Decimal(shown[name]) for name in ("spent_usd", "held_usd")] == pytest.approx(
                [spent, held], abs=Decimal("0.02")
            )
            assert Decimal(shown["left_usd"]) <= 150 - spent - held + Decimal("0.02")
            return spent + held

        assert assert_the_books_are_true() > 150 - 9 - in_january
        world.skip(MINUTE)
        for pod in pods.values():
            world.runpod.terminate_pod(pod)
        world.invoke("ReconcileLeases")
        assert_the_books_are_true()
        january = Decimal(books(world, month="2027-01")["spent_usd"])
        assert january == pytest.approx(in_january, abs=Decimal("0.02"))
        assert january > 5


def test_a_first_quote_allows_for_an_image_pull_unless_it_is_told_the_start_up(world):
    ten_frames = {"work": {"frames": 10}, "fallback_seconds_per_unit": 60, "startup_seconds": None}
    quoted = quote(world, **ten_frames)
    assert Decimal(quoted["default_cap_usd"]) > Decimal(quoted["rate_usd_per_hour"]) * 910 / 3600
    told = quote(world, **ten_frames | {"startup_seconds": 420})
    assert told["arithmetic"][2].startswith("420 s to start")


def test_a_job_that_its_cap_ended_raises_the_next_estimate_until_one_succeeds(world):
    first = Decimal(quote(world)["base_usd"])
    run_job(world, "capped", 2 * HOUR, {"outcome": "failed"})
    raised = quote(world)
    assert first * Decimal("1.4") < Decimal(raised["base_usd"]) <= 2 * first
    assert "job capped" in raised["arithmetic"][1]
    run_job(world, "good", 1797, {"outcome": "succeeded"})
    assert Decimal(quote(world)["base_usd"]) < first
