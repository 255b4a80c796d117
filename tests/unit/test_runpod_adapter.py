"""The RunPod adapter: against the simulator, and against answers recorded by others."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from leaseguard.model.errors import RemoteError
from leaseguard.model.job import MARKER
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import WALL_CLOCK, utcnow
from leaseguard.providers.runpod import wire
from leaseguard.providers.runpod.client import Client
from leaseguard.providers.runpod.reader import RunPod
from leaseguard.providers.runpod.writer import RunPodWriter
from leaseguard_local.simulators.runpod import READ_KEY, RunPodSimulator
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.timeline import virtual_time
from tests.upstream import upstream


@pytest.fixture
def runpod():
    with virtual_time(datetime(2026, 11, 11, 19, tzinfo=UTC)), RunPodSimulator() as runpod:
        yield runpod


def reader(runpod):
    return RunPod(Client(runpod.endpoint, READ_KEY))


def find(runpod, pod):
    return reader(runpod).find([RentalRecord(account="a", id=pod, known_since=utcnow())])


def hourly(rental):
    return round(WALL_CLOCK.hourly(rental.meter.rate_usd), 6)


def test_everything_that_bills_adds_up_to_runpods_own_rate(runpod):
    runpod.create_pod(cost="2", disk=30, volume=70)
    runpod.create_pod(cost="2", disk=30, volume=70, status="EXITED")
    runpod.create_pod(cost="1", status="ERROR")
    runpod.create_cluster(3, cost="4")
    runpod.create_volume(1500)
    runpod.create_volume(100, kind="HIGH_PERFORMANCE")
    runpod.queue_pod()
    runpod.max_page, runpod.too_large_above = 2, 100
    rentals = reader(runpod).look().rentals.values()
    assert len(rentals) == 9
    assert sum(map(hourly, rentals)) == pytest.approx(runpod.spend_rate, abs=Decimal("0.0001"))


@pytest.mark.parametrize(
    "answer",
    [
        Response(500, {"detail": "oops"}),
        Response(200, {"pods": []}),
        Response(200, {"pods": [], "pagination": {"hasNextPage": True, "nextCursor": None}}),
        Response(200, {"pods": [], "pagination": {"hasNextPage": True, "nextCursor": "again"}}),
        Response(200, b"<html>"),
    ],
)
def test_a_list_that_breaks_off_is_an_error(runpod, answer):
    for _ in range(3):
        runpod.create_pod()
    runpod.max_page = 2
    runpod.faults.append(Fault("/v2/pods$", answer, skip=1))
    with pytest.raises(RemoteError):
        reader(runpod).look()


def test_a_blip_and_a_short_wait_are_ridden_out(runpod):
    pod, start = runpod.create_pod(), utcnow()
    runpod.faults.append(Fault("/v2/pods$", drop=True, times=1))
    runpod.faults.append(Fault("/v2/pods$", Response(429, {}, {"Retry-After": "3"}), times=1))
    assert list(reader(runpod).look().rentals) == [pod]
    assert (utcnow() - start).total_seconds() >= 3


def test_it_stops_calling_when_the_quota_header_says_that_nothing_is_left(runpod):
    runpod.quotas = (2, 7200, 86400)
    with pytest.raises(RemoteError, match="rate limit") as failure:
        reader(runpod).look()
    assert (len(runpod.requests), (failure.value.retry_at - utcnow()).seconds) == (2, 60)


def test_neither_a_pods_secrets_nor_the_key_get_past_the_adapter(runpod):
    runpod.create_pod(env={"PASSWORD": "hunter2-hunter2"})
    assert "hunter2" not in repr(reader(runpod).look())
    bad_pod = {"pods": [{"id": "x", "env": "hunter2"}], "pagination": {"hasNextPage": False}}
    for answer in (Response(200, bad_pod), Response(400, {"detail": f"bad key {READ_KEY}"})):
        runpod.faults[:] = [Fault("/v2/pods$", answer)]
        with pytest.raises(RemoteError) as failure:
            reader(runpod).look()
        assert ("hunter2" in str(failure.value), READ_KEY in str(failure.value)) == (False, False)


def test_a_long_error_of_a_launch_shows_no_part_of_a_secret_and_keeps_its_fix(runpod):
    pod = {"env": {"PASSWORD": "hunter2-hunter2-hunter2"}}
    detail = "x" * 190 + " hunter2-hunter2-hunter2"
    runpod.faults.append(Fault("POST", Response(403, {"detail": detail})))
    with pytest.raises(RemoteError) as failure:
        RunPodWriter(Client(runpod.endpoint, READ_KEY)).create(pod, {MARKER: "job"})
    assert ("hunter" in str(failure.value), "key" in str(failure.value)) == (False, True)


def replay(runpod, pattern, name):
    recording = upstream(f"runpod/live/{name}.json")
    runpod.faults[:] = [Fault(pattern, Response(recording["status_code"], recording["body"]))]


def test_the_recorded_life_of_a_pod(runpod):
    pod = "examplepod0001"
    replay(runpod, "/v2/pods$", "list-pods")
    listed = reader(runpod).look().rentals[pod]
    assert (listed.state, hourly(listed), listed.can_stop) == ("billing", Decimal("0.122778"), True)

    replay(runpod, pod, "get-pod-running")
    assert find(runpod, pod).rentals[pod] == listed
    replay(runpod, pod, "get-pod-stopped")
    stopped = find(runpod, pod).rentals[pod]
    assert (stopped.state, hourly(stopped)) == ("stopped", Decimal("0.002778"))
    replay(runpod, pod, "get-pod-terminated-404")
    assert find(runpod, pod).absent == {pod}
    replay(runpod, "/billing/pods", "billing-pod-hourly")
    assert (reader(runpod).remembers(pod), reader(runpod).remembers("another")) == (True, False)


def test_a_recorded_401_will_not_pass_by_itself(runpod):
    replay(runpod, "", "error-401")
    with pytest.raises(RemoteError, match="30 days") as failure:
        reader(runpod).look()
    assert failure.value.lasting


def test_runpods_own_examples(runpod):
    examples = upstream("runpod/doc-examples.json")
    runpod.faults += [Fault(f"{route}$", Response(200, body)) for route, body in examples.items()]
    funds = reader(runpod).funds()
    assert (funds.balance_usd, funds.spend_usd_per_hour) == (Decimal("42.18"), Decimal("12.4"))
    assert hourly(reader(runpod).look().rentals["2q9m7x4c"]) == Decimal("0.019444")
    assert reader(runpod).prices("community") == {"NVIDIA GeForce RTX 4090": Decimal("0.31")}


@pytest.mark.parametrize(
    ("mounts", "has_disk", "has_volume"),
    [({}, False, False), (None, True, False), ({"global": [{"path": "/g"}]}, False, True)],
)
def test_a_pod_is_taken_for_bare_only_if_its_mounts_say_so(mounts, has_disk, has_volume):
    answer = {"id": "pod", "status": "RUNNING", "createdAt": "2027-01-01T00:00:00Z"}
    pod = wire.Pod.model_validate(answer | {"mounts": mounts}).to_rental()
    assert (pod.has_disk, pod.has_volume) == (has_disk, has_volume)


def test_an_organization_that_may_not_list_the_queue_is_read_without_it(runpod):
    runpod.organization, pod = True, runpod.create_pod()
    assert list(reader(runpod).look().rentals) == [pod]
