"""The simulator's charges, balance and billing history."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

NEW_POD = {"name": "render", "image": "blender", "gpu": {"id": "NVIDIA H100 80GB HBM3"}}

START = datetime(2027, 1, 13, 12, tzinfo=UTC)


def test_a_stopped_pod_pays_double_for_its_volume_and_nothing_else(runpod, clock):
    pod = runpod.create_pod(cost=1, disk=36, volume=36)
    clock.shift(3600)
    runpod.stop_pod(pod)
    clock.shift(7200)
    runpod.terminate_pod(pod)
    clock.shift(3600)
    assert runpod.running_cost_of(pod) == Decimal("1.01")
    assert runpod.cost_of(pod) == Decimal("1.03")
    assert runpod.balance == Decimal("998.97")
    assert (runpod.ended_at(pod), runpod.ended_by(pod)) == (START.timestamp() + 3600, "owner")


@pytest.mark.parametrize(
    ("size", "kind", "a_month"),
    [(100, "STANDARD", 7), (2000, "STANDARD", 120), (100, "HIGH_PERFORMANCE", 14)],
)
def test_a_network_volume_bills_until_it_is_deleted(runpod, api, clock, size, kind, a_month):
    volume = runpod.create_volume(size, kind=kind)
    clock.shift(timedelta(days=30))
    assert api.delete(f"/network-volumes/{volume}").status_code == 204
    clock.shift(timedelta(days=30))
    assert runpod.balance == 1000 - a_month
    assert api.get(f"/network-volumes/{volume}").status_code == 404


def test_the_balance_moves_every_five_minutes_and_not_for_a_back_dated_past(runpod, api, clock):
    pod = runpod.create_pod(cost=12, age_seconds=3600)
    clock.shift(299)
    assert api.get("/billing/balance").json() == {"balanceAmount": 1000, "billingMode": "PREPAID"}
    clock.shift(1)
    assert api.get("/billing/balance").json()["balanceAmount"] == 999
    assert runpod.cost_of(pod) == 13


def test_at_zero_only_pods_with_a_network_volume_survive(runpod, clock):
    ended = []
    runpod.on_end = ended.append
    kept = runpod.create_pod(cost=6, network_volume=runpod.create_volume(10))
    lost, stopped = runpod.create_pod(cost=6), runpod.create_pod(status="EXITED", volume=10)
    runpod.set_balance(6)
    clock.shift(timedelta(days=3))
    assert [runpod.status(pod) for pod in (kept, lost, stopped)] == ["EXITED", None, None]
    assert (runpod.ended_at(lost), runpod.ended_by(lost)) == (START.timestamp() + 1800, "credit")
    assert (runpod.cost_of(lost), ended) == (3, [kept, lost])


def test_credit_runs_out_at_a_debit_so_the_balance_can_go_below_zero(runpod, clock):
    runpod.set_balance("0.25")
    runpod.create_cluster(2, cost=6)
    clock.shift(3600)
    assert (runpod.balance, runpod.pod_ids()) == (Decimal("-0.75"), [])


def test_a_top_up_in_time_saves_the_pod(runpod, clock):
    runpod.set_balance(1)
    pod = runpod.create_pod(cost=12)
    clock.shift(299)
    runpod.set_balance(100)
    clock.shift(3600)
    assert runpod.is_billing(pod)


def test_a_postpaid_account_has_neither_floor_nor_limit(runpod, api, clock):
    runpod.postpaid = True
    pod = runpod.create_pod(cost=100)
    clock.shift(timedelta(days=1))
    assert api.get("/billing/balance").json() == {"balanceAmount": -1400, "billingMode": "POSTPAID"}
    assert api.get("/account/limits").json()["spendRate"] == {"current": 100, "limit": None}
    assert api.post("/pods", json=NEW_POD).status_code == 201
    assert runpod.is_billing(pod)


def test_creating_needs_an_hour_of_credit_and_room_under_the_spend_limit(runpod, api):
    runpod.set_balance("2.99")
    assert api.post("/pods", json=NEW_POD).status_code == 402
    runpod.set_balance(3)
    assert api.post("/pods", json=NEW_POD).status_code == 201
    runpod.create_pod(cost=75)
    assert "spend limit" in api.post("/pods", json=NEW_POD).json()["detail"]


def test_the_spend_rate_holds_what_no_pod_explains(runpod, api):
    runpod.set_serverless_rate(9)
    runpod.create_volume(720)
    assert api.get("/pods").json()["pods"] == []
    assert api.get("/account/limits").json()["spendRate"] == {"current": 9.07, "limit": 80}


def test_an_organization_cannot_read_limits_and_may_have_no_balance(runpod, api):
    runpod.organization = True
    assert api.get("/account/limits").status_code == 403
    assert api.get("/billing/balance").status_code == 200
    runpod.has_billing_account = False
    assert api.get("/billing/balance").status_code == 404


def test_the_catalogue_prices_new_pods(runpod, api):
    runpod.gpu_prices = {"NVIDIA H100 80GB HBM3": "2.25"}
    (gpu,) = api.get("/catalog/gpus").json()["gpus"]
    assert gpu["price"]["secure"] == api.post("/pods", json=NEW_POD).json()["cost"] == 2.25
    assert api.get("/catalog/gpus?include=AVAILABILITY").status_code == 400
    runpod.in_stock = False
    (gpu,) = api.get("/catalog/gpus?include=AVAILABILITY&product=POD").json()["gpus"]
    assert gpu["availability"] == "NONE"


def test_history_comes_late_without_empty_buckets_and_outlives_the_pod(runpod, api, clock):
    pod = runpod.create_pod(cost=2, age_seconds=5400)
    runpod.create_pod(age_seconds=86400)
    runpod.terminate_pod(pod)

    def posted():
        query = {"podId": pod, "bucketSize": "hour", "lastN": 24}
        records = api.get("/billing/pods", params=query).json()["records"]
        return {record["startTime"][11:16]: record["totalAmount"] for record in records}

    assert posted() == {"10:00": 1}
    clock.shift(timedelta(hours=7))
    assert posted() == {"10:00": 1, "11:00": 2}


def test_the_accounts_history_tells_the_products_apart(runpod, api, clock):
    runpod.history_lag_seconds = 0
    runpod.create_pod(cost=1, disk=72)
    runpod.create_cluster(2, cost=2)
    runpod.create_volume(720)
    runpod.set_serverless_rate(9)
    clock.shift(3600)
    totals = api.get("/billing?lastN=1").json()["metadata"]["totals"]
    assert {name: amount for name, amount in totals.items() if amount} == pytest.approx(
        {
            "podGpuAmount": 1,
            "podDiskAmount": 0.01,
            "clusterGpuAmount": 4,
            "storageStandardAmount": 0.07,
            "serverlessGpuAmount": 9,
            "totalAmount": 14.08,
        }
    )


@pytest.mark.parametrize(
    ("query", "start", "end"),
    [
        ("", "2026-12-14", "2027-01-14"),
        ("lastN=3", "2027-01-11", "2027-01-14"),
        ("lastN=1&bucketSize=week", "2027-01-11", "2027-01-18"),
        ("lastN=2&bucketSize=month", "2026-12-01", "2027-02-01"),
        ("lastN=2&bucketSize=year", "2026-01-01", "2028-01-01"),
        ("startTime=2027-01-02T05:00:00Z&endTime=2027-01-04T00:00:00Z", "2027-01-02", "2027-01-04"),
        ("startTime=2027-01-02T05:00:00Z&endTime=2027-01-04T00:00:01Z", "2027-01-02", "2027-01-05"),
    ],
)
def test_a_period_is_widened_to_whole_buckets(api, query, start, end):
    echo = api.get(f"/billing?{query}").json()["metadata"]["query"]
    assert (echo["startTime"], echo["endTime"]) == (f"{start}T00:00:00Z", f"{end}T00:00:00Z")


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("lastN=1&startTime=2027-01-02T00:00:00Z", 400),
        ("startTime=2028-01-01T00:00:00Z", 400),
        ("lastN=999999999", 400),
        ("lastN=0", 422),
        ("bucketSize=minute", 422),
    ],
)
def test_a_bad_period_is_refused(api, query, status):
    assert api.get(f"/billing?{query}").status_code == status


def test_a_clock_set_back_refunds_nothing(runpod, clock):
    runpod.create_pod(cost=12)
    clock.shift(-86400)
    assert runpod.balance == 1000
    clock.shift(300)
    assert runpod.balance == 999
