"""The simulator's answers against the upstream descriptions and recordings."""

import jsonschema
import pytest

from leaseguard_local.simulators.akash import OWNER
from tests.simulators.test_akash_client import (
    BLOCKS,
    DEPLOYMENTS,
    GUARD,
    HEIGHT,
    LEASES,
    STATUS,
    TXS,
    Client,
    close,
    deposit,
    running_chain,
    sign,
    wrapped,
)
from tests.simulators.test_akash_console import create, lease
from tests.upstream import upstream

# Swagger 2.0 cannot say which fields are null.
NULLABLE = {"reclamation", "next_key", "expiration", "pub_key", "tx"}


@pytest.fixture
def world():
    with running_chain() as running:
        yield running


def strict(schema):
    """Refuses the fields that a description does not name, and corrects what it cannot express."""
    schema = dict(schema)
    if schema.get("properties", {}).keys() == {"type_url", "value"}:
        return {"type": "object", "required": ["@type"]}  # The gateway writes an Any in this form.
    if "properties" in schema:
        schema["additionalProperties"] = False
        schema["properties"] = {
            name: {"anyOf": [strict(member), {"type": "null"}]}
            if name in NULLABLE
            else strict(member)
            for name, member in schema["properties"].items()
        }
    for part in ("items", "additionalProperties"):
        if isinstance(schema.get(part), dict):
            schema[part] = strict(schema[part])
    if schema.get("pattern") == "^d+$":  # Console's description lost the backslash.
        schema["pattern"] = r"^\d+$"
    return {"anyOf": [schema, {"type": "null"}]} if schema.get("nullable") else schema


def violations(answer, path=None, body=None):
    path = path or answer.request.url.path
    name = {
        "akash": "chain-akash.swagger",
        "cosmos": "chain-cosmos.swagger",
        "v1": "console.openapi",
    }
    paths = upstream(f"akash/openapi/{name[path.split('/')[1]]}.json")["paths"]
    response = paths[path][answer.request.method.lower()]["responses"][str(answer.status_code)]
    schema = response.get("schema") or response["content"]["application/json"]["schema"]
    validator = jsonschema.Draft4Validator(strict(schema))
    return [error.message for error in validator.iter_errors(body or answer.json())]


def shape(value):
    if isinstance(value, dict):
        return {name: shape(member) for name, member in value.items()}
    return [shape(each) for each in value] if isinstance(value, list) else type(value)


def sample(name):
    return upstream(f"akash/samples/{name}.json")


def test_a_misspelt_field_is_caught(world):
    assert violations(world[1].get(STATUS), body={"hieght": "1"})


def test_deployments_and_leases_in_every_state_match_the_description(world):
    chain, http, _ = world
    chain.deploy(price=None, persistent=True)
    chain.withdraw(chain.deploy(deposit=1, age_blocks=1))
    chain.reclaim(chain.deploy("1"), 3600)
    for end in (chain.provider_close, chain.owner_close, chain.owner_close_lease):
        end(chain.deploy())
    chain.max_page = 5
    for path in (f"{DEPLOYMENTS}/list", f"{DEPLOYMENTS}/info?id.owner={OWNER}&id.dseq=1", LEASES):
        assert violations(http.get(path)) == []


@pytest.mark.parametrize(
    ("path", "params"),
    [
        (f"{BLOCKS}/latest", {}),
        (BLOCKS + "/{height}", {}),
        (STATUS, {}),
        ("/cosmos/base/node/v1beta1/config", {}),
        ("/cosmos/base/tendermint/v1beta1/syncing", {}),
        ("/cosmos/bank/v1beta1/balances/{address}", {}),
        ("/cosmos/bank/v1beta1/balances/{address}/by_denom", {"denom": "uact"}),
        ("/cosmos/auth/v1beta1/accounts/{address}", {}),
        ("/cosmos/auth/v1beta1/account_info/{address}", {}),
        ("/cosmos/authz/v1beta1/grants", {"granter": OWNER, "grantee": GUARD}),
        ("/cosmos/feegrant/v1beta1/allowance/{granter}/{grantee}", {}),
    ],
)
def test_cosmos_queries_match_the_description(world, path, params):
    chain, http, _ = world
    chain.set_wallet(5)
    chain.grant_close(GUARD)
    chain.grant_deposit(GUARD, 5, expires_in=60)
    chain.grant_fees(GUARD, 5)
    url = path.format(height=HEIGHT, address=OWNER, granter=OWNER, grantee=GUARD)
    assert violations(http.get(url, params=params), path) == []


def test_transactions_match_the_description(world):
    chain, http, clock = world
    dseq = chain.deploy()
    chain.set_account(GUARD, number=123456, sequence=7)
    chain.set_wallet(10_000, "uakt", owner=GUARD)
    chain.set_wallet(5)
    chain.grant_close(GUARD)
    chain.grant_deposit(GUARD, 5)
    tx = sign(deposit(dseq, 5), wrapped(close(dseq)))
    assert violations(http.simulate(tx)) == []
    queued = http.post(TXS, json={"tx_bytes": tx, "mode": "BROADCAST_MODE_SYNC"})
    assert violations(queued) == []
    clock.shift(6)
    found = http.get(f"{TXS}/{queued.json()['tx_response']['txhash']}")
    assert violations(found, TXS + "/{hash}") == []


def test_console_matches_the_description(world):
    chain, _, _ = world
    chain.set_wallet(5_000_000)
    with chain.console() as console, Client(console, headers={"x-api-key": "console-key"}) as api:
        created = create(api)
        data = created.json()["data"]
        bids = api.get("/v1/bids", params={"dseq": data["dseq"]})
        balances = api.get("/v1/balances")
        for answer in (created, bids, balances, lease(api, data), api.get("/v1/deployments")):
            assert violations(answer) == []
        for method in ("GET", "DELETE", "GET"):
            answer = api.request(method, f"/v1/deployments/{data['dseq']}")
            assert violations(answer, "/v1/deployments/{dseq}") == []


def test_a_never_leased_deployment_has_the_recorded_shape(world):
    chain, http, _ = world
    for _ in range(2):
        chain.deploy(price=None)
    page = http.read(f"{DEPLOYMENTS}/list", {"pagination.limit": 1})
    assert shape(page) == shape(sample("v1beta4-deployments-list-never-leased"))


def test_a_live_lease_has_the_recorded_shape(world):
    chain, http, _ = world
    assert shape(http.leases(chain.deploy())) == [shape(sample("v1beta5-lease-info-active"))]


@pytest.mark.parametrize(
    ("name", "end", "price", "blocks"),
    [
        ("provider-closed-escrow-still-open", "provider_close", 33, 28548235 - 28428360),
        ("owner-closed", "owner_close", 3, 5),
    ],
)
def test_a_close_replays_as_recorded(world, name, end, price, blocks):
    chain, http, _ = world
    recorded = sample(name)
    dseq = chain.deploy(price=price, age_blocks=blocks)
    getattr(chain, end)(dseq)
    info, leases = http.info(dseq), http.read(LEASES)
    del info["groups"], info["deployment"]["hash"]  # The recording leaves these out.
    assert shape({"deployment": info, "leases": leases}) == shape(recorded)

    def facts(info, leases):
        escrow, [entry] = info["escrow_account"]["state"], leases["leases"]
        return (
            info["deployment"]["state"],
            [escrow[name] for name in ("state", "funds", "transferred")],
            [entry["lease"][name] for name in ("state", "reason", "price")],
            entry["escrow_payment"]["state"] | {"owner": None},
        )

    assert facts(info, leases) == facts(recorded["deployment"], recorded["leases"])


def test_an_overdraft_has_the_recorded_shape(world):
    chain, http, _ = world
    dseq = chain.deploy(deposit=500_000, denom="uakt", age_blocks=501)
    chain.withdraw(dseq)
    recorded = sample("overdrawn-testnet")["escrow_account"]["state"]
    assert shape(http.escrow(dseq)) == shape(recorded)
    assert http.escrow(dseq)["transferred"] == recorded["transferred"]


def test_errors_are_as_recorded(world):
    _, http, _ = world
    answers = {
        "deployment_not_found": http.get(f"{DEPLOYMENTS}/info?id.owner={OWNER}&id.dseq=1"),
        "pinned_height_ahead_of_node": http.get(
            LEASES, headers={"x-cosmos-block-height": str(HEIGHT + 1)}
        ),
    }
    assert sample("chain-errors") == {
        name: {"status": answer.status_code, "body": answer.json()}
        for name, answer in answers.items()
    }
