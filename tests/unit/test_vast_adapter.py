"""What the adapter makes of Vast.ai's odd answers, and what the doctor says of its keys."""

import time
from datetime import timedelta
from decimal import Decimal

import pytest

from leaseguard.model.errors import RemoteError
from leaseguard.model.times import utcnow
from leaseguard.providers.vast import checks, wire
from leaseguard.providers.vast.client import Client
from leaseguard.providers.vast.reader import Vast
from leaseguard.providers.vast.writer import VastWriter
from leaseguard_local.simulators.server import Fault, Response
from leaseguard_local.simulators.vast import READ_KEY, WRITE_KEY, VastSimulator
from tests.harness.timeline import virtual_time
from tests.harness.world import START
from tests.upstream import upstream

NOW = Decimal(int(START.timestamp()))
ROW = {"id": 7, "start_date": 1e9, "dph_base": 3.24, "dph_total": 3.6, "storage_total_cost": 0.36}


@pytest.fixture
def vast():
    with virtual_time(START), VastSimulator() as simulator:
        yield simulator


def client(vast, key=WRITE_KEY):
    return Client(vast.url, lambda: key)


def rental(**fields):
    return wire.Instance.model_validate(ROW | fields).to_rental(NOW)


@pytest.mark.parametrize(
    ("actual", "intended", "state", "hourly"),
    [
        ("running ", "running", "billing", "3.6"),
        ("running", "stopped", "billing", "3.6"),
        ("exited", "stopped", "stopped", "0.36"),
        ("stopped", "stopped", "stopped", "0.36"),
        ("exited", "running", "billing", "3.6"),
        (None, "running", "billing", "0.36"),
        ("loading", "running", "billing", "0.36"),
        ("offline", "running", "billing", "0"),
        ("offline", "stopped", "stopped", "0"),
        *(
            (each, "running", "billing", "3.6")
            for each in ("frozen", "unknown", "rebooting", "new")
        ),
    ],
)
def test_each_status_has_its_state_and_its_price(actual, intended, state, hourly):
    seen = rental(actual_status=actual, intended_status=intended)
    assert (seen.state, seen.meter.rate * 3600) == (state, Decimal(hourly))


def test_neither_duration_nor_the_monthly_disk_price_is_used():
    seen = rental(actual_status="exited", cur_state="stopped", duration=5, storage_cost=99)
    assert (seen.created, seen.meter.rate * 3600) == (10**9, Decimal("0.36"))


def test_the_use_of_an_instance_that_is_not_running_is_no_sample():
    row = wire.Instance.model_validate(ROW | {"actual_status": "exited", "gpu_util": 0})
    assert row.to_sample(None, START).gpu_percent is None


@pytest.mark.parametrize("env", [[["LEASEGUARD_JOB", "a "]], ["-p 1:1", "LEASEGUARD_JOB=a"]])
def test_the_marker_is_read_in_both_shapes_and_a_label_is_none(env):
    assert (rental(extra_env=env).marker, rental(label="a").marker) == ("a", None)


def test_an_instance_with_no_price_is_not_free():
    assert rental(actual_status="running", dph_base=None, dph_total=None).meter.rate is None


def test_the_examples_of_the_description_are_understood():
    examples = upstream("vast/doc-examples.json")
    (listed,) = wire.Instances.model_validate(examples["GET /api/v1/instances 200"]).instances
    single = wire.OneInstance.model_validate(examples["GET /api/v0/instances/{id} 200"]).instances
    (charge,) = wire.Charges.model_validate(examples["GET /api/v0/charges 200"]).results
    hourly = [round(each.to_rental(NOW).meter.rate * 3600, 4) for each in (listed, single)]
    assert (hourly, charge.rental) == ([Decimal("0.8021"), Decimal("1.0021")], "12345678")


def test_a_thousand_instances_are_listed_within_a_minute_and_no_call_is_refused(vast):
    ids, began = {vast.create() for _ in range(1000)}, time.time()
    assert Vast(client(vast)).look().rentals.keys() == ids
    assert (len(vast.requests), time.time() - began < 50) == (41, True)


@pytest.mark.parametrize(
    "body", [b"API requests too frequent", {"detail": "API requests too frequent threshold=3.0"}]
)
def test_a_429_is_waited_out(vast, body):
    instance = vast.create()
    vast.faults.append(Fault("PUT", Response(429, body), times=3))
    VastWriter(client(vast)).stop([instance])
    assert not vast.is_billing(instance)


def test_a_long_wait_is_passed_on(vast):
    vast.faults.append(Fault("", Response(429, {}, {"Retry-After": "120"})))
    with pytest.raises(RemoteError) as raised:
        Vast(client(vast)).look()
    assert raised.value.retry_at == utcnow() + timedelta(seconds=120)


@pytest.mark.parametrize(
    "answer",
    [
        Response(308, None, {"Location": "/"}),
        Response(200, {"success": False}),
        Response(404, {"error": "auth_error", "msg": f"Invalid user key {WRITE_KEY}"}),
    ],
)
def test_a_close_that_did_nothing_is_an_error(vast, answer):
    vast.faults.append(Fault("", answer))
    with pytest.raises(RemoteError) as raised:
        VastWriter(client(vast)).destroy([vast.create()])
    assert WRITE_KEY not in str(raised.value)


@pytest.mark.parametrize(
    ("read", "write", "results"),
    [
        (READ_KEY, WRITE_KEY, ["ok", "ok", "ok"]),
        (WRITE_KEY, WRITE_KEY, ["warning", "ok", "ok"]),
        (READ_KEY, READ_KEY, ["ok", "failed"]),
        ("wrong", WRITE_KEY, ["failed", "ok"]),
        ("no charges", WRITE_KEY, ["failed", "ok"]),
        (READ_KEY, "no search", ["ok", "warning", "ok"]),
        (READ_KEY, "foreign", ["ok", "ok", "failed"]),
    ],
)
def test_the_doctor_tries_each_key_and_changes_nothing(vast, read, write, results):
    vast.add_key("no charges", ["instance_read", "user_read", "misc"])
    vast.add_key("no search", ["instance_write", "user_read"])
    vast.add_key("foreign", foreign=True)
    instance = vast.create()
    verdicts = checks.keys("spot", client(vast, read), client(vast, write))
    assert ([each.result for each in verdicts], vast.is_billing(instance)) == (results, True)
