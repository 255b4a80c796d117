import base64
import hashlib

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.simulators.test_akash_client import START, Client, running_chain

SDL = "services: {app: {image: nginx}}\nprofiles: {storage: {attributes: {persistent: true}}}"


@pytest.fixture
def world():
    with (
        running_chain() as (chain, http, clock),
        chain.console() as console,
        Client(console, headers={"x-api-key": "console-key"}) as api,
    ):
        chain.set_wallet(12_000_000)
        yield chain, http, clock, console, api


def create(api, deposit=5):
    return api.post("/v1/deployments", json={"data": {"sdl": SDL, "deposit": deposit}})


def bids(api, dseq):
    return [each["bid"] for each in api.read("/v1/bids", {"dseq": dseq})["data"]]


def lease(api, created, index=0):
    bid = bids(api, created["dseq"])[index]["id"]
    wanted = {name: bid[name] for name in ("dseq", "gseq", "oseq", "provider")}
    return api.post("/v1/leases", json={"manifest": created["manifest"], "leases": [wanted]})


def test_a_create_is_an_ordinary_chain_record(world):
    chain, http, _, console, api = world
    created = create(api).json()["data"]
    info = http.info(created["dseq"])
    assert created["dseq"] == str(START * 1000)
    digest = hashlib.sha256(created["manifest"].encode()).digest()
    assert base64.b64decode(info["deployment"]["hash"]) == digest
    storage = info["groups"][0]["group_spec"]["resources"][0]["resource"]["storage"]
    assert {"key": "persistent", "value": "true"} in storage[1]["attributes"]
    assert (console.sdl(created["dseq"]), chain.wallet()) == (SDL, 7_000_000)


def test_a_retried_create_makes_a_second_deployment_while_credit_lasts(world):
    chain, _, _, console, api = world
    console.faults.append(Fault("POST", answer=Response(504), after_effect=True, times=1))
    assert [create(api).status_code for _ in range(3)] == [504, 201, 402]
    assert len(chain.dseqs()) == 2


def test_errors(world):
    *_, api = world
    answers = [
        api.get("/v1/deployments", headers={"x-api-key": "wrong"}),
        api.delete("/v1/deployments/1"),
        api.get("/v1/deployments/x"),
        create(api, deposit=0.1),
        api.post("/v1/leases", json={"data": {"manifest": "", "leases": []}}),
    ]
    assert [answer.status_code for answer in answers] == [401, 404, 400, 400, 400]
    assert all(answer.json().keys() == {"error", "message", "code", "type"} for answer in answers)


def test_bids_arrive_late_and_are_withdrawn(world):
    _, _, clock, console, api = world
    console.bid_delay_seconds, console.bid_prices = 20, [30, "4.5"]
    created = create(api).json()["data"]
    assert bids(api, created["dseq"]) == []
    clock.shift(20)
    assert [float(bid["price"]["amount"]) for bid in bids(api, created["dseq"])] == [30, 4.5]
    clock.shift(301)
    assert {bid["state"] for bid in bids(api, created["dseq"])} == {"closed"}
    assert lease(api, created).status_code == 400


def test_a_lease_is_safe_to_repeat_and_its_callback_may_call_the_chain(world):
    _, http, _, console, api = world
    console.bid_prices = [30, 20]
    seen = []
    console.on_lease = lambda dseq: seen.extend(http.leases(dseq))
    created = create(api).json()["data"]
    assert [lease(api, created, index).status_code for index in (1, 1, 0)] == [200, 200, 400]
    assert [float(each["lease"]["price"]["amount"]) for each in seen] == [20]
    assert [bid["state"] for bid in bids(api, created["dseq"])] == ["lost", "active"]


@pytest.mark.parametrize(
    ("fault", "status", "bills"),
    [("provider_unreachable", 502, False), ("manifest_not_delivered", 503, True)],
)
def test_a_failed_lease_may_bill_and_can_be_retried(world, fault, status, bills):
    chain, http, _, console, api = world
    started = []
    console.on_lease = started.append
    created = create(api).json()["data"]
    setattr(console, fault, True)
    answer = lease(api, created)
    assert (answer.status_code, answer.json()["code"]) == (status, fault)
    assert (chain.is_billing(created["dseq"]), started) == (bills, [])
    setattr(console, fault, False)
    assert lease(api, created).status_code == 200
    assert (len(http.leases(created["dseq"])), started) == (1, [created["dseq"]])


def test_a_wrong_manifest_is_refused_after_the_lease_is_made(world):
    chain, *_, api = world
    created = create(api).json()["data"]
    assert lease(api, created | {"manifest": "[]"}).status_code == 400
    assert chain.is_billing(created["dseq"])


def test_a_close_succeeds_also_when_repeated(world):
    chain, *_, api = world
    dseq = chain.deploy()
    for _ in range(2):
        assert api.delete(f"/v1/deployments/{dseq}").json() == {"data": {"success": True}}
    assert (chain.closed_by(dseq), chain.wallet()) == ("console", 17_000_000)
    assert api.read(f"/v1/deployments/{dseq}")["data"]["leases"][0]["status"] is None


def test_the_list_cannot_be_trusted(world):
    chain, _, _, console, api = world
    for dseq in "1234":
        chain.deploy(dseq)
    chain.owner_close("1")

    def page():
        return api.read("/v1/deployments", {"limit": 2})["data"]

    def leased():
        return [[each["id"]["dseq"] for each in row["leases"]] for row in page()["deployments"]]

    assert page()["pagination"] == {"total": 2, "skip": 0, "limit": 2, "hasMore": False}
    assert leased() == [["2"], ["3"]]
    console.list_shuffles_leases = True
    assert leased() == [["3"], ["2"]]
    console.list_drops_leases = True
    assert leased() == [[], []]


def test_the_deposit_is_ignored_and_the_manifest_is_optional(world):
    chain, _, _, _, api = world
    created = create(api, deposit=1).json()["data"]
    assert lease(api, created | {"manifest": None}).status_code == 200
    assert (chain.wallet(), chain.is_billing(created["dseq"])) == (7_000_000, True)


def test_a_runtime_limit_only_rises_in_steps_and_closes_the_lease(world):
    chain, _, clock, console, api = world
    console.bid_prices = [1]
    created = create(api).json()["data"]
    lease(api, created)

    def limit(hours):
        path = f"/v2/deployment-settings/{created['dseq']}"
        return api.patch(path, json={"data": {"runtimeLimitHours": hours}}).status_code

    assert list(map(limit, (49, 48, 47, 97, 96, None, 1))) == [400, 200, 400, 400, 200, 200, 200]
    for seconds, is_open in ((3500, True), (200, False)):
        clock.shift(seconds)
        console.close_expired()
        assert chain.is_open(created["dseq"]) == is_open
