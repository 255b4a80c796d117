"""The simulator of Vast.ai: its traps, its API description, and its official client."""

import json
import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import httpx
import pytest
from jsonschema import Draft202012Validator, ValidationError

from leaseguard_local.simulators.vast import READ_KEY, WRITE_KEY, VastSimulator
from leaseguard_local.simulators.vast.routes import ROUTES
from tests.simulators.test_runpod_conformance import closed, resolved
from tests.upstream import upstream

START = datetime(2027, 1, 13, 12, tzinfo=UTC)
CLIENT = Path(__file__).parents[2] / ".tools" / "vastai"
ONE, LIST = "/api/v0/instances/{}/", "/api/v1/instances/"
STOP, RUN = {"state": "stopped"}, {"state": "running"}


class Api(httpx.Client):
    def __init__(self, vast, clock, key=WRITE_KEY):
        headers = {"authorization": f"Bearer {key}"}
        super().__init__(base_url=vast.url, headers=headers, trust_env=False, verify=False)
        self.clock = clock

    def shown(self, instance, *names, after=61):
        self.clock.shift(after)
        found = self.get(ONE.format(instance)).json()["instances"]
        values = (found[name] for name in names)
        return [each.strip() if isinstance(each, str) else each for each in values]

    def charges(self):
        days = json.dumps({"day": {"gte": 0, "lte": int(time.time())}})
        return self.get("/api/v0/charges/", params={"select_filters": days})


@pytest.fixture
def vast(clock):
    with VastSimulator() as simulator:
        yield simulator


@pytest.fixture
def api(vast, clock):
    with Api(vast, clock) as client:
        yield client


def test_a_stop_reads_exited_a_minute_later_and_the_disk_bills_on(vast, api):
    instance = vast.create(disk=400, age_seconds=3600)
    api.put(ONE.format(instance), json=STOP)
    fields = "actual_status", "intended_status", "gpu_util"
    assert api.shown(instance, *fields, after=30) == ["running", "stopped", 97]
    assert api.shown(instance, *fields, after=3630) == ["exited", "stopped", 97]
    (row,) = api.charges().json()["results"]
    assert {item["type"]: item["amount"] for item in row["items"]} == {"gpu": 0.4, "disk": 0.2}


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_refused_start_is_queued_until_a_stop(vast, api, clock, is_cancelled):
    instance = vast.create(phase="stopped")
    vast.take_gpus(instance)
    answer = api.put(ONE.format(instance), json=RUN)
    assert (answer.status_code, answer.json()["error"]) == (200, "resources_unavailable")
    clock.shift(86400)
    if is_cancelled:
        api.put(ONE.format(instance), json=STOP)
    vast.free_gpus(instance)
    assert vast.is_billing(instance) != is_cancelled


def test_a_bid_that_is_too_low_is_refused_and_rents(vast, api):
    answer = api.put(f"/api/v0/asks/{vast.add_offer()}/", json={"image": "i", "price": 0.01}).json()
    assert (answer["success"], vast.ids()) == (False, [str(answer["new_contract"])])


def test_env_as_a_string_is_ignored_and_loading_bills_the_disk_alone(vast, api, clock):
    vast.settings.load_seconds = 3600
    api.put(f"/api/v0/asks/{vast.add_offer()}/", json={"image": "i", "env": "-e A=1", "disk": 400})
    assert api.shown(*vast.ids(), "actual_status", "extra_env", after=3600) == ["loading", []]
    assert vast.truth(*vast.ids()).cost(0, time.time())[:2] == (0, Decimal("0.1"))


def test_a_gone_instance_is_null_and_a_bad_key_is_404(vast, api, clock):
    instance = vast.create()
    assert Api(vast, clock, "wrong").get(ONE.format(instance)).json()["error"] == "auth_error"
    assert Api(vast, clock, READ_KEY).delete(ONE.format(instance)).status_code == 401
    vast.destroy(instance)
    assert api.get(ONE.format(instance)).json() == {"instances": None}
    assert api.delete(ONE.format(instance)).json()["error"] == "no_such_instance"


def test_without_the_last_slash_nothing_is_done(vast, api):
    instance = vast.create()
    assert (api.delete(ONE.format(instance)[:-1]).status_code, vast.ids()) == (308, [instance])


def test_pages_have_25_and_a_gap_and_the_old_list_is_retired(vast, api, clock):
    ids = [vast.create() for _ in range(30)]
    first = api.get(LIST, params={"limit": 100}).json()
    assert api.get(LIST).status_code == 429
    vast.destroy(ids[0]), clock.shift(1)
    last = api.get(LIST, params={"after_token": first["next_token"]}).json()
    assert [str(row["id"]) for row in first["instances"] + last["instances"]] == ids
    assert (last["next_token"], api.get("/api/v0/instances/").status_code) == (None, 410)


def test_a_429_has_any_of_three_bodies(vast, api):
    calls = [
        ("GET", LIST, None),
        ("DELETE", ONE.format(1), None),
        ("PUT", "/api/v0/instances/", STOP),
    ]
    seconds = [[api.request(m, path, json=body) for _ in "12"][1] for m, path, body in calls]
    assert [each.text[:9] for each in seconds] == ['{"detail"', '{"success', "API reque"]


def test_an_offline_host_bills_nothing_and_an_outbid_instance_returns(vast, api, clock):
    offline, outbid = vast.create(disk=400), vast.create(bid=True)
    vast.set_offline(offline), vast.outbid(outbid)
    assert api.shown(offline, "actual_status", after=3600) == ["offline"]
    assert api.shown(outbid, "actual_status", "intended_status") == ["exited", "stopped"]
    vast.free_gpus(outbid)
    assert (any(vast.truth(offline).cost(0, time.time())), vast.is_billing(outbid)) == (False, True)


def test_all_stops_at_zero_credit_and_each_at_its_end_date(vast, api, clock):
    short, long = vast.create("1", days=1 / 24), vast.create("1", disk=4000)
    vast.set_credit(5)
    clock.shift(4 * 3600)
    assert [round(vast.running_cost_of(each), 3) for each in (short, long)] == [1, 4]
    assert round(api.get("/api/v0/users/current/").json()["balance"], 3) == -2


def test_an_instances_own_key_reaches_only_itself(vast, clock):
    own, other = vast.create(), vast.create()
    inside = Api(vast, clock, vast.env_of(own)["CONTAINER_API_KEY"])
    for instance in (other, own):
        inside.put(ONE.format(instance), json=STOP), clock.shift(1)
    assert (vast.phase(own), vast.phase(other), inside.get(LIST).status_code) == (
        "stopped",
        "running",
        401,
    )


def test_the_quota_of_searches_lasts_until_midnight(vast, api, clock):
    vast.add_offer()
    vast.settings.search_rows_a_day = 1
    first, second = (api.post("/api/v0/bundles/", json={}) for _ in "12")
    clock.shift(int(second.headers["retry-after"]))
    assert (first.status_code, second.status_code) == (200, 429)
    assert api.post("/api/v0/bundles/", json={}).is_success


# The API description


@pytest.fixture(scope="module")
def description():
    """Adds what the official client and public reports show, and the description lacks."""
    document = upstream("vast/openapi.json")

    def fields(path, method):
        answer = document["paths"][path][method]["responses"]["200"]
        return answer["content"]["application/json"]["schema"]["properties"]

    number, text = {"type": ["number", "null"]}, {"type": "string"}
    listed = fields("/api/v1/instances", "get")["instances"]["items"]["properties"]
    single = document["components"]["schemas"]["Instance"]["properties"]
    for instance in (listed, single):
        instance |= {
            f"inet_{way}_{what}": number for way in ("up", "down") for what in ("cost", "billed")
        }
    single["extra_env"] = listed["extra_env"]
    fields("/api/v0/asks/{id}", "put")["instance_api_key"] = text
    fields("/api/v0/users/current", "get").update(credit=number, api_key=text)
    return document


DESCRIBED = [
    ("GET", "/api/v1/instances", None),
    ("GET", "/api/v0/instances/{id}", None),
    ("PUT", "/api/v0/instances/{id}", STOP),
    ("DELETE", "/api/v0/instances/{id}", None),
    ("PUT", "/api/v0/asks/{id}", {"image": "i"}),
    ("GET", "/api/v0/users/current", None),
    ("GET", "/api/v0/charges", None),
    ("GET", "/api/v0/volumes", None),
    ("DELETE", "/api/v0/volumes", {}),
]


def validate(description, method, path, body):
    answer = resolved(description["paths"][path][method.lower()]["responses"]["200"], description)
    schema = answer["content"]["application/json"]["schema"]
    Draft202012Validator(closed(schema, description)).validate(body)


@pytest.mark.parametrize(("method", "path", "body"), DESCRIBED)
def test_an_answer_fits_the_description(description, vast, api, clock, method, path, body):
    spare, instance = (
        vast.create_volume(),
        vast.create(label="a", env={"A": "1"}, disk=9, volume=vast.create_volume()),
    )
    vast.create(phase="loading"), vast.create(phase="stopped", bid=True)
    vast.transfer(instance, up_gb=1, down_gb=1), clock.shift(3600)
    target = path.format(id=vast.add_offer() if "asks" in path else instance) + "/"
    body = {"id": int(spare)} if body == {} else body
    answer = api.charges() if "charges" in path else api.request(method, target, json=body)
    validate(description, method, path, answer.raise_for_status().json())
    with pytest.raises(ValidationError):
        validate(description, method, path, answer.json() | {"misspelt": 1})


def test_every_route_is_described_or_is_one_that_the_official_client_is_tried_on():
    undescribed = {f"{method} /api/v0/instances/" for method in ("GET", "PUT", "DELETE")}
    described = {f"{method} {path}/" for method, path, _ in DESCRIBED}
    assert described | undescribed | {"POST /api/v0/bundles/"} == ROUTES.keys()


# The official client

SESSION = """
import sys
from vastai.api import billing, client, instances, offers, storage

vast = client.VastClient(api_key=sys.argv[2], server_url=sys.argv[1], retry=12)
(offer,) = offers.search_offers(vast, {"gpu_name": {"eq": "RTX 4090"}}, "interruptible", storage=40)
made = instances.create_instance(vast, offer["id"], image="i", env="-e A=1", label="new", price=0.3)
listed = instances.show_instances(vast)
new, others = made["new_contract"], [row["id"] for row in listed[:2]]
assert (len(listed), listed[-1]["id"], listed[-1]["extra_env"]) == (31, new, {"A": "1"})
assert instances.stop_instance(vast, new)["success"]
assert instances.stop_instance(vast, others)["success"]
assert instances.show_instance(vast, new)["intended_status"] == "stopped"
assert instances.start_instance(vast, others[0])["success"]
assert instances.destroy_instance(vast, new)["success"]
assert instances.show_instance(vast, new) is None
assert instances.destroy_instance(vast, others[1:])["success"]
assert billing.show_user(vast)["credit"] > 0
assert billing.show_invoices_v1(vast, {"charges": True, "charge_type": ["i"]})["total"] == 30
(volume,) = storage.show_volumes(vast)
assert storage.delete_volume(vast, volume["id"])["success"]
"""


@pytest.mark.slow
def test_the_official_client_works_against_it(tmp_path):
    assert CLIENT.is_dir(), "`make test-slow` installs the client"
    with VastSimulator() as vast:
        ids = [vast.create(age_seconds=3600) for _ in range(30)]
        vast.add_offer(), vast.create_volume()
        command = [sys.executable, "-S", "-c", SESSION, vast.url, WRITE_KEY]
        env = {"PYTHONPATH": str(CLIENT), "HOME": str(tmp_path), "PATH": os.environ["PATH"]}
        ran = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert ran.returncode == 0, ran.stderr
        assert (vast.ids(), vast.volume_ids()) == ([ids[0], *ids[2:]], [])
        assert all(map(vast.is_billing, vast.ids()))
