import base64

import pytest

from leaseguard_local.simulators.akash import Rejected
from tests.simulators.test_akash_client import Client, running_chain

SDL = """
services: {web: {image: web}, worker: {image: worker}, db: {image: db}}
profiles:
  compute:
    unused: {resources: {storage: {size: 1Gi, attributes: {persistent: true}}}}
    small: {resources: {storage: {size: 1.5G}}}
    disks:
      resources:
        storage:
          - size: 512Mi
          - {name: shm, size: 1Gi, attributes: {class: ram}}
          - {name: data, size: 2Gi, attributes: &kept {persistent: true, class: beta2}}
          - {name: logs, size: 3Gi, attributes: *kept}
  placement: {west: {}}
deployment:
  web: {west: {profile: small, count: 2}}
  worker: {west: {profile: small, count: 3}}
  db: {west: {profile: disks, count: 1}}
"""
PERSISTENT = {"key": "persistent", "value": "true"}


@pytest.fixture
def world():
    with running_chain() as running:
        yield running


@pytest.fixture
def api(world):
    chain, *_ = world
    chain.set_wallet(5_000_000)
    with chain.console() as console, Client(console, headers={"x-api-key": "console-key"}) as api:
        yield api


def create(api, sdl):
    return api.post("/v1/deployments", json={"data": {"sdl": sdl, "deposit": 5}})


def units(group):
    """Returns each unit's id, count and number of persistent volumes."""
    return [
        (
            unit["resource"]["id"],
            unit["count"],
            sum(PERSISTENT in volume["attributes"] for volume in unit["resource"]["storage"]),
        )
        for unit in group["group_spec"]["resources"]
    ]


@pytest.mark.parametrize(
    ("staged", "shown"),
    [
        ({}, [(1, 1, 0)]),
        ({"persistent": True}, [(1, 1, 1)]),
        ({"volumes": (1, 0)}, [(1, 1, 1), (2, 1, 0)]),
        ({"volumes": (2, 0, 2)}, [(1, 2, 2), (2, 1, 0)]),
    ],
)
def test_equal_containers_share_a_unit(world, staged, shown):
    chain, http, _ = world
    assert list(map(units, http.info(chain.deploy(**staged))["groups"])) == [shown]


def test_console_makes_a_unit_of_each_profile_in_use(world, api):
    _, http, _ = world
    dseq = create(api, SDL).json()["data"]["dseq"]
    [group] = http.info(dseq)["groups"]
    assert (group["group_spec"]["name"], units(group)) == ("west", [(1, 1, 2), (2, 5, 0)])
    storage = [unit["resource"]["storage"] for unit in group["group_spec"]["resources"]]
    assert [{each["name"]: int(each["quantity"]["val"]) for each in one} for one in storage] == [
        {"default": 2**29, "shm": 2**30, "data": 2 * 2**30, "logs": 3 * 2**30},
        {"default": 1_500_000_000},
    ]
    [bid] = api.read("/v1/bids", {"dseq": dseq})["data"]
    assert [offer["count"] for offer in bid["bid"]["resources_offer"]] == [1, 5]


def test_an_sdl_without_compute_profiles_keeps_its_counts(world, api):
    _, http, _ = world
    sdl = "deployment: {a: {dcloud: {profile: p, count: 2}}, b: {dcloud: {profile: p}}}"
    assert units(http.info(create(api, sdl).json()["data"]["dseq"])["groups"][0]) == [(1, 3, 0)]


@pytest.mark.parametrize("sdl", ["services: [", SDL.replace("profile: disks", "profile: none")])
def test_a_malformed_sdl_costs_nothing(world, api, sdl):
    chain, *_ = world
    assert (create(api, sdl).status_code, chain.dseqs(), chain.wallet()) == (400, [], 5_000_000)


def test_an_update_changes_the_hash_only(world):
    chain, http, clock = world
    dseq = chain.deploy(volumes=(1, 0))
    clock.shift(60)
    expected, leases = http.info(dseq), http.leases(dseq)
    expected["deployment"]["hash"] = base64.b64encode(b"n" * 32).decode()
    chain.update(dseq, manifest_hash=expected["deployment"]["hash"])
    assert (http.info(dseq), http.leases(dseq)) == (expected, leases)


def test_an_update_needs_a_new_hash_and_an_open_deployment(world):
    chain, *_ = world
    dseq = chain.deploy(manifest_hash=b"o" * 32)
    for wrong in (b"", b"short", b"o" * 32):
        with pytest.raises(Rejected, match="hash"):
            chain.update(dseq, manifest_hash=wrong)
    chain.owner_close(dseq)
    with pytest.raises(Rejected, match="closed"):
        chain.update(dseq, manifest_hash=b"n" * 32)


def test_one_group_bills_on_when_the_provider_closes_the_other(world):
    chain, http, clock = world
    dseq = chain.deploy(price=1000)
    chain.add_lease(dseq, 300)
    clock.shift(60)
    chain.provider_close(dseq, gseq=1)
    clock.shift(60)
    info = http.info(dseq)
    assert info["deployment"]["state"] == "active"
    assert [group["state"] for group in info["groups"]] == ["paused", "open"]
    assert {
        each["lease"]["id"]["gseq"]: (
            each["lease"]["state"],
            each["escrow_payment"]["state"]["state"],
        )
        for each in http.leases(dseq)
    } == {1: ("closed", "closed"), 2: ("active", "open")}
    assert chain.spent(dseq) == 10 * 1000 + 20 * 300
