"""Promise 6: a job is stopped just before its cap, not after."""

from datetime import UTC, datetime
from decimal import Decimal
from itertools import pairwise

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import DAY, HOUR, MINUTE, new_world

LAST_20_SECONDS = Decimal(50) - Decimal("0.80") / 3


def runaway(world, minutes_old=60, **pod):
    world.batch()
    return world.pod(age_seconds=minutes_old * MINUTE, **pod)


@pytest.mark.parametrize("phase", [0, 13, 29, 31, 47, 59])
def test_a_runaway_ends_within_the_last_20_seconds_of_its_budget(world, phase):
    """Nothing calls the API after the launch."""
    world.batch()
    pod = world.pod(age_seconds=58 * MINUTE + phase)
    world.run(5 * MINUTE)

    assert world.runpod.status(pod) is None
    assert LAST_20_SECONDS <= world.runpod.cost_of(pod) <= 50
    assert world.job()["state"] == "budget_exceeded"
    assert not world.workflows.running()


def test_retries_share_the_cap_and_partial_output_survives(world):
    world.batch()
    pods = []
    for _ in range(2):
        env = world.call("POST", "/jobs/render-1/attempts")["pod_env"]
        pods.append(world.runpod.create_pod(cost="48", env=env, crash_every=90))
        world.passes()
        world.skip(19 * MINUTE + 50)
        world.passes()
        world.skip(10)
        world.runpod.terminate_pod(pods[-1])
    pods.append(world.pod(volume=50, disk=20))
    world.passes()
    world.skip(18 * MINUTE)
    world.run(6 * MINUTE)

    assert LAST_20_SECONDS <= sum(map(world.runpod.running_cost_of, pods)) <= 50
    assert world.runpod.status(pods[-1]) == "EXITED"
    assert [f["rental"] for f in world.findings()] == [pods[-1]]
    (email,) = world.emails("budget exceeded")
    assert "of its $50.00 cap" in email.body
    assert f"{pods[-1]} was stopped, which kept its volume disk" in email.body

    spent = world.job()["spent_usd"]
    world.skip(DAY)
    assert world.job()["spent_usd"] == spent
    refusal = world.api.post("/v1/jobs/render-1/attempts")
    assert (refusal.status_code, "raise its cap" in refusal.text) == (409, True)
    world.call("PATCH", "/jobs/render-1", {"cap_usd": "75"})
    assert world.call("POST", "/jobs/render-1/attempts")["attempts"] == 4


def test_pods_that_run_side_by_side_share_the_cap(world):
    first = runaway(world, 55)
    world.run(MINUTE)
    second = world.pod()
    world.run(5 * MINUTE)

    total = world.runpod.cost_of(first) + world.runpod.cost_of(second)
    assert 50 - Decimal("1.60") / 3 <= total <= 50


def test_a_batch_runs_four_hours_unless_it_says_otherwise(world):
    world.batch("default", cap="1000")
    world.batch("longer", cap="1000", max_runtime="6h")
    default, longer = (world.pod(j, age_seconds=4 * HOUR - 150) for j in ("default", "longer"))
    deadline = datetime.now(UTC).timestamp() + 150
    world.run(3 * MINUTE)

    assert deadline - 20 <= world.runpod.ended_at(default) <= deadline
    assert "runtime of 4h" in world.job("default")["reason"]
    assert "leaseguard extend default 8h" in world.emails("budget exceeded")[0].body
    assert world.runpod.is_billing(longer)


def test_stopping_and_starting_a_pod_resets_neither_cost_nor_runtime(world):
    world.batch(cap="1000", max_runtime="1h")
    pod = world.pod(age_seconds=50 * MINUTE, volume=10)
    world.passes()
    world.runpod.stop_pod(pod)
    world.passes()
    world.skip(5 * HOUR)
    world.runpod.start_pod(pod)
    world.passes()
    assert 40 <= Decimal(world.job()["spent_usd"]) < Decimal("40.1")

    world.skip(8 * MINUTE)
    world.run(3 * MINUTE)
    assert Decimal("47.7") < world.runpod.running_cost_of(pod) <= 48


def test_a_pod_that_never_boots_is_metered(world):
    world.batch()
    world.pod(cost="20", status="PROVISIONING", boots=False)
    world.passes()
    world.skip(15 * MINUTE)
    assert world.job()["spent_usd"] == "5.00"


def test_people_are_warned_at_80_percent(world):
    runaway(world, 49.2)
    world.passes()
    assert not world.findings()
    world.run(MINUTE + 5)

    (warning,) = world.findings("near_limit")
    assert "running out of its $50.00 cap" in warning["message"]
    assert "12 minutes left" in warning["message"]
    assert world.job()["health"] == "at_risk"
    assert "leaseguard raise render-1 75" in world.emails("near limit")[0].body


def test_a_cap_holds_while_the_list_call_fails(world):
    pod = runaway(world, 58)
    world.passes()
    world.runpod.faults.append(Fault(r"GET /v2/(pods|queued-pods)$", Response(500, {})))
    world.run(5 * MINUTE)
    assert LAST_20_SECONDS <= world.runpod.cost_of(pod) <= 50
    assert world.job()["state"] == "budget_exceeded"


def test_a_close_that_fails_is_tried_for_ever_and_pages_a_person(world):
    pod = runaway(world, 61)
    world.runpod.faults.append(Fault("DELETE", Response(500, {"detail": "host unreachable"})))
    world.run(5 * MINUTE)
    world.skip(35 * MINUTE)
    world.run(2 * MINUTE)

    job = world.job()
    assert job["state"] == "closing"
    assert Decimal(job["spent_usd"]) == pytest.approx(world.runpod.cost_of(pod))
    assert "host unreachable" in world.findings("close_failing")[0]["message"]
    assert "URGENT" in world.emails("close failing")[0].subject

    world.runpod.faults.clear()
    world.run(3 * MINUTE)
    assert (world.runpod.status(pod), world.job()["state"]) == (None, "budget_exceeded")
    assert "Resolved" in world.emails("close failing")[-1].subject


def test_a_delete_that_answers_204_and_does_nothing_is_not_believed(world):
    pod = runaway(world, 61)
    world.runpod.faults.append(Fault("DELETE", Response(204)))
    world.run(3 * MINUTE)
    assert (world.runpod.is_billing(pod), world.job()["state"]) == (True, "closing")
    assert not world.events("job.budget_exceeded")


def test_a_delete_whose_answer_is_lost_is_confirmed_by_reading(world):
    """The pod list is empty after the delete."""
    runaway(world, 61)
    world.runpod.faults.append(Fault("DELETE", drop=True, after_effect=True))
    world.run(2 * MINUTE)
    assert (world.runpod.pod_ids(), world.job()["state"]) == ([], "budget_exceeded")


def test_a_cap_raised_while_the_timer_waits_lets_the_job_live(world):
    pod = runaway(world)
    world.passes()
    assert world.workflows.running()
    world.call("PATCH", "/jobs/render-1", {"cap_usd": "100"})
    world.run(4 * MINUTE)
    assert (world.runpod.is_billing(pod), world.job()["state"]) == (True, "running")
    assert not world.workflows.running()


@pytest.mark.parametrize(("state", "status"), [("Claim", 200), ("Close", 409), ("Confirm", 409)])
def test_a_raise_is_honoured_or_refused_never_ignored(world, state, status):
    pod, answers = runaway(world, 61), []

    def raise_cap(execution):
        if execution.state == state and not answers:
            answers.append(world.api.patch("/v1/jobs/render-1", json={"cap_usd": "100"}))

    world.workflows.before_state = raise_cap
    world.run(2 * MINUTE)
    assert answers[0].status_code == status
    assert world.runpod.is_billing(pod) == (status == 200)


def test_a_raise_between_the_read_and_the_write_that_commits_to_close(world):
    pod, answers = runaway(world, 61), []

    def raise_cap(function, operation, _):
        if (function, operation) == ("Pause", "TransactWriteItems") and not answers:
            answers.append(world.api.patch("/v1/jobs/render-1", json={"cap_usd": "100"}))

    world.deployment.before_call = raise_cap
    world.run(2 * MINUTE)
    assert (answers[0].status_code, world.runpod.is_billing(pod)) == (200, True)


def test_a_lowered_cap_brings_the_timer_forward(world):
    pod = runaway(world)
    world.passes()
    world.call("PATCH", "/jobs/render-1", {"cap_usd": "48.50"})
    world.run(50)
    assert Decimal("48.2") < world.runpod.cost_of(pod) <= Decimal("48.50")


HARD_PATH = [
    "Recheck",
    "Decide",
    "WaitUntilDue",
    "Claim",
    "AfterClaim",
    "Close",
    "AfterClose",
    "WaitToConfirm",
    "Confirm",
]


@pytest.mark.parametrize("state", HARD_PATH)
def test_an_aborted_workflow_is_carried_on(world, state):
    pod, aborted = runaway(world), []

    def abort(execution):
        if execution.state == state and not aborted:
            execution.status = "ABORTED"
            aborted.append(execution)

    world.workflows.before_state = abort
    world.run(4 * MINUTE)
    assert aborted
    assert (world.runpod.status(pod), world.job()["state"]) == (None, "budget_exceeded")


def test_an_old_execution_never_closes_a_later_rental(world):
    runaway(world, 61)
    world.run(2 * MINUTE)
    (old,) = world.workflows.executions.values()
    world.call("PATCH", "/jobs/render-1", {"cap_usd": "500"})
    later = world.pod()
    world.passes()

    for step in ("recheck", "claim", "close", "confirm"):
        assert world.invoke("Pause", {"step": step, "ticket": old.data["ticket"]})["step"] == "done"
    assert world.runpod.is_billing(later)


def test_a_close_that_was_held_up_never_stops_the_resumed_pod(world):
    pod, overtaken = runaway(world, 62, volume=10), []
    world.passes()

    def overtake(function, operation, _):
        """Stops the pod and resumes its job, after the step has read its orders."""
        if (function, operation) == ("Pause", "BatchGetItem") and not overtaken:
            overtaken.append(True)
            world.runpod.stop_pod(pod)
            world.invoke("ReconcileLeases")
            world.call("PATCH", "/jobs/render-1", {"cap_usd": "500"})
            world.runpod.start_pod(pod)

    world.deployment.before_call = overtake
    world.run(MINUTE + 10)
    assert overtaken
    assert (world.runpod.is_billing(pod), world.job()["state"]) == (True, "running")


@pytest.mark.parametrize("life", [13, 45])
@pytest.mark.slow
def test_a_loop_of_pods_that_most_passes_miss_is_still_refused_within_its_cap(world, life):
    """A pod that a pass sees is counted until the next pass, which offsets the missed pods."""
    world.batch(cap="8")
    world.run(1)
    pods = []
    while world.api.post("/v1/jobs/render-1/attempts").is_success:
        pods.append(world.pod())
        world.run(life)
        if world.runpod.status(pods[-1]):
            world.runpod.terminate_pod(pods[-1])
    assert 4 < sum(map(world.runpod.cost_of, pods)) <= 8


def test_a_pods_name_in_place_of_its_id_pages_a_person_with_the_id(world):
    pod = world.runpod.create_pod(name="trainer")
    world.batch(rentals=["trainer", "came-and-went"])
    world.run(4 * MINUTE)
    (email,) = world.emails("rental unknown")
    assert "URGENT" in email.subject
    assert f"`leaseguard bind render-1 --rental {pod}`" in email.body
    assert "came-and-went" not in email.body


def test_a_pod_started_after_the_cap_is_stopped_at_first_sight(world):
    runaway(world, 61)
    world.run(2 * MINUTE + 20)
    fourth = world.pod()
    world.run(45)
    assert (world.runpod.status(fourth), world.job()["state"]) == (None, "budget_exceeded")


def test_a_pod_that_joins_while_another_will_not_close_is_closed_too(world):
    stuck = runaway(world, 61)
    world.runpod.faults.append(Fault(f"DELETE /v2/pods/{stuck}", Response(500, {})))
    world.run(2 * MINUTE)
    joined = world.pod()
    world.run(2 * MINUTE)
    assert (world.runpod.is_billing(stuck), world.runpod.status(joined)) == (True, None)


def test_a_locked_pod_does_not_defeat_its_cap(world):
    pod = runaway(world, 61, locked=True, volume=10)
    world.run(2 * MINUTE)
    assert world.runpod.status(pod) == "EXITED"


def test_a_cluster_ends_whole_and_never_takes_a_stranger_along(world):
    world.batch("whole")
    _, own = world.runpod.create_cluster(
        2, cost="24", env={"LEASEGUARD_JOB": "whole"}, age_seconds=61 * MINUTE
    )
    _, shared = world.runpod.create_cluster(2, cost="48", age_seconds=61 * MINUTE)
    world.batch("part", rentals=shared[:1])
    world.run(5 * MINUTE)

    assert [world.runpod.status(pod) for pod in own] == [None, None]
    assert all(map(world.runpod.is_billing, shared))
    assert shared[1] in world.findings("close_failing")[0]["message"]


def test_a_limit_never_deletes_a_network_volume(world):
    volume = world.runpod.create_volume(100)
    pod = world.runpod.create_pod(cost="48", age_seconds=61 * MINUTE, network_volume=volume)
    world.batch(rentals=[pod, volume])
    world.run(2 * MINUTE)
    assert world.job()["state"] == "budget_exceeded"
    assert [rental["id"] for rental in world.status()["rentals"]] == [volume]


def test_a_services_cap_starts_afresh_each_utc_month(deployment):
    with new_world(deployment, datetime(2027, 1, 31, 23, 58, tzinfo=UTC)) as world:
        world.service("web", "render", cap_usd="50", limit_wins=True)
        pod = world.pod("web", age_seconds=59 * MINUTE)
        world.run(5 * MINUTE)
        assert (world.runpod.is_billing(pod), world.job("web")["spent_usd"]) == (True, "2.40")

        world.skip(56 * MINUTE)
        world.run(5 * MINUTE)
        january = 61 * Decimal("0.80")
        assert LAST_20_SECONDS <= world.runpod.cost_of(pod) - january <= 50


@pytest.mark.slow
def test_jobs_that_are_due_together_start_in_turn_and_only_as_early_as_they_must(world):
    world.runpod.postpaid = True
    for number in range(40):
        world.batch(f"job-{number}")
    pods = [world.pod(f"job-{number}", age_seconds=59 * MINUTE) for number in range(40)]
    world.run(4 * MINUTE)
    ends = sorted(map(world.runpod.ended_at, pods))
    assert max(later - earlier for earlier, later in pairwise(ends)) < 4
    assert 45 < ends[-1] - ends[0] < 49
    assert LAST_20_SECONDS <= max(map(world.runpod.cost_of, pods)) <= 50
    assert world.api.post("/v1/jobs/job-0/attempts").status_code == 409
    # Lists stand in for most reads, before and after each close.
    reads = [r for r in world.runpod.requests if r.method == "GET" and "/pods/pod" in r.path]
    assert len(reads) < 70


def test_a_pod_in_error_is_stopped_at_its_cap_with_its_disk(world):
    world.runpod.spend_limit = None
    world.batch()
    pod = world.pod(age_seconds=61 * MINUTE, status="ERROR", volume=10)
    world.run(2 * MINUTE)
    assert (world.runpod.status(pod), world.job()["state"]) == ("EXITED", "budget_exceeded")
    assert world.runpod.running_cost_of(pod) <= 50


@pytest.mark.slow
def test_a_job_takes_no_more_rentals_than_its_item_holds(world):
    world.runpod.spend_limit = None
    world.batch(cap="100000")
    for _ in range(1000):
        world.pod(cost="1", volume=10)
    world.invoke("ReconcileLeases")
    extra = world.pod(cost="1")
    world.invoke("ReconcileLeases")
    (finding,) = world.findings("orphan")
    assert (finding["rental"], finding["urgent"]) == (extra, True)
    assert world.api.patch("/v1/jobs/render-1", json={"rentals": [extra]}).status_code == 409
    world.call("POST", "/jobs/render-1/finish", {})
    puts = [asked for _, operation, asked in world.deployment.calls if "Transact" in operation]
    assert max(len(str(action)) for asked in puts for action in asked["TransactItems"]) < 350_000
