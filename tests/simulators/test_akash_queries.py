import pytest

from leaseguard_local.simulators.akash import OWNER
from tests.simulators.test_akash_client import (
    BLOCKS,
    DEPLOYMENTS,
    GUARD,
    HEIGHT,
    LEASES,
    STATUS,
    Client,
    running_chain,
)

LIST = f"{DEPLOYMENTS}/list"
MINE = {"filters.owner": OWNER}


@pytest.fixture
def world():
    with running_chain() as running:
        yield running


def pages(http, path, params):
    key = ""
    while key is not None:
        page = http.read(path, params | {"pagination.key": key})
        key = page["pagination"]["next_key"]
        yield page


def dseqs(page):
    return [each["deployment"]["id"]["dseq"] for each in page["deployments"]]


def header(http, height):
    return http.read(f"{BLOCKS}/{height}")["block"]["header"]


def pinned(height):
    return {"x-cosmos-block-height": str(height)}


@pytest.mark.slow
def test_ten_thousand_deployments_are_each_listed_once(world):
    chain, http, _ = world
    created = [chain.deploy() for _ in range(10_000)]
    assert [dseq for page in pages(http, LIST, MINE) for dseq in dseqs(page)] == created


def test_total_is_the_size_of_the_page_which_the_server_may_cap(world):
    chain, http, _ = world
    chain.max_page = 2
    for _ in range(5):
        chain.deploy()
    asked = MINE | {"pagination.limit": 100, "pagination.count_total": "true"}
    assert [page["pagination"]["total"] for page in pages(http, LIST, asked)] == ["2", "2", "1"]


@pytest.mark.parametrize("reverse", [False, True])
def test_a_page_of_leases_can_end_inside_a_deployment(world, reverse):
    chain, http, _ = world
    for dseq in ("9", "10"):
        chain.add_lease(chain.deploy(dseq), 5)
    asked = MINE | {"pagination.limit": 1, "pagination.reverse": reverse}
    ids = [each["lease"]["id"] for page in pages(http, LEASES, asked) for each in page["leases"]]
    expected = [("9", 1), ("9", 2), ("10", 1), ("10", 2)]
    assert [(each["dseq"], each["gseq"]) for each in ids] == sorted(
        expected, key=expected.index, reverse=reverse
    )


def test_a_key_remembers_owner_and_state_but_not_the_dseq(world):
    chain, http, _ = world
    chain.add_lease(chain.deploy("1"), 5)
    chain.owner_close(chain.deploy("2"))
    chain.deploy("3")
    chain.deploy("4", owner=GUARD)
    asked = MINE | {"filters.dseq": "1", "filters.state": "active", "pagination.limit": 1}
    key = http.read(LEASES, asked)["pagination"]["next_key"]
    rest = http.read(LEASES, {"pagination.key": key})["leases"]
    assert [each["lease"]["id"]["dseq"] for each in rest] == ["1", "3"]
    # The key is not URL-encoded.
    assert http.get(f"{LEASES}?pagination.key={key}").status_code == 400


def test_filters(world):
    chain, http, _ = world
    chain.deploy("1")
    chain.owner_close(chain.deploy("2"))
    chain.deploy("3", owner=GUARD)
    assert dseqs(http.read(LIST)) == ["1", "2", "3"]
    assert dseqs(http.read(LIST, MINE)) == chain.dseqs() == ["1", "2"]
    assert dseqs(http.read(LIST, {"filters.state": "closed"})) == ["2"]
    assert dseqs(http.read(LIST, {"filters.state": "active", "pagination.offset": 1})) == ["3"]
    assert dseqs(http.read(LIST, MINE | {"filters.dseq": "3"})) == []
    assert dseqs(http.read(LIST, {"filters.owner": "mistyped"})) == []
    assert http.read(LEASES, {"filters.provider": GUARD})["leases"] == []


@pytest.mark.parametrize(
    ("path", "status", "code"),
    [
        (f"{LIST}?pagination.offset=1", 400, 3),
        (f"{LIST}?filters.state=overdrawn", 400, 3),
        (f"{LEASES}?filters.dseq=x", 400, 3),
        (f"{DEPLOYMENTS}/info?id.owner=akash1bad&id.dseq=1", 400, 3),
        (f"{DEPLOYMENTS}/info?id.owner={OWNER}&id.dseq=1", 404, 5),
        (f"{BLOCKS}/{HEIGHT + 1}", 400, 3),
        (f"/cosmos/auth/v1beta1/accounts/{GUARD}", 404, 5),
        (f"/cosmos/feegrant/v1beta1/allowance/{OWNER}/{GUARD}", 500, 13),
        (f"/cosmos/authz/v1beta1/grants?granter={OWNER}&grantee={GUARD}&msg_type_url=/x", 500, 2),
        ("/akash/deployment/v1beta3/deployments/list", 501, 12),
        ("/akash/market/v1beta4/leases/list", 501, 12),
    ],
)
def test_errors(world, path, status, code):
    answer = world[1].get(path)
    assert (answer.status_code, answer.json()["code"]) == (status, code)


def test_blocks_follow_the_clock_and_never_run_backwards(world):
    chain, http, clock = world
    clock.shift(3605)
    latest = header(http, "latest")
    assert (latest["height"], latest["time"]) == (str(HEIGHT + 600), "2026-12-31T01:00:00Z")
    clock.shift(-3600)
    assert chain.height == HEIGHT + 600


def test_a_halt_is_a_gap_between_two_past_blocks(world):
    chain, http, _ = world
    chain.halt(3600, blocks_ago=10)
    assert header(http, HEIGHT - 9)["time"] == "2026-12-30T23:59:06Z"
    assert header(http, HEIGHT - 10)["time"] == "2026-12-30T22:59:00Z"


def test_a_pinned_read_sees_the_state_of_its_height(world):
    chain, http, clock = world
    dseq = chain.deploy(deposit=600_000, age_blocks=20, settled_blocks_ago=10)
    clock.shift(86_400)
    assert http.escrow(dseq)["state"] == "overdrawn"
    assert http.escrow(dseq, headers=pinned(HEIGHT + 689))["state"] == "open"
    assert http.escrow(dseq, headers=pinned(HEIGHT - 11))["settled_at"] == str(HEIGHT - 20)
    before = http.get(LIST, headers=pinned(HEIGHT - 21))
    assert (dseqs(before.json()), before.headers["x-cosmos-block-height"]) == ([], str(HEIGHT - 21))


def test_a_pruned_node_has_neither_old_state_nor_old_blocks(world):
    chain, http, _ = world
    chain.earliest_height = HEIGHT - 5
    assert "sdk code 38" in http.get(LIST, headers=pinned(HEIGHT - 6)).json()["message"]
    assert http.get(f"{BLOCKS}/{HEIGHT - 6}").status_code == 500
    assert http.read(STATUS)["earliest_store_height"] == str(HEIGHT - 5)


def test_a_second_node_lags_alone_in_header_and_state(world):
    chain, http, _ = world
    chain.set_wallet(7)
    dseq = chain.deploy(age_blocks=100)
    chain.owner_close(dseq)
    with chain.node() as node, Client(node) as behind:
        node.lag_blocks = 20
        assert header(behind, "latest")["time"] == "2026-12-30T23:58:00Z"
        assert (behind.escrow(dseq)["state"], http.escrow(dseq)["state"]) == ("open", "closed")
        assert behind.get(LIST, headers=pinned(HEIGHT)).status_code == 500
        balances = behind.read(f"/cosmos/bank/v1beta1/balances/{OWNER}")["balances"]
        assert balances == [{"denom": "uact", "amount": "7"}]
